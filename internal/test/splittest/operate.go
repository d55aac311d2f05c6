package splittest

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/throttle"
	"github.com/keytamer-dev/keytamer/internal/show/progress"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

// With returns another migrator of the Operator's deployment. Unless it is given limits, it has none.
func (o *Operator) With(opts migrate.Options) *migrate.Migrator {
	if opts.Limits == (throttle.Limits{}) {
		opts.Limits = Unthrottled
	}
	return migrate.New(o.Deployment, opts)
}

// Status returns where a subject stands.
func (o *Operator) Status(s migrate.Subject) *migrate.Status {
	o.tb.Helper()
	status, err := o.Migrator.Status(o.tb.Context(), s)
	o.Must(err)
	return status
}

// KeyApart returns a key with this prefix on a cluster's first shard, whose first lane the shape puts on another.
func (o *Operator) KeyApart(prefix string, shape plan.Shape) string {
	o.tb.Helper()
	shards, err := o.Deployment.Shards(o.tb.Context())
	o.Must(err)
	for i := 0; ; i++ {
		key := fmt.Sprint(prefix, i)
		if layout := shape.Layout(key, shards); shards[0].Has(keyname.Slot(key)) && !shards[0].Has(layout.Slot(0)) {
			return key
		}
	}
}

// Task is a command that runs beside a test.
type Task struct {
	tb   testing.TB
	stop context.CancelFunc
	done chan struct{}
	err  error
}

// Go runs a command until it ends, or the test does.
func Go(tb testing.TB, command func(context.Context) error) *Task {
	ctx, stop := context.WithCancel(tb.Context())
	t := &Task{tb: tb, stop: stop, done: make(chan struct{})}
	go func() {
		defer close(t.done)
		t.err = command(ctx)
	}()
	tb.Cleanup(t.Stop)
	return t
}

// Ended reports whether the command has returned.
func (t *Task) Ended() bool {
	select {
	case <-t.done:
		return true
	default:
		return false
	}
}

// Wait returns the command's error, and fails the test if it hangs.
func (t *Task) Wait() error {
	t.tb.Helper()
	redistest.Eventually(t.tb, "the command has ended", t.Ended)
	return t.err
}

// Stop interrupts the command, and waits for it.
func (t *Task) Stop() {
	t.stop()
	<-t.done
}

// Log is a migrate.Observer that keeps what it is told.
type Log struct {
	mu    sync.Mutex
	lines strings.Builder
	note  string
}

// Update implements migrate.Observer.
func (l *Log) Update(state progress.State) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.note = state.Note
}

// Printf implements migrate.Observer.
func (l *Log) Printf(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	fmt.Fprintf(&l.lines, format+"\n", args...)
}

// String returns the lines so far, and the note of the last update.
func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lines.String() + l.note
}

// Await returns once the log has this text.
func (l *Log) Await(tb testing.TB, text string) {
	tb.Helper()
	found := false
	defer func() {
		if !found {
			tb.Logf("the migrator has said:\n%s", l)
		}
	}()
	redistest.Eventually(tb, "the migrator says "+text, func() bool {
		found = strings.Contains(l.String(), text)
		return found
	})
}

// WantError fails the test unless err has each of these texts.
func WantError(tb testing.TB, err error, texts ...string) {
	tb.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			tb.Fatalf("got the error %v, want one with %q", err, text)
		}
	}
}
