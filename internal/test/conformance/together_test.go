package conformance

import (
	"fmt"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

// checkAllFormsTogether has the clauses that take one key of each form.
func (s *site) checkAllFormsTogether(t *testing.T) {
	for _, a := range s.oneAppOfEachDoor() {
		t.Run(fmt.Sprint(a.door, " in RESP", a.protocol), func(t *testing.T) {
			all := s.oneOfEach(t, "{one slot}", a)
			t.Run("pipelines", func(t *testing.T) { pipelinesKeepTheirOrder(t, a, all) })
			t.Run("one DEL", func(t *testing.T) { oneCommandDeletesAll(t, a, all) })
		})
	}
	t.Run("odd names", s.oddNamesAreServed)
	t.Run("expiry", s.expiryLeavesNothing)
}

func (s *site) oneAppOfEachDoor() []app { return []app{s.apps[0], s.apps[len(s.apps)-1]} }

func (s *site) oneOfEach(t *testing.T, name string, apps ...app) (all []*twins) {
	for _, f := range s.forms {
		tw := s.newTwins(t, f, apps...)
		tw.rename(name)
		all = append(all, tw.create())
	}
	return all
}

// pipelinesKeepTheirOrder mixes the commands of every form with those of ordinary keys. Some
// commands, such as SINTER, read both, so their replies show whether either has overtaken the other.
func pipelinesKeepTheirOrder(t *testing.T, a app, all []*twins) {
	g := all[0].generator
	for range 5 {
		var inForms, plain [][]any
		var picked []*twins
		for range 100 {
			tw := pick(g, all...)
			picked = append(picked, tw)
			cmd := tw.form.keyType.next(tw.generator)
			if g.IntN(4) == 0 {
				cmd = command{pick(g, "sadd", "srem"), plainSet, g.element()}
			}
			inForms, plain = append(inForms, tw.spell(cmd, tw.key)), append(plain, tw.spell(cmd, tw.twin))
		}
		want, got := send(t.Context(), a.direct, pipeline, plain), send(t.Context(), a, pipeline, inForms)
		for i, tw := range picked {
			hideKey(want[i], tw.twin)
			hideKey(got[i], tw.key)
			if !alike(want[i], got[i]) {
				t.Fatalf("the last of %.40q\n got %.300q\nwant %.300q", inForms[:i+1], fmt.Sprint(got[i]), fmt.Sprint(want[i]))
			}
		}
	}
	for _, tw := range all {
		tw.sameContent()
	}
}

func oneCommandDeletesAll(t *testing.T, a app, all []*twins) {
	var inForms, plain []string
	for _, tw := range all {
		inForms, plain = append(inForms, tw.key, tw.beside(tw.key), tw.absent), append(plain, tw.twin, tw.beside(tw.twin), tw.absent)
	}
	want := redistest.Must(t, a.direct.Del(t.Context(), plain...)).Val()
	if got, err := a.Del(t.Context(), inForms...).Result(); got != want {
		t.Errorf("DEL gives %d, %v, want %d", got, err, want)
	}
	for _, tw := range all {
		tw.wantNothingLeft()
	}
}

func (s *site) oddNamesAreServed(t *testing.T) {
	for _, name := range oddNames[1:] {
		for _, tw := range s.oneOfEach(t, name, s.apps...) {
			for _, a := range s.oneAppOfEachDoor() {
				tw.sameThrough(a, pipeline, parseAll(tw.form.keyType.write, tw.form.keyType.read, "type K")...)
			}
			tw.same(alone, on("del"))
			tw.wantNothingLeft()
		}
	}
}

// expiryLeavesNothing lets all keys expire at once, because their parts are freed only seconds later.
func (s *site) expiryLeavesNothing(t *testing.T) {
	redistest.Slow(t)
	var expiring []*twins
	for _, a := range s.oneAppOfEachDoor() {
		for _, tw := range s.oneOfEach(t, "expires", a) {
			if tw.form.refusesExpiry {
				continue
			}
			tw.same(alone, on("pexpire", 50))
			expiring = append(expiring, tw)
		}
	}
	// No command names the keys meanwhile, so the doors must find them by themselves.
	for _, tw := range expiring {
		redistest.Eventually(t, "nothing is left of "+tw.key, func() bool { return len(tw.leftovers(tw.form.partsOutlastExpiry)) == 0 })
	}
	for _, tw := range expiring {
		redistest.Eventually(t, "the twin has expired", func() bool { return tw.op.Direct.Exists(t.Context(), tw.twin).Val() == 0 })
		tw.same(alone, parseAll("exists K", "type K", "ttl K", tw.form.keyType.read)...)
	}
}
