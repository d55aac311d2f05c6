package keyspace

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form/window"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// To ask of every key whether it is in parts, in windows or archived costs a server more than to delete it. Each of those leaves
// other keys in the database, though. So where most keys match, it pays to walk the database first, and see that it has no such keys.

const (
	// surveyAfter is after how many pages of a walk it is decided whether a survey would pay.
	surveyAfter = 8
	// surveyPage is how many keys one call of a survey looks at. It returns next to none.
	surveyPage = 1000
	// surveyPattern matches every name with "kt:" or ":wi" in it, and few others. SCAN takes only one pattern.
	surveyPattern = "*[k:][tw][:i]*"
	// confirmEvery is how often a plain database is checked for a door or a split that has come since the survey.
	confirmEvery = 100 * time.Millisecond
)

// survey is what is known of the whole database during a walk.
type survey struct {
	plain     bool
	confirmed time.Time
}

// Plain reports whether the database is known to have no windows, and none of keytamer's own keys.
func (s *survey) Plain() bool { return s.plain }

// Each is like the function Each, but reads a page ahead. With sifts, which says that visit
// will call FindSpecial on most keys, the Sieve may find out meanwhile that the database is Plain.
func (s *Sieve) Each(ctx context.Context, pattern string, sifts bool, visit func(names []string) error) error {
	defer func() { s.plain = false }()
	w, err := Begin(ctx, s.d, pattern)
	if err != nil {
		return err
	}
	var pages, matched int
	return w.eachAhead(ctx, s.work, func(names []string) (err error) {
		pages, matched = pages+1, matched+len(names)
		if sifts && pages == surveyAfter && matched > surveyAfter*page/2 && s.work.Pacer.Batch(maxBatch) == maxBatch {
			if s.plain, err = s.isPlain(ctx); err != nil {
				return err
			}
		}
		if s.plain && time.Since(s.confirmed) > confirmEvery {
			s.plain, s.confirmed = !slices.Contains(s.MayExist(ctx, firstSigns()), true), time.Now()
		}
		s.plain = s.plain && !slices.ContainsFunc(names, isWindowIndex)
		if len(names) == 0 {
			return nil
		}
		return visit(names)
	})
}

func (s *Sieve) isPlain(ctx context.Context) (bool, error) {
	if slices.Contains(s.MayExist(ctx, firstSigns()), true) {
		return false, nil
	}
	w, err := Begin(ctx, s.d, surveyPattern)
	if err != nil {
		return false, err
	}
	w.own, w.page = true, surveyPage
	for !w.Done() {
		var names []string
		err := s.work.Do(ctx, 0, func() (err error) {
			names, err = w.Next(ctx)
			return err
		})
		if err != nil || slices.ContainsFunc(names, keyname.IsOwn) || slices.ContainsFunc(names, isWindowIndex) {
			return false, err
		}
		state := w.Progress()
		state.Label = "looking for keys in parts"
		s.work.Show(state)
	}
	return true, nil
}

func isWindowIndex(name string) bool {
	if !strings.HasSuffix(name, ":windows") { // which is quicker to tell
		return false
	}
	_, ok := window.NameOf(name)
	return ok
}

// firstSigns returns the keys that are written before any key is split, or when a door starts.
func firstSigns() []string {
	names := []string{keyname.OwnPrefix + "clients"}
	for i := range uint32(keyname.IndexSets) {
		names = append(names, keyname.Index(i))
	}
	return names
}
