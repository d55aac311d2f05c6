package bucket

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

const (
	// readSpacing is how long a read waits for the same one before it, so that more callers can join.
	readSpacing = time.Millisecond
	// readPatience is how long a caller waits for another's read, before it makes its own.
	readPatience = 250 * time.Millisecond
)

// sameReads lets concurrent callers share the answer to one short read of a whole key, such as its length or its top ten, which
// asks every lane. A caller joins only a read that has not begun, so the answer has every write that was acknowledged before it came.
type sameReads struct {
	mu sync.Mutex
	// Both are by command. An entry lasts no longer than the call that has made it.
	running map[string]*sharedRead // the latest that has begun
	waiting map[string]*sharedRead
}

type sharedRead struct {
	done chan struct{}
	// These are set before done is closed.
	reply resp.Value
	ok    bool
}

// readWhole serves a request on a whole key once, by another caller's read if it may. Alone says that no other request
// shares its round trips, which would be held up while it waits.
func (c client) readWhole(r *form.Request, rt *route, alone bool) (resp.Value, error) {
	h := handlers[r.Name]
	if !alone || !r.MayShare || r.Verbatim || h.short == nil || !h.short(r) {
		return h.whole(c, r, rt)
	}
	command := []byte(r.Name)
	for _, arg := range r.Args[2:] {
		command = strconv.AppendQuote(command, arg)
	}
	return rt.same.share(c.Ctx, string(command), func() (resp.Value, error) { return h.whole(c, r, rt) })
}

// share returns the result of read, or of another caller's that begins later than this call. A failure is never shared.
func (s *sameReads) share(ctx context.Context, command string, read func() (resp.Value, error)) (resp.Value, error) {
	s.mu.Lock()
	if joined := s.waiting[command]; joined != nil {
		s.mu.Unlock()
		if joined.await(ctx, readPatience) && joined.ok {
			return joined.reply, nil
		}
		return read()
	}
	if s.running == nil {
		s.running, s.waiting = map[string]*sharedRead{}, map[string]*sharedRead{}
	}
	own := &sharedRead{done: make(chan struct{})}
	if before := s.running[command]; before != nil {
		s.waiting[command] = own
		s.mu.Unlock()
		before.await(ctx, readSpacing)
		s.mu.Lock()
		delete(s.waiting, command)
	}
	s.running[command] = own
	s.mu.Unlock()

	reply, err := read()
	s.mu.Lock()
	if s.running[command] == own {
		delete(s.running, command)
	}
	s.mu.Unlock()
	own.reply, own.ok = reply, err == nil
	close(own.done)
	return reply, err
}

// await reports whether the read has ended within a time.
func (s *sharedRead) await(ctx context.Context, within time.Duration) bool {
	timeout := time.NewTimer(within)
	defer timeout.Stop()
	select {
	case <-s.done:
		return true
	case <-timeout.C:
	case <-ctx.Done():
	}
	return false
}
