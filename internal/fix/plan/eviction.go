package plan

import (
	"context"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/chunk"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
)

// fullShare is the share of maxmemory from which a server is taken to evict.
const fullShare = 0.8

// evictionPolicy returns the policy of a server that is about to evict keys, by its INFO memory. Of any other it is empty.
func evictionPolicy(info topology.Info) string {
	limit := info.Int("maxmemory")
	if limit == 0 || float64(info.Int("used_memory")) < fullShare*float64(limit) || info["maxmemory_policy"] == "noeviction" {
		return ""
	}
	return info["maxmemory_policy"]
}

// evictable reports whether the key's server may soon evict it.
func (f *facts) evictable() bool {
	return strings.HasPrefix(f.evicts, "allkeys") || f.evicts != "" && f.ExpireAtMs > 0
}

// chunkRule returns the settings by which the key would be chunked.
func (f *facts) chunkRule() config.Chunk {
	if f.rule == nil || f.rule.Chunk == nil {
		return config.Chunk{}.WithDefaults()
	}
	return f.rule.Chunk.WithDefaults()
}

// shrinks reports whether a piece from the middle of a string is compressed to half. One that cannot be read is not.
func (p *Planner) shrinks(ctx context.Context, f *facts) bool {
	const piece = 64 << 10
	client := p.quietClient(f)
	defer client.Close()
	from := max(0, f.Elements-piece) / 2
	reply, err := upstream.Ask(ctx, &goredis.Conn{Client: client}, upstream.Keyed("getrange", f.key, from, from+piece-1))
	return err == nil && 2*chunk.StoredLength(f.chunkRule(), reply.Str) <= len(reply.Str)
}

// evictedInParts is for a cache's string that would be evicted sooner in chunks than it is now, and saves no memory to make up for that.
func evictedInParts(f *facts, p *Plan) {
	rule := f.chunkRule()
	offloaded := rule.Offload != nil && f.Elements > int64(rule.Offload.Over)
	if f.Type != "string" || !f.evictable() || f.compressible || offloaded || f.Elements <= int64(max(rule.Over, rule.Size)) {
		return
	}
	p.decide(None, "its server is nearly full under %s, and it hardly compresses: the eviction of any one chunk would lose all of it, "+
		"while the others hold memory, so the cache's hit rate would fall", f.evicts)
	p.Confidence = bySize
	p.advise("Leave it whole, or give its rule chunk.offload, which keeps only a pointer in Redis. If its calls stall the server, and more misses are the lesser harm: %s", f.command("split run"))
}
