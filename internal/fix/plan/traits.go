package plan

import (
	"strconv"
	"strings"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form/stamp"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
)

// nearEnd is how many elements from one end of a key a read may reach, and still count as of that end.
const nearEnd = 1000

// trait is what a command tells about the use of its key.
type trait int

const (
	uses trait = iota // it is about the key's content, and so more than monitoring would send
	byElement
	whole
	pageable // it is a long read outside a script and a transaction; only a listener can tell
	traverses
	ordered
	atomic
	cacheable
	fewBits // it touches a few bytes of a bitmap or a HyperLogLog
	pops    // it takes elements from one end, as a consumer does
	removes // it removes members of a sorted set
	addsToScore
	// A read is of the head of a list or the lowest scores, of the tail, the highest scores or the latest entries, or neither.
	readsLow
	readsHigh
	readsAnywhere
	traits
)

// traitsOf returns what a call tells. A call of which only the name is known has no other arguments.
func traitsOf(args []string) (found []trait) {
	spec := command.Lookup(args[0])
	all := spec.ReadsWhole(args)
	content := spec.Type != "" && spec.Name != command.VerbsByType[spec.Type].Length && spec.Name != "xinfo" || spec.Has(command.ReadsAll)
	for t, has := range [traits]bool{
		uses:        content || spec.Has(command.Script) || spec.Name == "",
		byElement:   spec.Has(command.ReadsPart) && !all,
		whole:       spec.Has(command.ReadsAll) || all,
		traverses:   spec.Has(command.Traverses) || all,
		ordered:     spec.Has(command.Ordered) || spec.Has(command.Range) && all,
		atomic:      spec.Has(command.Script) || spec.Name == "multi" || spec.Name == "watch",
		cacheable:   spec.Has(command.Shareable),
		fewBits:     command.IsOneOf(spec.Name, "setbit", "getbit", "bitfield", "bitfield_ro", "pfadd", "pfcount"),
		pops:        takesFromEnd(spec.Name, args),
		removes:     strings.HasPrefix(spec.Name, "zrem"),
		addsToScore: spec.Name == "zincrby" || spec.Name == "zadd" && command.HasOption(args, 2, "incr"),
	} {
		if has {
			found = append(found, trait(t))
		}
	}
	if content && !spec.Writes() {
		found = append(found, endRead(spec.Name, args))
	}
	return found
}

// indexes returns the two numbers after a call's key.
func indexes(args []string) (start, stop int64, ok bool) {
	if len(args) < 4 {
		return 0, 0, false
	}
	start, startErr := strconv.ParseInt(args[2], 10, 64)
	stop, stopErr := strconv.ParseInt(args[3], 10, 64)
	return start, stop, startErr == nil && stopErr == nil
}

// takesFromEnd tells a trim that takes so many elements, which consumes them, from one that keeps so many, which caps the key.
func takesFromEnd(name string, args []string) bool {
	start, stop, ok := indexes(args)
	switch name {
	case "ltrim":
		return ok && (start > 0 && stop == -1 || start == 0 && stop < -1)
	case "zremrangebyrank":
		return ok && (start == 0 && stop >= 0 || start < 0 && stop == -1)
	}
	return strings.Contains(name, "pop") || name == "lmove" || name == "blmove"
}

// endRead returns which end of its key a read stays at. Where that is not plain, it is readsAnywhere.
func endRead(name string, args []string) trait {
	if len(args) < 4 {
		return readsAnywhere
	}
	reversed := strings.Contains(name, "rev") || name == "zrange" && command.HasOption(args, 4, "rev")
	near, far := readsLow, readsHigh
	if reversed {
		near, far = far, near
	}
	switch start, stop, byIndex := indexes(args); {
	case name == "xread" && (args[len(args)-1] == "$" || recent(args[len(args)-1])):
		return readsHigh
	case name == "xrevrange" || name == "xrange" || strings.HasSuffix(name, "byscore") || name == "zrange" && command.HasOption(args, 4, "byscore"):
		return endOfRange(args, reversed)
	case !byIndex || !command.IsOneOf(name, "lrange", "zrange", "zrevrange"):
	case start >= 0 && stop >= 0 && stop < nearEnd:
		return near
	case start < 0 && stop < 0 && start >= -nearEnd:
		return far
	}
	return readsAnywhere
}

// endOfRange is endRead for a range of scores or ids.
func endOfRange(args []string, reversed bool) trait {
	from, to := args[2], args[3]
	limited := command.HasOption(args, 4, "limit", "count")
	switch {
	case reversed && (recent(to) || limited && (command.IsOneOf(from, "+inf", "inf", "+") || recent(from))), !reversed && recent(from):
		return readsHigh
	case !reversed && command.IsOneOf(from, "-inf", "-", "0"):
		return readsLow
	}
	return readsAnywhere
}

// recent reports whether a score or an id is a time that is not cold yet.
func recent(bound string) bool {
	ms, _, _ := strings.Cut(strings.TrimPrefix(bound, "("), "-")
	at, ok := stamp.Time(ms, time.UTC)
	return ok && time.Since(at) < time.Duration(coldAge)
}
