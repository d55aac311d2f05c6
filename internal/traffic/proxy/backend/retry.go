package backend

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

var retryPauses = upstream.Backoff{Least: time.Millisecond, Most: 100 * time.Millisecond}

// retryPlan says whether a call is sent again, and where to.
type retryPlan struct {
	again  bool
	node   string // where a redirect points
	asking bool
}

// mayNeedRetry is a quick test of a call that is done, which spares most calls planRetry.
func (c *Call) mayNeedRetry() bool { return c.Failed() || c.mentionsReadOnly() }

// planRetry decides about one call that is done. Behind one address, it waits for the end of a failover.
func (pl *Pipeline) planRetry(c *Call) retryPlan {
	b := pl.client.backend
	switch {
	case c.Err != nil:
		return retryPlan{again: pl.mayRepeat(c)}
	case !c.mayNeedRetry():
		return retryPlan{}
	case b.Cluster() && c.Node == "" && (c.Is("MOVED") || c.Is("ASK")):
		words := strings.Fields(string(c.Reply))
		if len(words) != 3 || words[1] != strconv.Itoa(c.Slot) {
			return retryPlan{}
		}
		node, ok := b.member(pl.ctx, words[2], c.node)
		return retryPlan{again: ok && node != c.node, node: node, asking: c.Is("ASK")}
	case b.Cluster() && c.startsWithAny(clusterRefusals):
		if c.Is("CLUSTERDOWN") {
			b.deployment.AskLast(c.node)
		}
		return retryPlan{again: true}
	}
	return retryPlan{again: pl.retryAfterFailover(c)}
}

// retryAfterFailover reports whether a failover has turned the call away, and another attempt may fare better.
func (pl *Pipeline) retryAfterFailover(c *Call) bool {
	b, byReplica := pl.client.backend, c.refusedByReplica()
	switch {
	case !byReplica && !c.startsWithAny(loadingRefusals):
		if c.mentionsReadOnly() {
			b.refreshSoon() // a script may have turned the refusal into a string
		}
		return false
	case b.endpoint == nil:
		return true
	case byReplica && !c.scripted():
		c.link.onReplica.Store(true)
	}
	return b.endpoint.awaitMove(pl.ctx, c.link, pl.deadline())
}

// mayRepeat is planRetry for a call without a reply.
func (pl *Pipeline) mayRepeat(c *Call) bool {
	failure, ok := errors.AsType[*Failure](c.Err)
	if !ok || c.streamed || pl.hungUp.Load() || pl.client.Lost() != nil {
		return false
	}
	if refusal, ok := errors.AsType[resp.ReplyError](failure); ok {
		return strings.HasPrefix(string(refusal), "LOADING ")
	}
	if errors.Is(failure, errEvicted) {
		pl.isolate()
	}
	return !failure.Sent || c.repeatable() && !pl.breaksLinks(c, failure)
}

func (c *Call) repeatable() bool { return c.ReadOnly && !c.Blocks }

// deadline returns when the pipeline's retries end. Their time runs from its first call.
func (pl *Pipeline) deadline() time.Time {
	if pl.giveUpAt.IsZero() {
		pl.giveUpAt = time.Now().Add(pl.client.backend.opts.RetryFor)
	}
	return pl.giveUpAt
}

// mayRetry waits before another attempt, and reports whether there is time for one.
func (pl *Pipeline) mayRetry(redirected bool) bool {
	b, deadline := pl.client.backend, pl.deadline()
	pl.retries++
	b.refreshSoon()
	if pl.retries == 1 || redirected && pl.retries <= 3 {
		return pl.ctx.Err() == nil && b.ctx.Err() == nil
	}
	return time.Now().Before(deadline) && upstream.Sleep(pl.ctx, retryPauses.Doubled(pl.retries)) == nil && b.ctx.Err() == nil
}

// planRetries decides about each call of a pipeline that is done, so that no repeat overtakes a later call to the same slot that
// has run. Take "SET k 1, GET k", of which only the SET was turned away: the GET is repeated too, so that it sees the write. With
// "SET k 1, SET k 2" the first cannot be repeated, because it would undo the second. A redirect needs none of this, since every
// later call to the same key has been redirected too.
func (pl *Pipeline) planRetries() []retryPlan {
	type later struct {
		wrote, fixed bool  // of the later calls that have run, one writes; one cannot be repeated
		reads        []int // the later reads that can be
	}
	plans, bySlot := make([]retryPlan, len(pl.calls)), map[int]later{}
	for i, c := range slices.Backward(pl.calls) {
		if c.Blocks && time.Since(pl.giveUpAt) > pl.client.backend.opts.RetryFor {
			pl.retries, pl.giveUpAt = 0, time.Time{} // it was blocked since the last retry, not failing
		}
		if !c.final {
			plans[i] = pl.planRetry(c)
		}
		r, ran := &plans[i], bySlot[c.Slot]
		switch {
		case !r.again || r.node != "":
		case ran.wrote || ran.fixed && !c.ReadOnly:
			r.again = false
		case !c.ReadOnly:
			for _, read := range ran.reads {
				plans[read].again = true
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
	return plans
}

// retry waits for the whole pipeline, and sends again what can be. Every other call becomes final.
func (pl *Pipeline) retry() {
	b := pl.client.backend
	for _, c := range pl.calls {
		pl.wait(c, nil)
	}
	plans := pl.planRetries()
	redirected := !slices.ContainsFunc(plans, func(r retryPlan) bool { return r.again && r.node == "" })
	again := slices.ContainsFunc(plans, func(r retryPlan) bool { return r.again }) && pl.mayRetry(redirected)
	slotMap := b.slotMap.Load()
	pl.mu.Lock()
	for i, c := range pl.calls {
		r := plans[i]
		if !again || !r.again || pl.err != nil {
			if failure, ok := errors.AsType[*Failure](c.Err); ok && failure.Sent && !c.final {
				b.lost.Add(1)
			}
			c.final = true
			continue
		}
		if r.node != "" {
			b.redirects.Add(1)
			c.node = r.node
		} else {
			b.retries.Add(1)
			c.node = cmp.Or(c.Node, slotMap.node(c.Slot))
		}
		pl.buffered -= len(c.Reply)
		c.Reply, c.Err, c.toSend, c.done, c.asking, c.order = c.Reply[:0], nil, true, false, r.asking, 0
	}
	pl.mu.Unlock()
	pl.send()
}
