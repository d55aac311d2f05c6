package archive_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/archive"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/stored"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

func (r *rig) wantForm(key string, want form.Name) {
	r.t.Helper()
	if d, err := stored.Describe(r.t.Context(), r.Conn, key); err != nil || d.Form != want {
		r.t.Fatalf("%s is in the form %q, want %q: %v", key, d.Form, want, err)
	}
}

func TestBackupOfChunkedAndOffloadedStrings(t *testing.T) {
	t.Parallel()
	servers, ctx := splittest.Standalone(redistest.Start(t)), t.Context()
	r := onSQLite(t, servers)
	r.Rules = []config.Rule{{Match: "*", Type: "string", Chunk: &config.Chunk{Mode: config.Enforce, Over: config.KB, Size: config.KB, Compress: "none",
		Offload: &config.Offload{Over: 20 * config.KB, Store: t.TempDir()}}}}
	r.app = splittest.Hook(t, servers, config.Config{Rules: r.Rules})
	for name, repeats := range map[form.Name]int{form.Chunks: 200, form.Object: 2000} {
		key, value := string(name), strings.Repeat(item(0), repeats)
		r.do("set", key, value)
		r.wantForm(key, name)
		_, err := r.Run(ctx, key, olderThan(1))
		splittest.WantError(t, err, "it is a string")
		r.must(r.Backup(ctx, key))
		r.wantContent(key, nil)

		r.do("set", key, value+"newer")
		_, err = r.Restore(ctx, key)
		splittest.WantError(t, err, "never overwrites")
		r.do("del", key)
		r.must(r.Restore(ctx, key))
		r.wantContent(key, []string{value})
	}
}

// The removals from the lanes of the new side are more than one page of the scan could copy to the old side.
func TestAHalfSplitKeyNeedsNoMigrator(t *testing.T) {
	t.Parallel()
	servers := splittest.Cluster(redistest.StartCluster(t, 3, 0))
	r, operator := onSQLite(t, servers), splittest.NewOperator(t, servers)
	r.Batch = 2500
	for _, placement := range []config.Placement{config.Together, config.Spread} {
		key := string(placement)
		splittest.Fill(t, operator.Direct, key, "hash", 3500)
		operator.Begin(key, plan.Shape{Type: "hash", Buckets: 8, Lanes: 2, Placement: placement})
		operator.Copy(key)
		operator.Read(key, 50)
		for _, act := range []func() (archive.Result, error){
			func() (archive.Result, error) { return r.Run(t.Context(), key, archive.Selection{}) },
			func() (archive.Result, error) { return r.Restore(t.Context(), key) },
		} {
			if result := r.must(act()); result.Elements != 3500 {
				t.Errorf("%s: %+v, want 3500 elements", key, result)
			}
		}
	}
}

func TestKeepLastReachesDeeperThanARangeOnASplitKey(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	servers := splittest.Standalone(redistest.Start(t))
	r, operator := onSQLite(t, servers), splittest.NewOperator(t, servers)
	for from := 0; from < 202_000; from += 1000 {
		args := []any{"zadd", "z"}
		for i := from; i < from+1000; i++ {
			args = append(args, float64(i-101_000)/3, fmt.Sprint(i))
		}
		r.do(args...)
	}
	operator.Begin("z", plan.Shape{Type: "zset", Buckets: 4, Lanes: 2})
	for _, kept := range []int64{100_500, 101_500} { // the lowest score that stays is positive, and negative
		if result := r.must(r.Preview(t.Context(), "z", archive.Selection{KeepLast: kept})); result.Elements != 202_000-kept {
			t.Errorf("keeping %d would move %d, want %d", kept, result.Elements, 202_000-kept)
		}
	}
}
