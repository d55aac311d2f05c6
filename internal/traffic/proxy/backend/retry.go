package backend

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

var retryPauses = upstream.Backoff{Least: time.Millisecond, Most: 100 * time.Millisecond}

// remedy is what to do about a call's outcome.
type remedy struct {
	again  bool
	node   string // where a redirect points
	asking bool
}

// troubled reports whether a call that is done may need a remedy.
func (c *Call) troubled() bool { return c.Failed() || c.mentionsReadOnly() }

// remedyFor looks at a call that is done. Behind one address, it waits for the end of a failover.
func (w *Wave) remedyFor(c *Call) remedy {
	b := w.client.backend
	switch {
	case c.Err != nil:
		return remedy{again: w.mayRepeat(c)}
	case !c.troubled():
		return remedy{}
	case b.Cluster() && c.Node == "" && (c.Is("MOVED") || c.Is("ASK")):
		words := strings.Fields(string(c.Reply))
		if len(words) != 3 || words[1] != strconv.Itoa(c.Slot) {
			return remedy{}
		}
		node, ok := b.member(w.ctx, words[2], c.node)
		return remedy{again: ok && node != c.node, node: node, asking: c.Is("ASK")}
	case b.Cluster() && c.startsWithAny(clusterRefusals):
		if c.Is("CLUSTERDOWN") {
			b.deployment.AskLast(c.node)
		}
		return remedy{again: true}
	}
	return remedy{again: w.outlastsFailover(c)}
}

// outlastsFailover reports whether a failover has turned the call away, and another attempt may fare better.
func (w *Wave) outlastsFailover(c *Call) bool {
	b, byReplica := w.client.backend, c.refusedByReplica()
	switch {
	case !byReplica && !c.startsWithAny(loadingRefusals):
		if c.mentionsReadOnly() {
			b.doubt() // a script may have turned the refusal into a string
		}
		return false
	case b.endpoint == nil:
		return true
	case byReplica && !c.scripted():
		c.link.onReplica.Store(true)
	}
	return b.endpoint.awaitMove(w.ctx, c.link, w.deadline())
}

// mayRepeat is remedyFor for a call without a reply.
func (w *Wave) mayRepeat(c *Call) bool {
	failure, ok := errors.AsType[*Failure](c.Err)
	if !ok || c.streamed || w.hungUp.Load() || w.client.Lost() != nil {
		return false
	}
	if refusal, ok := errors.AsType[resp.ReplyError](failure); ok {
		return strings.HasPrefix(string(refusal), "LOADING ")
	}
	if errors.Is(failure, errEvicted) {
		w.keepApart()
	}
	return !failure.Sent || c.repeatable() && !w.breaksLinks(c, failure)
}

func (c *Call) repeatable() bool { return c.ReadOnly && !c.Blocks }

// deadline returns when the wave's retries end. Their time runs from its first call.
func (w *Wave) deadline() time.Time {
	if w.giveUpAt.IsZero() {
		w.giveUpAt = time.Now().Add(w.client.backend.opts.RetryFor)
	}
	return w.giveUpAt
}

// mayRetry waits before another attempt, and reports whether there is time for one.
func (w *Wave) mayRetry(redirected bool) bool {
	b, deadline := w.client.backend, w.deadline()
	w.retries++
	b.doubt()
	if w.retries == 1 || redirected && w.retries <= 3 {
		return w.ctx.Err() == nil && b.ctx.Err() == nil
	}
	return time.Now().Before(deadline) && upstream.Sleep(w.ctx, retryPauses.Doubled(w.retries)) == nil && b.ctx.Err() == nil
}

// remedies returns one for each call of a wave that is done. No repeat may overtake a later call to the same slot
// that has run, so later reads are repeated too, and a later write rules it out. A redirect is safe all the
// same: a later call to the same key has had one too.
func (w *Wave) remedies() []remedy {
	type later struct {
		wrote, fixed bool  // one of the calls that have run writes; one cannot be repeated
		reads        []int // the others
	}
	remedies, bySlot := make([]remedy, len(w.calls)), map[int]later{}
	for i, c := range slices.Backward(w.calls) {
		if c.Blocks && time.Since(w.giveUpAt) > w.client.backend.opts.RetryFor {
			w.retries, w.giveUpAt = 0, time.Time{} // it was blocked since the last retry, not failing
		}
		if !c.final {
			remedies[i] = w.remedyFor(c)
		}
		r, ran := &remedies[i], bySlot[c.Slot]
		switch {
		case !r.again || r.node != "":
		case ran.wrote || ran.fixed && !c.ReadOnly:
			r.again = false
		case !c.ReadOnly:
			for _, read := range ran.reads {
				remedies[read].again = true
			}
			ran.reads = nil
		}
		switch {
		case r.again:
		case c.repeatable() && !c.final && c.Err == nil && r.node == "":
			ran.reads = append(ran.reads, i)
		default:
			ran.wrote, ran.fixed = ran.wrote || !c.ReadOnly, true
		}
		bySlot[c.Slot] = ran
	}
	return remedies
}

// retry waits for the whole wave, and sends again what can be. Every other call becomes final.
func (w *Wave) retry() {
	b := w.client.backend
	for _, c := range w.calls {
		w.wait(c, nil)
	}
	remedies := w.remedies()
	redirected := !slices.ContainsFunc(remedies, func(r remedy) bool { return r.again && r.node == "" })
	again := slices.ContainsFunc(remedies, func(r remedy) bool { return r.again }) && w.mayRetry(redirected)
	layout := b.layout.Load()
	w.mu.Lock()
	for i, c := range w.calls {
		r := remedies[i]
		if !again || !r.again || w.err != nil {
			if failure, ok := errors.AsType[*Failure](c.Err); ok && failure.Sent && !c.final {
				b.lost.Add(1)
			}
			c.final = true
			continue
		}
		if r.node != "" {
			b.redirects.Add(1)
			c.node = r.node
		} else if b.retries.Add(1); c.Node == "" {
			c.node = layout.node(c.Slot)
		}
		w.buffered -= len(c.Reply)
		c.Reply, c.Err, c.due, c.done, c.asking, c.order = c.Reply[:0], nil, true, false, r.asking, 0
	}
	w.mu.Unlock()
	w.send()
}
