package number_test

import (
	"math"
	"strconv"
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/redis/number"
)

func TestUsualScoresNeedNoServer(t *testing.T) {
	for _, text := range []string{"0", "-0", "17", "-1.5", "1700000000.123456", "1e+21", "2.5E-7", "inf", "+Inf", "-inf"} {
		if !number.IsPlainScore(text) || !number.IsPlainBound("("+text) {
			t.Errorf("%q is not plain", text)
		}
	}
}

func FuzzAPlainScoreIsAnOrdinaryDouble(f *testing.F) {
	for _, text := range []string{"1.5e10", "0x1_0p0", "1e400", "1e-400", "nan", "", "1.", "1e", "-", "+-inf", " 1", "1\x00"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if !number.IsPlainScore(text) {
			return
		}
		score, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(score) || score != 0 && math.Abs(score) < 1e-300 || strings.ContainsAny(text, "xX_ ") {
			t.Errorf("%q is plain, and reads as %v, %v", text, score, err)
		}
	})
}

func FuzzCursor(f *testing.F) {
	f.Add(uint64(math.MaxUint64), "")
	f.Fuzz(func(t *testing.T, cursor uint64, tail string) {
		text := strconv.FormatUint(cursor, 10) + "\x00" + tail
		if number.Cursor(" +0"+text) != cursor || number.Cursor("-"+text) != -cursor {
			t.Errorf("Cursor misreads %q", text)
		}
	})
}
