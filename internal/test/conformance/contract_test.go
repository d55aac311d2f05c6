package conformance

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	storedform "github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

// door is the engines behind one kind of door that the clauses of the contract use.
type door struct {
	// apps enforce the rules. There is one for each of firstCommands, since an engine meets a key only once.
	apps     []app
	observer app
}

// contract is what every form promises. Each clause gets twins that do not exist yet.
var contract = []struct {
	name  string
	check func(*twins, door)
}{
	{"served commands", servedCommandsAnswerAlike},
	{"description", descriptionAgrees},
	{"expiry", expiryWorksAlike},
	{"deletion", deletionLeavesNothing},
	{"other types", otherTypesHarmNothing},
	{"refusals", refusalsChangeNothing},
	{"observe", observePassesAndCounts},
	{"transactions", transactionsRunWholeOrNotAtAll},
	{"unseen key", anUnseenKeyIsServed},
	{"stale route", aStaleRouteIsNoticed},
}

func TestForms(t *testing.T) {
	t.Parallel()
	for name, cluster := range map[string]bool{"server": false, "cluster": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, redistest.Default, cluster)
			doors := map[string]door{}
			for _, name := range doorNames {
				d := door{observer: s.open(t, name, 3, config.Observe)}
				for i := range firstCommands {
					d.apps = append(d.apps, s.open(t, name, 2+i%2, config.Enforce))
				}
				doors[name] = d
			}
			for _, f := range s.forms {
				t.Run(f.name, func(t *testing.T) {
					for _, name := range doorNames {
						t.Run(name, func(t *testing.T) { s.checkContract(t, f, doors[name]) })
					}
				})
			}
			t.Run("together", s.checkAllFormsTogether)
			s.awaitNoObjects(t)
		})
	}
}

func (s *site) checkContract(t *testing.T, f *form, d door) {
	for _, clause := range contract {
		t.Run(clause.name, func(t *testing.T) { clause.check(s.newTwins(t, f, d.apps[:2]...), d) })
	}
}

// Each form lives on an old server and on new ones, alone and as a cluster. A command goes through either door.
func TestLives(t *testing.T) {
	t.Parallel()
	redistest.Slow(t)
	for version, cluster := range map[redistest.Version]bool{redistest.Redis62: false, redistest.Default: true, redistest.Redis88: false, redistest.Valkey91: true} {
		t.Run(version.String(), func(t *testing.T) {
			t.Parallel()
			s := newSite(t, version, cluster, otherCodecs...)
			for _, f := range s.forms {
				if cluster && f.described == storedform.Buckets && !f.needsCluster {
					continue // in one slot it lives as on one server
				}
				for name, live := range f.lives {
					t.Run(f.name+"/"+name, func(t *testing.T) { live(s.newTwins(t, f, s.apps...)) })
				}
			}
			s.awaitNoObjects(t)
		})
	}
}

func servedCommandsAnswerAlike(tw *twins, _ door) {
	tw.create()
	tw.same(alone, parseAll("type K", "exists K", "exists K A K S", "touch K S", "ttl K", "pttl K", "persist K")...)
	tw.exercise(40, nil)
}

func descriptionAgrees(tw *twins, _ door) {
	tw.create()
	want := storedform.Description{Form: tw.form.described, Type: tw.form.keyType.name}
	if want.Form != storedform.Plain && tw.form.refusesExpiry {
		want.Elements = tw.send(tw.apps[0], tw.key, alone, on("hlen"))[0].(int64) // only those that are not archived
	} else if want.Form != storedform.Plain {
		want.ExpireAtMs = year2100 * 1000
		tw.same(alone, on("pexpireat", want.ExpireAtMs))
		want.Elements = tw.send(tw.op.Direct, tw.twin, alone, parse(tw.form.keyType.length))[0].(int64)
	}
	got := tw.describe()
	sameDeadline := alike(millis(want.ExpireAtMs), millis(got.ExpireAtMs)) // it may be worked out from the TTL and the clock
	if got.Form != want.Form || got.Type != want.Type || got.Elements != want.Elements || !sameDeadline || (got.Parts == 0) != (want.Form == storedform.Plain) {
		tw.Errorf("Describe gives %+v, want %+v", got, want)
	}
}

