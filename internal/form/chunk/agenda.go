package chunk

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// The agenda lists the strings that need a look at a certain time: when replicas should have caught up, at their deadline,
// which a client without the rule may have put off, and hourly until then in case they were evicted. It is advice: gc does the same.
// There may be millions of such strings, so unlike split keys they take no turns, and are dealt over several sorted sets.
const (
	agendas = 16
	// looksAtOnce is how many keys one process tends at a time.
	looksAtOnce = 8
	claimAtOnce = 64
)

func agenda(n int) string { return keyname.OwnPrefix + "index:strings:" + strconv.Itoa(n) }

func agendaCall(verb, key string, within time.Duration, more ...any) *upstream.Call {
	return agendaScript.Call([]string{agenda(keyname.Slot(key) % agendas)}, verb, key, within, more)
}

// lookAgain puts a key on the agenda, unless within is zero.
func (s Store) lookAgain(ctx context.Context, key string, within time.Duration) {
	if within > 0 {
		upstream.Run(ctx, s.Conn, agendaCall("add", key, within))
	}
}

// While a rule has chunked strings, it looks at those whose time has come, until none
// is left. All processes share the work. One key's failure does not hold up the others, and it comes up again.
func (f inChunks) Tend(c *form.Client) error {
	if !slices.ContainsFunc(c.Rules(), func(rule config.Rule) bool { return f.Takes(&rule) }) {
		return nil
	}
	// Most of the sets are absent most of the time, and then this costs no script.
	listed := make([]*upstream.Call, agendas)
	for n := range listed {
		listed[n] = upstream.Keyed("exists", agenda(n))
	}
	c.Conn.Do(c.Ctx, listed...)
	var open []string
	var failure error
	for _, call := range listed {
		failure = cmp.Or(failure, call.Failure())
		if call.Reply.Int == 1 {
			open = append(open, call.Args[1])
		}
	}
	for len(open) > 0 {
		more, err := tendSome(c, open[0])
		if more {
			open = append(open, open[0])
		}
		open, failure = open[1:], cmp.Or(failure, err)
	}
	return failure
}

// tendSome tends the first keys that are due in one set, and reports whether it may have more.
func tendSome(c *form.Client, set string) (more bool, err error) {
	claim, err := upstream.Ask(c.Ctx, c.Conn, agendaScript.Call([]string{set}, "claim", claimAtOnce))
	if err != nil || len(claim.Elems) != 2 {
		return false, err
	}
	score, keys := claim.Elems[0].Str, claim.Elems[1].Strings()
	var group errgroup.Group
	group.SetLimit(looksAtOnce)
	for _, key := range keys {
		group.Go(func() error {
			// Reading the manifest would count as a use of the key, so a value that is in order gets only a glance.
			glance, err := upstream.Ask(c.Ctx, c.Conn, glanceScript.Call([]string{key, Generations(key)}))
			next := time.Duration(glance.Int) * time.Millisecond
			if next < 0 {
				next, err = storeFor(c, key).tend(c.Ctx, key, false)
			}
			if err != nil {
				return err
			}
			return upstream.RunAll(c.Ctx, c.Conn, agendaCall("done", key, next, score))
		})
	}
	return len(keys) == claimAtOnce, group.Wait()
}
