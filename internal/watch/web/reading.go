package web

import (
	"context"
	"sync"
	"time"

	"github.com/keytamer-dev/keytamer/internal/redis/topology"
)

const (
	// patience is how long a page waits for a server before it shows what it has.
	patience = 3 * time.Second
	// lateAfter is the age from which a live view says how old it is.
	lateAfter = 10 * time.Second
	// readTimeout ends a read of a server.
	readTimeout = 2 * time.Minute
	// restFactor keeps a slow read from taking more than a tenth of the time.
	restFactor = 9
)

// pace says how often a question is asked.
type pace struct {
	every time.Duration
	// sample says that a read spends its time in waiting, so it needs no rest, and a recent answer is given meanwhile.
	sample bool
}

// answer is one target's part of a live view.
type answer[T any] struct {
	Target string    `json:"target"`
	At     time.Time `json:"at,omitzero"`
	// Pending says that the first read is still under way, and Error that the last one failed.
	Pending bool   `json:"pending,omitempty"`
	Error   string `json:"error,omitempty"`
	Result  *T     `json:"result,omitempty"`
}

// Late says that the server has not answered for much longer than a view expects.
func (a answer[T]) Late() bool { return !a.Pending && time.Since(a.At) > lateAfter }

// reader asks a server one question.
type reader[T any] func(context.Context, *topology.Deployment) (*T, error)

// A reading is the latest answer of a server to one question. However many pages are
// open, one read runs at a time, and none while nobody looks.
type reading[T any] struct {
	mu      sync.Mutex
	latest  answer[T]
	due     time.Time
	running chan struct{} // closed when the read under way ends
}

// get returns the latest answer. If that is due, it reads again, and waits
// for that while ctx lasts. The read itself goes on for as long as the Handler lives.
func (r *reading[T]) get(ctx context.Context, s *server, p pace, read reader[T]) answer[T] {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.running == nil && !time.Now().Before(r.due) {
		r.running = make(chan struct{})
		go r.renew(s.h.life, s, p, read)
	}
	if !p.sample || time.Since(r.latest.At) >= lateAfter {
		r.await(ctx)
	}
	a := r.latest
	a.Target, a.At, a.Pending = s.name, a.At.UTC(), a.At.IsZero()
	return a
}

// await waits for the read under way, if any, while ctx lasts. It lets go of mu meanwhile.
func (r *reading[T]) await(ctx context.Context) {
	if running := r.running; running != nil {
		r.mu.Unlock()
		defer r.mu.Lock()
		select {
		case <-running:
		case <-ctx.Done():
		}
	}
}

func (r *reading[T]) renew(ctx context.Context, s *server, p pace, read reader[T]) {
	ctx, stop := context.WithTimeout(ctx, readTimeout)
	defer stop()
	began := time.Now()
	var result *T
	d, err := s.h.Connect(ctx, s.name)
	if err == nil {
		result, err = read(ctx, d)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	r.latest, r.due = answer[T]{At: now, Result: result}, now.Add(p.every)
	if err != nil { // its return must show soon
		r.latest, r.due = answer[T]{At: now, Error: err.Error()}, now.Add(min(p.every, patience))
	} else if !p.sample {
		r.due = now.Add(max(p.every, restFactor*now.Sub(began)))
	}
	close(r.running)
	r.running = nil
}

// expire makes the next get read again.
func (r *reading[T]) expire(ctx context.Context) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.await(ctx) // that read may have begun before the change
	r.due = time.Time{}
}