func expiryWorksAlike(tw *twins, d door) {
	tw.create()
	if tw.form.refusesExpiry {
		for _, verb := range []string{"expire", "pexpire", "expireat", "pexpireat"} {
			tw.wantError(d.apps[0], "KTREFUSED", alone, on(verb, int64(year2100)))
		}
		tw.sameContent()
		return
	}
	reads, conditions := parseAll("ttl K", "pttl K"), []string{""}
	if tw.since70 {
		reads, conditions = append(reads, on("expiretime"), on("pexpiretime")), []string{"", "nx", "xx", "gt", "lt"}
	}
	// Each verb has its own time for a deadline in n hours from the start of its clock.
	for _, in := range []func(hours int64) command{
		func(n int64) command { return on("expire", n*3600) },
		func(n int64) command { return on("pexpire", n*3600_000) },
		func(n int64) command { return on("expireat", year2100+n*3600) },
		func(n int64) command { return on("pexpireat", (year2100+n*3600)*1000) },
	} {
		var cmds []command
		for _, condition := range conditions {
			// The condition meets a key without a TTL, one with an earlier deadline, and one with a later.
			for _, before := range []command{on("persist"), in(1), in(3)} {
				cmds = append(cmds, before, append(in(2), strings.Fields(condition)...), pick(tw.generator, reads...))
			}
		}
		tw.same(pipeline, cmds...)
	}
	tw.same(alone, reads...)
	tw.sameContent()
	tw.same(alone, parseAll("persist K", "persist K", "ttl K", "expire K -1", "exists K", "ttl K", "expire K 5000")...)
	tw.wantNothingLeft()
}

func deletionLeavesNothing(tw *twins, _ door) {
	for _, tw.stage = range []string{"del K", "unlink K", "del S K A K", "unlink A K S"} {
		tw.create()
		tw.same(alone, parseAll(tw.form.keyType.read, tw.stage, "exists K S", "type K", "ttl K", tw.form.keyType.read, tw.stage)...)
		tw.wantNothingLeft()
	}
	tw.same(alone, parse(tw.form.keyType.write))
	tw.sameContent()
}

func otherTypesHarmNothing(tw *twins, d door) {
	tw.create()
	for name, texts := range map[string][]string{
		"hash": {"hget K e7", "hset K e7 x", "hgetall K"}, "set": {"sadd K e7", "srem K e7", "scard K"}, "zset": {"zadd K 1 e7", "zrange K 0 -1"},
		"string": {"get K", "incr K", "strlen K"}, "list": {"lpush K x", "lpop K", "llen K"}, "stream": {"xadd K * f v"},
	} {
		for _, cmd := range parseAll(texts...) {
			if name == tw.form.keyType.name {
				continue
			}
			if slices.Contains(tw.form.servesTypes, name) {
				tw.wantError(d.apps[0], "WRONGTYPE", alone, cmd)
			} else {
				tw.wantError(d.apps[0], "KTREFUSED", alone, cmd)
			}
		}
	}
	tw.sameContent()
}

// wantRefusal fails the test unless the first command is refused with a way out, which follows the reason after a semicolon.
func (tw *twins) wantRefusal(a app, how mode, cmds ...command) {
	tw.Helper()
	if text := tw.wantError(a, "KTREFUSED", how, cmds...); !strings.Contains(text, "; ") {
		tw.Errorf("the refusal of %.24q names no way out: %q", cmds, text)
	}
}

func refusalsChangeNothing(tw *twins, d door) {
	tw.create()
	a, keyType := d.apps[0], tw.form.keyType
	before := a.Stats().Refused
	for _, cmd := range tw.form.refused() {
		tw.wantRefusal(a, alone, cmd)
		tw.wantRefusal(d.observer, alone, cmd) // whatever the mode, since the key is in the form
	}
	if got, want := a.Stats().Refused-before, len(tw.form.refused()); got != int64(want) {
		tw.Errorf("%d refusals were counted, want %d", got, want)
	}
	tw.sameContent()

	// The rest of a pipeline runs.
	tw.wantRefusal(a, pipeline, tw.form.refused()[0], parse(keyType.write))
	tw.send(a.direct, tw.twin, alone, parse(keyType.write))
	tw.sameContent()
}

func observePassesAndCounts(tw *twins, d door) {
	for _, cmd := range tw.form.refused() {
		tw.fill(10)
		tw.wantRefusal(d.apps[0], alone, cmd) // Enforce does not wait until the key is in the form
		if tw.form.alwaysEnforced {
			continue
		}
		before := d.observer.Stats()
		got := tw.send(d.observer, tw.key, alone, cmd)[0]
		if _, failed := got.(failure); failed {
			tw.Errorf("%.24q on an ordinary key: %s", cmd, got)
		}
		if after := d.observer.Stats(); after.Observed != before.Observed+1 || after.Refused != before.Refused {
			tw.Errorf("%.24q was counted %d times as observed and %d times as refused, want 1 and 0", cmd, after.Observed-before.Observed, after.Refused-before.Refused)
		}
		redistest.Must(tw, tw.op.Direct.Del(tw.Context(), tw.key, tw.twin, tw.beside(tw.key), tw.absent))
	}
}

