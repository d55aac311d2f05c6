package archive

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// MaxGroups is the most groups of a stream that are heeded, since each call that removes entries looks at them all.
const MaxGroups = 1000

// pendingPage is how many pending entries one call reads or removes.
const pendingPage = 256

// ask makes one paced call whose key need not be the job's, nor its first argument. The key is never in parts.
func (j *job) ask(ctx context.Context, key int, name string, args ...any) (reply resp.Value, err error) {
	call := upstream.Keyed(name, args)
	call.Key = key
	err = j.Throttle.Do(ctx, 0, func() error { return upstream.RunAll(ctx, j.Conn, call) })
	if call.Reply.Is("WRONGTYPE") {
		err = form.ErrChanged
	}
	return call.Reply, err
}

func (j *job) entries(ctx context.Context, key, from, to string, n int64) ([]cold.Element, error) {
	reply, err := j.ask(ctx, 1, "xrange", key, from, to, "count", n)
	return entriesOf(reply), err
}

func entriesOf(reply resp.Value) (entries []cold.Element) {
	for _, entry := range reply.Elems {
		entries = append(entries, cold.Element{Name: entry.Elems[0].Str, Value: cold.Words(entry.Elems[1].Strings()...)})
	}
	return entries
}

// facts reads one of XINFO's lists of names and values. A nil is left out.
func facts(reply resp.Value) map[string]string {
	all := map[string]string{}
	for pair := range slices.Chunk(reply.Elems, 2) {
		all[pair[0].Str] = pair[1].Str
		if pair[1].Kind == resp.Int {
			all[pair[0].Str] = strconv.FormatInt(pair[1].Int, 10)
		}
	}
	return all
}

// xinfo lists the stream's groups, or the consumers of a group. Redis has no way to page either.
func (j *job) xinfo(ctx context.Context, what string, group ...string) (all []map[string]string, err error) {
	reply, err := j.ask(ctx, 2, "xinfo", what, j.key.Name, group)
	if isGone(reply) {
		return nil, nil
	}
	for _, item := range reply.Elems {
		all = append(all, facts(item))
	}
	return all, err
}

// isGone reports whether a command has failed for lack of its stream or group.
func isGone(reply resp.Value) bool {
	return reply.Is("NOGROUP") || reply.Err() != nil && reply.Str == "ERR no such key"
}

// heldFrom returns the oldest entry that a group still needs, and that group. The id is empty if there is none.
func (j *job) heldFrom(ctx context.Context, s *Selection) (id, group string, err error) {
	if s.PastGroups {
		return "", "", nil
	}
	groups, err := j.xinfo(ctx, "groups")
	switch {
	case err != nil:
		return "", "", err
	case len(groups) > MaxGroups:
		return "", "", fmt.Errorf("it has %d groups, and more than %d cannot be heeded in short calls; destroy those that are unused, or add --past-groups", len(groups), MaxGroups)
	case j.edges != nil && j.Consumers > 0:
		return j.heldWithoutIdle(ctx, s, groups)
	}
	return cold.HeldFrom(ctx, j.Conn, j.key.Name)
}

func isIdle(s *Selection, consumer map[string]string) bool {
	ms, _ := strconv.ParseInt(consumer["idle"], 10, 64) // the server printed it
	return ms >= s.IdleConsumers.Milliseconds()
}

// heldWithoutIdle is heldFrom for a preview, in which the idle consumers are still there.
func (j *job) heldWithoutIdle(ctx context.Context, s *Selection, groups []map[string]string) (id, group string, err error) {
	first, err := j.entries(ctx, j.key.Name, "-", "+", 1)
	if len(first) == 0 {
		return "", "", err
	}
	for _, g := range groups {
		consumers, err := j.xinfo(ctx, "consumers", g["name"])
		asks := [][]any{{"xrange", "(" + g["last-delivered-id"], "+", "count", 1}}
		for _, c := range consumers {
			if !isIdle(s, c) && c["pending"] != "0" {
				asks = append(asks, []any{"xpending", g["name"], first[0].Name, "+", 1, c["name"]})
			}
		}
		for i := 0; i < len(asks) && err == nil; i++ {
			var reply resp.Value
			reply, err = j.ask(ctx, 1, asks[i][0].(string), j.key.Name, asks[i][1:])
			if len(reply.Elems) > 0 && (id == "" || cold.CompareIDs(reply.Elems[0].Elems[0].Str, id) < 0) {
				id, group = reply.Elems[0].Elems[0].Str, g["name"]
			}
		}
		if err != nil {
			return "", "", err
		}
	}
	return id, group, nil
}

