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
	Progress *progress.Printer
	state    progress.State
}

// Show says how far the task has come.
func (w *Work) Show(state progress.State) {
	w.state, state.Note = state, w.Pacer.Reason()
	w.Progress.Update(state)
}

// Do waits until a call for n elements may go, and makes it.
func (w *Work) Do(ctx context.Context, n int, call func() error) error {
	if err := w.Pacer.Wait(ctx, n); err != nil {
		return err
	}
	if err := w.Gate.Wait(ctx, func(reason string) {
		w.state.Note = reason
		w.Progress.Update(w.state)
	}); err != nil {
		return err
	}
	began := time.Now()
	err := call()
	w.Pacer.Observe(time.Since(began))
	return err
}
