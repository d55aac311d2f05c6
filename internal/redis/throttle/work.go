package throttle

import (
	"context"
	"time"

	"github.com/keytamer-dev/keytamer/internal/show/progress"
)

// Work paces one task that makes a call at a time, and shows why it waits.
// Any field may be nil. It is not safe for concurrent use.
type Work struct {
	Gate     *Gate
	Pacer    *Pacer
	Progress interface{ Update(progress.State) }
	state    progress.State
}

// Show says how far the task has come.
func (w *Work) Show(state progress.State) {
	w.state = state
	w.note(w.Pacer.Reason())
}

func (w *Work) note(reason string) {
	w.state.Note = reason
	if w.Progress != nil {
		w.Progress.Update(w.state)
	}
}

// Wait returns once a call for n elements may go.
func (w *Work) Wait(ctx context.Context, n int) error {
	if err := w.Pacer.Wait(ctx, n); err != nil {
		return err
	}
	return w.Gate.Wait(ctx, w.note)
}

// Do waits until a call for n elements may go, and makes it.
func (w *Work) Do(ctx context.Context, n int, call func() error) error {
	if err := w.Wait(ctx, n); err != nil {
		return err
	}
	began := time.Now()
	err := call()
	w.Pacer.Observe(time.Since(began))
	return err
}
