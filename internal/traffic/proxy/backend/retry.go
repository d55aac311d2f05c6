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

const maxRetryPause = 100 * time.Millisecond

// remedy is what to do about a call's outcome.
type remedy struct {
	again  bool
	node   string // where a redirect points
	asking bool
}

// remedyFor looks at a call that is done.
func (w *Wave) remedyFor(c *Call) remedy {
	b := w.client.backend
	if c.Err != nil {
		failure, ok := errors.AsType[*Failure](c.Err)
		if !ok || c.streamed || w.hungUp.Load() || w.client.Lost() != nil {
			return remedy{}
		}
		if refusal, ok := errors.AsType[resp.ReplyError](failure); ok {
			return remedy{again: strings.HasPrefix(string(refusal), "LOADING ")}
		}
		return remedy{again: !failure.Sent || c.ReadOnly && !c.Blocks}
	}
	if !c.Failed() {
		return remedy{}
	}
	if b.Cluster() && c.Node == "" && (c.Is("MOVED") || c.Is("ASK")) {
		words := strings.Fields(string(c.Reply))
		if len(words) != 3 || words[1] != strconv.Itoa(c.Slot) {
			return remedy{}
		}
		node, ok := b.member(w.ctx, words[2], c.node)
		return remedy{again: ok && node != c.node, node: node, asking: c.Is("ASK")}
	}
	// Only the server's own wording counts, since a script that has written can return any code.
	refusals := clusterRefusals
	if !b.Cluster() {
		if refusals = failoverRefusals; b.deployment.Address.Master == "" {
			return remedy{}
		}
	}
	return remedy{again: slices.ContainsFunc(refusals, func(start string) bool { return strings.HasPrefix(string(c.Reply), start) })}
}

// The starts of errors by which a server says that it ran nothing, and that this will pass.
var (
	failoverRefusals = []string{
		"-READONLY You can't write against a read only replica", "-MASTERDOWN Link with MASTER is down",
		"-LOADING Redis is loading", "-LOADING Valkey is loading", "-UNBLOCKED force unblock from blocking operation",
	}
	clusterRefusals = append([]string{
		"-TRYAGAIN Multiple keys request", "-CLUSTERDOWN The cluster is down", "-CLUSTERDOWN Hash slot not served",
	}, failoverRefusals...)
)

// mayRetry waits before another attempt, and reports whether there is time for one.
func (w *Wave) mayRetry(redirected bool) bool {
	b := w.client.backend
	if w.retries++; w.retries == 1 {
		w.giveUpAt = time.Now().Add(b.opts.RetryFor)
	}
	b.doubt()
	if w.retries == 1 || redirected && w.retries <= 3 {
		return w.ctx.Err() == nil && b.ctx.Err() == nil
	}
	return time.Now().Before(w.giveUpAt) && upstream.Sleep(w.ctx, min(time.Millisecond<<min(w.retries, 10), maxRetryPause)) == nil && b.ctx.Err() == nil
}

// retry waits for the whole wave, and sends again what can be. Every other call becomes final.
func (w *Wave) retry() {
	b := w.client.backend
	for _, c := range w.calls {
		w.wait(c, nil)
	}
	// Walking backwards shows whether a later call to the same slot has run, which a repeat would overtake.
	// A redirect is safe all the same: a later call to the same key has had one too.
	remedies, wroteLater := make([]remedy, len(w.calls)), map[int]bool{}
	again, redirected := false, true
	for i, c := range slices.Backward(w.calls) {
		if c.Blocks && time.Since(w.giveUpAt) > b.opts.RetryFor {
			w.retries = 0 // it was blocked since the last retry, not failing
		}
		if !c.final {
			remedies[i] = w.remedyFor(c)
		}
		r := &remedies[i]
		if wrote, ran := wroteLater[c.Slot]; r.node == "" && ran && (wrote || !c.ReadOnly) {
			r.again = false
		}
		if r.again {
			again, redirected = true, redirected && r.node != ""
		} else {
			wroteLater[c.Slot] = wroteLater[c.Slot] || !c.ReadOnly
		}
	}
	again = again && w.mayRetry(redirected)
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
