package bucket

import (
	"context"
	"embed"
	"fmt"
	"strconv"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

//go:embed lua/*.lua
var sources embed.FS

func source(names ...string) string {
	var text strings.Builder
	for _, name := range names {
		if name == "header" {
			text.WriteString(form.ExpirySource)
		}
		part, err := sources.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err) // the files are embedded
		}
		text.Write(part)
	}
	return text.String()
}

var (
	anchorScript    = upstream.NewScript(source("prelude", "common", "header", "anchor"))
	opScript        = upstream.NewScript(source("prelude") + "local wide\n" + source("op"))
	txScript        = upstream.NewScript(source("prelude", "common", "header", "wide", "op"))
	peekScript      = upstream.NewScript(source("prelude", "common", "peek"))
	laneScript      = upstream.NewScript(source("prelude", "common", "lane"))
	pairScript      = upstream.NewScript(source("prelude", "common", "header", "pair"))
	rejoinScript    = upstream.NewScript(source("prelude", "common", "rejoin"))
	pullScript      = upstream.NewScript(source("prelude", "common", "transfer", "pull"))
	applyScript     = upstream.NewScript(source("prelude", "common", "transfer", "apply"))
	copyScript      = upstream.NewScript(source("prelude", "common", "transfer", "copy"))
	recountScript   = upstream.NewScript(source("prelude", "common", "recount"))
	dropScript      = upstream.NewScript(source("prelude", "header", "drop"))
	unchangedScript = upstream.NewScript(source("prelude", "unchanged", "op"))
	readScript      = upstream.NewScript(source("prelude", "common", "read"))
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

// CodeLagging is the code of ErrLagging.
const CodeLagging = resp.ReplyError("KTLAGGING")

// Errors that callers act on.
var (
	// ErrLagging says that a whole-key read would have too much to copy first.
	ErrLagging = CodeLagging + resp.ReplyError(" the key's two layouts are too far apart for a whole-key command, so no migrator is keeping up; run keytamer split start or split run for it")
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
	if err := call.Failure(); err != nil {
		return result{}, err
	}
	elems := call.Reply.Elems
	if len(elems) == 0 || elems[0].Kind != resp.Int {
		return result{}, fmt.Errorf("a script gave the unexpected reply %.40q; is the connection inside MULTI?", call.Reply.Str)
	}
	return result{Status(elems[0].Int), elems[1:]}, nil
}

// run pipelines script calls. It fails if any does; the others may have run.
func (s Store) run(ctx context.Context, calls ...*upstream.Call) ([]result, error) {
	upstream.Run(ctx, s.Conn, calls...)
	results := make([]result, len(calls))
	for i, call := range calls {
		var err error
		if results[i], err = resultOf(call); err != nil {
			return nil, err
		}
	}
	return results, nil
}

func (s Store) runOne(ctx context.Context, call *upstream.Call) (result, error) {
	results, err := s.run(ctx, call)
	if err != nil {
		return result{}, err
	}
	return results[0], nil
}

func itoa[N int | int64 | uint64](n N) string { return strconv.FormatInt(int64(n), 10) }

func flag(on bool) string {
	if on {
		return "1"
	}
	return "0"
}

func texts(values []resp.Value) []string {
	out := make([]string, len(values))
	for i := range values {
		out[i] = values[i].Str
	}
	return out
}
