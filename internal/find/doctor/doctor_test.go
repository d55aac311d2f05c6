package doctor_test

import (
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/find/doctor"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

func TestAWriteIsLoggedOnceAndNodesShareAFinding(t *testing.T) {
	group, ctx := redistest.StartSentinel(t), t.Context()
	primary, replica, d := group.Primary.Client(), group.Replica.Client(), redistest.Connect(t, group.URL())
	logOver := func(micros string) {
		for _, rdb := range []*redis.Client{primary, replica} {
			redistest.Must(t, rdb.ConfigSet(ctx, "slowlog-max-len", "500"))
			redistest.Must(t, rdb.ConfigSet(ctx, "slowlog-log-slower-than", micros))
		}
	}
	logOver("0")
	for i := range 5 {
		redistest.Must(t, primary.HSet(ctx, "h", i, i))
	}
	redistest.Must(t, d.Client.Do(ctx, upstream.Spell("eval"), "for i = 1, 1e6 do end return 1", 0))
	redistest.Must(t, primary.Wait(ctx, 1, 0))
	logOver("60000000")

	r, err := doctor.Examine(ctx, d, doctor.Options{Top: 100})
	if err != nil {
		t.Fatal(err)
	}
	slow := slices.DeleteFunc(r.Checks, func(c doctor.Check) bool { return c.Name != "slow log" })
	if len(slow) != 1 || slow[0].Status != doctor.Warning || len(slow[0].Nodes) != 2 {
		t.Errorf("the slow log's checks are %+v, want one for both nodes", slow)
	}
	at := func(name string) int {
		return slices.IndexFunc(r.Commands, func(c doctor.Command) bool { return c.Command == name })
	}
	if hset := at("HSET"); hset < 0 || r.Commands[hset].Count != 5 || at("EVAL") < hset {
		t.Errorf("got %+v, want 5 of HSET, before keytamer's own EVAL", r.Commands)
	}
}
