package cold

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strconv"

	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

var (
	//go:embed through.lua
	throughSource string
	throughScript = upstream.NewScript(throughSource)
)

// ErrStore is the code of the reply to a command that needs the archive and cannot read it. It has not run.
const ErrStore = resp.ReplyError("KTARCHIVE")

// MaxFields is the most fields of one Query.
const MaxFields = 128

// Row is one archived version of a field.
type Row struct {
	Element
	Seq     int64 // of its batch
	Place   int   // in its batch, from 0
	Pending bool
}

// Index finds archived fields. It is safe for concurrent use.
type Index interface {
	// Lookup returns every row of the named fields since the key's last backup.
	Lookup(ctx context.Context, db int, key string, fields []string) ([]Row, error)
	Close() error
}

// OpenIndex returns the Index of a store, which connects when it is first asked. Importing package archive sets it.
var OpenIndex = func(string) (Index, error) {
	return nil, errors.New(`this program has no database drivers; add: import _ "github.com/keytamer-dev/keytamer/stores"`)
}

// Query is a command on a hash whose archived fields count as its own.
type Query struct {
	// Verb is HGET, HMGET, HEXISTS, HSTRLEN, HDEL, HSETNX, HINCRBY, HINCRBYFLOAT, DEL or UNLINK.
	Verb   string
	Key    string
	Fields []string
	Last   string // the value or the increment
	Writes bool
}

func (q Query) call(gen string, rows []any) *upstream.Call {
	call := throughScript.Call(Keys(q.Key), gen, q.Verb, len(q.Fields), q.Fields, q.Last, rows)
	call.Write = q.Writes
	return call
}

// Run returns the command's reply. Its first attempt is the last, unless that says to ask the index.
func (q Query) Run(ctx context.Context, conn upstream.Conn, index Index, db int) (resp.Value, error) {
	call := q.call("", nil)
	var backoff upstream.Backoff
	for tries := 0; ; tries++ {
		if err := upstream.RunAll(ctx, conn, call); err != nil {
			return resp.Value{}, err
		}
		reply := call.Reply.Elems
		if reply[0].Int == 0 {
			if q.Verb != "HINCRBY" {
				return reply[1], nil
			}
			n, err := strconv.ParseInt(reply[1].Str, 10, 64)
			return resp.NewInt(n), err
		}
		if tries > 2 && backoff.Wait(ctx) != nil {
			return resp.Value{}, ErrStore + " the archive keeps changing faster than it answers; give archive run a lower --rate"
		}
		rows, err := q.lookup(ctx, index, db, reply[2].Str)
		if err != nil {
			return resp.Value{}, resp.ReplyError(fmt.Sprintf("%s cannot read the archive: %q", ErrStore, err))
		}
		call = q.call(reply[1].Str, rows)
	}
}

// lookup returns four items for each field, as through.lua takes them.
func (q Query) lookup(ctx context.Context, index Index, db int, openSeq string) ([]any, error) {
	ctx, cancel := context.WithTimeout(ctx, upstream.Patience)
	defer cancel()
	open, err := strconv.ParseInt(openSeq, 10, 64)
	if err != nil {
		return nil, err
	}
	rows, err := index.Lookup(ctx, db, q.Key, q.Fields)
	settled, inOpen := map[string]Row{}, map[string]Row{}
	for _, row := range rows {
		if row.Seq == open {
			row.Place++
			inOpen[row.Name] = row
		} else if row.Seq < open && !row.Pending && row.Seq > settled[row.Name].Seq {
			settled[row.Name] = row
		}
	}
	items := make([]any, 0, 4*len(q.Fields))
	for _, field := range q.Fields {
		items = append(items, settled[field].Seq, settled[field].Value, inOpen[field].Place, inOpen[field].Value)
	}
	return items, err
}
