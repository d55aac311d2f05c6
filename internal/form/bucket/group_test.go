package bucket_test

import (
	"testing"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// Where a field lies is stored in Redis. A change here needs a new Version.
func TestGroupPlacesArePinned(t *testing.T) {
	a, err := bucket.ParseAnchor("k", keyname.AnchorMagic+`1 1 0 0 0 id {"type":"hash","lanes":4,"old":{"id":"x","buckets":64,"tags":["0"]},"plan":1,"groups":[`+
		`{"name":"a","fields":["12","\\xff"]},{"name":"b","prefixes":["1"]},{"name":"c","prefixes":["10"],"ttl_ms":1000}]}`)
	if err != nil {
		t.Fatal(err)
	}
	// The CRC-32 of "123456789" is 0xcbf43926, and that of "a" is 0xe8b7be43.
	for field, want := range map[string]uint32{"12": 1, "\xff": 1, "100": 3, "123456789": 0xcbf43926*4%(1<<32) + 2, "a": 0xe8b7be43 * 4 % (1 << 32)} {
		if got := a.Place(field); got != want {
			t.Errorf("Place(%q)=%#x, want %#x", field, got, want)
		}
	}
}
