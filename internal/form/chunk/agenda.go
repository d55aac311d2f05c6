package chunk

import (
	"cmp"
	"context"
	_ "embed" // the scripts
	"time"

	"golang.org/x/sync/errgroup"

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

var (
	//go:embed lua/agenda.lua
	agendaSource string
	//go:embed lua/glance.lua
	glanceSource string

	agendaScript = upstream.NewScript(agendaSource)
	glanceScript = upstream.NewScript(glanceSource)
)

func agenda(n int) string { return keyname.OwnPrefix + "index:strings:" + itoa(n) }

func agendaCall(key string, args ...string) *upstream.Call {
	return agendaScript.Call([]string{agenda(keyname.Slot(key) % agendas)}, args)
}

// lookAgain puts a key on the agenda, unless within is zero.
func (s Store) lookAgain(ctx context.Context, key string, within time.Duration) {
	if within > 0 {
		upstream.Run(ctx, s.Conn, agendaCall(key, "add", key, itoa(within.Milliseconds())))
	}
}

// TendDue looks at the strings whose time has come, until none is left. Any number of processes may call it, and
// share the work. StoreFor gives the Store of a key. One key's failure does not hold up the others, and it comes up again.
func TendDue(ctx context.Context, conn upstream.Conn, storeFor func(key string) Store) error {
	// Most of the sets are absent most of the time, and then this costs no script.
	listed := make([]*upstream.Call, agendas)
	for n := range listed {
		listed[n] = upstream.Keyed("exists", agenda(n))
	}
	conn.Do(ctx, listed...)
	var open []string
	var failure error
	for _, call := range listed {
		if failure = cmp.Or(failure, call.Failure()); call.Reply.Int == 1 {
			open = append(open, call.Args[1])
		}
	}
	for len(open) > 0 {
		more, err := tendSome(ctx, conn, open[0], storeFor)
		if more {
			open = append(open, open[0])
		}
		open, failure = open[1:], cmp.Or(failure, err)
	}
	return failure
}

// tendSome tends the first keys that are due in one set, and reports whether it may have more.
func tendSome(ctx context.Context, conn upstream.Conn, set string, storeFor func(key string) Store) (more bool, err error) {
	claim := agendaScript.Call([]string{set}, "claim", itoa(claimAtOnce))
	if err := upstream.RunAll(ctx, conn, claim); err != nil || len(claim.Reply.Elems) != 2 {
		return false, err
	}
	ticket, keys := claim.Reply.Elems[0].Str, claim.Reply.Elems[1].Strings()
	var group errgroup.Group
	group.SetLimit(looksAtOnce)
	for _, key := range keys {
		group.Go(func() error {
			next, err := storeFor(key).tendIfNeeded(ctx, key)
			if err != nil {
				return err
			}
			return upstream.RunAll(ctx, conn, agendaCall(key, "done", key, itoa(next.Milliseconds()), ticket))
		})
	}
	return len(keys) == claimAtOnce, group.Wait()
}

// tendIfNeeded is tend, but leaves a value that is in order as idle as it was.
func (s Store) tendIfNeeded(ctx context.Context, key string) (next time.Duration, err error) {
	glance := glanceScript.Call([]string{key, Generations(key)})
	if err := upstream.RunAll(ctx, s.Conn, glance); err != nil || glance.Reply.Int >= 0 {
		return time.Duration(glance.Reply.Int) * time.Millisecond, err
	}
	return s.tend(ctx, key, false)
}
