package conformance

import (
	"slices"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/archive"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	storedform "github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
)

// form is one way to store a key.
type form struct {
	name    string // starts the names of its keys
	keyType *keyType
	// rule returns its settings. The site adds the pattern and the type.
	rule func(*site, config.Mode) config.Rule
	// enter brings an ordinary key into the form, and leave makes it ordinary again. Neither uses a door.
	enter, leave func(*twins)
	described    storedform.Name
	needsCluster bool
	quick        bool // it is checked under -short too
	// checkParts, unless it is nil, fails the test if the physical keys are not as the form promises.
	checkParts func(*twins)
	// lives take a key through the changes that only this form has, under random commands.
	lives map[string]func(*twins)

	// The other fields say where the form differs from a plain key by design, as docs/reference/commands.md has it.

	// servesTypes are the types whose commands it knows, and so answers with WRONGTYPE. It refuses those of other types.
	servesTypes         []string
	refusesTransactions bool
	refusesExpiry       bool
	// alwaysEnforced says that its rule has no mode, and so cannot merely observe.
	alwaysEnforced bool
	// These are the TTLs that its parts may have once the key is gone, for the sake of reads that are under way.
	partsOutlastDel, partsOutlastExpiry time.Duration
}

var forms = []*form{
	quick(split("hash", hashType, config.Together)),
	split("set", setType, config.Together),
	split("zset", zsetType, config.Together),
	split("spread hash", hashType, config.Spread),
	split("spread set", setType, config.Spread),
	split("spread zset", zsetType, config.Spread),
	halfSplit("half split hash", hashType, config.Together),
	halfSplit("half split set", setType, config.Together),
	quick(halfSplit("half split zset", zsetType, config.Together)),
	halfSplit("half spread hash", hashType, config.Spread),
	halfSplit("half spread set", setType, config.Spread),
	halfSplit("half spread zset", zsetType, config.Spread),
	split("grouped hash", hashType, config.Together, groups(0)...),
	split("spread grouped hash", hashType, config.Spread, groups(time.Hour)...),
	quick(chunked("zstd")),
	chunked("none"),
	offloaded(),
	segmented(),
	quick(halfSegmented()),
	quick(archived()),
	splitAndArchived(split("split archived hash", hashType, config.Together)),
	quick(splitAndArchived(halfSplit("half split archived hash", hashType, config.Together))),
}

func quick(f *form) *form {
	f.quick = true
	return f
}

func split(name string, keyType *keyType, placement config.Placement, groups ...bucket.Group) *form {
	shape := plan.Shape{Type: keyType.name, Buckets: 8, Lanes: 4, Placement: placement, Groups: groups}
	become := func(tw *twins, shape plan.Shape) {
		tw.op.Begin(tw.key, shape)
		tw.op.Complete(tw.key)
	}
	f := &form{
		name: name, keyType: keyType, described: storedform.Buckets, needsCluster: placement == config.Spread,
		rule: func(_ *site, mode config.Mode) config.Rule {
			return config.Rule{Split: &config.Split{Mode: mode, Placement: placement}}
		},
		enter:       func(tw *twins) { become(tw, shape) },
		leave:       func(tw *twins) { become(tw, withBuckets(shape, 0)) },
		lives:       map[string]func(*twins){"every phase": func(tw *twins) { liveThroughPhases(tw, shape) }},
		servesTypes: []string{"hash", "set", "zset"}, refusesTransactions: placement == config.Spread,
	}
	if placement == config.Together && groups == nil {
		f.lives["death in each phase"] = func(tw *twins) { dieInPhases(tw, shape) }
	}
	return f
}

// halfSplit is a key of which each side owns two lanes. No migrator runs, so the followers fall behind.
func halfSplit(name string, keyType *keyType, placement config.Placement) *form {
	f := split(name, keyType, placement)
	f.enter = func(tw *twins) {
		tw.op.Begin(tw.key, plan.Shape{Type: keyType.name, Buckets: 8, Lanes: 4, Placement: placement})
		tw.op.Copy(tw.key)
		tw.op.Read(tw.key, 50)
	}
	f.leave, f.lives = (*twins).abortSplit, nil
	return f
}

