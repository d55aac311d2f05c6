package resp_test

import (
	"slices"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

func TestParseStrings(t *testing.T) {
	got := resp.ParseStrings([]byte("*2\r\n$1\r\n0\r\n*2\r\n$2\r\n\r\n\r\n,1.5\r\n"))
	if want := []string{"0", "\r\n", "1.5"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func FuzzParseStringsAgreesWithParse(f *testing.F) {
	for _, seed := range []string{"*0\r\n", "*2\r\n$1\r\n0\r\n*1\r\n,inf\r\n", "*1\r\n$5\r\nab", "*1\r\n$-1\r\n", "-ERR no\r\n", "*2\r\n$0\r\n\r\n"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, reply []byte) {
		got := resp.ParseStrings(reply)
		if value, err := resp.Parse(reply); got != nil && err == nil && !slices.Equal(got, value.Strings()) {
			t.Errorf("got %q, want %q", got, value.Strings())
		}
	})
}
