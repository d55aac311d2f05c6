package patrol

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/find/report"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/watch/alert"
	"github.com/keytamer-dev/keytamer/internal/watch/ledger"
)

const (
	// Between scans, the most harmful keys are measured every hour, some in each round.
	rechecked, recheckedAtOnce = 200, 25
	recheckAfter               = time.Hour
	// leastSkew is the least excess over the mean that is worth an alert.
	leastSkew = 32 * config.MB
)

// recheck looks for skew, and measures the worst keys again, so that growth and cures show before the next scan.
func (t *target) recheck(ctx context.Context, d *topology.Deployment) (string, error) {
	page, err := t.Ledger.List(ctx, ledger.Query{Target: t.name, States: ledger.Active, Big: true, Limit: rechecked})
	failure := errors.Join(err, t.checkSkew(ctx, d))
	var sightings []ledger.Sighting
	for _, e := range page.Entries {
		if e.DB != t.Address.DB || e.Cut || e.State == ledger.StateSplitting || t.Ledger.Now().Sub(e.MeasuredAt) < recheckAfter || len(sightings) == recheckedAtOnce {
			continue
		}
		size, err := t.remeasure(ctx, d, e)
		if err != nil {
			failure = err
		} else if size != nil {
			sightings = append(sightings, ledger.Sighting{DB: e.DB, Key: e.Name(), Source: ledger.FromProbe, At: t.Ledger.Now(), Size: size})
		}
	}
	return fmt.Sprintf("measured %d keys", len(sightings)), errors.Join(failure, t.Ledger.Record(ctx, t.name, sightings...))
}

// remeasure leaves a key alone that nobody has used since it was measured: on older servers, counting it would reset its idle time.
func (t *target) remeasure(ctx context.Context, d *topology.Deployment, e *ledger.Entry) (*ledger.Size, error) {
	idle, idleErr := d.Client.ObjectIdleTime(ctx, e.Name()).Result() // refused under an LFU policy
	used := t.Ledger.Now().Add(-idle)
	if idleErr == nil && !e.Split && used.Before(e.MeasuredAt.Add(2*time.Second)) {
		return &ledger.Size{Type: e.Type, Encoding: e.Encoding, Elements: int64(e.Elements), MemoryBytes: int64(e.MemoryBytes), Big: e.Big}, nil
	}
	size, err := t.measure(ctx, d, e.Name(), false)
	if size != nil && idleErr == nil && !size.Split {
		size.LastAccess = used
	}
	return size, err
}

func (t *target) checkSkew(ctx context.Context, d *topology.Deployment) error {
	if !d.Cluster {
		return nil
	}
	shards, err := d.Shards(ctx)
	if err != nil {
		return err
	}
	used, mean := make([]float64, len(shards)), 0.0
	for i, shard := range shards {
		info, err := topology.ReadInfo(ctx, d.Node(shard.Primary), "memory")
		if topology.Refused(err) {
			return nil
		} else if err != nil {
			return err
		}
		used[i] = float64(info.Int("used_memory"))
		mean += used[i] / float64(len(shards))
	}
	var alerts []ledger.Alert
	for i, shard := range shards {
		if used[i] > report.SkewLine*mean && used[i]-mean > float64(leastSkew) {
			alerts = append(alerts, alert.New(alert.Skew, t.name, shard.Primary, "",
				fmt.Sprintf("%s uses %s, %.1f times the mean of the primaries", shard.Primary, config.Size(used[i]), used[i]/mean)))
		}
	}
	return t.Ledger.SetAlerts(ctx, t.name, alert.Skew, alerts)
}
