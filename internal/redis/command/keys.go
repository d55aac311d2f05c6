package command

import (
	"slices"
	"strconv"
	"strings"
)

// layout says where a command's keys are: a run from first to last, which counts from the end if negative,
// then as many as the argument at count says, then the one after the last STORE among the options.
type layout struct {
	first, last, step int
	count             int
	options           int  // where the options begin that may name a destination
	streams           bool // half of what follows STREAMS
}

var (
	none             = &layout{}
	all              = &layout{first: 1, last: -1}
	allButLast       = &layout{first: 1, last: -2}
	pairs            = &layout{first: 1, last: -1, step: 2}
	two              = &layout{first: 1, last: 2}
	second           = &layout{first: 2, last: 2}
	fromSecond       = &layout{first: 2, last: -1}
	fromThird        = &layout{first: 3, last: -1} // more than MIGRATE's keys, which follow KEYS if there are several
	countedPairs     = &layout{count: 1, step: 2}
	firstThenCounted = &layout{first: 1, last: 1, count: 2}
	streams          = &layout{streams: true}
)

func countedAt(position int) *layout { return &layout{count: position} }

func storeAfter(options int) *layout { return &layout{first: 1, last: 1, options: options} }

// StoresByOption reports whether the command's second key is one that its STORE option replaces.
func (s *Spec) StoresByOption() bool { return s.keys != nil && s.keys.options > 0 }

// AppendKeys appends the positions of a call's keys to dst. The call has n words, which word returns.
func (s *Spec) AppendKeys(dst []int, n int, word func(int) string) []int {
	l := s.keys
	if l == nil {
		if n > 1 {
			dst = append(dst, 1)
		}
		return dst
	}
	run := func(first, last int) {
		for i := first; i <= min(last, n-1); i += max(l.step, 1) {
			dst = append(dst, i)
		}
	}
	switch {
	case l.last > 0:
		run(l.first, l.last)
	case l.last < 0:
		run(l.first, n+l.last)
	}
	if l.count > 0 && l.count < n {
		keys, _ := strconv.Atoi(word(l.count))
		run(l.count+1, l.count+min(keys, n)*max(l.step, 1))
	}
	for i := 1; l.streams && i < n-1; i++ {
		if strings.EqualFold(word(i), "streams") && (s.Name == "xread" || i > 3) {
			run(i+1, i+(n-1-i)/2)
			break
		}
	}
	if at := destination(l.options, n, word); at > 0 {
		dst = append(dst, at)
	}
	return dst
}

// destination returns the position of the key that the options from first on store in, or 0.
func destination(first, n int, word func(int) string) (at int) {
	for i := first; first > 0 && i < n-1; i++ {
		switch option := word(i); {
		case IsOneOf(option, "store", "storedist"):
			i++
			at = i
		case IsOneOf(option, "by", "get"): // a pattern follows, which may be any word
			i++
		}
	}
	return at
}

// KeysOf returns the positions of the keys in a call.
func KeysOf(args []string) []int {
	if len(args) == 0 {
		return nil
	}
	return Lookup(args[0]).AppendKeys(nil, len(args), func(i int) string { return args[i] })
}

// Layout says where the keys of some commands may be, for code that cannot call AppendKeys: from First to Last, which
// counts from the end if negative, and then as many as the argument at Count says. A zero means none, or a Step of 1.
type Layout struct {
	Names                    []string
	First, Last, Step, Count int
}

// Layouts returns the layouts of all commands but those with one key, first, always in the same order.
// Where a keyword says which arguments are keys, it has them all.
func Layouts() (layouts []Layout) {
	var seen []layout
	for _, spec := range All() {
		if spec.keys == nil {
			continue
		}
		l := *spec.keys
		if l.streams || l.options > 0 {
			l = *all
		}
		if !slices.Contains(seen, l) {
			seen, layouts = append(seen, l), append(layouts, Layout{nil, l.first, l.last, l.step, l.count})
		}
		at := slices.Index(seen, l)
		layouts[at].Names = append(layouts[at].Names, spec.Name)
	}
	return layouts
}
