package upstream

import (
	"cmp"
	"context"
	"time"
)

// Patience is how long a refused call is tried again, unless its context ends first.
const Patience = 10 * time.Second

// Backoff spaces out the attempts at one thing, with pauses that grow from Least to Most.
// The zero value is ready to use, and suits a call that a server has refused.
type Backoff struct {
	// The defaults are 0.2 and 50 ms.
	Least, Most time.Duration
	// AtOnce is how many calls of Wait return without a pause. Each counts it down.
	AtOnce int

	began time.Time
}

// Doubled returns Least, doubled so many times, and at most Most. It keeps no state, and so serves
// a caller that counts its own failures, perhaps in a database.
func (b Backoff) Doubled(times int) time.Duration {
	pause, most := b.bounds()
	for ; times > 0 && pause < most; times-- {
		pause *= 2
	}
	return min(pause, most)
}

// Pause returns a tenth of the time since its first call, so that whoever
// waits for something notices it at most a tenth later than it could have.
func (b *Backoff) Pause() time.Duration {
	if b.began.IsZero() {
		b.began = time.Now()
	}
	least, most := b.bounds()
	return min(max(time.Since(b.began)/10, least), most)
}

// Wait sleeps for the next Pause. It fails once its first call is longer ago than Patience, or ctx has ended.
func (b *Backoff) Wait(ctx context.Context) error {
	if b.AtOnce > 0 {
		b.AtOnce--
		return nil
	}
	pause := b.Pause()
	if time.Since(b.began) > Patience {
		return context.DeadlineExceeded
	}
	return Sleep(ctx, pause)
}

func (b Backoff) bounds() (least, most time.Duration) {
	return cmp.Or(b.Least, 200*time.Microsecond), cmp.Or(b.Most, 50*time.Millisecond)
}

// Sleep waits for d, or returns ctx's error when that ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}
