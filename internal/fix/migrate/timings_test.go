package migrate

import (
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/form/clients"
)

func TestJudgeTimings(t *testing.T) {
	took := func(calls, micros int64) clients.Timing {
		return clients.Timing{Calls: calls, Commands: calls, Micros: calls * micros}
	}
	quick := timings{"hget": took(100, 200), "hgetall": took(5, 500_000), "hlen": took(1, 10), "zrank": took(100, 500), "zrevrange": took(100, 500), "zadd": took(100, 500)}
	for name, c := range map[string]struct {
		now, before timings
		says        string
	}{
		"much slower":             {timings{"hget": took(100, 3000)}, quick, "calls take 3ms, against 200µs before"},
		"slower, within noise":    {timings{"hget": took(100, 2500)}, quick, ""},
		"a long read, twice":      {timings{"hgetall": took(20, 1_000_000)}, quick, ""},
		"a long read, ten times":  {timings{"hgetall": took(20, 5_000_000)}, quick, "calls take 5s"},
		"a long read, four times": {timings{"hgetall": took(20, 2_000_000)}, quick, ""},
		"ranks, by nature":        {timings{"zrank": took(100, 6000), "zrevrange": took(100, 8000)}, quick, ""},
		"ranks, far beyond":       {timings{"zrank": took(100, 20_000)}, quick, "calls take 20ms, against 500µs before"},
		"a member, like a rank":   {timings{"zadd": took(100, 6000)}, quick, "calls take 6ms"},
		"a new command":           {timings{"hget": took(100, 300), "hscan": took(100, 90_000)}, quick, ""},
		"one seen once before":    {timings{"hlen": took(100, 9000)}, quick, ""},
		"few calls":               {timings{"hget": took(5, 90_000)}, quick, ""},
		"no traffic before":       {timings{"hget": took(100, 90_000)}, nil, ""},
		"no traffic now":          {nil, quick, ""},
		"long pipelines":          {timings{"hget": {Calls: 20, Commands: 20 * 1000, Micros: 20 * 15_000}}, quick, ""},
		"KTLIMIT":                 {timings{"zrange": {Calls: 100, Limited: 2}}, nil, "2.0 % of the calls fail with KTLIMIT"},
		"KTLIMIT as before":       {timings{"zrange": {Calls: 100, Limited: 2}}, timings{"zrange": {Calls: 50, Limited: 1}}, ""},
	} {
		got := Tolerance{Errors: 0.01, Slowdown: 3}.judgeTimings(c.now, c.before)
		if !strings.HasPrefix(got, c.says) || c.says == "" && got != "" {
			t.Errorf("%s: the trouble is %q, want %q", name, got, c.says)
		}
	}
}
