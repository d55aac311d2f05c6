package live

import (
	"context"
	"maps"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/find"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
)

// Refusals tries the commands of a scan on one node, and says for each that is refused what a scan loses.
// It reads no key of the user's.
func Refusals(ctx context.Context, d *topology.Deployment, addr string) (notes []string, err error) {
	p, err := newProber(ctx, d, addr)
	if err != nil {
		return nil, err
	}
	defer p.close()
	defer p.closeWith(ctx)()
	p.send("SCAN", "0", "COUNT", "1")
	p.flush()
	_, n, err := p.cursor()
	if topology.Refused(err) {
		p.refuse("SCAN")
	}
	if err := new(page).read(p.conn, n, func([]byte) bool { return false }); err != nil {
		return nil, err
	}
	commands := []*command{typeCommand, ttlCommand, quickMemoryCommand, encodingCommand, idleCommand, frequencyCommand, anchorCommand}
	for _, kind := range slices.Sorted(maps.Keys(lengthCommands)) {
		if kind != "array" && kind != "vectorset" { // most servers lack these types
			commands = append(commands, lengthCommands[kind])
		}
	}
	items := make([]item, len(commands))
	for i, c := range commands {
		items[i].Key = find.Key{Name: absentKey(0)} // a node refuses before it redirects
		p.ask(c, &items[i])
	}
	if err := p.answers(); p.err != nil {
		return nil, err
	}
	for _, name := range p.refused {
		notes = append(notes, refusal(name, ""))
	}
	if items[0].fate == forbidden {
		notes = append(notes, "This user may not read every key (permission ~*), so a scan skips some.")
	}
	return notes, nil
}
