package upstream

import (
	"context"
	"crypto/sha1"
	"encoding/hex"
	"strconv"
	"strings"
	"sync"
)

// Mark spells a command's name as keytamer sends it: in lower case but for the last letter.
// Redis does not care, and MONITOR shows it, which tells our commands from a stranger's.
func Mark(name string) string {
	last := len(name) - 1
	return strings.ToLower(name[:last]) + strings.ToUpper(name[last:])
}

// Marked reports whether a command's name, as MONITOR shows it, was spelt by Mark.
func Marked(name string) bool { return len(name) > 1 && name == Mark(name) }

var (
	evalName, evalSHAName = Mark("eval"), Mark("evalsha")
	scriptTexts           sync.Map // by SHA-1
)

// Script is a Lua script.
type Script struct{ sha string }

// NewScript returns a script whose calls Run can send.
func NewScript(text string) Script {
	sum := sha1.Sum([]byte(text))
	s := Script{hex.EncodeToString(sum[:])}
	scriptTexts.Store(s.sha, text)
	return s
}

// Call returns a call of the script that is safe to repeat. It needs at least one key.
func (s Script) Call(keys []string, args ...string) *Call {
	all := make([]string, 0, 3+len(keys)+len(args))
	all = append(append(all, evalSHAName, s.sha, strconv.Itoa(len(keys))), keys...)
	return &Call{Args: append(all, args...), Key: 3}
}

// Script returns the text of the script that the call names by its digest, if it does.
func (c *Call) Script() string {
	if len(c.Args) < 2 || c.Args[0] != evalSHAName {
		return ""
	}
	text, _ := scriptTexts.Load(c.Args[1])
	source, _ := text.(string)
	return source
}

// Refused reports whether the server turned the call away for now, without running it.
func (c *Call) Refused() bool {
	if c.Err != nil || c.Reply.Err() == nil {
		return false
	}
	switch code, _, _ := strings.Cut(c.Reply.Str, " "); code {
	case "TRYAGAIN", "CLUSTERDOWN", "LOADING", "MASTERDOWN", "MOVED", "ASK":
		return true
	}
	return false
}

// Run is conn.Do for calls whose order does not matter. It sends a script's text if the server
// lacks it, and repeats refused calls for as long as Patience. Neither can run anything twice.
func Run(ctx context.Context, conn Conn, calls ...*Call) {
	var backoff Backoff
	for len(calls) > 0 {
		conn.Do(ctx, calls...)
		var again []*Call
		wait := false
		for _, call := range calls {
			switch {
			case call.Refused():
				again, wait = append(again, call), true
			case call.Err == nil && call.Reply.Is("NOSCRIPT") && call.Script() != "":
				call.Args[0], call.Args[1] = evalName, call.Script()
				again = append(again, call)
			}
		}
		if wait && backoff.Wait(ctx) != nil {
			return
		}
		calls = again
	}
}

// Keyed returns a call that is safe to repeat, of a command whose first argument is a key.
func Keyed(name string, args ...string) *Call {
	return &Call{Args: append([]string{Mark(name)}, args...), Key: 1}
}

// RunAll is Run for a caller that needs every call to succeed. It returns the first failure.
func RunAll(ctx context.Context, conn Conn, calls ...*Call) error {
	Run(ctx, conn, calls...)
	for _, call := range calls {
		if err := call.Failure(); err != nil {
			return err
		}
	}
	return nil
}
