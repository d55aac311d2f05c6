package bucket

import (
	"cmp"
	"context"
	"embed"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/page"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

//go:embed lua/*.lua
var lua embed.FS

var (
	anchorScript    = upstream.LoadScript(lua, "prelude common header anchor", form.ExpirySource)
	opScript        = upstream.LoadScript(lua, "prelude op")
	unchangedScript = upstream.LoadScript(lua, "prelude unchanged op")
	restScript      = upstream.LoadScript(lua, "prelude rest")
	peekScript      = upstream.LoadScript(lua, "prelude common peek")
	laneScript      = upstream.LoadScript(lua, "prelude common lane")
	pairScript      = upstream.LoadScript(lua, "prelude common header pair", form.ExpirySource)
	rejoinScript    = upstream.LoadScript(lua, "prelude common rejoin")
	pullScript      = upstream.LoadScript(lua, "prelude common transfer pull")
	applyScript     = upstream.LoadScript(lua, "prelude common transfer apply")
	copyScript      = upstream.LoadScript(lua, "prelude common transfer copy")
	recountScript   = upstream.LoadScript(lua, "prelude common recount")
	dropScript      = upstream.LoadScript(lua, "prelude header drop", form.ExpirySource)
	readScript      = upstream.LoadScript(lua, "prelude common view read")
	orderScript     = upstream.LoadScript(lua, "prelude ties view order", page.NameOrder)
	groupScript     = upstream.LoadScript(lua, "prelude common group")
)

// Status is the code with which a script answers. With any but OK it has changed nothing.
type Status int

// The codes, as in prelude.lua.
const (
	OK       Status = iota
	Gone            // the control key or the anchor is missing
	Stale           // the caller's anchor is out of date, or the control key's deadline is
	NotOwner        // the side has the wrong role for this
	Frozen          // the lane is about to flip
	Refused         // a condition of the script does not hold
	Lagging         // the follower is too far behind
	Doubt           // a side's server has changed, and it has to rejoin; or the side that would take over needs a verify
	Unsure          // a bucket is missing that is not known to be empty
)

// Errors that callers act on.
const (
	// CodeLagging is the code of the other two.
	CodeLagging = resp.ReplyError("KTLAGGING")
	// errLagging says that a whole-key read would have too much to copy first.
	errLagging = CodeLagging + resp.ReplyError(" the key's two layouts are too far apart for a whole-key command, so no migrator is keeping up; run keytamer split start or split run for it")
	// ErrBehind says that the side which serves whole-key reads lacks writes that no journal lists.
	ErrBehind = CodeLagging + resp.ReplyError(" a failover or a lost bucket has left one of the key's two layouts out of date, so a whole-key command has to wait for its repair; run keytamer split start or split run for it")
)

// Store runs the scripts through one connection. It keeps no state.
type Store struct {
	Conn upstream.Conn

	expected *servers // see On
}

// result is a script's reply.
type result struct {
	Status
	values []resp.Value // what follows the code
}

func resultOf(call *upstream.Call) (result, error) {
	code, values, err := call.Coded()
	return result{Status(code), values}, err
}

// run makes one call of a script.
func (s Store) run(ctx context.Context, call *upstream.Call) (result, error) {
	upstream.Run(ctx, s.Conn, call)
	return resultOf(call)
}

// runOK pipelines calls of scripts, and returns what follows the code in each reply. The error
// is ErrChanged if one is refused. After any error the others may have run.
func (s Store) runOK(ctx context.Context, calls ...*upstream.Call) (replies [][]resp.Value, err error) {
	upstream.Run(ctx, s.Conn, calls...)
	for _, call := range calls {
		r, failure := resultOf(call)
		if failure != nil {
			return nil, failure
		} else if r.Status != OK {
			err = form.ErrChanged
		}
		replies = append(replies, r.values)
	}
	return replies, err
}

// interleave runs n jobs that share their round trips (see upstream.Interleave), and returns the first failure.
func (s Store) interleave(ctx context.Context, n int, job func(ctx context.Context, s Store, i int) error) (failure error) {
	upstream.Interleave(ctx, s.Conn, n, func(ctx context.Context, conn upstream.Conn, i int) {
		err := job(ctx, Store{conn, s.expected}, i)
		failure = cmp.Or(failure, err)
	})
	return failure
}
