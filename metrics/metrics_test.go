package metrics_test

import (
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/keytamer-dev/keytamer"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/metrics"
)

func TestCollector(t *testing.T) {
	rdb := redistest.Start(t).Client()
	tamer, err := keytamer.Attach(rdb, keytamer.Config{Rules: []keytamer.Rule{{Match: "k\xff*", Type: "string",
		Guard: &keytamer.Guard{MaxValue: 1}, Cache: &keytamer.Cache{TTL: keytamer.Duration(time.Hour), MaxEntries: 10, MaxBytes: 1 << 20}}}})
	if err != nil {
		t.Fatal(err)
	}
	defer tamer.Close()
	rdb.Set(t.Context(), "k\xff", "too long", 0)
	rdb.Get(t.Context(), "k\xff")
	registry, page := prometheus.NewPedanticRegistry(), httptest.NewRecorder()
	registry.MustRegister(metrics.NewCollector(tamer.Stats))
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil))
	for _, want := range []string{`keytamer_client_guard_events_total{kind="value_too_large",outcome="rejected",rule="k\\xff*"} 1`, `keytamer_client_cache_misses_total{rule="k\\xff*"} 1`} {
		if !strings.Contains(page.Body.String(), want) {
			t.Errorf("the page lacks %s:\n%s", want, page.Body)
		}
	}
}

func TestTheHookAloneIsLight(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "github.com/keytamer-dev/keytamer").Output()
	if err != nil || !strings.Contains(string(out), "go-redis") {
		t.Fatalf("go list: %v\n%s", err, out)
	}
	for line := range strings.Lines(string(out)) {
		for _, heavy := range []string{"spf13", "prometheus", "minio", "aws", "pgx", "mysql", "sqlite", "rueidis"} {
			if strings.Contains(line, heavy) {
				t.Errorf("importing the hook brings in %s", line)
			}
		}
	}
}
