// Package clients keeps the reports that hooks and proxies leave in Redis: what they
// have in scope, what they refuse, and how split keys are faring. Reports are advice.
// The safety of a split never rests on them.
package clients

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

const (
	// Interval is how often a client renews its report.
	Interval = 2 * time.Second
	// Protocol is the version of the hand-over protocol that this program's doors speak.
	Protocol = 2

	version    = 1
	lifetime   = 5 * Interval
	maxClients = 10000
	listKey    = keyname.OwnPrefix + "clients"
	keyPrefix  = keyname.OwnPrefix + "client:"
)

// Report is what one client says of itself. Names and patterns in it are escaped.
type Report struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	Door    string `json:"door"` // "hook" or "proxy"
	Host    string `json:"host"`
	Program string `json:"program"`
	PID     int    `json:"pid"`
	// Protocol is the client's [Protocol]. A client that speaks the first version leaves it 0.
	Protocol int `json:"protocol"`
	// Sequence counts this client's reports. Traffic and Timings are since the one before.
	Sequence int64 `json:"sequence"`
	// Since is when the client's rules came into force, by its own clock.
	Since    time.Time `json:"since,omitzero"`
	Scope    []Scope   `json:"scope"`
	Refusals []Refusal `json:"refusals,omitempty"`
	// Unwatched names scripts and functions that have run within a day, and of which the door cannot tell which keys they use.
	Unwatched []string  `json:"unwatched,omitempty"`
	Traffic   []Traffic `json:"traffic,omitempty"`
	Timings   []Timing  `json:"timings,omitempty"`
	// Hot is also since the report before. A proxy has it, for all databases, in the report of its own.
	Hot       Usage        `json:"hot,omitzero"`
	Guards    []GuardEvent `json:"guards,omitempty"`
	Oversized []Oversize   `json:"oversized,omitempty"`
}

// Name returns the client's name for people.
func (r *Report) Name() string {
	return keyname.Escape(fmt.Sprintf("%s on %s (%s, pid %d)", r.Program, r.Host, r.Door, r.PID))
}

// Scope is one of a client's rules, in order.
type Scope struct {
	Match     string           `json:"match"`
	Type      string           `json:"type,omitempty"`
	Mode      config.Mode      `json:"mode,omitempty"` // empty if the rule does not split
	Placement config.Placement `json:"placement,omitempty"`
}

// InRule returns the scope's pattern as a rule has it.
func (s Scope) InRule() string { return keyname.InRule(keyname.ParseGlob(s.Match)) }

// ScopeFor returns the client's rule for a key, or the zero Scope.
func (r *Report) ScopeFor(key string) Scope {
	for _, scope := range r.Scope {
		if keyname.Match(keyname.ParseGlob(scope.Match), key) {
			return scope
		}
	}
	return Scope{}
}

// Exempts returns the client's rule with split or chunk that a narrower one keeps a key from, if there is one.
func (r *Report) Exempts(key string) (wider Scope, ok bool) {
	splitting := Report{Scope: slices.DeleteFunc(slices.Clone(r.Scope), func(s Scope) bool { return s.Mode == "" })}
	wider = splitting.ScopeFor(key)
	return wider, wider.Mode != "" && wider != r.ScopeFor(key)
}

// Traffic is what a client has seen of one key that is being moved, or of all such keys of a rule.
type Traffic struct {
	Key  string `json:"key,omitempty"`
	Rule string `json:"rule,omitempty"`
	Old  Load   `json:"old"`
	New  Load   `json:"new"`
}

// Load is the calls to one side.
type Load struct {
	Calls  int64 `json:"calls"`
	Micros int64 `json:"micros"` // their round trips, added up
	Errors int64 `json:"errors"`
}

// Add adds other to l.
func (l *Load) Add(other Load) {
	l.Calls, l.Micros, l.Errors = l.Calls+other.Calls, l.Micros+other.Micros, l.Errors+other.Errors
}

// Latency returns the mean round trip.
func (l Load) Latency() time.Duration {
	return time.Duration(l.Micros/max(l.Calls, 1)) * time.Microsecond
}

// Timing is a sample of how long callers have waited for one command, on one key or on all keys of a rule with split. It is taken
// alike whether or not a key is split. A call is a whole pipeline, which counts for one of its commands, chosen at random.
type Timing struct {
	Key     string `json:"key,omitempty"`
	Rule    string `json:"rule,omitempty"`
	Command string `json:"command,omitempty"`

	Calls    int64 `json:"calls"`
	Commands int64 `json:"commands"` // in those pipelines, of any kind
	Micros   int64 `json:"micros"`
	// Limited counts the calls in which a key in parts gave KTLIMIT.
	Limited int64 `json:"limited,omitempty"`
}

// Add adds the counts of other to t.
func (t *Timing) Add(other Timing) {
	t.Calls += other.Calls
	t.Commands += other.Commands
	t.Micros += other.Micros
	t.Limited += other.Limited
}

// Took returns the time of all the calls.
func (t Timing) Took() time.Duration { return time.Duration(t.Micros) * time.Microsecond }

// The PERSIST lets it pass above maxmemory, which is when a migrator most needs to hear of errors.
var store = upstream.NewScript(`redis.call('PERSIST', KEYS[1]) return redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2])`)

var enlist = upstream.NewScript(`
local now = redis.call('TIME')[1]
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - ARGV[2])
redis.call('ZADD', KEYS[1], now, ARGV[1])
redis.call('ZREMRANGEBYRANK', KEYS[1], 0, -1 - ARGV[3])
return redis.call('EXPIRE', KEYS[1], ARGV[2])`)

// Publish stores or renews a report.
func Publish(ctx context.Context, conn upstream.Conn, report Report) error {
	report.Version = version
	text, err := json.Marshal(report)
	if err != nil {
		return err
	}
	seconds := strconv.Itoa(int(lifetime.Seconds()))
	return upstream.RunAll(ctx, conn,
		store.Call([]string{keyPrefix + report.ID}, string(text), seconds),
		enlist.Call([]string{listKey}, report.ID, seconds, strconv.Itoa(maxClients)))
}

// Withdraw removes a client's report.
func Withdraw(ctx context.Context, conn upstream.Conn, id string) error {
	return upstream.RunAll(ctx, conn, upstream.Keyed("del", keyPrefix+id), upstream.Keyed("zrem", listKey, id))
}

// List returns the reports of the clients that are alive.
func List(ctx context.Context, conn upstream.Conn) ([]Report, error) {
	list := upstream.Keyed("zrange", listKey, "0", strconv.Itoa(maxClients))
	if err := upstream.RunAll(ctx, conn, list); err != nil {
		return nil, fmt.Errorf("list the clients: %w", err)
	}
	var reports []Report
	for ids := range slices.Chunk(list.Reply.Elems, 100) {
		calls := make([]*upstream.Call, len(ids))
		for i, id := range ids {
			calls[i] = upstream.Keyed("get", keyPrefix+id.Str)
		}
		if err := upstream.RunAll(ctx, conn, calls...); err != nil {
			return nil, fmt.Errorf("read the clients' reports: %w", err)
		}
		for _, call := range calls {
			if call.Reply.Kind == resp.Null {
				continue
			}
			var report Report
			if err := json.Unmarshal([]byte(call.Reply.Str), &report); err != nil || report.Version != version {
				return nil, fmt.Errorf("the client report %s is not in format %d; upgrade keytamer", keyname.Escape(call.Args[1]), version)
			}
			reports = append(reports, report)
		}
	}
	return reports, nil
}
