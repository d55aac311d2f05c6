package upstream_test

import (
	"context"
	"errors"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

func TestBackoffDoublesUpToItsBound(t *testing.T) {
	backoff := upstream.Backoff{Least: time.Minute, Most: time.Hour}
	for times, want := range map[int]time.Duration{-1: time.Minute, 0: time.Minute, 1: 2 * time.Minute, 5: 32 * time.Minute, 6: time.Hour, math.MaxInt: time.Hour} {
		if got := backoff.Doubled(times); got != want {
			t.Errorf("Doubled(%d)=%s, want %s", times, got, want)
		}
	}
}

func TestBackoffWaitsATenthUntilItsPatienceEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var backoff upstream.Backoff
		for began := time.Now(); time.Since(began) <= upstream.Patience; {
			before, want := time.Now(), min(max(time.Since(began)/10, 200*time.Microsecond), 50*time.Millisecond)
			if err := backoff.Wait(t.Context()); err != nil || time.Since(before) != want {
				t.Fatalf("after %s, Wait took %s and returned %v, want %s and nil", before.Sub(began), time.Since(before), err, want)
			}
		}
		if err := backoff.Wait(t.Context()); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("past its patience Wait returned %v, want %v", err, context.DeadlineExceeded)
		}
	})
}
