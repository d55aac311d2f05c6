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
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/segment"
	"github.com/keytamer-dev/keytamer/internal/form/stored"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// inParts makes a key in parts of a form, and returns a function that changes its mark after the magic.
func (s site) inParts(servers splittest.Servers, kind form.Name, key string) (edit func(func(string) string)) {
	ctx := s.t.Context()
	switch kind {
	case form.Buckets:
		splittest.Fill(s.t, s.Direct, key, "hash", 100)
		s.Begin(key, plan.Shape{Type: "hash", Buckets: 8, Lanes: 4, Placement: config.Spread})
	case form.Segments:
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
	magic := map[form.Name]string{form.Buckets: keyname.AnchorMagic, form.Segments: keyname.ListMagic}[kind]
	return func(change func(string) string) {
		redistest.Must(s.t, s.Direct.Set(ctx, key, magic+change(strings.TrimPrefix(s.Direct.Get(ctx, key).Val(), magic)), 0))
	}
}

// left returns a key and its parts, but for a generation list, which outlasts any delete by some seconds.
func (s site) left(key string) []string {
	return slices.DeleteFunc(s.Keys("*"+keyname.Literal(key)), func(name string) bool {
		part, ok := keyname.ParsePart(name)
		return name != key && (!ok || part.Key != key || part.Role == keyname.Generations)
	})
}

var markedForms = []form.Name{form.Buckets, form.Segments, form.Chunks}

func TestADamagedKeyGoesWithItsParts(t *testing.T) {
	t.Parallel()
	servers := splittest.Cluster(redistest.StartCluster(t, 3, 0))
	s := newSite(t, servers)
	var keys []string
	for _, kind := range markedForms {
		for name, damage := range map[string]func(string) string{
			"empty":    func(string) string { return "" },
			"cut":      func(mark string) string { return mark[:len(mark)/2] },
			"appended": func(mark string) string { return mark + "\xff" },
			"garbage":  func(string) string { return "garbage" },
			"version":  func(mark string) string { return "0" + mark[1:] },
			"sign":     func(mark string) string { return strings.Replace(mark, " ", " -", 1) },
		} {
			key := fmt.Sprintf("junk:%s:%s[", kind, name)
			s.inParts(servers, kind, key)(damage)
			keys = append(keys, key)
		}
	}
	s.inParts(servers, form.Segments, "junk:endless")(func(mark string) string {
		return regexp.MustCompile(`\d+ 0 0$`).ReplaceAllString(mark, "999999999999999 0 0")
	})
	keys = append(keys, "junk:endless")
	s.inParts(servers, form.Buckets, "sound:"+keys[0]) // the names of its parts end like those of a damaged key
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
	for _, kind := range markedForms {
		key := string(kind)
		s.inParts(servers, kind, key)(func(mark string) string { return "9" + mark[1:] })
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
		mark := form.Mark{Key: "k", Text: keyname.AnchorMagic + text}
		list, _ := segment.Parse(mark.Key, mark.Text)
		if list != nil && list.Segments() > 10_000 {
			return // the server would be asked
		}
		health, err := stored.MarkedBy(mark.Text).Check(t.Context(), nil, mark)
		if anchor, _ := bucket.ParseAnchor(mark.Key, mark.Text); err != nil || health == form.Sound && anchor == nil && list == nil {
			t.Errorf("%q cannot be read, and has the health %v: %v", text, health, err)
		}
	})
}
