package remove_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/fix/remove"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/segment"
	"github.com/keytamer-dev/keytamer/internal/form/stored"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// parted makes a key in parts of a form, and returns a function that changes its mark after the magic.
func (s site) parted(servers splittest.Servers, form stored.Form, key string) (edit func(func(string) string)) {
	ctx := s.t.Context()
	switch form {
	case stored.Buckets:
		splittest.Fill(s.t, s.Direct, key, "hash", 100)
		s.Begin(key, plan.Shape{Type: "hash", Buckets: 8, Lanes: 4, Placement: config.Spread})
	case stored.Segments:
		redistest.Must(s.t, s.Direct.RPush(ctx, key, strings.Fields(strings.Repeat("item ", 30))))
		lists := segment.Store{Conn: s.Store().Conn}
		a, err := lists.Start(ctx, key, 10)
		s.Must(err)
		_, _, _, err = lists.Move(ctx, a, 10)
		s.Must(err)
	default:
		rule := config.Rule{Match: "*", Type: "string", Chunk: &config.Chunk{Mode: config.Enforce, Size: config.KB, Compress: "none"}}
		redistest.Must(s.t, splittest.Hook(s.t, servers, config.Config{Rules: []config.Rule{rule}}).Set(ctx, key, strings.Repeat("x", 5000), 0))
		return func(change func(string) string) {
			redistest.Must(s.t, s.Direct.HSet(ctx, key, keyname.ManifestField, change(s.Direct.HGet(ctx, key, keyname.ManifestField).Val())))
		}
	}
	magic := map[stored.Form]string{stored.Buckets: keyname.AnchorMagic, stored.Segments: keyname.ListMagic}[form]
	return func(change func(string) string) {
		redistest.Must(s.t, s.Direct.Set(ctx, key, magic+change(strings.TrimPrefix(s.Direct.Get(ctx, key).Val(), magic)), 0))
	}
}

// left returns a key and its parts, but for a ledger, which outlasts any delete by some seconds.
func (s site) left(key string) []string {
	return slices.DeleteFunc(s.Keys("*"+keyname.Literal(key)), func(name string) bool {
		part, ok := keyname.ParsePart(name)
		return name != key && (!ok || part.Key != key || part.Role == keyname.Ledger)
	})
}

var partedForms = []stored.Form{stored.Buckets, stored.Segments, stored.Chunks}

func TestADamagedKeyGoesWithItsParts(t *testing.T) {
	t.Parallel()
	servers := splittest.Cluster(redistest.StartCluster(t, 3, 0))
	s := newSite(t, servers)
	var keys []string
	for _, form := range partedForms {
		for name, damage := range map[string]func(string) string{
			"empty":    func(string) string { return "" },
			"cut":      func(mark string) string { return mark[:len(mark)/2] },
			"appended": func(mark string) string { return mark + "\xff" },
			"garbage":  func(string) string { return "garbage" },
			"version":  func(mark string) string { return "0" + mark[1:] },
			"sign":     func(mark string) string { return strings.Replace(mark, " ", " -", 1) },
		} {
			key := fmt.Sprintf("junk:%s:%s[", form, name)
			s.parted(servers, form, key)(damage)
			keys = append(keys, key)
		}
	}
	s.parted(servers, stored.Segments, "junk:endless")(func(mark string) string {
		return regexp.MustCompile(`\d+ 0 0$`).ReplaceAllString(mark, "999999999999999 0 0")
	})
	keys = append(keys, "junk:endless")
	s.parted(servers, stored.Buckets, "sound:"+keys[0]) // the names of its parts end like those of a damaged key
	sound := s.left("sound:" + keys[0])

	redistest.Must(t, s.Direct.SRem(t.Context(), keyname.Index(bucket.Hash(keys[1])), keys[1]))
	s.want(remove.Options{}, "junk:*", int64(len(keys)), 0)
	r, err := remove.New(t.Context(), s.Deployment, remove.Options{Execute: true, Failed: func(err error) error { return err }})
	s.Must(err)
	defer r.Close()
	s.Must(r.Named(t.Context(), keys[0], keys[1], keys[6], keys[12]))
	s.want(remove.Options{Execute: true}, "junk:*", int64(len(keys))-4, 0)
	for _, key := range keys {
		if left := s.left(key); len(left) > 0 {
			t.Errorf("%q are left", left)
		}
	}
	if now := s.left("sound:" + keys[0]); len(now) != len(sound) {
		t.Errorf("a sound key has %d parts of %d", len(now), len(sound))
	}
}

func TestALaterFormatIsNoDamage(t *testing.T) {
	t.Parallel()
	servers := splittest.Standalone(redistest.Start(t))
	s := newSite(t, servers)
	for _, form := range partedForms {
		key := string(form)
		s.parted(servers, form, key)(func(mark string) string { return "9" + mark[1:] })
		before := s.left(key)
		_, err := s.try(remove.Options{Execute: true}, key)
		if splittest.WantError(t, err, "upgrade"); len(s.left(key)) != len(before) {
			t.Errorf("%s has %q of %q", key, s.left(key), before)
		}
	}
}

func FuzzMark(f *testing.F) {
	f.Add("1 1 0 0 0 id {}")
	f.Add("list2 id")
	f.Fuzz(func(t *testing.T, text string) {
		if mark := (stored.Mark{Key: "k", Text: keyname.AnchorMagic + text}); mark.Damaged() && mark.Later() {
			t.Errorf("%q is both damaged and of a later format", text)
		}
	})
}
