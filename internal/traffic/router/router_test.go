package router_test

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/chunk"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	"github.com/keytamer-dev/keytamer/internal/traffic/router"
)

func TestAPipelineOverManyKeysSharesItsRoundTrips(t *testing.T) {
	s := newSite(t, ruleOf("hash", config.Enforce))
	var reads, lengths []string
	for i := range 20 {
		s.split(fmt.Sprint("k", i), 2)
		reads, lengths = append(reads, fmt.Sprintf("HGET k%d e1", i)), append(lengths, fmt.Sprint("HLEN k", i))
	}
	check := func(when string, lines []string, want string, trips int) {
		t.Helper()
		for _, cmd := range s.send(lines...) {
			if got := cmd.Reply.Str + strconv.FormatInt(cmd.Reply.Int, 10); got != want || cmd.Err != nil {
				t.Fatalf("%s: %q gives %+v, %v", when, cmd.Args, cmd.Reply, cmd.Err)
			}
		}
		if s.trips > trips {
			t.Errorf("%s: %d round trips for %s and the like, want %d", when, s.trips, lines[0], trips)
		}
	}
	check("at first sight", reads, "10", 4) // one may go to loading a script
	redistest.Eventually(t, "the routes are stale", s.router.Route("k19").Stale)
	check("with stale routes", reads, "10", 2)
	check("with any routes", lengths, "10", 2)
	var mixed []string
	for i := range 20 {
		mixed = append(mixed, reads[i], lengths[i])
	}
	check("in turns", mixed, "10", 3)
	if got := s.send("HLEN k0", "HSET k0 new v", "HLEN k0", "HDEL k0 new", "HLEN k0"); got[0].Reply.Int != 10 || got[2].Reply.Int != 11 || got[4].Reply.Int != 10 {
		t.Errorf("lengths round a write and its removal are %d, %d and %d", got[0].Reply.Int, got[2].Reply.Int, got[4].Reply.Int)
	}
	if known := s.router.KeysInParts(); known != 20 {
		t.Errorf("%d keys are known, want 20", known)
	}
}

func TestAnOldRouteAloneFailsNoCommand(t *testing.T) {
	s := newSite(t, ruleOf("hash", config.Observe))
	for _, line := range []string{"SADD k m", "DUMP k"} {
		s.op.FlushAll()
		s.split("k", 2)
		s.send("HGET k e1")
		if err := s.send(line)[0].Failure(); !errors.Is(err, form.ErrRefused) && err != form.ErrWrongType { //nolint:errorlint // its whole text counts
			t.Errorf("%s on a split hash gives %v", line, err)
		}
		s.op.FlushAll()
		if err := s.send(line)[0].Failure(); err != nil {
			t.Errorf("%s gives %v once the key is gone", line, err)
		}
	}
}

func TestNoRefusalRestsOnAnOldRoute(t *testing.T) {
	s := newSite(t, config.Rule{Match: "h", Type: "hash", Split: new(config.Split)})
	chunkIt := func() {
		s.fresh(config.Rule{Match: "k", Type: "string", Chunk: &config.Chunk{Mode: config.Enforce}})
		s.send("SET k " + strings.Repeat("v", 100_000))
		s.fresh(config.Rule{Match: "h", Type: "hash", Split: new(config.Split)}, ruleOf("string", config.Observe))
		if got := s.send("STRLEN k", "APPEND k x"); got[0].Reply.Int != 100_000 || !errors.Is(got[1].Failure(), form.ErrRefused) {
			t.Fatalf("a chunked value gives %+v and %+v", got[0].Reply, got[1].Reply)
		}
	}
	chunkIt()
	if got := s.send("GETDEL k", "APPEND k x")[1]; got.Reply.Int != 1 {
		t.Errorf("APPEND after GETDEL gives %+v", got.Reply)
	}
	for _, line := range []string{"DEL h k", "GET k"} {
		chunkIt()
		redistest.Must(t, s.op.Direct.Set(t.Context(), "k", "plain", 0))
		if err := s.router.Multi(s.router.Host.Background(t.Context()), false, commands(line)...); err != nil {
			t.Errorf("a transaction with %s on a value that is plain again gives %v", line, err)
		}
	}
}

