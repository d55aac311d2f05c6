package cold

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// Form reads the archived fields of a hash through. It has no mark: it takes the commands that depend on those
// fields, and declines the others. The hash may be ordinary, or split with its buckets in its own slot. The contract of each method is in form.Form.
var Form form.Form = readThrough{}

type readThrough struct{ form.Defaults }

// needsArchive says of each command that is right on such a hash whether its outcome depends on archived fields.
// The others are right as they are, or see only the fields that are in Redis.
var needsArchive = form.ByCommand(map[string]bool{
	"hget hmget hexists hstrlen hdel hsetnx hincrby hincrbyfloat del unlink": true,

	"hset hmset hlen hgetall hkeys hvals hscan hrandfield exists touch persist object memory watch " + form.Describers: false,
})

func (readThrough) String() string { return "archived" }

func (readThrough) Takes(rule *config.Rule) bool { return rule.Archive != nil }

func (readThrough) Open(host *form.Host, rule *config.Rule) error {
	if _, err := form.Store(host, rule.Archive.Store, OpenIndex); err != nil {
		return fmt.Errorf("the archive of the rule %s: %w", keyname.InRule(rule.Match), err)
	}
	return nil
}

func (readThrough) Handle(r *form.Request) form.Handling {
	h := form.Handling{Always: true, Enforced: true}
	switch needs, right := needsArchive[r.Name]; {
	case r.Route != nil && r.Route.Type() != "hash", right && !needs:
		h.Declined = true
	case !right && strings.Contains(r.Name, "expire"):
		h.Objection = "its archived fields would outlive it; delete it with DEL"
	case !right:
		h.Objection = "it would not see the archived fields; use HGET, HSET, HDEL or HINCRBY"
	case !r.Spec.Writes(): // a write goes alone, since a later one could overtake it while it waits for the archive
		h.Group = form.Shared
	}
	return h
}

func (readThrough) ObjectToTransaction(requests []*form.Request) (*form.Request, string) {
	return requests[0], "a transaction cannot wait for the archive; send this command apart"
}

func (readThrough) Serve(c *form.Client, requests []*form.Request) {
	c.Interleave(len(requests), func(c *form.Client, i int) { serve(c, requests[i]) })
}

func serve(c *form.Client, r *form.Request) {
	index, _ := form.Store(c.Host, r.Rule.Archive.Store, OpenIndex) // Open has succeeded
	var whole resp.Value
	for i, q := range queriesOf(r) {
		reply, err := q.Run(c, index)
		for backoff := (upstream.Backoff{AtOnce: 3}); errors.Is(err, form.ErrChanged) && backoff.Wait(c.Ctx) == nil; {
			if r.Route, err = c.Look(c, r.Key); err != nil {
				break
			}
			if a := bucket.AnchorOf(r.Route); r.Route == nil || r.Route.Type() == "hash" && a.Together() {
				reply, err = q.Run(c, index)
			} else if i > 0 {
				err = errHalfDone
			} else {
				serveWithoutArchive(c, r)
				return
			}
		}
		if err != nil {
			r.Fail(err)
			return
		}
		reply.Int, reply.Elems = whole.Int+reply.Int, append(whole.Elems, reply.Elems...)
		whole = reply
	}
	r.Finish(whole, nil)
}

const errHalfDone = resp.ReplyError("ERR the key was replaced or spread in the middle of this command, which has run on some of its fields")

// serveWithoutArchive is for a key that has turned out to be no hash, or to be spread. No script can see both a
// spread bucket and the archive's state, so such a key is served only while none of its fields is archived.
func serveWithoutArchive(c *form.Client, r *form.Request) {
	if r.Route.Type() != "hash" {
		r.Again = true
		return
	}
	switch through, err := IsReadThrough(c.Ctx, c.Conn, r.Key); {
	case err != nil:
		r.Fail(err)
	case through:
		r.Fail(c.Refuse(r, "its buckets are spread, so its archived fields cannot be read; run keytamer split resize --placement together, or archive restore"))
	default:
		r.Handling = bucket.Form.Handle(r)
		bucket.Form.Serve(c, []*form.Request{r})
	}
}

func queriesOf(r *form.Request) (queries []Query) {
	q := Query{Verb: strings.ToUpper(r.Name), Key: r.Key, Fields: r.Args[2:], Writes: r.Spec.Writes()}
	if r.Spec.Arity == 4 {
		q.Fields, q.Last = r.Args[2:3], r.Args[3]
	}
	if len(q.Fields) == 0 {
		return []Query{q}
	}
	for q.Fields = range slices.Chunk(q.Fields, MaxFields) {
		queries = append(queries, q)
	}
	return queries
}
