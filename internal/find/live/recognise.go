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
		Server: server, Cluster: m.deployment.Cluster,
	})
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
