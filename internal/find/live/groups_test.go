package live_test

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/keytamer-dev/keytamer/internal/find/framework"
	"github.com/keytamer-dev/keytamer/internal/find/live"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

func TestMeasureReadsAStreamsGroups(t *testing.T) {
	onEach(t, []redistest.Version{redistest.Default, redistest.Redis62, redistest.Redis88}, func(t *testing.T, version redistest.Version) {
		server, ctx := version.Start(t), t.Context()
		rdb, meter := server.Client(), live.NewMeter(redistest.Connect(t, server.URL()))
		defer meter.Close()
		redistest.Must(t, rdb.Eval(ctx, `for i = 1, 4001 do redis.call("XADD", KEYS[1], i, "a", "b") end return 1`, []string{"s"}))
		// No server knows the lag of a group that starts in the middle.
		for group, start := range map[string]string{"done": "$", "new": "0", "near": "3700", "far": "1001"} {
			redistest.Must(t, rdb.XGroupCreate(ctx, "s", group, start))
		}
		redistest.Must(t, rdb.Do(ctx, "xreadgroup", "group", "near", "c", "count", 5, "streams", "s", ">"))
		want := &live.Groups{Count: 4, Pending: 5, First: "1-0", Last: "4001-0", Overstated: version != redistest.Redis88, Behind: []live.Group{
			{Name: "new", Lag: 4001, LastDelivered: "0-0"},
			{Name: "far", Lag: 3000, LagEstimated: true, LastDelivered: "1001-0"},
			{Name: "near", Lag: 296, Consumers: 1, Pending: 5, LastDelivered: "3705-0", OldestPending: "3701-0"},
			{Name: "done", LastDelivered: "4001-0"},
		}}
		m := measure(t, meter, "s")
		if diff := cmp.Diff(want, m.Groups, cmpopts.IgnoreFields(live.Group{}, "OldestIdleMs")); diff != "" {
			t.Error(diff)
		}
		if known := meter.Recognise(ctx, m, "URL"); known.Kind != framework.Backlog {
			t.Errorf("the stream is %+v, want a backlog", known)
		}
	})
}

func TestRecogniseLooksAtElementsAndAtOtherNodes(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	cluster, ctx := redistest.StartCluster(t, 3, 0), t.Context()
	rdb, meter := cluster.Client(), live.NewMeter(redistest.Connect(t, cluster.URL()))
	defer meter.Close()
	want := map[string]string{"dead": "sidekiq-dead", "work": "celery-queue", "schedule": "", "friends": ""}
	for _, command := range [][]any{
		{"zadd", "dead", 1.8e9, `{"class":"Job","jid":"1"}`}, {"zadd", "schedule", 1.8e9, "lunch"},
		{"rpush", "work", `{"body": "", "properties": {"delivery_tag": "1"}}`},
		{"sadd", "friends", 1}, {"hset", "friends:1", "name", "Ann"},
	} {
		redistest.Must(t, rdb.Do(ctx, command...))
	}
	for i := range 6 {
		name := fmt.Sprint("people", i)
		redistest.Must(t, rdb.SAdd(ctx, name, "gone", "here"))
		redistest.Must(t, rdb.HSet(ctx, name+":here", "_class", "Person"))
		want[name] = "spring-data-index"
	}
	for key, id := range want {
		known := meter.Recognise(ctx, measure(t, meter, key), "URL")
		if (known == nil) != (id == "") || known != nil && (known.ID != id || known.Certainty != framework.Sure) {
			t.Errorf("%s is %+v, want %q", key, known, id)
		}
	}
}
