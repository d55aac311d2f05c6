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
// shared link. This file decides which waves keep apart from other clients', on a borrowed link.

const (
	// A wave of bulky bytes goes apart, as does any that finds a link with crowded bytes unanswered. Together
	// they stay below the 1 MB to which client-query-buffer-limit and proto-max-bulk-len can be lowered.
	bulky   = 256 << 10
	crowded = 512 << 10

	limitsEvery = 10 * time.Second
	// cautionSpan is how long a broken link makes calls like those on it go apart.
	cautionSpan = 10 * time.Minute
)

// breadth is how much a reply can hold.
type breadth uint8

const (
	manyValues breadth = iota // also for a command that is not listed
	oneValue
	noValue
)

var breadths = func() map[string]breadth {
	table := map[string]breadth{}
	for name := range strings.FieldsSeq(`get getex getdel getset getrange substr hget lindex rpoplpush lmove dump echo
		lpop rpop spop zpopmin zpopmax`) {
		table[name] = oneValue
	}
	for name := range strings.FieldsSeq(`set setex psetex setnx mset msetnx append setrange strlen incr decr incrby decrby incrbyfloat
		setbit getbit bitcount bitpos bitop pfadd pfcount pfmerge del unlink exists touch type rename renamenx copy move restore
		expire pexpire expireat pexpireat persist ttl pttl expiretime pexpiretime hset hsetnx hmset hdel hexists hlen hstrlen
		hincrby hincrbyfloat lpush rpush lpushx rpushx llen lset lrem ltrim linsert sadd srem smove scard sismember smismember
		sintercard sinterstore sunionstore sdiffstore zadd zrem zincrby zscore zmscore zcard zcount zlexcount zrank zrevrank
		zremrangebyrank zremrangebyscore zremrangebylex zinterstore zunionstore zdiffstore zrangestore geoadd geodist
		xadd xdel xack xlen xtrim publish spublish ping time dbsize`) {
		table[name] = noValue
	}
	return table
}()

func (c *Call) breadth() breadth {
	name := strings.ToLower(string(c.Args[0]))
	switch {
	case strings.Contains(name, "pop") && name != "rpoplpush" && len(c.Args) > 2:
		return manyValues
	case name == "set" && slices.ContainsFunc(c.Args[min(3, len(c.Args)):], func(arg []byte) bool { return command.Is(arg, "get") }):
		return oneValue
	}
	return breadths[name]
}

func broadest(calls []*Call) breadth {
	most := noValue
	for _, c := range calls {
		if c != nil {
			most = min(most, c.breadth())
		}
	}
	return most
}

// caution is what the backend knows of the servers' limits on a connection's output.
type caution struct {
	limited atomic.Bool // the first primary has one
	hidden  atomic.Bool // CONFIG is refused
	// These say until when replies of many values, and of one, are taken to break links. They are Unix times.
	manyUntil, oneUntil atomic.Int64
	broken              chan string // a node that has closed a shared link
}

func inForce(until *atomic.Int64) bool {
	end := until.Load()
	return end != 0 && time.Now().Unix() < end
}

func prolong(until *atomic.Int64) { until.Store(time.Now().Add(cautionSpan).Unix()) }

// risky reports whether the replies to a wave should not share a link. Reads have links of their own, where
// a break costs others only a repeat, so a read of one value shares until such a read has been at fault.
// When memory is short, a long reply goes apart too, so that it can wait on the server.
func (b *Backend) risky(calls []*Call, reads bool) bool {
	c := &b.caution
	if !c.limited.Load() && !inForce(&c.manyUntil) && !b.memory.short() {
		return false
	}
	most := broadest(calls)
	return most == manyValues || most == oneValue && (!reads || inForce(&c.oneUntil))
}

// noteBreak takes the calls that were on a shared link when the other end closed it. A write among them
// is not repeated, so nothing can show which was at fault.
func (b *Backend) noteBreak(node string, calls []*Call) {
	if broadest(calls) == noValue {
		return
	}
	prolong(&b.caution.manyUntil)
	select {
	case b.caution.broken <- node:
	default:
	}
}

// followLimits keeps the caution current until the backend closes.
func (b *Backend) followLimits() {
	c := &b.caution
	for upstream.Sleep(b.ctx, refreshGap) == nil {
		select {
		case <-b.ctx.Done():
		case <-time.After(limitsEvery):
			b.readLimits()
		case node := <-c.broken:
			if limited, known := b.limitsOutput(b.ctx, node); known && !limited && !inForce(&c.oneUntil) {
				c.manyUntil.Store(0) // something else has broken it
			}
		}
	}
}

func (b *Backend) readLimits() {
	if limited, known := b.limitsOutput(b.ctx, b.Node(AnySlot)); known {
		b.caution.limited.Store(limited)
	}
}

// limitsOutput reports whether a node drops ordinary clients whose replies pile up.
func (b *Backend) limitsOutput(ctx context.Context, node string) (limited, known bool) {
	if b.caution.hidden.Load() {
		return false, false
	}
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	const output, total = "client-output-buffer-limit", "maxmemory-clients"
	settings, err := b.deployment.Node(node).ConfigGet(ctx, "*client*").Result()
	if err != nil || settings[output] == "" {
		b.caution.hidden.Store(err == nil || topology.Refused(err)) // asking again would only fill ACL LOG
		return false, false
	}
	return !strings.HasPrefix(settings[output], "normal 0 0 ") || strings.Trim(settings[total], "0%") != "", true
}

// hasDropped reports whether output is limited and a node has dropped some client for it. Redis counts those from 7.2.
func (b *Backend) hasDropped(ctx context.Context, node string) bool {
	if !b.caution.limited.Load() {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	stats, _ := topology.ReadInfo(ctx, b.deployment.Node(node), "stats") // without them the read is repeated once
	return stats.Int("client_output_buffer_limit_disconnections")+stats.Int("evicted_clients") > 0
}

// broke reports whether a link has ended by another's doing than the proxy's.
func broke(cause error) bool {
	return !errors.Is(cause, errClosed) && !errors.Is(cause, errDeposed) && !errors.Is(cause, errSilent)
}

// keepApart moves the rest of the wave off the shared links.
func (w *Wave) keepApart() {
	if w.way == Shared {
		w.way = Alone
	}
}

// breaksLinks takes a read whose link has ended, and reports whether its wave seems to be the cause.
// Otherwise the read gets one more attempt, where it can harm nobody.
func (w *Wave) breaksLinks(c *Call, failure *Failure) bool {
	if !broke(failure.Cause) {
		return false
	}
	b := w.client.backend
	w.keepApart()
	guilty, judged := w.verdicts[c.link]
	if !judged {
		most := broadest(w.calls)
		guilty = c.broken || failure.alone && most == manyValues && b.hasDropped(w.ctx, c.node)
		if guilty && most != noValue {
			prolong(&b.caution.manyUntil)
		}
		if guilty && most == oneValue {
			prolong(&b.caution.oneUntil)
		}
		if w.verdicts == nil {
			w.verdicts = map[*link]bool{}
		}
		w.verdicts[c.link] = guilty
	}
	c.broken = true
	if guilty && !c.queued {
		failure.Cause = fmt.Errorf("%w; if the reply is past the server's client-output-buffer-limit, read less at a time", failure.Cause)
	}
	return guilty
}
