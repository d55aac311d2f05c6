package page_test

import (
	"slices"
	"strconv"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/page"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
)

func TestAReplyHasEachElementOnce(t *testing.T) {
	reply := page.NewReply(&form.Client{Ctx: t.Context()}, command.Lookup("hvals"), false)
	var want []string
	for i := range 5000 {
		want = append(want, strconv.Itoa(i%3))
		if err := reply.Add([]string{strconv.Itoa(i), want[i], strconv.Itoa(i / 2), "again"}); err != nil {
			t.Fatal(err)
		}
	}
	if got := reply.Value().Strings(); !slices.Equal(got, want) {
		t.Errorf("got %d values, want the first of each of %d fields", len(got), len(want))
	}
}