func groups(ttl time.Duration) []bucket.Group {
	return []bucket.Group{
		{Name: "hot", Fields: []string{"e1", "e20", `\xff\xfe`, ""}},
		{Name: "ones", Prefixes: []string{"e1"}},
		{Name: "twos", Prefixes: []string{"e2", "e11"}, TTLMs: ttl.Milliseconds()},
	}
}

func chunked(codec string) *form {
	return &form{
		name: "chunks in " + codec, keyType: stringType, described: storedform.Chunks,
		rule: func(_ *site, mode config.Mode) config.Rule {
			return config.Rule{Chunk: &config.Chunk{Mode: mode, Size: config.KB, Compress: codec}}
		},
		enter: (*twins).takeStringOver, leave: (*twins).restoreString, checkParts: (*twins).checkChunksOutliveManifest,
		lives:           map[string]func(*twins){"takeovers and merges": liveAsString},
		partsOutlastDel: 10 * time.Second, partsOutlastExpiry: 2 * time.Minute,
	}
}

func offloaded() *form {
	f := chunked("")
	f.name, f.described = "offloaded", storedform.Object
	f.rule = func(s *site, mode config.Mode) config.Rule {
		return config.Rule{Chunk: &config.Chunk{Mode: mode, Size: config.KB, Offload: &config.Offload{Over: 4 * config.KB, Store: s.folder}}}
	}
	return f
}

func segmented() *form {
	return &form{
		name: "list", keyType: listType, described: storedform.Segments,
		rule:       func(_ *site, mode config.Mode) config.Rule { return config.Rule{Split: &config.Split{Mode: mode}} },
		enter:      func(tw *twins) { tw.convertList(false) },
		leave:      func(tw *twins) { tw.convertList(true) },
		checkParts: (*twins).checkSegments,
		lives:      map[string]func(*twins){"takeovers and merges": liveAsList, "death": dieAsList},
	}
}

func halfSegmented() *form {
	f := segmented()
	f.name, f.lives = "half cut list", nil
	f.enter = func(tw *twins) {
		tw.turnList(segmentSize, false)
		for tw.describe().List.Left() > few/2 {
			tw.moveItems(segmentSize)
		}
	}
	return f
}

func archived() *form {
	return &form{
		name: "archived hash", keyType: archivedHashType, described: storedform.Plain,
		rule: func(s *site, _ config.Mode) config.Rule {
			return config.Rule{Archive: &config.Archive{Store: s.archiveURL()}}
		},
		enter: func(tw *twins) {
			// Some fields stay, because EXISTS and TYPE see only those in Redis.
			_, err := tw.site.archiver.Run(tw.Context(), tw.key, archive.Selection{Through: true, Keep: []string{"e1*"}})
			tw.op.Must(err)
		},
		leave: func(tw *twins) {
			_, err := tw.site.archiver.Restore(tw.Context(), tw.key)
			tw.op.Must(err)
		},
		refusesTransactions: true, refusesExpiry: true, alwaysEnforced: true,
	}
}

// splitAndArchived is a hash in buckets that is read through.
func splitAndArchived(buckets *form) *form {
	f, plain := archived(), archived()
	f.name, f.described = buckets.name, buckets.described
	f.rule = func(s *site, mode config.Mode) config.Rule {
		rule := plain.rule(s, mode)
		rule.Split = &config.Split{Mode: mode}
		return rule
	}
	f.enter = func(tw *twins) {
		buckets.enter(tw)
		plain.enter(tw)
	}
	f.leave = func(tw *twins) {
		plain.leave(tw)
		buckets.leave(tw)
	}
	return f
}

// otherCodecs differ from the chunked forms only in the bytes of their chunks, so they have lives but skip the contract.
var otherCodecs = []*form{chunked("snappy"), chunked("lz4")}

// refused returns commands that the form must refuse.
func (f *form) refused() []command {
	return parseAll(slices.Concat(refusedOnAnyType, f.keyType.refused)...)
}
