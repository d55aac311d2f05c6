package engine

import (
	"fmt"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// replyBudget counts the memory that a reply takes while it is put together.
type replyBudget struct{ used, limit int64 }

func (s *session) budget() replyBudget { return replyBudget{limit: s.opts.MaxReplyBytes} }

func (b *replyBudget) spend(item string) error {
	const overhead = 96 // its Value, and its place in the set that keeps out duplicates
	if b.used += int64(len(item)) + overhead; b.limit > 0 && b.used > b.limit {
		return resp.ReplyError(fmt.Sprintf("%s the reply would take over %s to put together; read the key in pages with HSCAN, SSCAN, ZSCAN or LRANGE, or fewer keys at a time",
			ErrLimit, config.Size(b.limit)))
	}
	return nil
}

// roomForValue returns an error if so many bytes of a chunked value are too many to put together.
func (s *session) roomForValue(bytes int64) error {
	if limit := s.opts.MaxReplyBytes; limit > 0 && bytes > limit {
		return resp.ReplyError(fmt.Sprintf("%s the value has %s, and a reply may take %s to put together; raise the proxy's --max-client-buffer to four times the value",
			ErrLimit, config.Size(bytes), config.Size(limit)))
	}
	return nil
}
