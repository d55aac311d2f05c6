package live_test

import (
	"errors"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/find/live"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

func measure(t *testing.T, meter *live.Meter, key string) *live.Measurement {
	t.Helper()
	m, err := meter.Measure(t.Context(), key)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestMeasureFindsTheLargestElement(t *testing.T) {
	onEach(t, []redistest.Version{redistest.Redis62, redistest.Redis74, redistest.Redis88, redistest.Valkey91}, func(t *testing.T, version redistest.Version) {
		server, ctx := version.Start(t), t.Context()
		rdb, meter := server.Client(), live.NewMeter(redistest.Connect(t, server.URL()))
		defer meter.Close()
		for kind, name := range map[string]string{"hash": "f00777", "set": "00777v", "zset": "00777v", "list": "777", "stream": "778-0"} {
			fillCollection(t, rdb, kind, kind, 900, func(i int) int {
				if i == 777 {
					return 300_000
				}
				return 20
			})
			age(t, rdb, kind, "idletime", 1000)
			m := measure(t, meter, kind)
			largest := m.Sample.Largest[0]
			if m.Type != kind || m.Elements != 900 || m.Estimated || m.IdleSeconds < 990 || !m.Sample.Complete || m.Sample.Elements != 900 ||
				!strings.HasPrefix(largest.Name, name) || len(largest.Name) > live.ShownBytes || max(largest.NameBytes, largest.ValueBytes) != 300_000 {
				t.Errorf("%s is %+v", kind, m)
			}
			if touched := rdb.ObjectIdleTime(ctx, kind).Val() < 990*time.Second; touched != m.Touched || touched != (version == redistest.Redis62) {
				t.Errorf("%s: touched=%t, and Measure says %t", kind, touched, m.Touched)
			}
		}
		redistest.Must(t, rdb.Set(ctx, "split", keyname.AnchorMagic+"1{}", 0))
		if m := measure(t, meter, "split"); !m.Anchor {
			t.Errorf("split is %+v", m)
		}
		if _, err := meter.Measure(ctx, "absent"); !errors.Is(err, live.ErrNoKey) {
			t.Errorf("an absent key: got %v", err)
		}
	})
}

func TestMeasureSamplesABigKey(t *testing.T) {
	onEach(t, []redistest.Version{redistest.Default, redistest.Redis74}, func(t *testing.T, version redistest.Version) {
		server, ctx := version.Start(t), t.Context()
		rdb := server.Client()
		redistest.Must(t, rdb.Do(ctx, "acl", "setuser", "managed", "on", ">pw", "~*", "+@all", "-memory"))
		for _, kind := range kinds {
			fillCollection(t, rdb, kind, kind, 8000, all(100))
		}
		for _, opts := range []topology.Options{{}, {User: "managed", Password: "pw"}} {
			meter := live.NewMeter(redistest.ConnectWith(t, server.URL(), opts))
			defer meter.Close()
			meter.SampleSize = 1000
			for _, kind := range kinds {
				m, memory := measure(t, meter, kind), exactMemory(t, rdb, kind)
				if s := m.Sample; s.Complete || s.Elements < 1000 || s.Elements > 1500 || math.Abs(s.MeanBytes()-103) > 3 ||
					!m.Estimated || math.Abs(float64(m.MemoryBytes)/float64(memory)-1) > 0.4 || (len(m.Notes) == 1) != (opts.User != "") {
					t.Errorf("%s as %q is %+v, want about %d bytes", kind, opts.User, m, memory)
				}
			}
		}
	})
}

func TestALargeSampleStillTakesSmallCalls(t *testing.T) {
	t.Parallel()
	server := redistest.Redis72.Start(t, "--slowlog-max-len", "100000")
	rdb, meter := server.Client(), live.NewMeter(redistest.Connect(t, server.URL()))
	defer meter.Close()
	fillCollection(t, rdb, "hash", "h", 6000, all(8))
	redistest.Must(t, rdb.ConfigSet(t.Context(), "slowlog-log-slower-than", "0"))
	meter.SampleSize = 1_000_000
	if s := measure(t, meter, "h").Sample; s.Elements < 5000 {
		t.Errorf("the sample is %+v", s)
	}
	for _, entry := range redistest.Must(t, rdb.SlowLogGet(t.Context(), 100_000)).Val() {
		if strings.EqualFold(entry.Args[0], "HRANDFIELD") && len(entry.Args[2]) > len("250") {
			t.Errorf("Measure sent %v", entry.Args)
		}
	}
}
