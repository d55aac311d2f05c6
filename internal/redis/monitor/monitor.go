// Package monitor takes short samples of a node's commands with MONITOR.
package monitor

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
)

// maxBytes ends a sample early, since the server pays for every byte.
const maxBytes = 64 << 20

// Command is one line of MONITOR.
type Command struct {
	DB     int
	Client string   // an address, or "lua" for a script's call, which follows the line of its EVAL
	Args   []string // those in the first 64 KB of the line
	Bytes  int      // the length of the line
}

// Sample gives visit a node's commands until the time is up or visit returns false.
// It returns how long it listened. If the server refuses, topology.Refused says so of the error.
func Sample(ctx context.Context, d *topology.Deployment, node string, length time.Duration, visit func(Command) bool) (time.Duration, error) {
	listening, stop := context.WithCancel(ctx)
	defer stop()
	link, err := d.Link(listening, node, length+time.Minute)
	if err != nil {
		return 0, fmt.Errorf("MONITOR on %s: %w", node, err)
	}
	defer link.Close()
	reply, err := link.Call("MONITOR")
	if err == nil && reply != "+OK" {
		err = resp.ReplyError(strings.TrimPrefix(reply, "-"))
	}
	began := time.Now()
	defer time.AfterFunc(length, stop).Stop()
	for total := 0; err == nil && total < maxBytes; {
		var line []byte
		line, err = link.In.ReadSlice('\n')
		cmd, ok := Parse(string(line))
		for cmd.Bytes = len(line); errors.Is(err, bufio.ErrBufferFull); cmd.Bytes += len(line) {
			line, err = link.In.ReadSlice('\n')
		}
		total += cmd.Bytes
		if err == nil && ok && !visit(cmd) {
			break
		}
	}
	if err != nil && listening.Err() == nil {
		return 0, fmt.Errorf("MONITOR on %s: %w", node, err)
	}
	return time.Since(began), ctx.Err()
}

// Parse reads a line such as
//
//	+1798711133.229394 [0 127.0.0.1:47678] "SET" "k" "v"
//
// If the line is cut, it returns the arguments that are whole.
func Parse(line string) (cmd Command, ok bool) {
	_, line, _ = strings.Cut(line, " [")
	origin, line, _ := strings.Cut(line, `] "`)
	db, client, _ := strings.Cut(origin, " ")
	var err error
	if cmd.DB, err = strconv.Atoi(db); err != nil {
		return cmd, false
	}
	cmd.Client, line = client, `"`+line
	for { // the server's escapes are among Go's
		quoted, err := strconv.QuotedPrefix(line)
		if err != nil {
			return cmd, len(cmd.Args) > 0
		}
		arg, _ := strconv.Unquote(quoted)
		cmd.Args, line = append(cmd.Args, arg), strings.TrimPrefix(line[len(quoted):], " ")
	}
}

// maxListedClients is the most connections for which CLIENT LIST is cheap.
const maxListedClients = 2000

// ClientNames returns the names that a node's connections have given themselves, by the
// address in Command.Client. It has none if the node refuses, or has too many connections.
func ClientNames(ctx context.Context, d *topology.Deployment, node string) map[string]string {
	names := map[string]string{}
	if info, err := topology.ReadInfo(ctx, d.Node(node), "clients"); err != nil || info.Int("connected_clients") > maxListedClients {
		return names
	}
	for line := range strings.Lines(d.Node(node).ClientList(ctx).Val()) {
		fields := map[string]string{}
		for field := range strings.FieldsSeq(line) {
			name, value, _ := strings.Cut(field, "=")
			fields[name] = value
		}
		if fields["name"] != "" {
			names[fields["addr"]] = fields["name"]
		}
	}
	return names
}
