package upstream

import (
	"context"
	"crypto/sha1"
	"embed"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// Spell writes a command's name as keytamer sends it: in lower case but for the last letter.
// Redis does not care, and MONITOR shows it, which tells our commands from a stranger's.
func Spell(name string) string {
	last := len(name) - 1
	return strings.ToLower(name[:last]) + strings.ToUpper(name[last:])
}

// SpeltByUs reports whether a command's name, as MONITOR shows it, was spelt by Spell.
func SpeltByUs(name string) bool { return len(name) > 1 && name == Spell(name) }

var (
	evalName, evalSHAName = Spell("eval"), Spell("evalsha")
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

// Clock defines the Lua functions now and whole.
//
//go:embed clock.lua
var Clock string

// LoadScript makes one script of Clock, the libraries, and some files of a package's folder lua.
// The files' names have spaces between them, and no extension.
func LoadScript(files embed.FS, names string, libraries ...string) Script {
	parts := append([]string{Clock}, libraries...)
	for name := range strings.FieldsSeq(names) {
		part, err := files.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err) // the files are embedded, so this would stop every run of the program
		}
		parts = append(parts, string(part))
	}
	return NewScript(strings.Join(parts, ""))
}

// Call returns a call of the script that is safe to repeat. It needs at least one key. The arguments are as for Keyed.
func (s Script) Call(keys []string, args ...any) *Call {
	all := append(make([]string, 0, 3+len(keys)+countArgs(args)), evalSHAName, s.sha, strconv.Itoa(len(keys)))
	return &Call{Args: appendArgs(append(all, keys...), args), Key: 3}
}

// CallWords is Call for arguments that are spelt already. It lets them stay on the caller's stack.
func (s Script) CallWords(keys, args []string) *Call {
	return &Call{Args: slices.Concat([]string{evalSHAName, s.sha, strconv.Itoa(len(keys))}, keys, args), Key: 3}
}

// Coded reads the reply of a script that answers with a list, and opens that with a code.
func (c *Call) Coded() (code int, values []resp.Value, err error) {
	if err := c.Failure(); err != nil {
		return 0, nil, err
	}
	if len(c.Reply.Elems) == 0 || c.Reply.Elems[0].Kind != resp.Int {
		return 0, nil, fmt.Errorf("a script gave the unexpected reply %.40q; is the connection inside MULTI?", c.Reply.Str)
	}
	return int(c.Reply.Elems[0].Int), c.Reply.Elems[1:], nil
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

// Keyed returns a call that is safe to repeat, of a command whose first argument is a key. An argument is a string, an int,
// an int64, a bool (sent as 1 or 0), a time.Duration (sent in milliseconds), or a []string or []any of further arguments.
func Keyed(name string, args ...any) *Call {
	return &Call{Args: appendArgs(append(make([]string, 0, 1+countArgs(args)), Spell(name)), args), Key: 1}
}

// countArgs returns how much room to make for appendArgs.
func countArgs(args []any) int {
	n := len(args)
	for _, arg := range args {
		if more, ok := arg.([]string); ok {
			n += len(more) - 1
		}
	}
	return n
}

func appendArgs(words []string, args []any) []string {
	for _, arg := range args {
		switch arg := arg.(type) {
		case string:
			words = append(words, arg)
		case int:
			words = append(words, strconv.Itoa(arg))
		case int64:
			words = append(words, strconv.FormatInt(arg, 10))
		case bool:
			words = append(words, digits[arg])
		case time.Duration:
			words = append(words, strconv.FormatInt(arg.Milliseconds(), 10))
		case []string:
			words = append(words, arg...)
		case []any:
			words = appendArgs(words, arg)
		default:
			panic("a call has an argument of a type that Keyed does not list")
		}
	}
	return words
}

var digits = map[bool]string{false: "0", true: "1"}

// Ask is Run for one call. An error reply is returned as the error too.
func Ask(ctx context.Context, conn Conn, call *Call) (resp.Value, error) {
	Run(ctx, conn, call)
	return call.Reply, call.Failure()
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
