package plan

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/find"
	"github.com/keytamer-dev/keytamer/internal/find/slowlog"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/stored"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/monitor"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

const (
	// slowLogAge is how old an entry of the slow log may be and still count.
	slowLogAge = 7 * 24 * time.Hour
	// refusalAge is for how long a command that a client has reported stands in the way of a split. It spans a nightly job.
	refusalAge = 26 * time.Hour
)

// trait is what a command tells about the use of its key.
type trait int

const (
	byElement trait = iota
	whole
	traverses
	ordered
	atomic
	traits
)

// traitsOf returns what a call tells. A call of which only the name is known has no other arguments.
func traitsOf(args []string) (found []trait) {
	spec := command.Lookup(args[0])
	all := spec.ReadsWhole(args)
	for t, has := range [traits]bool{
		byElement: spec.Has(command.ReadsPart) && !all,
		whole:     spec.Has(command.ReadsAll) || all,
		traverses: spec.Has(command.Traverses) || all,
		ordered:   spec.Has(command.Ordered) || spec.Has(command.Range) && all,
		atomic:    spec.Has(command.Script) || spec.Name == "multi" || spec.Name == "watch",
	} {
		if has {
			found = append(found, trait(t))
		}
	}
	return found
}

// counts are calls by the name of a command or a field.
type counts map[string]int64

func (c counts) total() (n int64) {
	for _, calls := range c {
		n += calls
	}
	return n
}

func (c counts) mostFirst(a, b string) int { return cmp.Or(cmp.Compare(c[b], c[a]), cmp.Compare(a, b)) }

// String names the three most frequent: "1,200 HGET, 3 HMGET".
func (c counts) String() string {
	names := slices.SortedFunc(maps.Keys(c), c.mostFirst)
	for i, name := range names {
		names[i] = config.Count(c[name]).String() + " " + keyname.Escape(name)
	}
	return strings.Join(names[:min(len(names), 3)], ", ")
}

// evidence is the commands that one source has seen on a key.
type evidence struct {
	calls int64
	with  [traits]counts
	// objections has, by command, why the form for its type could not serve it. For a command that takes any type, that is buckets.
	objections map[string]string
}

// see adds one call, with what the form for its keys would object to.
func (e *evidence) see(args ...string) {
	e.add(args, 1, stored.Objection(command.Lookup(args[0]).Type, args))
}

func (e *evidence) add(args []string, calls int64, objection string) {
	name := strings.ToUpper(args[0])
	e.calls += calls
	for _, t := range traitsOf(args) {
		if e.with[t] == nil {
			e.with[t] = counts{}
		}
		e.with[t][name] += calls
	}
	if objection != "" {
		if e.objections == nil {
			e.objections = map[string]string{}
		}
		e.objections[name] = objection
	}
}

// Usage is how a key, or the keys of a pattern, are being used.
type Usage struct {
	sampled                time.Duration // 0 if there is no sample
	sample, refusals, slow evidence
	fields                 fieldUse
	notes                  []string
}

// objections returns, by command, why a form could not serve what the sample and the clients have seen.
func (u *Usage) objections() map[string]string {
	all := map[string]string{}
	maps.Copy(all, u.sample.objections)
	maps.Copy(all, u.refusals.objections)
	return all
}

