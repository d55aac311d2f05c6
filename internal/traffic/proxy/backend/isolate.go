package backend

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// A server closes a connection whose input or output passes a limit, and with it fails every call on a
// shared link. This file decides which pipelines are isolated on a borrowed link, so that, for example, one
// client's HGETALL past client-output-buffer-limit does not leave another's INCR with an unknown outcome.

const (
	// A pipeline is isolated if it has largePipelineBytes, or if its shared link has maxUnansweredBytes on it already. Together they
	// stay below the 1 MB to which client-query-buffer-limit and proto-max-bulk-len can be lowered.
	largePipelineBytes = 256 << 10
	maxUnansweredBytes = 512 << 10

	limitsEvery = 10 * time.Second
	// isolationSpan is for how long after a link has broken calls of the same reply size are isolated.
	isolationSpan = 10 * time.Minute
)

// replySize is how much a reply can hold.
type replySize uint8

const (
	manyValues replySize = iota // also for a command that is not listed
	oneValue
	noValue
)

func (c *Call) replySize() replySize {
	switch spec := command.Lookup(string(c.Args[0])); {
	case strings.Contains(spec.Name, "pop") && spec.Name != "rpoplpush" && len(c.Args) > 2: // it has a count
		return manyValues
	case spec.Has(command.OneValue), spec.Name == "set" && slices.ContainsFunc(c.Args[min(3, len(c.Args)):], func(arg []byte) bool { return command.Is(arg, "get") }):
		return oneValue
	case spec.Has(command.NoValue):
		return noValue
	}
	return manyValues
}

func largestReply(calls []*Call) replySize {
	most := noValue
	for _, c := range calls {
		if c != nil {
			most = min(most, c.replySize())
		}
	}
	return most
}

// outputLimits is what the backend knows of the servers' limits on a connection's output.
type outputLimits struct {
	limited atomic.Bool // the first primary has one
	hidden  atomic.Bool // CONFIG is refused
	// Until these Unix times, a reply of many values, or of one, is assumed to be able to break a link.
	manyUntil, oneUntil atomic.Int64
	broken              chan string // a node that has closed a shared link
}

func inForce(until *atomic.Int64) bool {
	end := until.Load()
	return end != 0 && time.Now().Unix() < end
}

func extend(until *atomic.Int64) { until.Store(time.Now().Add(isolationSpan).Unix()) }

// mayBreakLink reports whether a pipeline must be isolated because of the size of its replies. A read of one value, such as GET,
// stays on a shared link until such a read has broken one: reads share links only with reads, so a break costs the others no more
// than a repeat. When memory is short, long replies are isolated too, because then the proxy can stop reading and leave them with
// the server.
func (b *Backend) mayBreakLink(calls []*Call, reads bool) bool {
	c := &b.outputLimits
	if !c.limited.Load() && !inForce(&c.manyUntil) && !b.memory.short() {
		return false
	}
	most := largestReply(calls)
	return most == manyValues || most == oneValue && (!reads || inForce(&c.oneUntil))
}

// noteBreak takes the calls that were on a shared link when the server closed it. Writes are not repeated, so there is no telling
// which call was at fault, and all replies of many values are isolated from now on. followLimits undoes that if the node turns out
// to have no limit.
func (b *Backend) noteBreak(node string, calls []*Call) {
	if largestReply(calls) == noValue {
		return
	}
	extend(&b.outputLimits.manyUntil)
	select {
	case b.outputLimits.broken <- node:
	default:
	}
}

// followLimits reads the servers' limits again from time to time, and after a break, until the backend closes.
func (b *Backend) followLimits() {
	c := &b.outputLimits
	for upstream.Sleep(b.ctx, refreshGap) == nil {
		select {
		case <-b.ctx.Done():
		case <-time.After(limitsEvery):
			b.readLimits()
		case node := <-c.broken:
			if limited, known := b.limitsOutput(b.ctx, node); known && !limited && !inForce(&c.oneUntil) {
				c.manyUntil.Store(0) // output is not limited, so something else has closed the link
			}
		}
	}
}

func (b *Backend) readLimits() {
	if limited, known := b.limitsOutput(b.ctx, b.Node(AnySlot)); known {
		b.outputLimits.limited.Store(limited)
	}
}

// limitsOutput reports whether a node drops ordinary clients whose replies pile up.
func (b *Backend) limitsOutput(ctx context.Context, node string) (limited, known bool) {
	if b.outputLimits.hidden.Load() {
		return false, false
	}
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	const output, total = "client-output-buffer-limit", "maxmemory-clients"
	settings, err := b.deployment.Node(node).ConfigGet(ctx, "*client*").Result()
	if err != nil || settings[output] == "" {
		b.outputLimits.hidden.Store(err == nil || topology.Refused(err)) // asking again would only fill ACL LOG
		return false, false
	}
	return !strings.HasPrefix(settings[output], "normal 0 0 ") || strings.Trim(settings[total], "0%") != "", true
}

// hasDropped reports whether output is limited and a node has dropped some client for it. Redis counts those from 7.2.
func (b *Backend) hasDropped(ctx context.Context, node string) bool {
	if !b.outputLimits.limited.Load() {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	stats, _ := topology.ReadInfo(ctx, b.deployment.Node(node), "stats") // without them the read is repeated once
	return stats.Int("client_output_buffer_limit_disconnections")+stats.Int("evicted_clients") > 0
}

// closedByPeer reports whether the server or the network has ended a link, and not the proxy.
func closedByPeer(cause error) bool {
	return !errors.Is(cause, errClosed) && !errors.Is(cause, errDeposed) && !errors.Is(cause, errSilent)
}

// isolate moves the rest of the pipeline off the shared links.
func (pl *Pipeline) isolate() {
	if pl.linkKind == Shared {
		pl.linkKind = Borrowed
	}
}

// breaksLinks takes a read whose link has ended, and reports whether the pipeline's own replies seem to be the cause. That is so
// if the read has now been on two broken links, or if it had the link to itself and the server says that it has dropped clients
// for their output. Repeating it would then only break another link. Any other read gets one more attempt, on a borrowed link,
// where it can harm nobody.
func (pl *Pipeline) breaksLinks(c *Call, failure *Failure) bool {
	if !closedByPeer(failure.Cause) {
		return false
	}
	b := pl.client.backend
	pl.isolate()
	atFault, known := pl.atFault[c.link]
	if !known {
		c.link.pool.dropSpares(c.node) // CLIENT KILL or a restart may have ended them too, and the read would then get the blame
		most := largestReply(pl.calls)
		atFault = c.broken || failure.alone && most == manyValues && b.hasDropped(pl.ctx, c.node)
		if atFault && most != noValue {
			extend(&b.outputLimits.manyUntil)
		}
		if atFault && most == oneValue {
			extend(&b.outputLimits.oneUntil)
		}
		if pl.atFault == nil {
			pl.atFault = map[*link]bool{}
		}
		pl.atFault[c.link] = atFault
	}
	c.broken = true
	if atFault && !c.queued {
		failure.Cause = fmt.Errorf("%w; if the reply is past the server's client-output-buffer-limit, read less at a time", failure.Cause)
	}
	return atFault
}
