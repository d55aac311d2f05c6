package cold

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strconv"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

var (
	//go:embed lua/through.lua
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

// The codes of through.lua.
const (
	answered = iota
	askArchive
	inParts
)

func (q Query) call(gen string, rows []any) *upstream.Call {
	call := throughScript.Call(Keys(q.Key), gen, q.Verb, len(q.Fields), q.Fields, q.Last, rows)
	call.Write = q.Writes
	return call
}

// IsReadThrough reports whether clients read a key's archived fields through.
func IsReadThrough(ctx context.Context, conn upstream.Conn, key string) (bool, error) {
	reply, err := upstream.Ask(ctx, conn, upstream.Keyed("hexists", Keys(key)[1], "through"))
	return reply.Int == 1, err
}

// Delete removes a hash and its archived fields at one instant, and returns the reply of verb, which is DEL or UNLINK.
// The error is form.ErrChanged if the key has parts outside its slot, or is in parts and no hash.
func Delete(c *form.Client, verb, key string) (resp.Value, error) {
	var a *bucket.Anchor
	var hadFields bool
	store := bucket.Store{Conn: c.Conn}
	for q := (Query{Verb: verb, Key: key, Writes: true}); ; {
		reply, err := upstream.Ask(c.Ctx, c.Conn, q.call("", nil))
		if err != nil {
			return reply, err
		}
		if reply.Elems[0].Int == answered {
			if a != nil { // without its anchor no script acts on the buckets, and gc finds any that stay behind
				c.Remember(key, nil)
				if err := store.DropParts(c.Ctx, a); err != nil {
					c.Errors.Add(1)
				}
			}
			return form.Truth(reply.Elems[1].Int == 1 || hadFields), nil
		}
		q.Last = reply.Elems[1].Str
		if a, err = bucket.ParseAnchor(key, q.Last); a == nil || a.Type != "hash" || !a.Together() {
			return resp.Value{}, cmp.Or(err, form.ErrChanged)
		}
		hadFields, err = store.Exists(c.Ctx, a)
		hadFields = !a.Dying && (hadFields || err != nil) // DEL is also the way out for a key that cannot be counted
	}
}

// Run returns the command's reply. Its first attempt is the last, unless that says to ask the index.
// With form.ErrChanged nothing has run, because the key is not in the form that the client knows, or in one that cannot be read through.
func (q Query) Run(c *form.Client, index Index) (resp.Value, error) {
	if len(q.Fields) == 0 {
		return Delete(c, q.Verb, q.Key)
	}
	ctx, call := c.Ctx, q.call("", nil)
	for backoff := (upstream.Backoff{AtOnce: 3}); ; {
		whole, err := runOnKey(c, q.Key, "hash", q.Fields, call)
		if err != nil {
			return resp.Value{}, err
		}
		reply := whole.Elems
		switch {
		case reply[0].Int == inParts:
			return resp.Value{}, form.ErrChanged
		case reply[0].Int == answered && q.Verb == "HINCRBY":
			n, err := strconv.ParseInt(reply[1].Str, 10, 64)
			return resp.NewInt(n), err
		case reply[0].Int == answered:
			return reply[1], nil
		}
		if backoff.Wait(ctx) != nil {
			return resp.Value{}, ErrStore + " the archive keeps changing faster than it answers; give archive run a lower --rate"
		}
		rows, err := q.lookup(ctx, index, c.DB, reply[2].Str)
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
