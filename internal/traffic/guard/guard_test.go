package guard

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
)

func rulesOf(settings config.Guard) []config.Rule {
	return []config.Rule{{Match: "g:*", Guard: new(settings.WithDefaults())}}
}

// check puts a command to a guard. Its keys are the words that have a colon.
func check(g *Guard, rules []config.Rule, line string) (send []string, targets []Target, err error) {
	args := strings.Fields(line)
	var keys []int
	for i, arg := range args {
		if strings.Contains(arg, ":") {
			keys = append(keys, i)
		}
	}
	return g.Check(rules, args[0], args, keys)
}

func TestMaxValue(t *testing.T) {
	for line, tooLarge := range map[string]bool{
		"set g:k 1234": false, "set g:k 12345": true, "set other:k 12345": false, "set g:k v keepttl": false,
		"hset g:k long-field v": false, "hset g:k f v f 12345": true, "zadd g:k nx 123456 m": false, "zadd g:k nx 1 12345": true,
		"mset other:k 12345 g:k v": false, "mset other:k v g:k 12345": true, "setrange g:k 3 v": false, "setrange g:k 4 v": true,
	} {
		for _, mode := range []config.Verdict{config.Reject, config.Warn} {
			g := New()
			_, _, err := check(g, rulesOf(config.Guard{Mode: mode, MaxValue: 4}), line)
			if errors.Is(err, ErrTooLarge) != (tooLarge && mode == config.Reject) || (len(g.Events()) == 1) != tooLarge {
				t.Errorf("%s under %s: error %v, events %+v; too large is %v", line, mode, err, g.Events(), tooLarge)
			}
		}
	}
}

func TestWhatIsSent(t *testing.T) {
	minute := config.Lifetime(time.Minute)
	for _, test := range []struct {
		line, want string
		ttlLeft    bool // whether the key is yet to get its TTL
	}{
		{"set g:k v", "set g:k v px 60000", false},
		{"set g:k v EX 5", "set g:k v ex 5", false},
		{"set g:k v keepttl", "set g:k v keepttl", true},
		{"hset g:k f v", "hset g:k f v", true},
		{"hdel g:k f", "hdel g:k f", false},
		{"del other:k g:k", "unlink other:k g:k", false},
		{"del other:k", "del other:k", false},
	} {
		needsTTL := func(t Target) bool { return t.TTL == time.Minute }
		send, targets, _ := check(New(), rulesOf(config.Guard{TTL: minute}), test.line)
		if got := strings.ToLower(strings.Join(send, " ")); got != test.want || slices.ContainsFunc(targets, needsTTL) != test.ttlLeft {
			t.Errorf("%s is sent as %s with %+v, want %s and TTL left %v", test.line, got, targets, test.want, test.ttlLeft)
		}
		send, targets, _ = check(New(), rulesOf(config.Guard{TTL: minute, Mode: config.Warn}), test.line)
		if got := strings.Join(send, " "); got != test.line || slices.ContainsFunc(targets, needsTTL) {
			t.Errorf("under warn, %s is sent as %s with %+v, want it unchanged", test.line, got, targets)
		}
	}
}

func TestAKeyIsMeasuredAsItGrowsAndForgottenLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, rules := New(), rulesOf(config.Guard{WarnElements: 50, SplitElements: 80, SampleEvery: 10, WholeReads: config.Reject})
		var elements, measurements int64
		go g.Measure(t.Context(), func(string) (Size, error) {
			measurements++
			return Size{Type: "hash", Elements: elements}, nil
		})
		grow := func(by int) {
			for range by {
				_, targets, _ := check(g, rules, "hset g:k f v")
				elements++
				g.Wrote(targets[0])
				synctest.Wait()
			}
		}
		refuses := func(line string) bool {
			_, _, err := check(g, rules, line)
			return errors.Is(err, ErrWholeRead)
		}
		grow(50)
		if measurements != 5 || refuses("hgetall g:k") || len(g.Oversized()) != 0 {
			t.Errorf("at 50 elements: %d measurements and %+v, want 5 and nothing big", measurements, g.Oversized())
		}
		grow(50)
		if big := g.Oversized(); !refuses("hgetall g:k") || refuses("hget g:k f") || len(big) != 1 || !big[0].WantsSplit {
			t.Errorf("at 100 elements: %+v, want a split asked for and only whole reads refused", big)
		}
		if refuses("del g:k") || refuses("hgetall g:k") {
			t.Error("a whole read is refused after DEL")
		}
		grow(10)
		time.Sleep(keptFor + time.Second)
		if big := g.Oversized(); len(big) != 0 {
			t.Errorf("an old measurement is still reported: %+v", big)
		}
	})
}

func TestTheBiggestKeysAreKeptAndReported(t *testing.T) {
	g, rule := New(), &rulesOf(config.Guard{WarnElements: 1, SplitElements: 100})[0]
	for i := range maxKnown + 10 {
		g.record(keyCheck{"g:" + strconv.Itoa(i), rule}, Size{Elements: int64(1000 + i), Split: i != 500})
	}
	if g.knownSize(rule, "g:9") != 0 || g.knownSize(rule, "g:10") != 1010 {
		t.Error("not just the 10 smallest keys were forgotten")
	}
	if big := g.Oversized(); len(big) != maxReported || big[0].Key != "g:500" || big[1].Key != "g:"+strconv.Itoa(maxKnown+9) {
		t.Errorf("got %+v, want %d keys: the one that wants a split, then the biggest", big, maxReported)
	}
	key := strings.Clone("g:unknown")
	if n := testing.AllocsPerRun(10, func() { g.knownSize(rule, key); g.known.Delete(key) }); n != 0 {
		t.Errorf("looking a key up allocates %v times, want 0", n)
	}
}

func TestWarnReportsKeysWithoutATTL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, rules := New(), rulesOf(config.Guard{Mode: config.Warn, TTL: config.Lifetime(time.Minute)})
		go g.WarnOfTTLs(t.Context(), func(_ context.Context, key string) bool { return key == "g:forever" })
		for _, line := range []string{"set g:forever v", "set g:expiring v"} {
			_, targets, _ := check(g, rules, line)
			g.Wrote(targets[0])
		}
		synctest.Wait()
		if e := g.Events(); len(e) != 1 || e[0].Kind != clients.NoExpiry || e[0].Warned != 1 || !strings.Contains(e[0].Example, "g:forever") {
			t.Errorf("got %+v, want one warning of g:forever", e)
		}
	})
}
