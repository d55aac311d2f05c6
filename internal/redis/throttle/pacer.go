// Package throttle keeps keytamer's own work gentle. A Pacer spaces out calls by a
// rate cap and by the server's latency. A Gate holds back work that writes while a
// primary is slow, short of memory or ahead of its replicas.
package throttle

import (
	"context"
	"fmt"
	"sync"
	"time"
)

const (
	// slack is how far a call may exceed twice the baseline before the server counts as busy.
	slack = time.Millisecond
	// restFactor is the rest taken for each unit of excess latency, so work
	// on a busy server slows to a third at most, and never stops.
	restFactor = 2
	maxRest    = time.Second
	// catchUp is how much unused time a capped Pacer may make up for, which absorbs late wake-ups.
	catchUp = 20 * time.Millisecond
)

// Pacer spaces out batches of work. Call Wait before a batch and Observe after it.
// It is safe for concurrent use, and a nil Pacer never waits.
//
// Latency is judged against the quickest recent call, so give one Pacer calls of one
// kind to one server, or to servers that are equally far away.
type Pacer struct {
	mu        sync.Mutex
	rate      float64
	paidUntil time.Time     // when the work admitted so far fits under the rate
	changed   chan struct{} // closed by SetRate
	baseline  baseline
	smoothed  time.Duration
	restUntil time.Time
}

// NewPacer returns a Pacer that admits at most rate units of work a second. Zero means no cap.
func NewPacer(rate float64) *Pacer { return &Pacer{rate: rate, changed: make(chan struct{})} }

// SetRate changes the cap, also for calls that are waiting. Zero means no cap.
func (p *Pacer) SetRate(rate float64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if rate == p.rate {
		return
	}
	now := time.Now()
	owed := max(0, p.paidUntil.Sub(now).Seconds()) * p.rate
	p.rate, p.paidUntil = rate, now
	p.charge(now, owed)
	close(p.changed)
	p.changed = make(chan struct{})
}

// Batch returns how many units one batch should have, up to most, so that work under a low cap does not come in bursts.
func (p *Pacer) Batch(most int) int {
	if p == nil {
		return most
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.rate <= 0 {
		return most
	}
	return int(min(max(p.rate*catchUp.Seconds(), 1), float64(most)))
}

func (p *Pacer) charge(now time.Time, units float64) {
	if p.rate <= 0 {
		return
	}
	if earliest := now.Add(-catchUp); p.paidUntil.Before(earliest) {
		p.paidUntil = earliest
	}
	const longest = 365 * 24 * time.Hour // keeps an absurd rate from overflowing
	p.paidUntil = p.paidUntil.Add(time.Duration(min(units/p.rate*float64(time.Second), float64(longest))))
}

// Wait returns once a batch of n units may start, or with the context's error.
// The batch is paid for afterwards, by the next one, so n may be of any size.
func (p *Pacer) Wait(ctx context.Context, n int) error {
	for ctx.Err() == nil {
		delay, changed := p.admit(n)
		if delay <= 0 {
			return nil
		}
		select {
		case <-time.After(delay):
		case <-changed:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// Allow is Wait for a caller that has other work: it admits the batch now or not at all.
func (p *Pacer) Allow(n int) bool {
	delay, _ := p.admit(n)
	return delay <= 0
}

func (p *Pacer) admit(n int) (delay time.Duration, changed <-chan struct{}) {
	if p == nil {
		return 0, nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if delay = max(p.paidUntil.Sub(now), p.restUntil.Sub(now)); delay <= 0 {
		p.charge(now, float64(n))
	}
	return delay, p.changed
}

// Observe takes the time of one round trip. If calls have become slow, the next batch rests first.
func (p *Pacer) Observe(took time.Duration) {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	p.baseline.add(now, took)
	if p.smoothed == 0 {
		p.smoothed = took
	}
	p.smoothed += (took - p.smoothed) / 8
	// The smaller of the two ignores most of a lone spike, and sees a recovery at once.
	if excess := min(took, p.smoothed) - p.tolerated(); excess > 0 {
		p.restUntil = now.Add(min(restFactor*excess, maxRest))
	}
}

func (p *Pacer) tolerated() time.Duration { return 2*p.baseline.value() + slack }

// Reason says why latency is slowing the work, or is empty.
func (p *Pacer) Reason() string {
	if p == nil {
		return ""
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.smoothed <= p.tolerated() {
		return ""
	}
	return fmt.Sprintf("slowed: calls take %s, at best %s", round(p.smoothed), round(p.baseline.value()))
}

// baselineSpan is how long a quick round trip is remembered, at least. Forgetting
// lets a server that has moved further away become the new normal.
const baselineSpan = time.Minute

// baseline is the quickest round trip of the current and the previous span.
type baseline struct {
	began             time.Time
	current, previous time.Duration
}

func (b *baseline) add(now time.Time, took time.Duration) {
	switch {
	case b.began.IsZero():
		b.began, b.current, b.previous = now, took, took
	case now.Sub(b.began) >= baselineSpan:
		b.began, b.current, b.previous = now, took, b.current
	default:
		b.current = min(b.current, took)
	}
}

func (b *baseline) value() time.Duration { return min(b.current, b.previous) }

// round keeps two or three digits of a duration.
func round(d time.Duration) time.Duration {
	unit := time.Duration(1)
	for d/unit >= 100 {
		unit *= 10
	}
	return d.Round(unit)
}
