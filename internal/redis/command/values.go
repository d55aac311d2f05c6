package command

import (
	"slices"
	"strconv"
)

// Values describes what a write stores in its first key, or in each key if Paired.
type Values struct {
	// At returns where the values start, and the distance between them. It is nil if there are none.
	At func(args []string) (first, step int)
	// Paired says that each value follows its own key.
	Paired bool
	// Pieces says how the replies add up if a long call is sent in pieces. It is empty if it cannot be.
	Pieces Pieces

	elements bool // each value, or else the command, may add an element to a collection
}

// Pieces is how the replies to the pieces of a call make its reply.
type Pieces string

// The replies are added up, or the last one counts.
const (
	Sum  Pieces = "sum"
	Last Pieces = "last"
)

var noValue, paired = &Values{}, &Values{Paired: true}

// oneAt is for one value, whatever follows it.
func oneAt(position int) *Values {
	return &Values{At: func(args []string) (int, int) { return position, len(args) }}
}

func elements(at func([]string) (int, int), pieces Pieces) *Values {
	return &Values{At: at, Pieces: pieces, elements: true}
}

func from(first, step int) func([]string) (int, int) {
	return func([]string) (int, int) { return first, step }
}

// afterOptions is for values in groups that follow the key and some flags. The value is the last of a group.
func afterOptions(width int) func([]string) (int, int) {
	return func(args []string) (int, int) { return skipFlags(args) + width - 1, width }
}

func skipFlags(args []string) int {
	at := 2
	for at < len(args) && IsOneOf(args[at], "nx", "xx", "gt", "lt", "ch", "incr") {
		at++
	}
	return at
}

// afterFields is for HSETEX key [options] FIELDS n field value ...
func afterFields(args []string) (int, int) {
	if at := slices.IndexFunc(args[2:], func(arg string) bool { return IsOneOf(arg, "fields") }); at >= 0 {
		return at + 5, 2
	}
	return len(args), 1
}

// streamValues is for XADD key [options] id field value ...
func streamValues(args []string) (int, int) {
	at := 2
	for at < len(args) && args[at] != "*" && (args[at] == "" || args[at][0] < '0' || args[at][0] > '9') {
		switch option := args[at]; {
		case IsOneOf(option, "maxlen", "minid") && at+1 < len(args) && IsOneOf(args[at+1], "~", "="), IsOneOf(option, "idmp"):
			at += 3
		case IsOneOf(option, "maxlen", "minid", "limit", "idmpauto"):
			at += 2
		default:
			at++
		}
	}
	return at + 2, 2
}

// Measure returns the size of the longest value that a call stores in the key at a
// position, and how many elements it may add there. The command must have Values.
func (s *Spec) Measure(args []string, key int) (longest, elements int64) {
	v := s.Values
	switch {
	case !s.Fits(len(args)) || v.Paired && key+1 >= len(args):
		return 0, 0
	case v.Paired:
		return int64(len(args[key+1])), 0
	case s.Name == "setrange" && args[3] != "":
		offset, _ := strconv.ParseInt(args[2], 10, 40)
		return offset + int64(len(args[3])), 0
	case s.Name == "setbit":
		offset, _ := strconv.ParseInt(args[2], 10, 40)
		return offset/8 + 1, 0
	case v.At != nil:
		first, step := v.At(args)
		for at := first; at < len(args); at += step {
			longest, elements = max(longest, int64(len(args[at]))), elements+1
		}
	}
	if !v.elements {
		return longest, 0
	}
	if v.At == nil || s.Name == "xadd" {
		elements = 1
	}
	return longest, elements
}
