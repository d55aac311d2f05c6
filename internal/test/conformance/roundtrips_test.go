package conformance

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	storedform "github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

func TestAPipelineOverManyKeysTakesFewRoundTrips(t *testing.T) {
	t.Parallel()
	redistest.Slow(t)
	const keys, most, tries = 50, 15, 5
	// routeAge is longer than an engine trusts what it knows of a key.
	const routeAge = 1100 * time.Millisecond

	s := newSite(t, redistest.Default, false)
	type batch struct {
		form  *form
		reads [][]any
		want  []any
	}
	var batches []batch
	for _, f := range s.forms {
		if !f.quick {
			continue // the others are variants of these
		}
		b, line := batch{form: f}, f.keyType.read
		if f.keyType.name == "string" { // each value has round trips of its own, since together they could stall the server
			line = f.keyType.length
		}
		for range keys {
			tw, read := s.newTwins(t, f, s.apps...).create(), parse(line)
			b.reads, b.want = append(b.reads, tw.spell(read, tw.key)), append(b.want, tw.send(tw.op.Direct, tw.twin, alone, read)...)
		}
		batches = append(batches, b)
		if f.described == storedform.Buckets {
			counts := batch{form: f}
			for _, read := range b.reads {
				counts.reads, counts.want = append(counts.reads, []any{"exists", read[1]}), append(counts.want, int64(1))
			}
			batches = append(batches, counts)
		}
	}

	// The server reads from a socket once for each round trip. The engines' reports add to that now
	// and then, so the count is the least of several tries.
	socketReads := func() int {
		n, err := strconv.Atoi(s.operator.Direct.InfoMap(t.Context(), "stats").Item("Stats", "total_reads_processed"))
		s.operator.Must(err)
		return n
	}
	least := map[string]int{}
	measure := func(t *testing.T, a app, b batch, when string) {
		before := socketReads()
		got := send(t.Context(), a, pipeline, b.reads)
		trips := socketReads() - before - 1 // one was INFO's
		if !alike(b.want, got) {
			t.Fatalf("%s through the %s: got %.200q, want %.200q", b.form.name, a.door, fmt.Sprint(got), fmt.Sprint(b.want))
		}
		name := fmt.Sprintf("%s on %s through the %s, %s", b.reads[0][0], b.form.name, a.door, when)
		if earlier, ok := least[name]; !ok || trips < earlier {
			least[name] = trips
		}
	}
	tooMany := func() (found []string) {
		for name, trips := range least {
			if trips > most {
				found = append(found, fmt.Sprintf("%s: %d round trips for %d keys, want at most %d", name, trips, keys, most))
			}
		}
		return found
	}
	for try := 0; try == 0 || try < tries && len(tooMany()) > 0; try++ {
		t.Run(fmt.Sprint("try ", try), func(t *testing.T) { // its engines stop when it ends
			var apps []app
			for _, door := range doorNames {
				a := s.open(t, door, 3, config.Enforce)
				redistest.Must(t, a.Exists(t.Context(), "so that it is connected"))
				apps = append(apps, a)
			}
			for _, when := range []string{"keys never seen", "old routes"} {
				if when == "old routes" {
					time.Sleep(routeAge)
				}
				for _, a := range apps {
					for _, b := range batches {
						measure(t, a, b, when)
					}
				}
			}
		})
	}
	t.Log(least)
	for _, text := range tooMany() {
		t.Error(text)
	}
}
