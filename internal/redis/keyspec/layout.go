package keyspec

import (
	"cmp"
	"maps"
	"slices"
)

// Layout says where the keys of some commands may be, for code that cannot call Append: from First to Last, which
// counts from the end if negative, and then as many as the argument at Count says. A zero means none, or a Step of 1.
type Layout struct {
	Names                    []string
	First, Last, Step, Count int
}

// Layouts returns the layouts of all commands but those with one key, first, always in the same order.
// Where a keyword says which arguments are keys, it has them all.
func Layouts() (all []Layout) {
	bySpec := map[*spec][]string{}
	for _, name := range slices.Sorted(maps.Keys(specs)) {
		bySpec[specs[name]] = append(bySpec[specs[name]], name)
	}
	for s, names := range bySpec {
		l := Layout{names, s.first, s.last, s.step, s.count}
		if s.streams || s.options > 0 {
			l.First, l.Last = 1, -1
		}
		all = append(all, l)
	}
	slices.SortFunc(all, func(a, b Layout) int { return cmp.Compare(a.Names[0], b.Names[0]) })
	return all
}
