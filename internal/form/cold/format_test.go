package cold_test

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

// This pins version 1 of the debts, which a later keytamer must be able to pay.
func TestFormatOfDebts(t *testing.T) {
	rdb := redistest.Start(t).Client()
	ctx, conn := t.Context(), &goredis.Conn{Client: rdb}
	debt := cold.Debt{Duty: cold.ReturnElement, Type: "zset", Element: cold.Element{Name: "a:\xff", Value: "1.5"}, Named: "job:a"}
	if err := cold.Owe(ctx, conn, "0", []cold.Link{{Debt: debt}}); err != nil {
		t.Fatal(err)
	}
	const name = "kt:archive:{0}:debts:0"
	if diff := cmp.Diff(map[string]string{"r14:zset3:a:\xff5:job:a": "1.5"}, rdb.HGetAll(ctx, name).Val()); diff != "" {
		t.Errorf("%s differs (-want +got):\n%s", name, diff)
	}
	var read []cold.Debt
	collect := func(debts []cold.Debt) error { read = debts; return nil }
	if err := cold.EachDebt(ctx, conn, "0", collect); err != nil || !slices.Equal(read, []cold.Debt{debt}) {
		t.Errorf("read %v and %v, want %v", read, err, debt)
	}
	rdb.HSet(ctx, name, "d24:zset1:a5:job:a", "")
	if err := cold.EachDebt(ctx, conn, "0", collect); err == nil {
		t.Error("a debt of version 2 was read")
	}
}

func FuzzWords(f *testing.F) {
	f.Add("4:item0:3:1:2")
	f.Add("-1:")
	f.Add("+1:a")
	f.Fuzz(func(t *testing.T, text string) {
		if words, ok := cold.SplitWords(text); ok && cold.Words(words...) != text {
			t.Errorf("%q reads as %q, which is written %q", text, words, cold.Words(words...))
		}
		if words, _ := cold.SplitWords(cold.Words(text, "", text)); !slices.Equal(words, []string{text, "", text}) {
			t.Errorf("%q comes back as %q", text, words)
		}
	})
}
