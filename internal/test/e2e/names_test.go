package e2e

import (
	"testing"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/test/doortest"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// The migrator is not forced, so it must also find the key in the scope that the door reports.
func TestARuleForABinaryNameServesThatKey(t *testing.T) {
	t.Parallel()
	const key = "\xac\xed\x00\x05t\x00\x08a\\[*]'键"
	for name, door := range doortest.All {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			servers := splittest.Standalone(redistest.Start(t))
			operator := splittest.NewOperator(t, servers)
			app := door(t, servers, splittest.Enforce(keyname.EscapeGlob(keyname.Literal(key)), "hash", config.Together))
			splittest.Fill(t, app, key, "hash", 100)
			redistest.Eventually(t, "the split may begin", func() bool {
				_, err := operator.Migrator.Begin(t.Context(), key, plan.Shape{Type: "hash", Buckets: 4, Lanes: 2, Placement: config.Together})
				return err == nil
			})
			operator.Complete(key)
			if got, err := app.HGet(t.Context(), key, "e7").Result(); got != "7" {
				t.Errorf("HGET gives %q, %v", got, err)
			}
		})
	}
}