func TestAMergeInsideAPipelineIsNotTakenForAnotherType(t *testing.T) {
	s := newSite(t, ruleOf("hash", config.Enforce))
	s.split("k", 2)
	s.afterFirst = func() { s.split("k", 0) }
	got := s.send("HSET k e1 first", "HSET k e1 second")
	if !got[0].Reply.Is("TRYAGAIN") || got[1].Failure() != nil || s.op.Direct.HGet(t.Context(), "k", "e1").Val() != "second" {
		t.Errorf("got %+v and %+v; want the first not to run, since it would undo the second", got[0].Reply, got[1].Reply)
	}
}

func TestAKeyOfAnotherTypeIsNotTriedAgain(t *testing.T) {
	s := newSite(t, ruleOf("set", config.Enforce))
	s.send("SADD kset m", "SET plain v", "RPUSH outside v", "HSET khash f v")
	for _, lines := range [][]string{{"SINTER kset plain"}, {"SUNION outside kset"}, {"SADD khash m"}, {"SADD khash m", "DEL khash"}} {
		if got := s.send(lines...)[0]; !got.Reply.Is("WRONGTYPE") || s.trips > 6 {
			t.Errorf("%q gives %+v, %v after %d round trips", lines, got.Reply, got.Err, s.trips)
		}
	}
}

func TestAToolServesAnyKeyInItsForm(t *testing.T) {
	s := newSite(t)
	s.split("any", 2)
	c := router.ForTool(s.Conn, false, nil).Host.Background(t.Context())
	for _, step := range []struct {
		args []string
		want int64
	}{{[]string{"hlen", "any"}, 10}, {[]string{"rpush", "list", "a"}, 1}, {[]string{"unlink", "any"}, 1}} {
		if reply, err := c.Call(step.args...); reply.Int != step.want || err != nil {
			t.Errorf("%q gives %+v, %v, want %d", step.args, reply, err, step.want)
		}
	}
	if left := s.op.Keys("*:b[0-9]:any"); len(left) > 0 {
		t.Errorf("the delete has left %q", left)
	}
}

func TestRulesMayNotAbandonASplitKey(t *testing.T) {
	s := newSite(t, ruleOf("hash", config.Enforce))
	s.split("k", 2)
	s.send("HGET k e1")
	splittest.WantError(t, s.router.Admits(t.Context(), nil), "keep the rule", "split merge")
	s.split("k", 0)
	s.op.Must(s.router.Admits(t.Context(), nil))
}

func TestWhatTheRouterKeepsIsBounded(t *testing.T) {
	s := newSite(t, ruleOf("hash", config.Enforce))
	for i := range 70_000 {
		s.router.Remember(strconv.Itoa(i), form.Known{In: chunk.Form, As: "string"})
	}
	for i := range 500 {
		s.send(fmt.Sprintf("made-up-%d k", i))
	}
	routes, refused := 0, int64(0)
	for range s.router.Routes() {
		routes++
	}
	refusals := s.router.Refusals()
	for _, refusal := range refusals {
		refused += refusal.Refused
	}
	if routes != 1<<16 || s.router.KeysInParts() != routes || s.router.Route("69999") == nil || len(refusals) != 129 || refused != 500 {
		t.Errorf("%d routes, counted as %d; %d kinds of refusal that add up to %d", routes, s.router.KeysInParts(), len(refusals), refused)
	}
}

func TestAReportHoldsUpNoCommand(t *testing.T) {
	s := newSite(t, ruleOf("hash", config.Enforce))
	s.split("k1", 2)
	s.split("k2", 2)
	s.send("HGET k1 e1")
	for range s.router.Routes() { // as a report does
		done := make(chan []*form.Command, 1)
		go func() { done <- s.send("HGET k2 e1", "DEL k1") }()
		select {
		case got := <-done:
			if slices.ContainsFunc(got, func(cmd *form.Command) bool { return cmd.Failure() != nil }) {
				t.Errorf("got %+v and %+v", got[0], got[1])
			}
		case <-time.After(time.Minute):
			t.Fatal("commands that change routes wait for the report")
		}
		return
	}
	t.Error("there is no route")
}
