package chunk

import (
	"encoding/hex"
	"slices"
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/config"
)

// What is stored in Redis must stay readable. A change here needs a new Version.
func TestFormatIsPinned(t *testing.T) {
	m, stored := describe(&Write{Key: "foo", Value: "123456789", Rule: config.Chunk{}.WithDefaults()})
	if want := `{"kind":"chunks","length":9,"stored":9,"crc":3808858755,"size":65520,"slot":12182,"lanes":1,"origin":"Zm9v"}`; m.body() != want || stored != "123456789" {
		t.Errorf("body=%s, want %s", m.body(), want)
	}
	m, err := Parse("foo", `1 abc 2 99 {"kind":"chunks","length":9000,"stored":2049,"codec":"lz4","crc":7,"size":1024,"slot":12182,"lanes":2}`)
	if err != nil {
		t.Fatal(err)
	}
	got := append(slices.Concat(m.batches()...), Generations("foo"), m.object())
	want := []string{"kt:{foo}:abc:g0:foo", "kt:{foo}:abc:c0:foo", "kt:{foo}:abc:c2:foo", "kt:{1gy}:abc:g1:foo", "kt:{1gy}:abc:c1:foo", "kt:{foo}:all:l0:foo", "strings/abc"}
	if !slices.Equal(got, want) || m.epoch != 2 || m.cover != 99 {
		t.Errorf("names=%q, want %q, in %+v", got, want, m)
	}
	m, err = Parse("bar", `1 abc 0 0 {"kind":"chunks","length":1025,"stored":1025,"crc":7,"size":1024,"slot":3,"lanes":2,"spare":true,"origin":"Zm9v","replicas":"9f:2"}`)
	if err != nil {
		t.Fatal(err)
	}
	got = append(slices.Concat(m.spare().batches()...), agendaCall("add", "foo", 0).Args[3])
	want = []string{"kt:{foo}:abcs:g0:foo", "kt:{foo}:abcs:c0:foo", "kt:{foo}:abcs:c1:foo", "kt:index:strings:6"}
	if !slices.Equal(got, want) || !m.Moved() {
		t.Errorf("names=%q, want %q, in %+v", got, want, m)
	}
	// Each of these is twenty times "a", written by hand from the codec's specification.
	for name, packed := range map[string]string{"zstd": "28b52ffd2014a3000061", "snappy": "1400614a0100", "lz4": "1a610100506161616161"} {
		raw, _ := hex.DecodeString(packed)
		if value, err := codecs[name].unpack(raw, 20); err != nil || string(value) != strings.Repeat("a", 20) {
			t.Errorf("%s unpacks to %q, %v", name, value, err)
		}
		if value, err := codecs[name].unpack(raw, 10); err == nil {
			t.Errorf("%s unpacks to %q, past its length", name, value)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(`1 abc 0 0 {"kind":"whole","length":2000,"stored":2000,"crc":0,"size":1024,"slot":1,"lanes":1}`)
	f.Add(`1 abc 0 0 {"kind":"chunks","length":1,"stored":1,"size":0,"lanes":0}`)
	f.Add("1 ")
	f.Fuzz(func(t *testing.T, text string) {
		if m, err := Parse("k", text); err == nil && m.Kind == Chunks && len(slices.Concat(m.batches()...)) <= m.Count() {
			t.Errorf("%+v has too few names", m)
		}
	})
}
