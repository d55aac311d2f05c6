package plan

import (
	"context"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/find/live"
	"github.com/keytamer-dev/keytamer/internal/form/stamp"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
)

const (
	// widestRead is the size of an element up to which some are read for their times.
	widestRead = 64 << 10
	// listProbes are few, since the server walks to each.
	listProbes, hashProbes, streamProbes = 5, 64, 20
	// timedShare is how many of the sampled elements must have a time for it to be no accident.
	timedShare = 0.9
)

var (
	plainField  = regexp.MustCompile(`^\w{1,64}$`)
	expiryField = regexp.MustCompile(`(?i)^json:(exp|expir(e|es|y|ation)_?(at|time|date)?|valid_?until)$`)
)

// times is what a sample of a key's elements says of their age: the scores of a sorted set, the ids of a stream,
// when the items of a list were added, or when the values of a hash expire. It is empty if they carry no such time.
type times struct {
	source string // as --time takes it
	at     []time.Time
	// newestFirst says that a list grows at its head.
	newestFirst bool
}

func (t times) known() bool { return len(t.at) > 0 }

func (t times) shareBefore(limit time.Time) float64 {
	var before float64
	for _, at := range t.at {
		if at.Before(limit) {
			before++
		}
	}
	return before / float64(max(len(t.at), 1))
}

// timesAt returns the times at a source in some texts, or none unless nearly all have one.
func timesAt(source string, texts []string) times {
	t := times{source: source}
	where, _ := stamp.Parse(source) // the planner makes only those that parse
	for _, text := range texts {
		if at, ok := stamp.Time(where.Text("list", "", text), time.UTC); ok {
			t.at = append(t.at, at)
		}
	}
	if float64(len(t.at)) < timedShare*float64(len(texts)) {
		return times{}
	}
	return t
}

// firstTimes tries the values themselves and the fields of their JSON, and returns the first times that fit.
func firstTimes(values []string, fit func(*times) bool) times {
	sources := []string{"value"}
	var object map[string]json.RawMessage
	if len(values) > 0 && json.Unmarshal([]byte(values[0]), &object) == nil {
		for _, field := range slices.Sorted(maps.Keys(object)) {
			if plainField.MatchString(field) && len(sources) <= 64 {
				sources = append(sources, "json:"+field)
			}
		}
	}
	for _, source := range sources {
		if t := timesAt(source, values); t.known() && fit(&t) {
			return t
		}
	}
	return times{}
}

// readTimes takes a call that the server turns away for no evidence.
func (p *Planner) readTimes(ctx context.Context, f *facts) (times, error) {
	if f.Type == "zset" {
		var scores []string
		for _, e := range f.Sample.First {
			scores = append(scores, strconv.FormatFloat(e.Score, 'f', -1, 64))
		}
		return times{source: "score", at: timesAt("value", scores).at}, nil
	}
	if f.Type == "stream" {
		return streamTimes(f.Groups), nil
	}
	var calls []*upstream.Call
	switch {
	case f.Sample.Elements == 0 || f.Sample.MaxValueBytes > widestRead:
	case f.Type == "list":
		for i := range int64(listProbes) {
			index := i * (f.Elements - 1) / (listProbes - 1)
			calls = append(calls, upstream.Keyed("lrange", f.key, index, index))
		}
	case f.Type == "hash" && f.Encoding == "hashtable": // any other comes in one page
		calls = append(calls, upstream.Keyed("hscan", f.key, 0, "count", hashProbes))
	}
	if len(calls) == 0 {
		return times{}, nil
	}
	client := p.quietClient(f)
	defer client.Close()
	var words []string
	for _, call := range calls { // one at a time, so that other clients are served in between
		upstream.Run(ctx, &goredis.Conn{Client: client}, call)
		if call.Err != nil || call.Failure() != nil {
			return times{}, call.Err
		}
		words = append(words, call.Reply.Strings()...)
	}
	if f.Type == "list" {
		return firstTimes(words, inOrder), nil
	}
	return expiryTimes(calls[0].Reply), nil
}

// quietClient returns a client of the key's node that leaves the key's idle time as it is, if the server can.
func (p *Planner) quietClient(f *facts) *redis.Client {
	opts := p.d.NodeOptions(f.Node)
	greet := opts.OnConnect
	opts.OnConnect = func(ctx context.Context, conn *redis.Conn) error {
		if err := greet(ctx, conn); err != nil || f.Touched {
			return err
		}
		return conn.Do(ctx, "client", "no-touch", "on").Err()
	}
	return redis.NewClient(opts)
}

// inOrder accepts times that rise or fall along a list, as those of when its items were added do.
func inOrder(t *times) bool {
	t.newestFirst = t.at[0].After(t.at[len(t.at)-1])
	if t.newestFirst {
		slices.Reverse(t.at)
	}
	return slices.IsSortedFunc(t.at, time.Time.Compare) && t.at[0].Before(t.at[len(t.at)-1])
}

// expiryTimes reads a page of HSCAN.
func expiryTimes(page resp.Value) times {
	var values []string
	if len(page.Elems) == 2 {
		for pair := range slices.Chunk(page.Elems[1].Strings(), 2) {
			values = append(values, pair[len(pair)-1])
		}
	}
	return firstTimes(values, func(t *times) bool { return expiryField.MatchString(t.source) })
}

// streamTimes supposes that a stream's entries have come at an even rate.
func streamTimes(groups *live.Groups) (t times) {
	from, to, timed := groups.Span()
	for i := 0; timed && i < streamProbes; i++ {
		t.at = append(t.at, from.Add(to.Sub(from)/(streamProbes-1)*time.Duration(i)))
	}
	return t
}
