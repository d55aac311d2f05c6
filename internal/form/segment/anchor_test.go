package segment

import (
	"slices"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// What is stored in Redis must stay readable. A change here needs a new Version.
func TestFormatIsPinned(t *testing.T) {
	a, err := Parse("foo", "\x00keytamer-split:list1 abc 10 -25 -11 10 99 1")
	if want := (Anchor{Key: "foo", ID: "abc", Size: 10, Head: -25, Cut: -11, Tail: 10, ExpireAt: 99, Merging: true}); err != nil || *a != want {
		t.Fatalf("Parse=%+v, %v, want %+v", a, err, want)
	}
	got := a.keys(a.segmentOf(a.Cut), a.segmentOf(-10), a.segmentOf(a.Tail-1))
	want := []string{"foo", "kt:{foo}:abc:w0:foo", "kt:{foo}:abc:g0:foo", "kt:{foo}:abc:j0:foo", "kt:{foo}:abc:j1:foo",
		"kt:{foo}:abc:s2147483646:foo", "kt:{foo}:abc:s2147483647:foo", "kt:{foo}:abc:s0:foo"}
	if !slices.Equal(got, want) || a.Segments() != 3 {
		t.Errorf("keys=%q in %d segments, want %q", got, a.Segments(), want)
	}
	if b, err := Parse("foo", "\x00keytamer-split:list1 abc 10 -25 -11 10 099 1"); err != nil || !b.HasTTL || b.ExpireAt != 99 {
		t.Errorf("Parse=%+v, %v, want one whose TTL counts", b, err)
	}
	for number, want := range map[int]bool{ring - 3: false, ring - 2: true, 0: true, 1: false} {
		if got := a.Has(keyname.Part{Role: keyname.Segment, Number: number}); got != want {
			t.Errorf("Has(segment %d)=%v, want %v", number, got, want)
		}
	}
}

func TestVersion2IsPinned(t *testing.T) {
	a, err := Parse("foo", "\x00keytamer-split:list2 abc 10 -25 -11 10 099 1 7 -1 1 -3")
	want := Anchor{Key: "foo", ID: "abc", Size: 10, Head: -25, Cut: -11, Tail: 10, ExpireAt: 99, Merging: true, HasTTL: true,
		Shifts: 7, Uneven: -1, Toward: 1, Change: -3}
	if err != nil || *a != want {
		t.Fatalf("Parse=%+v, %v, want %+v", a, err, want)
	}
	for _, text := range []string{"2 abc 10 0 0 5 00 0", "1 abc 10 0 0 5 00 0 7 0 0 0", "2 abc 10 0 0 5 00 0 7 0 2 1", "2 abc 10 0 0 5 00 0 -7 0 0 0", "3 abc"} {
		if a, err := Parse("foo", keyname.ListMagic+text); err == nil {
			t.Errorf("Parse(%q)=%+v, want an error", text, a)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, text := range []string{"1 abc 10 0 0 5 0 0", "1 abc 10 0 0 5 00 0", "1 abc 0 0 0 5 0 0", "1 abc 10 3 0 5 0 0", "2 abc 10 0 0 5 00 0 7 0 1 -1", "3 abc", "1"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if a, err := Parse("k", keyname.ListMagic+text); err == nil && (a.Segments() < 0 || a.Segments() > a.Len() || a.Left() > a.Len()) {
			t.Errorf("%+v has %d segments", a, a.Segments())
		}
	})
}
