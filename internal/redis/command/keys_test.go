package command_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

func TestEveryCommandAgreesWithTheServer(t *testing.T) {
	samples := map[string]string{
		"sort": "k by w store d", "georadius": "k 1 2 3 m store d", "georadiusbymember": "k m 3 m storedist d",
		"xread": "count 1 streams a b 0 0", "xreadgroup": "group streams c streams a b > >", "migrate": "h 1 k 0 1",
		"memory": "usage k", "object": "freq k", "xgroup": "destroy k g", "xinfo": "stream k",
		"msetex": "2 a 1 b 2 nx", "mset": "a 1 b 2", "msetnx": "a 1 b 2",
	}
	for _, version := range []redistest.Version{redistest.Redis88, redistest.Valkey91} {
		rdb := version.Start(t).Client()
		for _, entry := range redistest.Must(t, rdb.Do(t.Context(), "command")).Val().([]any) {
			name, arity := entry.([]any)[0].(string), int(entry.([]any)[1].(int64))
			name = strings.ToLower(name)
			args := strings.Fields(name + " " + samples[name])
			if samples[name] == "" { // each word is 2, as a count of keys, but spelt differently
				if arity < 0 {
					arity = 3 - arity
				}
				for i := 1; i < arity; i++ {
					args = append(args, strings.Repeat("0", i)+"2")
				}
				for i := 1; i < 3 && i < len(args); i++ {
					args[i] = "2"
				}
			}
			words := make([]any, len(args))
			for i, arg := range args {
				words[i] = arg
			}
			var got []string
			for _, i := range command.KeysOf(args) {
				got = append(got, args[i])
			}
			want := rdb.CommandGetKeys(t.Context(), words...).Val()
			if name == "migrate" {
				got = got[:1]
			}
			if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
				t.Errorf("%s: keys of %q are %q, want %q", version, args, got, want)
			}
		}
	}
}
