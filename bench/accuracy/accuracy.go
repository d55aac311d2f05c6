// Package accuracy holds the memory model against a real server, for its tests and its benchmark.
package accuracy

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math"
	"path/filepath"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/find"
	"github.com/keytamer-dev/keytamer/internal/find/dump"
	"github.com/keytamer-dev/keytamer/internal/find/findtest"
	"github.com/keytamer-dev/keytamer/internal/find/memory"
	"github.com/keytamer-dev/keytamer/internal/redis/localredis"
)

// Key is what was read from a dump, beside what a server that has loaded it says.
type Key struct {
	find.Key
	TrueBytes    int64
	TrueEncoding string
}

// Miss returns the estimate's error as a share of the truth; it is negative if the estimate is too low.
func (k Key) Miss() float64 { return float64(k.MemoryBytes-k.TrueBytes) / float64(k.TrueBytes) }

// Keys are the keys of a dump, the worst estimate last.
type Keys []Key

// Compare restarts a server, so that it loads the dump.rdb in its folder, and
// asks it about each key that is in database 0 there.
func Compare(ctx context.Context, server *localredis.Server, opts memory.Options) (Keys, error) {
	var found findtest.Collector
	if err := dump.Scan(ctx, filepath.Join(server.Dir, "dump.rdb"), dump.Options{Memory: opts}, &found); err != nil {
		return nil, err
	}
	if err := server.Restart(ctx); err != nil {
		return nil, err
	}
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: -1})
	defer rdb.Close()
	pipe := rdb.Pipeline()
	for _, key := range found.Keys {
		pipe.MemoryUsage(ctx, string(key.Name), 0)
		pipe.ObjectEncoding(ctx, string(key.Name))
	}
	replies, err := pipe.Exec(ctx)
	if err != nil {
		return nil, fmt.Errorf("measure the keys: %w", err)
	}
	keys := make(Keys, len(found.Keys))
	for i, key := range found.Keys {
		keys[i] = Key{key, replies[2*i].(*redis.IntCmd).Val(), replies[2*i+1].(*redis.StringCmd).Val()}
	}
	slices.SortFunc(keys, func(a, b Key) int { return cmp.Compare(math.Abs(a.Miss()), math.Abs(b.Miss())) })
	return keys, nil
}

// TotalMiss returns the size of the total's error, in percent.
func (keys Keys) TotalMiss() float64 {
	var total Key
	for _, key := range keys {
		total.MemoryBytes += key.MemoryBytes
		total.TrueBytes += key.TrueBytes
	}
	return 100 * math.Abs(total.Miss())
}

// Percentile returns the size of error, in percent, that p percent of the keys do not exceed.
func (keys Keys) Percentile(p int) float64 {
	return 100 * math.Abs(keys[(len(keys)*p+99)/100-1].Miss())
}

// Top returns how many of the n largest estimates belong to the truly n largest keys, or tie with them.
func (keys Keys) Top(n int) (right int) {
	ranked := slices.SortedFunc(slices.Values(keys), func(a, b Key) int { return cmp.Compare(b.TrueBytes, a.TrueBytes) })
	line := ranked[n-1].TrueBytes
	slices.SortFunc(ranked, func(a, b Key) int {
		return cmp.Or(cmp.Compare(b.MemoryBytes, a.MemoryBytes), bytes.Compare(a.Name, b.Name))
	})
	for _, key := range ranked[:n] {
		if key.TrueBytes >= line {
			right++
		}
	}
	return right
}