func transactionsRunWholeOrNotAtAll(tw *twins, d door) {
	tw.create()
	write := parse(tw.form.keyType.write)
	tw.wantRefusal(d.apps[0], transaction, write, parse("sadd S new"), parse("rename K A"))
	if tw.form.refusesTransactions {
		tw.wantRefusal(d.apps[0], transaction, write, parse(tw.form.keyType.read))
		tw.sameContent()
		return
	}
	for _, a := range d.apps {
		ctx, watched := tw.Context(), tw.spell(parse("get S"), tw.key)[1].(string)
		err := a.Watch(ctx, func(tx *redis.Tx) error {
			redistest.Must(tw, tw.op.Direct.PExpire(ctx, watched, 24*time.Hour))
			redistest.Must(tw, tw.op.Direct.Persist(ctx, watched))
			_, err := tx.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.Do(ctx, tw.spell(write, tw.key)...).Err() })
			return err
		}, watched)
		if !errors.Is(err, redis.TxFailedErr) {
			tw.Errorf("through the %s, a transaction whose watched key has changed gives %v", a.door, err)
		}
	}
	tw.sameContent()
	tw.same(transaction, write, on("expire", 7200), parse(tw.form.keyType.read))
	tw.sameContent()
	tw.same(transaction, on("del"), write)
	tw.sameContent()
}

// firstCommands are what an engine may be sent when it knows nothing of a key, or something wrong.
// They take different paths: an anchor turns a typed command away, but not TYPE, EXPIRE or DEL.
var firstCommands = []func(*twins, app){
	func(tw *twins, a app) { tw.sameThrough(a, alone, parse(tw.form.keyType.read)) },
	func(tw *twins, a app) { tw.sameThrough(a, alone, parse(tw.form.keyType.write)) },
	func(tw *twins, a app) { tw.sameThrough(a, alone, tw.form.keyType.readAll(tw.generator)) },
	func(tw *twins, a app) { tw.sameThrough(a, alone, on("type")) },
	func(tw *twins, a app) {
		if !tw.form.refusesExpiry {
			tw.sameThrough(a, alone, on("expire", tw.seconds()))
		}
	},
	func(tw *twins, a app) {
		tw.sameThrough(a, pipeline, parseAll(tw.form.keyType.read, tw.form.keyType.write, "pttl K", tw.form.keyType.read)...)
	},
	func(tw *twins, a app) {
		if !tw.form.refusesTransactions {
			tw.sameThrough(a, transaction, parseAll(tw.form.keyType.write, tw.form.keyType.read)...)
		}
		tw.sameContent()
	},
	func(tw *twins, a app) {
		if !tw.form.refusesTransactions && tw.form.keyType != stringType {
			tw.sameThrough(a, transaction, parseAll("sadd S "+strconv.Itoa(tw.Int()), tw.form.keyType.write, tw.form.keyType.length)...)
		}
		tw.sameContent()
	},
	func(tw *twins, a app) {
		tw.sameThrough(a, alone, parse("del K S"))
		tw.wantNothingLeft()
	},
}

// meet has each engine send one of firstCommands. The last deletes the key.
func (tw *twins) meet(d door) {
	tw.Helper()
	for i, first := range firstCommands {
		first(tw, d.apps[i])
	}
}

func anUnseenKeyIsServed(tw *twins, d door) { tw.create().meet(d) }

func aStaleRouteIsNoticed(tw *twins, d door) {
	elsewhere := tw.site.apps[0]
	for _, change := range []struct {
		name string
		do   func()
	}{
		{"merged", func() { tw.form.leave(tw) }},
		{"deleted", func() { tw.sameThrough(elsewhere, alone, on("del")) }},
		{"merged and split again", func() {
			tw.form.leave(tw)
			tw.form.enter(tw)
		}},
		{"deleted and split again", func() {
			tw.sameThrough(elsewhere, alone, on("del"))
			tw.create()
		}},
	} {
		tw.create()
		for _, a := range d.apps {
			tw.sameThrough(a, alone, parse(tw.form.keyType.read))
		}
		tw.stage = fmt.Sprint(change.name, " behind the door's back")
		change.do()
		tw.meet(d)
	}
}
