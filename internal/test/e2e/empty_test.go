package e2e

import (
	"context"
	"fmt"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

// interrupted is a connection that calls do ahead of its round trip number at.
type interrupted struct {
	upstream.Conn
	at int
	do func()
}

func (c *interrupted) Do(ctx context.Context, calls ...*upstream.Call) {
	c.at--
	if c.at == -1 {
		c.do()
	}
	c.Conn.Do(ctx, calls...)
}

// That is how delete --backup ends, and an element that went with the key would be in no backup.
func TestAWriteAtAnyStepOutlastsTheDeletionOfAnEmptyKey(t *testing.T) {
	redistest.Slow(t)
	inEveryPlace(t, func(t *testing.T, s *shared) {
		for _, percent := range []int{-1, 50} {
			for at, over := 0, false; !over; at++ {
				key := fmt.Sprint("set:", percent, ":", at)
				s.split(key, percent)
				s.app.SRem(t.Context(), key, s.app.SMembers(t.Context(), key).Val())
				conn := &interrupted{Conn: s.Store().Conn, at: at, do: func() { s.want(s.app, "sadd "+key+" late", 1) }}
				s.Must(bucket.Store{Conn: conn}.DeleteIfEmpty(t.Context(), s.Anchor(key)))
				over = conn.at >= 0
				if over {
					s.want(s.Direct, "exists "+key, 0)
				} else {
					s.want(s.app, "smembers "+key, []any{"late"})
					s.want(s.app, "ttl "+key, -1)
				}
			}
		}
	})
}
