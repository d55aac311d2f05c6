package migrate

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
)

func movingAnchor(name string) *bucket.Anchor {
	return &bucket.Anchor{Key: name, ID: "z3ctvr4zx3", Type: "hash", Lanes: 1, Old: bucket.NewLayout(name, 0, nil), New: new(bucket.NewLayout(name, 4, nil)),
		Plan: 3, Ready: true, Verified: []string{"1955a08f", "77aa"}, OnNew: 20, Keep: "new"}
}

func TestAnOutlineHasWhatAKeyIsJudgedBy(t *testing.T) {
	atRest := &bucket.Anchor{Key: "a b", ID: "abc", Type: "set", Lanes: 2, Old: bucket.NewLayout("a b", 8, nil), Plan: 9}
	for _, a := range []*bucket.Anchor{movingAnchor("profile:1"), atRest} {
		if diff := cmp.Diff(a, outlineOf(a).anchor(a.Key), cmpopts.IgnoreUnexported(bucket.Anchor{}), cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("the outline of %s differs (-want +got):\n%s", a.Key, diff)
		}
	}
}

func TestAQuietKeyIsASmallRecord(t *testing.T) {
	const keys, mostBytes = 100_000, 450
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heap()
	j := &job{subject: Subject{Name: "profile:*", Pattern: true}, byName: map[string]*key{}, drainer: new(drainer)}
	for i := range keys {
		j.add(t.Context(), movingAnchor(fmt.Sprint("profile:", i)))
	}
	each := (heap() - before) / int64(len(j.active()))
	t.Logf("a key takes %d bytes", each)
	if each > mostBytes {
		t.Errorf("want at most %d", mostBytes)
	}
	runtime.KeepAlive(j)
}
