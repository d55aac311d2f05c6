//go:build unix

package soak

import (
	"fmt"
	"strconv"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
)

// form is a kind of round. Its keys are named NAME.ROUND.
type form struct {
	name      string
	keyType   string
	placement config.Placement
	more      string // further settings of its rule's split
	// scripts are what an operator does with such a key. Each ends with no move under way.
	scripts [][]stage
}

const groups = `, groups: [{name: few, fields: [e1, e2, e3]}, {name: sevens, prefixes: [e7]}]`

// The names "string" and "list" are also in the table of steps.
var forms = []form{
	{"hash-spread", "hash", config.Spread, "", moves},
	{"hash-together", "hash", config.Together, "", moves},
	{"string", "string", config.Spread, "", conversions},
	{"archive-spread", "hash", config.Spread, "", archives},
	{"list", "list", config.Together, "", conversions},
	{"zset-spread", "zset", config.Spread, "", moves},
	{"set-together", "set", config.Together, "", moves},
	{"groups", "hash", config.Spread, groups, moves},
	{"archive-together", "zset", config.Together, "", archives},
	{"set-spread", "set", config.Spread, "", moves},
	{"zset-together", "zset", config.Together, "", moves},
	{readThrough, "hash", config.Together, "", [][]stage{{archiveAll, restore, archiveAll, archiveAll, restore}}},
}

// readThrough is the form whose fields the doors find in the archive too.
const readThrough = "archive-through"

func rules(store string) []byte {
	text := []byte("rules:\n")
	for _, f := range forms {
		remedy := fmt.Sprintf("split: {mode: enforce, placement: %s%s}", f.placement, f.more)
		switch {
		case f.name == readThrough:
			remedy = fmt.Sprintf("archive: {store: %q}", store)
		case f.keyType == "string":
			remedy = fmt.Sprintf("chunk: {mode: enforce, size: 2kb, compress: none, placement: %s}", f.placement)
		case f.keyType == "list":
			remedy = "split: {mode: enforce}"
		}
		text = fmt.Appendf(text, "  - {match: \"%s.*\", type: %s, %s}\n", f.name, f.keyType, remedy)
	}
	return text
}

// stage is one command of an operator.
type stage struct {
	command string // without the URL, the key, the store and --execute
	// until is what it prints when it has got far enough. It then stays as the key's standing migrator.
	until string
	// goal reports whether the key is as the command says when it succeeds. Without one, its word is taken.
	goal func(*operator) (bool, error)
	// steers says that it works beside a standing migrator, which other commands replace.
	steers bool
	// mayFail says that the operator goes on to the next stage if it does.
	mayFail bool
}

// A busy machine is no reason for a migrator to wait.
const (
	patient = " --max-latency 10s"
	quickly = " --hold 0s --stages 50,100" + patient
)

var (
	start    = stage{command: "split start --buckets 16 --sample 0 --until-ready" + patient, goal: reading(0)}
	stand    = stage{command: "split start --buckets 16 --sample 0" + patient, until: "copied and verified", goal: reading(0)}
	run      = stage{command: "split run --buckets 16 --sample 0" + quickly, goal: restsIn(16)}
	resize   = stage{command: "split resize --buckets 64" + quickly, goal: restsIn(64)}
	gather   = stage{command: resize.command + " --placement together", goal: resize.goal}
	merge    = stage{command: "split merge" + quickly, goal: restsIn(0)}
	rollback = stage{command: "split rollback", steers: true, goal: reading(0)}

	moves = [][]stage{
		{start, read(100), abort(0), run, resize},
		{stand, read(50), read(100), rollback, read(100), finish(16), merge},
		{run, halfway("split resize --buckets 64"), abort(16), halfway("split merge"), read(100), finish(0)},
		{stand, read(100), abort(0), start, read(50), read(100), finish(16), gather},
	}

	cut         = stage{command: "split run --sample 0" + patient}
	join        = stage{command: "split merge" + patient}
	conversions = [][]stage{{cut, join, cut, join, cut}}

	archive    = stage{command: "archive run --keep e*" + patient, goal: idleInRedis(0)}
	archiveAll = stage{command: "archive run --keep nothing" + patient, goal: idleInRedis(0)}
	tryArchive = stage{command: archive.command, goal: archive.goal, mayFail: true}
	restore    = stage{command: "archive restore" + patient, goal: idleInRedis(idleElements)}
	archives   = [][]stage{
		{run, tryArchive, merge, restore},
		{archive, restore, tryArchive, run, restore},
		{run, archive, restore, tryArchive, resize, archive, restore},
	}
)

func read(percent int) stage {
	return stage{command: "split read " + strconv.Itoa(percent), steers: true, goal: reading(percent)}
}

func finish(buckets int) stage {
	return stage{command: "split finish", steers: true, goal: restsIn(buckets)}
}

func abort(buckets int) stage {
	return stage{command: "split abort", steers: true, goal: restsIn(buckets)}
}

func halfway(command string) stage {
	const tolerant = " --max-errors 100 --max-slowdown 1000000 --max-lag 1000000"
	return stage{command: command + " --stages 50,100 --hold 1h" + tolerant + patient, until: "holding for", goal: reading(50)}
}

func reading(percent int) func(*operator) (bool, error) {
	return func(o *operator) (bool, error) {
		k, err := o.status()
		return k.DualWrite && k.Phase != bucket.Copying && k.ReadPercent == percent && k.LanesOnNew == k.Lanes*percent/100, err
	}
}

func restsIn(buckets int) func(*operator) (bool, error) {
	return func(o *operator) (bool, error) {
		k, err := o.status()
		if len(k.Groups) > 0 { // each group has that many
			k.Buckets /= k.Lanes
		}
		return !k.DualWrite && k.Buckets == buckets, err
	}
}

func idleInRedis(want int) func(*operator) (bool, error) {
	return func(o *operator) (bool, error) {
		all, err := readWhole(o.round.t.Context(), o.round.doors[0], o.round.form.keyType, o.round.key)
		idle := 0
		for i := range idleElements {
			if _, found := all[elementName(busyElements+i)]; found {
				idle++
			}
		}
		o.round.log("%d idle elements are in Redis", idle)
		return idle == want, err
	}
}
