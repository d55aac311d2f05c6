package engine

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// The codes of keytamer's own error replies. With any of them the command has not run,
// except that one of several elements may have been written before ErrBroken.
const (
	ErrRefused = resp.ReplyError("KTREFUSED")
	ErrBroken  = resp.ReplyError("KTBROKEN")
	ErrLimit   = resp.ReplyError("KTLIMIT")
)

const (
	handMadeMulti = "it is inside a MULTI that was sent as a command of its own; use TxPipeline"
	byLex         = "ranges by name are not merged across buckets; use a range by score, or ZSCAN with MATCH"
)

var objections = tableOf(map[string]string{
	"a script sees only the anchor; send its commands from the application, in a transaction if they must be atomic": `eval evalsha eval_ro evalsha_ro fcall fcall_ro`,
	"writes go to buckets, so a watcher would never see them; use HSETNX, HINCRBY or ZADD's conditions":              `watch`,
	"it would act on the anchor and not on the data; run keytamer split merge first":                                 `rename renamenx copy move migrate dump restore object memory`,
	"no one bucket can give a fair random pick; read a page with HSCAN, SSCAN or ZSCAN and pick from that":           `hrandfield srandmember spop zrandmember`,
	"reading and removing across buckets is not atomic; read, then remove, and go on only if that returned 1":        `zpopmin zpopmax bzpopmin bzpopmax zmpop bzmpop smove hgetdel`,
	"a range spans every bucket; read it with ZRANGE and a LIMIT, then ZREM those members":                           `zremrangebyrank zremrangebyscore zremrangebylex`,
	"the server would need all the buckets in one call; read the elements and combine or store them in the application": `sinterstore sunionstore sdiffstore
			zinter zintercard zinterstore zunion zunionstore zdiff zdiffstore zrangestore sort sort_ro`,
	"a field's own TTL is lost when it is copied; keep expiring fields in a key outside this rule": `hexpire hpexpire hexpireat hpexpireat
			hpersist httl hpttl hexpiretime hpexpiretime hgetex hsetex`,
	byLex: `zrangebylex zrevrangebylex zlexcount`,
})

func objectionTo(name string) string {
	return cmp.Or(objections[name], "split keys do not support it; if this key is never to be split, put a rule without split before this one")
}

func objectToByLex(args []string) string {
	if len(args) > 4 && slices.ContainsFunc(args[4:], func(arg string) bool { return strings.EqualFold(arg, "bylex") }) {
		return byLex
	}
	return ""
}

// refuse counts a refusal and returns its reply.
func (e *Engine) refuse(r *request, why string) resp.Value {
	e.counters.refused.Add(1)
	e.refusals.add(r, why, 1, 0)
	state := fmt.Sprintf("the rule %s allows to be split", keyname.InRule(r.rule.Match))
	if r.madeUp {
		state = "is a " + r.rule.Type + " that is stored in parts"
	}
	return resp.NewError(fmt.Sprintf("%s %s on %s, which %s: %s", ErrRefused, shown(strings.ToUpper(r.name)), shown(r.key), state, why))
}

// observe counts a command that Enforce would refuse.
func (e *Engine) observe(r *request, why string) {
	e.counters.observed.Add(1)
	e.refusals.add(r, why, 0, 1)
}

// shown returns a name for a message or a report, of bounded length.
func shown(name string) string { return keyname.Brief(name) }

// maxRefusalKinds bounds the kinds that are told apart, since a proxy's client can make up commands.
const maxRefusalKinds = 128

type refusalKind struct{ rule, command, why string }

type refusals struct {
	sync.Mutex
	kinds map[refusalKind]*clients.Refusal
}

func (f *refusals) add(r *request, why string, refused, passed int64) {
	f.Lock()
	defer f.Unlock()
	kind := refusalKind{r.rule.Match, r.name[:min(len(r.name), 64)], why}
	if f.kinds[kind] == nil && len(f.kinds) >= maxRefusalKinds {
		kind = refusalKind{r.rule.Match, "others", objectionTo("")}
	}
	if f.kinds[kind] == nil {
		if f.kinds == nil {
			f.kinds = map[refusalKind]*clients.Refusal{}
		}
		kind.command = strings.Clone(kind.command)
		f.kinds[kind] = &clients.Refusal{Rule: keyname.EscapeGlob(kind.rule), Command: shown(strings.ToUpper(kind.command)), Reason: kind.why, Example: shown(r.key)}
	}
	if why == usesUndeclared || why == mayUseUndeclared { // the latest key shows whether a narrower rule has exempted them since
		f.kinds[kind].Undeclared, f.kinds[kind].Example = true, shown(r.key)
	}
	f.kinds[kind].Refused += refused
	f.kinds[kind].Passed += passed
	f.kinds[kind].LastAt = time.Now().Truncate(time.Second)
}

func (f *refusals) list() []clients.Refusal {
	f.Lock()
	defer f.Unlock()
	var all []clients.Refusal
	for _, refusal := range f.kinds {
		all = append(all, *refusal)
	}
	slices.SortFunc(all, func(a, b clients.Refusal) int {
		return cmp.Or(cmp.Compare(b.Refused+b.Passed, a.Refused+a.Passed), cmp.Compare(a.Command, b.Command))
	})
	return all
}
