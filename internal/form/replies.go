package form

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// The codes of keytamer's own error replies. With any of them the command has not run,
// except that one of several elements may have been written before ErrBroken.
const (
	ErrRefused = resp.ReplyError("KTREFUSED")
	ErrBroken  = resp.ReplyError("KTBROKEN")
	ErrLimit   = resp.ReplyError("KTLIMIT")
)

// Error replies in the server's own words.
const (
	ErrWrongType  = resp.ReplyError("WRONGTYPE Operation against a key holding the wrong kind of value")
	ErrSyntax     = resp.ReplyError("ERR syntax error")
	ErrNotInteger = resp.ReplyError("ERR value is not an integer or out of range")
)

// ErrChanged says that a key's mark is no longer the one that the caller has read. Look again and start over.
var ErrChanged = errors.New("the way that the key is stored has changed")

// IsFault reports whether an error is not the application's own doing.
func IsFault(err error) bool {
	return err != nil && !errors.Is(err, resp.ReplyError("ERR")) && !errors.Is(err, resp.ReplyError("WRONGTYPE")) && !errors.Is(err, context.Canceled)
}

// ParseInt reads a number as the server does: in its shortest form only.
func ParseInt(text string) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || strconv.FormatInt(n, 10) != text {
		return 0, ErrNotInteger
	}
	return n, nil
}

// Truth returns the reply 1 or 0.
func Truth(holds bool) resp.Value {
	if holds {
		return resp.NewInt(1)
	}
	return resp.NewInt(0)
}

// ByCommand turns a table in which commands share rows, their names apart by spaces, into one with a row for each.
func ByCommand[T any](rows map[string]T) map[string]T {
	table := map[string]T{}
	for names, row := range rows {
		for name := range strings.FieldsSeq(names) {
			table[name] = row
		}
	}
	return table
}

// Objections that more than one form has.
const (
	ScriptSeesAnchor = "a script sees only the anchor; send its commands from the application, in a transaction if they must be atomic"
	ActsOnAnchor     = "it would act on the anchor and not on the data; run keytamer split merge first"
	NotSupported     = "split keys do not support it; if this key is never to be split, put a rule without split before this one"
)

// The commands to which every Marked form objects, as names for ByCommand.
const (
	Scripts   = "eval evalsha eval_ro evalsha_ro fcall fcall_ro"
	KeyMovers = "rename renamenx copy move migrate dump restore object memory"
)
