package form

import (
	"cmp"
	"context"
	_ "embed" // the script
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// A transaction that has a key in parts becomes one script. MULTI and EXEC alone would not do: a form's script may have to turn its
// commands away, as when a lane has moved, and nothing inside a MULTI can keep the other commands from running.

// MaxInTransaction is the most elements of one key in parts that a transaction may name, read or remove.
const MaxInTransaction = 10_000

// Transactor is a Marked form whose keys can be in a transaction while they are in parts.
type Transactor interface {
	// Transact runs a transaction's requests on one key, which has a Route, and sets their outcomes. It is a Share of that transaction.
	// It returns false if nothing has run because the key is no longer in this form. The error is as for upstream.Conn.Multi.
	Transact(c *Client, requests []*Request) (ran bool, err error)
}

// Share does one part of a transaction, with at most one call that Commits, which it may send again after a refusal.
// Its other calls must change no element. It returns an error if the transaction is not to run, or has failed.
//
// The call is of a script whose reply opens with 0, or with another number if it refuses. The script makes all
// its checks before it changes anything, and if KEYS.dryRun is set, it returns {0} after them.
type Share func(c *Client) error

var (
	//go:embed join.lua
	joinSource string
	// joinedScripts has a script for each set of digests. A program has only a few.
	joinedScripts sync.Map
)

// Join runs shares as one step, or none of them. Their keys must lie in one slot. Watching says that the connection has keys
// under WATCH. The server forgets those at the first attempt, so there is no second one, and a refusal ends in ErrChanged.
func Join(c *Client, watching bool, shares ...Share) error {
	err := join(c, watching, shares)
	if reply, replied := errors.AsType[resp.ReplyError](err); replied && isRefusalOfKey(string(reply)) {
		return reply + "; keytamer runs this as one script, so one selector with +eval +evalsha must cover all its keys, and the parts of those that are split"
	}
	return err
}

// isRefusalOfKey reports whether an error is that of an ACL which forbids one of a command's keys. Its words differ between servers.
func isRefusalOfKey(text string) bool {
	return strings.HasPrefix(text, "NOPERM") && strings.Contains(text, "permissions to access")
}

func join(c *Client, watching bool, shares []Share) error {
	if len(shares) == 1 && !watching {
		return shares[0](c)
	}
	var waiting []*pausedShare
	for _, share := range shares {
		s := startShare(c, share)
		defer s.stop()
		s.resume()
		if s.err != nil {
			return s.err
		}
		if s.call != nil {
			waiting = append(waiting, s)
		}
	}
	for {
		refuser, err := commit(c, waiting, watching)
		if refuser == nil {
			for _, s := range waiting {
				s.resume()
				err = cmp.Or(err, s.err)
			}
			return err
		}
		refuser.resume()
		if watching || refuser.call == nil {
			return cmp.Or(refuser.err, ErrChanged)
		}
	}
}

// pausedShare is a Share that runs up to each call that Commits.
type pausedShare struct {
	next func() (*upstream.Call, bool)
	stop func()
	call *upstream.Call // that it waits for; nil once it has ended
	err  error          // with which it has ended
}

func startShare(c *Client, share Share) *pausedShare {
	s := new(pausedShare)
	s.next, s.stop = iter.Pull(func(yield func(*upstream.Call) bool) {
		s.err = share(c.NewClient(c.Ctx, pausingConn{c.Conn, yield}))
	})
	return s
}

func (s *pausedShare) resume() { s.call, _ = s.next() }

// pausingConn hands a call that Commits to Join, and passes the others on.
type pausingConn struct {
	upstream.Conn
	yield func(*upstream.Call) bool
}

func (p pausingConn) Do(ctx context.Context, calls ...*upstream.Call) {
	switch {
	case len(calls) != 1 || !calls[0].Commits:
		p.Conn.Do(ctx, calls...)
	case !p.yield(calls[0]): // another share has ended the transaction
		calls[0].Reply, calls[0].Err = resp.Value{}, context.Canceled
	}
}

// commit sends the shares' calls as one. It gives each its outcome, unless one refuses. Then that one gets its reply, and is returned.
func commit(c *Client, shares []*pausedShare, watching bool) (refuser *pausedShare, err error) {
	if len(shares) == 0 {
		return nil, nil
	}
	call := joinCalls(shares)
	if watching {
		call.Args[0], call.Args[1] = upstream.Spell("eval"), call.Script() // NOSCRIPT would use up the WATCH
		err = c.Conn.Multi(c.Ctx, call)
	} else {
		upstream.Run(c.Ctx, c.Conn, call)
	}
	var n int
	var replies []resp.Value
	if err == nil {
		n, replies, err = call.Coded()
	}
	if n > 0 {
		shares[n-1].call.Reply = replies[0]
		return shares[n-1], nil
	}
	for i, s := range shares {
		switch {
		case err == nil:
			s.call.Reply = replies[i]
		case errors.Is(err, upstream.ErrWatched):
			s.call.Err = context.Canceled // which no form counts as a fault
		default:
			s.call.Err = err
		}
	}
	return nil, err
}

func joinCalls(shares []*pausedShare) *upstream.Call {
	texts := map[string]string{}
	for _, s := range shares {
		texts[s.call.Args[1]] = s.call.Script()
	}
	digests := slices.Sorted(maps.Keys(texts))
	id := strings.Join(digests, "")
	script, known := joinedScripts.Load(id)
	if !known {
		var functions strings.Builder
		for _, digest := range digests {
			fmt.Fprintf(&functions, "function(KEYS, ARGV)\n%s\nend,\n", texts[digest])
		}
		script = upstream.NewScript(fmt.Sprintf(joinSource, &functions))
		joinedScripts.Store(id, script)
	}
	var keys, args []string
	head, write := []string{strconv.Itoa(len(shares))}, false
	for _, s := range shares {
		ownKeys, ownArgs := keysAndArgs(s.call)
		head = append(head, strconv.Itoa(1+slices.Index(digests, s.call.Args[1])), strconv.Itoa(len(ownKeys)), strconv.Itoa(len(ownArgs)))
		keys, args, write = append(keys, ownKeys...), append(args, ownArgs...), write || s.call.Write
	}
	call := script.(upstream.Script).Call(keys, head, args)
	call.Write = write
	return call
}
