package engine

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// archives holds the stores that rules read through, by URL.
type archives struct{ indexes sync.Map }

func (a *archives) open(rules []config.Rule) error {
	for _, rule := range rules {
		if rule.Archive != nil {
			index, err := cold.OpenIndex(rule.Archive.Store)
			if err != nil {
				return fmt.Errorf("the archive of the rule %s: %w", keyname.InRule(rule.Match), err)
			}
			a.indexes.LoadOrStore(rule.Archive.Store, index)
		}
	}
	return nil
}

func (a *archives) close() {
	for _, index := range a.indexes.Range {
		_ = index.(cold.Index).Close() // it has only read
	}
}

var (
	// needArchive are the commands whose outcome depends on archived fields.
	needArchive = strings.Fields("hget hmget hexists hstrlen hdel hsetnx hincrby hincrbyfloat del unlink")
	// ignoreArchive are right as they are, or see only the fields that are in Redis.
	ignoreArchive = strings.Fields(`hset hmset hlen hgetall hkeys hvals hscan hrandfield
		exists touch type ttl pttl expiretime pexpiretime persist object memory watch`)
)

// archiveOf returns the rule of the first of a command's keys that is read through, and that key.
func (p *passage) archiveOf(c *Command) (*config.Rule, string) {
	for _, at := range c.Keys {
		if rule := config.RuleFor(p.rules, c.Args[at]); rule != nil && rule.Archive != nil && p.partedType(c.Args[at]) == "" {
			return rule, c.Args[at]
		}
	}
	return nil, ""
}

// checkArchived returns the refusal of a command that would be wrong about archived fields, if it is one.
func (p *passage) checkArchived(c *Command, inTx bool) error {
	rule, key := p.archiveOf(c)
	if rule == nil {
		return nil
	}
	r, why := &request{Command: c, name: strings.ToLower(c.Args[0]), rule: rule, key: key}, ""
	switch needs := slices.Contains(needArchive, r.name); {
	case slices.Contains(ignoreArchive, r.name), needs && !inTx && !c.Opaque:
		return nil
	case needs:
		why = "a transaction cannot wait for the archive; send this command apart"
	case strings.Contains(r.name, "expire"):
		why = "its archived fields would outlive it; delete it with DEL"
	default:
		why = "it would not see the archived fields; use HGET, HSET, HDEL or HINCRBY"
	}
	p.counters.refused.Add(1)
	p.refusals.add(r, why, 1, 0)
	return resp.ReplyError(fmt.Sprintf("%s %s on %s, whose rule %s reads an archive through: %s", ErrRefused, shown(strings.ToUpper(r.name)), shown(key), keyname.InRule(rule.Match), why))
}

// refuseArchived fails all commands if one of them cannot run, and they must run together or not at all.
func (p *passage) refuseArchived(cmds []*Command, inTx bool) error {
	for _, c := range cmds {
		if !inTx && !c.Opaque {
			continue
		}
		if err := p.checkArchived(c, true); err != nil {
			for _, c := range cmds {
				c.Reply = resp.NewError(err.Error())
			}
			return err
		}
	}
	return nil
}

// throughArchives serves a pipeline in order: commands that need an archive here, and runs of others by route.
func (p *passage) throughArchives(cmds []*Command, route func([]*Command)) {
	if p.refuseArchived(cmds, false) != nil {
		return
	}
	passes := func(c *Command) bool {
		rule, _ := p.archiveOf(c)
		return rule == nil || slices.Contains(ignoreArchive, strings.ToLower(c.Args[0]))
	}
	reads := func(c *Command) bool {
		if passes(c) {
			return false
		}
		name := strings.ToLower(c.Args[0])
		return slices.Contains(needArchive, name) && !specs[name].write
	}
	for len(cmds) > 0 {
		n, alike := 1, passes
		if !passes(cmds[0]) {
			alike = reads // a write goes alone, since it may have to wait for the archive
		}
		for alike(cmds[0]) && n < len(cmds) && alike(cmds[n]) {
			n++
		}
		if passes(cmds[0]) {
			route(cmds[:n])
		} else {
			p.serveArchived(cmds[:n], route)
		}
		cmds = cmds[n:]
	}
}

// serveArchived serves one write, or reads together.
func (p *passage) serveArchived(cmds []*Command, route func([]*Command)) {
	type part struct {
		cold.Query
		r *request
	}
	var parts []part
	var calls []*upstream.Call
	for _, c := range cmds {
		r := &request{Command: c, name: strings.ToLower(c.Args[0])}
		r.spec = specs[r.name]
		switch err := p.checkArchived(c, false); {
		case err != nil:
			r.finish(resp.Value{}, err)
		case !r.spec.fits(c.Args):
			r.Reply = r.arityError()
		case len(c.Keys) > 1:
			r.finish(p.deleteEach(c, route))
		default:
			for _, q := range queriesOf(r) {
				parts, calls = append(parts, part{q, r}), append(calls, q.Call())
			}
		}
	}
	upstream.Run(p.ctx, p.store.Conn, calls...)
	for i, part := range parts {
		if part.r.failure() != nil {
			continue
		}
		rule, _ := p.archiveOf(part.r.Command)
		index, _ := p.archives.indexes.Load(rule.Archive.Store)
		reply, err := part.Finish(p.ctx, p.store.Conn, index.(cold.Index), p.opts.DB, calls[i])
		if err == nil { // add what earlier parts have given
			reply.Int, reply.Elems = reply.Int+part.r.Reply.Int, append(part.r.Reply.Elems, reply.Elems...)
		}
		part.r.finish(reply, err)
	}
}

func queriesOf(r *request) (queries []cold.Query) {
	q := cold.Query{Verb: strings.ToUpper(r.name), Key: r.Args[1], Fields: r.Args[2:], Writes: r.spec.write}
	if r.spec.arity == 4 {
		q.Fields, q.Last = r.Args[2:3], r.Args[3]
	}
	if len(q.Fields) == 0 {
		return []cold.Query{q}
	}
	for q.Fields = range slices.Chunk(q.Fields, bucket.Batch) {
		queries = append(queries, q)
	}
	return queries
}

// deleteEach serves DEL or UNLINK of several keys, one key at a time.
func (p *passage) deleteEach(c *Command, route func([]*Command)) (resp.Value, error) {
	each := make([]*Command, len(c.Keys))
	for i, at := range c.Keys {
		each[i] = &Command{Args: []string{c.Args[0], c.Args[at]}, Keys: []int{1}}
	}
	p.throughArchives(each, route)
	var total int64
	for _, one := range each {
		if err := one.failure(); err != nil {
			return resp.Value{}, err
		}
		total += one.Reply.Int
	}
	return resp.NewInt(total), nil
}
