package bucket_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

func TestABulkScanOutlastsARestartAndNoticesADrop(t *testing.T) {
	t.Parallel()
	const key, fields = "profile:tags", 5000
	server, ctx := redistest.Start(t), t.Context()
	op := splittest.NewOperator(t, splittest.Standalone(server))
	splittest.Fill(t, op.Direct, key, "hash", fields)
	op.Begin(key, plan.Shape{Type: "hash", Buckets: 4, Lanes: 2, Placement: config.Together})
	op.Copy(key)
	a := op.Anchor(key)

	// A restart gives the tables another hash seed, under which an old cursor would skip elements.
	for _, side := range a.Sides() {
		seen, restarted := map[string]bool{}, false
		for scanner := op.Store().BulkScanner(a, side); !scanner.Done(); {
			items, err := scanner.Next(ctx)
			op.Must(err)
			for i := 0; i < len(items); i += 2 {
				seen[items[i]] = true
			}
			if len(seen) > fields/10 && !restarted {
				redistest.Must(t, op.Direct.Save(ctx))
				op.Must(server.Restart(ctx))
				redistest.Eventually(t, "the server has loaded", func() bool { return op.Direct.Ping(ctx).Err() == nil })
				restarted = true
			}
		}
		for i := range fields {
			if !seen[fmt.Sprint("e", i)] {
				t.Fatalf("the scan of the %s side has missed e%d", side, i)
			}
		}
	}

	scanner := op.Store().BulkScanner(a, bucket.New)
	_, err := scanner.Next(ctx)
	op.Must(err)
	op.Must(op.Abort(ctx, migrate.Subject{Name: key}))
	if _, err := scanner.Next(ctx); !errors.Is(err, form.ErrChanged) {
		t.Errorf("the scan of a dropped side gave %v, want ErrChanged", err)
	}
}
