package stored

import (
	"context"
	"sync"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/chunk"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/store/objstore"
)

// TendStrings is chunk.TendDue with the object stores that the rules name. It does nothing unless one of them chunks.
func TendStrings(ctx context.Context, conn upstream.Conn, rules []config.Rule) error {
	opened := map[*config.Chunk]func() (objstore.Store, error){}
	for _, rule := range rules {
		if rule.Chunk != nil {
			opened[rule.Chunk] = sync.OnceValues(func() (objstore.Store, error) { return chunk.OpenObjects(rule.Chunk) })
		}
	}
	if len(opened) == 0 {
		return nil
	}
	return chunk.TendDue(ctx, conn, func(key string) chunk.Store {
		store := chunk.Store{Conn: conn}
		if rule := config.RuleFor(rules, key); rule != nil && rule.Chunk != nil {
			store.Objects, _ = opened[rule.Chunk]() // without it, a key that needs it fails
		}
		return store
	})
}