// dropIdleConsumers removes the idle consumers of a stream. A preview only counts them.
func (j *job) dropIdleConsumers(ctx context.Context, s *Selection) error {
	if s.IdleConsumers == 0 || j.Type != "stream" {
		return nil
	}
	groups, err := j.xinfo(ctx, "groups")
	for i := 0; i < len(groups) && err == nil; i++ {
		var consumers []map[string]string
		consumers, err = j.xinfo(ctx, "consumers", groups[i]["name"])
		consumers = slices.DeleteFunc(consumers, func(c map[string]string) bool { return !isIdle(s, c) })
		for k := 0; k < len(consumers) && err == nil; k++ {
			err = j.dropConsumer(ctx, s, groups[i]["name"], consumers[k])
		}
	}
	return err
}

func (j *job) dropConsumer(ctx context.Context, s *Selection, group string, consumer map[string]string) (err error) {
	const pendingBytes = 64 // about what a pending entry takes, with its places in two trees
	for removed := false; !removed; {
		var pending int64
		if j.edges != nil {
			pending, _ = strconv.ParseInt(consumer["pending"], 10, 64) // the server printed it
			removed = true
		} else if err := j.Throttle.Do(ctx, pendingPage, func() error {
			pending, removed, err = cold.DropConsumer(ctx, j.Conn, j.key.Name, group, consumer["name"], s.IdleConsumers, pendingPage)
			return err
		}); err != nil || pending == 0 && !removed { // it has woken up
			return err
		}
		j.Pending, j.MemoryBytes = j.Pending+pending, j.MemoryBytes+pending*pendingBytes
	}
	j.Consumers++
	return nil
}

// moveGroups ships what is left of a stream without entries, each part before the one that holds it, and so in the end deletes the stream.
func (j *job) moveGroups(ctx context.Context, s *Selection) error {
	stream, err := j.ask(ctx, 2, "xinfo", "stream", j.key.Name)
	if isGone(stream) {
		return nil
	} else if err != nil || facts(stream)["length"] != "0" {
		return err
	}
	p := j.newPile(s)
	take := func(_ string, records []cold.Element) (int, error) {
		return j.ship(ctx, s, Batch{Type: cold.Groups}, records)
	}
	add := func(name string, words ...string) {
		if p.add(cold.Element{Name: name, Value: cold.Words(words...)}) && err == nil {
			err = p.handTo(take)
		}
	}
	groups, err := j.xinfo(ctx, "groups")
	for i := 0; i < len(groups) && err == nil; i++ {
		group := groups[i]["name"]
		for from := "-"; from != "" && err == nil; {
			var page resp.Value
			page, err = j.ask(ctx, 1, "xpending", j.key.Name, group, from, "+", pendingPage)
			from = ""
			for _, pending := range page.Elems {
				id, idle := pending.Elems[0].Str, time.Duration(pending.Elems[2].Int)*time.Millisecond
				add(cold.PendingRecord, group, pending.Elems[1].Str, id, fmt.Sprint(time.Now().Add(-idle).UnixMilli()), fmt.Sprint(pending.Elems[3].Int))
				from = "(" + id
			}
		}
		consumers, listErr := j.xinfo(ctx, "consumers", group)
		err = errors.Join(err, listErr)
		for _, c := range consumers {
			add(cold.ConsumerRecord, group, c["name"])
		}
		add(cold.GroupRecord, group, groups[i]["last-delivered-id"], groups[i]["entries-read"])
	}
	add(cold.StreamRecord, facts(stream)["last-generated-id"], facts(stream)["entries-added"])
	if err != nil {
		return err
	}
	return p.handTo(take)
}
