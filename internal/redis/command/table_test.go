package command_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

func effects(line string) (all []command.Effect) {
	args := strings.Fields(line)
	for nth := range command.KeysOf(args) {
		all = append(all, command.Lookup(args[0]).EffectOn(args, nth))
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
			case slices.Contains(all, command.Stores) && !slices.Contains(info.Flags, "write"):
				t.Errorf("%s: %s counts as a write, but has the flags %v", version, name, info.Flags)
			case info.ReadOnly && slices.Contains(all, command.Unknown) && info.FirstKeyPos > 0:
				t.Errorf("%s: %s only reads, and is not listed", version, name)
			case slices.Contains(info.Flags, "denyoom") && slices.Contains(all, command.Unknown) && name != "copy" && name != "xgroup":
				t.Errorf("%s: %s stores, and is not listed", version, name)
			}
		}
	}
}

func TestRowsAgreeWithTheServers(t *testing.T) {
	categories := map[string][]string{"hash": {"@hash"}, "set": {"@set"}, "zset": {"@sortedset", "@geo"}, "list": {"@list"},
		"stream": {"@stream"}, "string": {"@string", "@bitmap", "@hyperloglog"}}
	known := map[string]bool{}
	for _, version := range redistest.All {
		for name, info := range redistest.Must(t, version.Start(t).Client().Command(t.Context())).Val() {
			spec, arity := command.Lookup(name), int(info.Arity)
			known[spec.Name] = true
			if spec.Arity == 0 {
				continue
			}
			// Later servers take more options, so the row has the newest arity and must admit the older ones.
			if !spec.Fits(max(arity, -arity)) || version == redistest.Redis88 && arity != spec.Arity {
				t.Errorf("%s: %s has the arity %d, and its row %d", version, name, arity, spec.Arity)
			}
			if want := categories[spec.Type]; want != nil && len(info.ACLFlags) > 1 && !slices.ContainsFunc(info.ACLFlags, func(flag string) bool { return slices.Contains(want, flag) }) {
				t.Errorf("%s: %s is in %v, and its row has the type %s", version, name, info.ACLFlags, spec.Type)
			}
			if !spec.Writes() && slices.Contains(info.Flags, "write") || spec.Writes() && info.ReadOnly {
				t.Errorf("%s: %s has the flags %v, and Writes is %v", version, name, info.Flags, spec.Writes())
			}
			if version == redistest.Redis88 && slices.Contains(info.Flags, "blocking") != spec.Has(command.Blocks) {
				t.Errorf("%s: %s has the flags %v, and its row disagrees on blocking", version, name, info.Flags)
			}
		}
	}
	for _, spec := range command.All() {
		if spec.Arity != 0 && !known[spec.Name] {
			t.Errorf("no server has %s", spec.Name)
		}
	}
}

func TestLookupTakesAnyCaseAndEachNameHasOneRow(t *testing.T) {
	for _, spec := range command.All() {
		if command.Lookup(spec.Name) != spec || command.Lookup(strings.ToUpper(spec.Name)) != spec {
			t.Errorf("%s does not give its own row", spec.Name)
		}
	}
	for _, name := range []string{"", "hgetx", "\xff", "ſet", "some.module"} {
		if spec := command.Lookup(name); spec.Name != "" || !spec.Writes() || !spec.Fits(7) {
			t.Errorf("Lookup(%q)=%+v, want an unknown write", name, spec)
		}
	}
}

func TestEffectsFollowTheArguments(t *testing.T) {
	const unknown, leaves, stores = command.Unknown, command.Leaves, command.Stores
	rdb := redistest.Redis88.Start(t).Client()
	for line, want := range map[string][]command.Effect{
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
			nth := slices.IndexFunc(command.KeysOf(args), func(at int) bool { return args[at] == key.Key })
			if nth >= 0 && got[nth] == stores && slices.Contains(key.Flags, "RO") {
				t.Errorf("%s counts as a write of %s, which the server says that it only reads", line, key.Key)
			}
		}
	}
}
