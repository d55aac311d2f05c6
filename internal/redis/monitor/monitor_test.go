package monitor_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/redis/monitor"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

func TestSampleReadsEveryByteAndSurvivesLongLines(t *testing.T) {
	server := redistest.Start(t)
	d, rdb := redistest.Connect(t, server.URL()), server.Client()
	var key []byte
	for c := range 256 {
		key = append(key, byte(c))
	}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	go func() {
		for ctx.Err() == nil {
			rdb.Set(ctx, string(key), strings.Repeat("v", 200_000), 0)
		}
	}()
	seen := 0
	_, err := monitor.Sample(ctx, d, server.Addr, time.Minute, func(cmd monitor.Command) bool {
		if cmd.Args[0] == "set" {
			if seen++; !slices.Equal(cmd.Args, []string{"set", string(key)}) || cmd.Bytes < 200_000 {
				t.Errorf("got %q in %d bytes", cmd.Args, cmd.Bytes)
			}
		}
		return seen < 3
	})
	if err != nil || seen != 3 {
		t.Errorf("saw %d commands, %v", seen, err)
	}
}

func TestSampleSaysWhenMonitorIsBlocked(t *testing.T) {
	server := redistest.Start(t, "--rename-command", "MONITOR", "")
	_, err := monitor.Sample(t.Context(), redistest.Connect(t, server.URL()), server.Addr, time.Second, nil)
	if !topology.Refused(err) {
		t.Errorf("got %v, want a refusal", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(`+1798711133.229394 [0 [::1]:47678] "SET" "k\x00" "v`)
	f.Add(`+1.2 [3 lua] "GET" "a\"b"`)
	f.Fuzz(func(t *testing.T, line string) {
		if cmd, ok := monitor.Parse(line); ok != (len(cmd.Args) > 0) {
			t.Fatalf("Parse(%q)=%v, %v", line, cmd, ok)
		}
	})
}
