package live

import (
	"context"

	"github.com/keytamer-dev/keytamer/internal/find"
	"github.com/keytamer-dev/keytamer/internal/find/framework"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
)

// Recognise returns what the table of frameworks knows of a measured key, or nil. server is how commands name the server.
// It asks about some keys beside it, a few hundred at most, and takes one that it may not see to be absent.
func (m *Meter) Recognise(ctx context.Context, measured *Measurement, server string) *framework.Match {
	if measured.Anchor {
		return nil
	}
	return framework.Recognise(framework.Key{
		Name: string(measured.Name), Type: measured.Type, Elements: measured.Sample.First, Stream: measured.Groups.progress(measured.Elements),
		Has:    func(name, field string) bool { return m.has(ctx, measured.DB, name, field) },
		Server: server,
	})
}

// glanceBytes is about the most that Glance has a server send of one key.
const glanceBytes = 256 << 10

// Glance is Recognise for a key that a scan has found, with a few small calls.
// told is false if it has learnt nothing, as when the key has gone or ctx has ended.
func (m *Meter) Glance(ctx context.Context, key *find.Key, server string) (known *framework.Match, told bool) {
	if ctx.Err() != nil {
		return nil, false
	}
	mean := max(1, key.MemoryBytes/max(1, key.Elements))
	measured, err := m.measure(ctx, string(key.Name), key.DB, int(min(keptElements, glanceBytes/mean)))
	if err != nil {
		return nil, false
	}
	known = m.Recognise(ctx, measured, server)
	return known, ctx.Err() == nil
}

// has reports whether a key exists, and is a hash with that field unless field is empty.
func (m *Meter) has(ctx context.Context, db int, name, field string) bool {
	if len(m.shards) == 0 {
		return false
	}
	p, err := m.prober(ctx, topology.Owner(m.shards, keyname.Slot(name)), db)
	if err != nil {
		return false
	}
	defer p.closeWith(ctx)()
	it := &item{Key: find.Key{Name: []byte(name)}}
	p.ask(typeCommand, it)
	if p.answers() != nil || it.fate != present || it.Type == "" {
		return false
	}
	if field == "" || it.Type != "hash" {
		return field == ""
	}
	p.sendKeyed("HSTRLEN", name, field)
	p.flush()
	return p.next(0).n > 0
}
