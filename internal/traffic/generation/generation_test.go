package generation_test

import (
	"testing"

	"github.com/keytamer-dev/keytamer/internal/traffic/generation"
)

const info = "# Replication\r\nrole:master\r\nmaster_replid:abc\r\n# Commandstats\r\ncmdstat_swapdb:calls=1,usec=7,usec_per_call=7.00,rejected_calls=0\r\n"

func FuzzOrdinaryAndRefusedCommandsChangeNothing(f *testing.F) {
	if got, want := generation.Of(info), (generation.Generation{History: "abc", Commands: "swapdb:calls=1,usec=7"}); got != want {
		f.Errorf("Of = %+v, want %+v", got, want)
	}
	f.Add(info)
	f.Fuzz(func(t *testing.T, text string) {
		const more = "\r\ncmdstat_get:calls=9,usec=9,usec_per_call=1.00\r\ncmdstat_flushall:calls=0,usec=0,usec_per_call=0.00,rejected_calls=3\r\n"
		if got, want := generation.Of(text+more), generation.Of(text); got != want {
			t.Errorf("Of = %+v, want %+v", got, want)
		}
	})
}
