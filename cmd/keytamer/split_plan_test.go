package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// The commands that a plan prints must be ones that keytamer takes, and only a split's may act.
func TestCommandsOfAPlanUnderTraffic(t *testing.T) {
	t.Parallel()
	server, ctx := redistest.Start(t), t.Context()
	rdb, dir := server.Client(), t.TempDir()
	splittest.Fill(t, rdb, "profile", "hash", 6000)
	pipe := rdb.Pipeline()
	for i := range int64(6000) {
		at := time.Now().Unix() - (6000-i)*3600
		pipe.Do(ctx, "zadd", "timeline", at, i)
		pipe.Do(ctx, "lpush", "feed", fmt.Sprintf(`{"at":%d}`, at))
		pipe.Do(ctx, "hset", "sessions", i, fmt.Sprintf(`{"exp":%d}`, at))
		pipe.Do(ctx, "xadd", "events", 1000*at, "f", "v")
	}
	pipe.Do(ctx, "xgroup", "create", "events", "g", "$")
	if _, err := pipe.Exec(ctx); err != nil {
		t.Fatal(err)
	}
	redistest.Must(t, rdb.Do(ctx, "restore", "unused", 0, rdb.Dump(ctx, "profile").Val(), "idletime", 40*86400))
	splittest.Go(t, func(ctx context.Context) error {
		for tick := time.Tick(5 * time.Millisecond); ctx.Err() == nil; <-tick {
			rdb.HGet(ctx, "profile", "e1")
			rdb.Do(ctx, "zrevrange", "timeline", 0, 9)
			rdb.LRange(ctx, "feed", 0, 9)
		}
		return nil
	})
	keytamer := func(line string) string {
		var out, problems strings.Builder
		if code := run(ctx, manualWords(strings.ReplaceAll(line, "sqlite://", "sqlite://"+dir+"/"))[1:], nil, &out, &problems); code != 0 {
			t.Fatalf("%s exits %d:\n%s%s", line, code, &out, &problems)
		}
		return out.String()
	}
	for key, remedy := range map[string]plan.Remedy{
		"profile": plan.Split, "timeline": plan.Archive, "feed": plan.Archive, "sessions": plan.Trim, "events": plan.Trim, "unused": plan.Delete,
	} {
		var review plan.Review
		redistest.Eventually(t, "the plan for "+key, func() bool {
			review = plan.Review{}
			err := json.Unmarshal([]byte(keytamer("keytamer split plan "+server.URL()+" "+key+" --sample 100ms --format json")), &review)
			return err == nil && review.Remedy == remedy && review.Confidence.Level == plan.Medium
		})
		if len(review.Next) != 1 || strings.HasSuffix(review.Next[0], "--execute") != (remedy == plan.Split) {
			t.Errorf("next for %s is %q", key, review.Next)
		}
		for _, action := range review.Actions {
			if strings.Contains(action.Command, "window deal") {
				action.Command += " --sample 0"
			}
			if action.Command != "" && !strings.Contains(keytamer(action.Command), "Would ") {
				t.Errorf("%s would do nothing:\n%s", action.Command, keytamer(action.Command))
			}
		}
	}
}
