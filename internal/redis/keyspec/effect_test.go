package keyspec_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/redis/keyspec"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

func effects(line string) (all []keyspec.Effect) {
	args := strings.Fields(line)
	for nth := range keyspec.Of(args) {
		all = append(all, keyspec.EffectOn(args[0], args, nth))
	}
	return all
}

func TestEffectsAgreeWithTheServersFlags(t *testing.T) {
	for _, version := range redistest.All {
		for name, info := range redistest.Must(t, version.Start(t).Client().Command(t.Context())).Val() {
			name = strings.ToLower(name)
			all := effects(name + " 2 2 2 2 2 2 2")
			switch {
			case strings.Contains(name, "|"): // a subcommand
			case slices.Contains(all, keyspec.Stores) && !slices.Contains(info.Flags, "write"):
				t.Errorf("%s: %s counts as a write, but has the flags %v", version, name, info.Flags)
			case info.ReadOnly && slices.Contains(all, keyspec.Unknown) && info.FirstKeyPos > 0:
				t.Errorf("%s: %s only reads, and is not listed", version, name)
			case slices.Contains(info.Flags, "denyoom") && slices.Contains(all, keyspec.Unknown) && name != "copy" && name != "xgroup":
				t.Errorf("%s: %s stores, and is not listed", version, name)
			}
		}
	}
}

func TestEffectsFollowTheArguments(t *testing.T) {
	const unknown, leaves, stores = keyspec.Unknown, keyspec.Leaves, keyspec.Stores
	rdb := redistest.Redis88.Start(t).Client()
	for line, want := range map[string][]keyspec.Effect{
		"bitfield k get u8 0": {leaves}, "bitfield k get u8 0 INCRBY u8 0 1": {stores}, "getex k ex 5": {leaves},
		"sort k": {leaves}, "sort k by store get x": {leaves}, "sort k get # store d": {leaves, stores},
		"georadius k 0 0 1 km": {leaves}, "georadius k 0 0 1 km storedist d": {leaves, stores}, "georadiusbymember k store 1 km": {leaves},
		"sunionstore d a b": {stores, leaves, leaves}, "zunionstore d 2 a b": {stores, leaves, leaves}, "zrangestore d a 0 1": {stores, leaves},
		"geosearchstore d a frommember m byradius 1 km": {stores, leaves}, "bitop and d a b": {stores, leaves, leaves}, "pfmerge d a": {stores, leaves},
		"copy a d": {leaves, unknown}, "copy a d replace": {leaves, stores}, "copy a d db 1 replace": {leaves, unknown},
		"lmove a d left left": {leaves, stores}, "mset a 1 b 2": {stores, stores},
		"eval x 1 k": {unknown}, "eval_ro x 1 k": {leaves}, "some.module k": {unknown},
	} {
		got, args := effects(line), strings.Fields(line)
		if !slices.Equal(got, want) {
			t.Errorf("%s has the effects %v, want %v", line, got, want)
			continue
		}
		words := make([]any, len(args))
		for i, arg := range args {
			words[i] = arg
		}
		for _, key := range rdb.CommandGetKeysAndFlags(t.Context(), words...).Val() {
			nth := slices.IndexFunc(keyspec.Of(args), func(at int) bool { return args[at] == key.Key })
			if nth >= 0 && got[nth] == stores && slices.Contains(key.Flags, "RO") {
				t.Errorf("%s counts as a write of %s, which the server says that it only reads", line, key.Key)
			}
		}
	}
}
