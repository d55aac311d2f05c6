package archive

import (
	"testing"
	"time"
)

func TestOneLongCutIsFollowedByAShortOne(t *testing.T) {
	const each = 100 * time.Microsecond
	if next := nextCut(maxCut, maxCut*each); next < 1 || time.Duration(next)*each > longCut {
		t.Errorf("after %d elements of %v each, the next call takes %d", maxCut, each, next)
	}
}
