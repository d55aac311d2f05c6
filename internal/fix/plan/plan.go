package plan

import (
	"context"
	"fmt"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/find/live"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
)

// Options are the operator's choices. The zero value leaves all to the planner.
type Options struct {
	// Headroom is by how much the key may grow. The default is DefaultHeadroom.
	Headroom float64
	// Buckets, a power of two, overrides the planner's count, and its reasons not to split.
	Buckets int
	// Placement overrides the one that the clients or the rule ask for.
	Placement config.Placement
	// Object says that the key is one of many, and so gets one lane.
	Object bool
	// Given has the operator's own answers, which override any other.
	Given Given
	// Usage is called for a key that is big or split. If it is nil, no traffic is looked at.
	// See Planner.Survey.
	Usage func() (*Usage, error)
}

// Remedy is what is to be done with a key.
type Remedy string

// The remedies. The last three are advice, for the application's authors.
const (
	None        Remedy = "none"
	Split       Remedy = "split"
	Resize      Remedy = "resize"
	Merge       Remedy = "merge"
	Chunk       Remedy = "chunk"
	Segment     Remedy = "segment"
	Compress    Remedy = "compress"
	ObjectStore Remedy = "object-store"
	Rethink     Remedy = "rethink" // a new data model
)

// Plan is the remedy for one key. Its JSON is a contract, and all text in it is escaped.
type Plan struct {
	Key         string `json:"key"`
	Encoding    string `json:"encoding,omitempty"` // of a split key, that of most of its buckets
	Elements    int64  `json:"elements"`
	MemoryBytes int64  `json:"memory_bytes"`
	Estimated   bool   `json:"estimated"`             // MemoryBytes is sampled
	BucketsNow  int    `json:"buckets_now,omitempty"` // of a key that is split already
	Remedy      Remedy `json:"remedy"`
	Reason      string `json:"reason"` // a clause that starts in lower case
	// Shape has only the Type unless the key is to be moved.
	Shape
	// Forecast is nil unless the key is to be moved.
	Forecast *Forecast `json:"forecast,omitempty"`
	// Answers is nil for a key under the lines.
	Answers *Answers `json:"answers,omitempty"`
	// HotFields are the few fields of a hash that took most of the sampled traffic, and could be a group.
	HotFields []string `json:"hot_fields,omitempty"`
	// Advice is sentences on what else to do or to expect, and Notes on what could not be measured.
	Advice []string `json:"advice,omitempty"`
	Notes  []string `json:"notes,omitempty"`

	// Verb is the subcommand of split that comes next, if any does, and Flags are those that
	// lead it to this plan without a look at the traffic.
	Verb  string   `json:"-"`
	Flags []string `json:"-"`
}

// Forecast is what a move is expected to give. Every figure is an estimate.
type Forecast struct {
	// Sizing and Placing are clauses that say why the buckets are so many, and why there.
	Sizing  string `json:"sizing,omitempty"`
	Placing string `json:"placing,omitempty"`
	// Encoding is that of most buckets.
	Encoding      string `json:"encoding"`
	MeanBucket    int64  `json:"mean_bucket_elements"`
	LargestBucket int64  `json:"largest_bucket_elements"` // passed in one layout of a hundred
	MemoryBytes   int64  `json:"memory_bytes"`
	// Seconds is the time to copy and verify, without the holds of the read switch.
	Seconds float64 `json:"seconds"`
}

func (p *Plan) decide(remedy Remedy, format string, args ...any) {
	p.Remedy, p.Reason = remedy, fmt.Sprintf(format, args...)
}

func (p *Plan) advise(format string, args ...any) {
	p.Advice = append(p.Advice, fmt.Sprintf(format, args...))
}

// Planner makes plans for the keys of one deployment. It changes nothing, and is not safe for concurrent use.
type Planner struct {
	d     *topology.Deployment
	cfg   *config.Config
	meter *live.Meter
	store bucket.Store

	// These are read again once they are older than a client's report.
	read    time.Time
	shards  []topology.Shard
	reports []clients.Report
	servers map[string]*server // by address
}

// NewPlanner returns a Planner, which the caller must Close.
func NewPlanner(d *topology.Deployment, cfg *config.Config) *Planner {
	return &Planner{d: d, cfg: cfg, meter: live.NewMeter(d), store: bucket.Store{Conn: d.Conn()}}
}

// Close closes the Planner's connections.
func (p *Planner) Close() { p.meter.Close() }

// Plan measures a key and chooses its remedy. For a key that is split already, that is a resize or nothing.
// The error wraps live.ErrNoKey if the key does not exist.
func (p *Planner) Plan(ctx context.Context, key string, opts Options) (*Plan, error) {
	f, err := p.measure(ctx, key, opts)
	if err != nil {
		return nil, err
	}
	plan := f.newPlan()
	if f.anchor != nil || f.big() || opts.Buckets > 0 {
		if opts.Usage != nil {
			if f.usage, err = opts.Usage(); err != nil {
				return nil, err
			}
			plan.Notes = append(plan.Notes, f.usage.notes...)
		}
		f.answers = f.answer()
		plan.Answers = &f.answers
	}
	for i := 0; plan.Remedy == ""; i++ {
		remedies[i](f, plan)
	}
	return plan, nil
}

// ForKey plans one key with a Planner of its own, by a Survey whose sample lasts so long.
func ForKey(ctx context.Context, d *topology.Deployment, cfg *config.Config, key string, sample time.Duration) (*Plan, error) {
	p := NewPlanner(d, cfg)
	defer p.Close()
	return p.Plan(ctx, key, Options{Usage: func() (*Usage, error) { return p.Survey(ctx, key, false, sample) }})
}

// PlanMerge plans a split key's way back to an ordinary one.
func (p *Planner) PlanMerge(ctx context.Context, key string) (*Plan, error) {
	f, err := p.measure(ctx, key, Options{})
	if err != nil {
		return nil, err
	}
	plan := f.newPlan()
	if f.anchor == nil {
		plan.decide(None, "it is an ordinary key already")
		return plan, nil
	}
	plan.decide(Merge, "it is to be an ordinary key again")
	plan.Verb, plan.Lanes, plan.Placement, plan.Forecast = "merge", f.anchor.Lanes, config.Together, f.forecast(1)
	plan.RoomBytes = plan.Forecast.MemoryBytes
	return plan, nil
}

func (f *facts) newPlan() *Plan {
	plan := &Plan{Key: keyname.Escape(f.key), Encoding: keyname.Escape(f.Encoding), Elements: f.Elements, MemoryBytes: f.MemoryBytes,
		Estimated: f.Estimated, Shape: Shape{Type: keyname.Escape(f.Type)}, Notes: f.Notes}
	if f.anchor != nil {
		plan.BucketsNow = f.anchor.Old.Buckets
	}
	return plan
}
