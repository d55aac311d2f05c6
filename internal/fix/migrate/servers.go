package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// inParallel calls f for each of 0 to n-1, a few at a time, and returns the first error.
func inParallel(ctx context.Context, n int, f func(ctx context.Context, i int) error) error {
	if n == 1 {
		return f(ctx, 0)
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for i := 0; i < n && groupCtx.Err() == nil; i++ {
		group.Go(func() error { return f(groupCtx, i) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// primary is a shard with what its INFO says.
type primary struct {
	topology.Shard
	info topology.Info
	err  error
}

// id returns enough of the run_id to tell server processes apart.
func (p primary) id() string {
	id := p.info["run_id"]
	return id[:min(len(id), 8)]
}

type primaries []primary

func (m *Migrator) primaries(ctx context.Context) (primaries, error) {
	shards, err := m.d.Shards(ctx)
	if err != nil {
		return nil, err
	}
	m.outage.limitTo(shards)
	all := make(primaries, len(shards))
	return all, inParallel(ctx, len(shards), func(ctx context.Context, i int) error {
		p := &all[i]
		p.Shard = shards[i]
		p.info, p.err = m.outage.ask(ctx, p.Shard, func(ctx context.Context) (topology.Info, error) {
			ctx, cancel := context.WithTimeout(ctx, 2*upstream.Patience)
			defer cancel()
			return topology.ReadInfo(ctx, m.d.Node(shards[i].Primary), "server", "memory")
		})
		if p.err != nil && !errors.Is(p.err, bucket.ErrUnreachable) {
			p.err = fmt.Errorf("read INFO of %s: %w", p.Primary, p.err)
		}
		return ctx.Err()
	})
}

func (all primaries) of(slot int) primary {
	if i := slices.IndexFunc(all, func(p primary) bool { return p.Has(slot) }); i >= 0 {
		return all[i]
	}
	return primary{err: fmt.Errorf("no node serves slot %d", slot)}
}

func (all primaries) shards() []topology.Shard {
	shards := make([]topology.Shard, len(all))
	for i, p := range all {
		shards[i] = p.Shard
	}
	return shards
}

// serversOf returns the ids of the server processes that hold a key.
func (m *Migrator) serversOf(ctx context.Context, a *bucket.Anchor) ([]string, error) {
	all, err := m.primaries(ctx)
	if err != nil {
		return nil, err
	}
	var ids []string
	for _, side := range a.Sides() {
		for _, lane := range a.LanesOn(side) {
			p := all.of(lane.Slot())
			if p.err != nil {
				return nil, p.err
			}
			ids = append(ids, p.id())
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}

// running reports whether each of these processes is still a primary.
func (all primaries) running(ids []string) bool { return len(ids) > 0 && all.missing(ids) == 0 }

func (all primaries) missing(ids []string) (n int) {
	for _, id := range ids {
		if !slices.ContainsFunc(all, func(p primary) bool { return p.err == nil && p.id() == id }) {
			n++
		}
	}
	return n
}

// doubt returns why a key's followers cannot be trusted without a verify, if they cannot. Before
// the key is ready nothing rests on them, and once cleanup has begun the choice is made.
func (all primaries) doubt(a *bucket.Anchor, guards bucket.Guards) string {
	switch lanes, elements := guards.Clashes(); {
	case !a.Ready || a.Keep != "":
	case lanes > 0:
		return clash(lanes, elements)
	case len(a.Verified) == 0:
		return "its last verify was not clean"
	case !all.running(a.Verified):
		return "a server that holds it has restarted, failed over or stopped answering since its last verify"
	}
	return ""
}

// doubtOfLane is doubt for one lane. While some of the key's servers do not answer, and none is known
// to have been replaced, the last verify still vouches for a lane whose own servers took part in it.
func (all primaries) doubtOfLane(a *bucket.Anchor, guards bucket.Guards, number int) string {
	why := all.doubt(a, guards)
	if clashes, _ := guards.Clashes(); why == "" || clashes > 0 {
		return why
	}
	silent := map[string]bool{}
	for _, side := range a.Sides() {
		for _, lane := range a.LanesOn(side) {
			p := all.of(lane.Slot())
			if lane.Number == number && (p.err != nil || !slices.Contains(a.Verified, p.id())) {
				return why
			} else if errors.Is(p.err, bucket.ErrUnreachable) {
				silent[p.Primary] = true
			}
		}
	}
	if all.missing(a.Verified) > len(silent) {
		return why
	}
	return ""
}

func clash(lanes int, elements int64) string {
	return fmt.Sprintf("a failover left %d of its lanes with two owners; the later owner was kept, and up to %d elements were written only on the other side", lanes, elements)
}

func (m *Migrator) needsVerify(key Subject, why string, s Subject) string {
	return fmt.Sprintf("%s needs a verify: %s; run %s", key, why, m.Command("verify", s, ""))
}

// errDoubt is wrapped by the error of a flip that waits for a verify.
var errDoubt = errors.New("may be out of date")

func (m *Migrator) distrust(key Subject, why string) error {
	return &Refusal{Message: fmt.Sprintf("the side of %s that would take over %v: %s; compare the sides with %s, or add --force",
		key, errDoubt, why, m.Command("verify", key, "")), cause: errDoubt}
}

// evicting returns an error if a primary's policy could drop a bucket, which would then look empty.
func (all primaries) evicting() error {
	for _, p := range all {
		if policy := p.info["maxmemory_policy"]; strings.HasPrefix(policy, "allkeys-") {
			return refusef("maxmemory-policy is %s on %s, so Redis could evict a bucket and lose its elements unnoticed; choose noeviction or a volatile-* policy", policy, p.Primary)
		}
	}
	return nil
}
