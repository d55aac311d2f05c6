package forms

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/find/dump"
	"github.com/keytamer-dev/keytamer/internal/find/inspect"
	"github.com/keytamer-dev/keytamer/internal/find/live"
	"github.com/keytamer-dev/keytamer/internal/find/report"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

func TestFindingShowsEachFormAsOneKey(t *testing.T) {
	t.Parallel()
	s := newSite(t, redistest.Redis74, false, chunkRules(t.TempDir()))
	ctx, cfg := t.Context(), config.Config{Big: config.Lines{Elements: 100}}
	redistest.Must(t, s.Direct.ConfigSet(ctx, "repl-diskless-sync-delay", "0"))
	for _, state := range []string{"moving", "split"} {
		splittest.Fill(t, s.Direct, "hash:"+state, "hash", 300)
		s.Begin("hash:"+state, plan.Shape{Type: "hash", Buckets: 16, Lanes: 4, Placement: config.Together})
		redistest.Must(t, s.Direct.Do(ctx, numbered("list:"+state, 300)...))
		s.turn("list:"+state, 50, false)
		s.move("list:"+state, 50)
	}
	s.Copy("hash:moving")
	s.Complete("hash:split")
	for more := true; more; {
		more = s.move("list:split", 50)
	}
	redistest.Must(t, s.doors[0].Set(ctx, "none:split", noise(1, 20_000), 0))

	want := []string{
		"hash:moving hash 300 big=true", "hash:split hash 300 big=false",
		"list:moving list 300 big=true", "list:split list 300 big=false", "none:split string 20000 big=false",
	}
	for source, scan := range map[string]func(*report.Collector) error{
		"server": func(c *report.Collector) error { return live.Scan(ctx, s.Deployment, live.Options{Config: &cfg}, c) },
		"dump":   func(c *report.Collector) error { return dump.Snapshot(ctx, s.Deployment, dump.Options{}, c) },
	} {
		collector := report.New(report.Options{Config: cfg})
		r, err := collector.Finish(scan(collector))
		s.Must(err)
		var got []string
		for _, row := range r.Top {
			if !strings.HasPrefix(string(row.Name), "kt:") {
				got = append(got, fmt.Sprintf("%s %s %d big=%t", row.Name, row.Type, row.Elements, row.Big))
			}
		}
		if slices.Sort(got); !r.Complete || !slices.Equal(got, want) {
			t.Errorf("the %s has %q, want %q; notes: %q", source, got, want, r.Notes)
		}
	}
	for _, key := range []string{"hash:moving", "hash:split", "list:moving", "none:split"} {
		m, err := live.Measure(ctx, s.Deployment, key)
		s.Must(err)
		if r := inspect.Judge(m, nil, &cfg, "URL"); !r.Anchor || r.Advice[0].Command != "keytamer split status URL "+key {
			t.Errorf("inspect says of %s: %+v", key, r)
		}
	}
}