// Survey finds out how a key or the keys of a pattern are used: from a MONITOR sample of the given
// length, unless that is 0, from the clients' refusals and from the slow log. One Usage serves all the
// keys of a pattern, since the same code uses them. What a server refuses to show is noted in the plan.
func (p *Planner) Survey(ctx context.Context, name string, pattern bool, length time.Duration) (*Usage, error) {
	if err := p.refresh(ctx); err != nil {
		return nil, err
	}
	s := &survey{db: p.d.Address.DB, has: func(key string) bool { return key == name }}
	slot := keyname.Slot(name)
	if pattern {
		s.has = func(key string) bool { return keyname.Match(name, key) && !keyname.IsOwn(key) }
	} else if a, err := p.store.Peek(ctx, name); err != nil {
		return nil, err
	} else if a != nil {
		slot = a.Old.Slot(0) // any lane stands for all
	}
	var group errgroup.Group
	for _, shard := range p.shards {
		if pattern || shard.Has(slot) {
			group.Go(func() error { return s.readNode(ctx, p.d, shard.Primary, length) })
		}
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	for _, report := range p.reports {
		for _, refusal := range report.Refusals {
			// A rule's counts are for all its keys. Under enforce a split changes nothing, as the command fails already.
			example, _ := keyname.Parse(refusal.Example)
			if refusal.Rule != report.ScopeFor(name).Match && !s.has(example) || inspects[refusal.Command] {
				continue
			}
			verb, objection := refusal.Command, keyname.Escape(refusal.Reason)
			if strings.Contains(objection, "transaction") && stored.Objection(command.Lookup(verb).Type, []string{verb}) == "" {
				verb = "MULTI"
			}
			if refusal.Passed == 0 || refusal.Reason == bucket.NeedsTogether {
				objection = ""
			} else if !refusal.LastAt.IsZero() {
				age := time.Since(refusal.LastAt)
				objection += fmt.Sprintf(" (last sent to %s, %s ago)", refusal.Example, config.Duration(age.Round(time.Second)))
				if age > refusalAge {
					s.notes = find.Union(s.notes, fmt.Sprintf("A client has sent %s, but not in the last day. It will be refused: %s.", keyname.Escape(verb), objection))
					objection = ""
				}
			}
			s.refusals.add([]string{verb}, refusal.Passed+refusal.Refused, objection)
		}
	}
	return &s.Usage, nil
}

// inspects lists the commands that only monitoring sends.
var inspects = map[string]bool{"MEMORY": true, "OBJECT": true, "MEMORY USAGE": true}

// measures reports whether a scan measures keys with a command, for longer than it can be told by inspects.
// Spelt as keytamer does, it is no evidence: a hook reports an application's own among its refusals.
func measures(name string) bool { return name == "HSTRLEN" || command.Lookup(name).Has(command.Random) }

type survey struct {
	db  int
	has func(key string) bool

	mu sync.Mutex
	Usage
}

func (s *survey) readNode(ctx context.Context, d *topology.Deployment, node string, length time.Duration) error {
	entries, logErr := slowlog.Read(ctx, d.Node(node))
	var listened time.Duration
	var sampleErr error
	if length > 0 {
		l := &listener{survey: s, open: map[string]*transaction{}, tools: map[string]bool{}}
		listened, sampleErr = monitor.Sample(ctx, d, node, length, l.hear)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sampled = max(s.sampled, listened)
	for i, err := range []error{logErr, sampleErr} {
		note := fmt.Sprintf("The server refuses %s, so the answers do without it.", []string{"SLOWLOG GET", "MONITOR"}[i])
		if err != nil && !topology.Refused(err) {
			return err
		} else if err != nil {
			s.notes = find.Union(s.notes, note)
		}
	}
	for _, entry := range entries {
		ours := slices.ContainsFunc(entry.Keys, func(key slowlog.Key) bool { return !key.Cut && s.has(key.Name) })
		// A script may be keytamer's own, which the log does not tell.
		script := slices.Contains(traitsOf([]string{entry.Command}), atomic)
		if ours && !script && !inspects[entry.Command] && !entry.Own && time.Since(entry.Time) < slowLogAge {
			s.slow.see(entry.Command)
		}
	}
	return nil
}

// listener follows one node's MONITOR.
type listener struct {
	*survey
	caller  string // the name of the last command that was not a script's
	counted bool   // whether that command is known to touch the key
	open    map[string]*transaction
	tools   map[string]bool // clients that inspect keys, as a scan does
}

type transaction struct{ ours, others bool }

func (l *listener) hear(cmd monitor.Command) bool {
	if cmd.Client != "lua" {
		l.caller, l.counted = cmd.Args[0], false
	}
	name := strings.ToUpper(cmd.Args[0])
	if inspects[name] && cmd.Client != "lua" {
		l.tools[cmd.Client] = true
	}
	if cmd.DB != l.db || l.tools[cmd.Client] || measures(name) && upstream.SpeltByUs(cmd.Args[0]) {
		return true
	}
	var ours, inBucket, others bool
	for _, i := range command.KeysOf(cmd.Args) {
		part, isPart := keyname.ParsePart(cmd.Args[i])
		inBucket = inBucket || isPart && part.Role == keyname.Bucket && l.has(part.Key)
		ours, others = ours || l.has(cmd.Args[i]), others || !l.has(cmd.Args[i])
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	script := cmd.Client == "lua" || command.Lookup(name).Has(command.Script)
	switch {
	case script && upstream.SpeltByUs(l.caller): // keytamer's own, in which the application's command is the one on a bucket
		if cmd.Client == "lua" && inBucket {
			l.sample.add([]string{name}, 1, "")
		}
	case script:
		name = strings.ToUpper(l.caller)
		if ours && !l.counted {
			l.counted = true
			l.sample.see(name)
		}
	case ours:
		l.sample.see(cmd.Args...)
		l.fields.add(cmd.Args)
	}
	if cmd.Client != "lua" {
		l.followTransaction(cmd.Client, name, ours, others)
	}
	return true
}

func (l *listener) followTransaction(client, name string, ours, others bool) {
	switch tx := l.open[client]; {
	case name == "MULTI":
		l.open[client] = &transaction{}
	case tx == nil:
	case name == "EXEC" || name == "DISCARD":
		delete(l.open, client)
		if tx.ours && tx.others {
			l.sample.add([]string{"MULTI"}, 1, form.NeedsOneKey)
		} else if tx.ours {
			l.sample.add([]string{"MULTI"}, 1, "")
		}
	default:
		tx.ours, tx.others = tx.ours || ours, tx.others || others
	}
}
