package plan

import (
	"math"
	"strconv"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/redis/command"
)

// The model gives a server's CPU time for one call, with the reading of the request and the writing of the reply, in the microseconds
// of a server on which the least call takes plainCall. Its figures are fitted to what "go run ./bench model" measures: INFO cpu around
// calls that one client sends one after another, on an ordinary key and through the hook on a split one. That suite holds each against
// the model. Callers that pipeline or share scripts cost less.

// work is a kind of call that has one price.
type work int

const (
	elementRead work = iota
	elementWrite
	length
	onKey // such as EXPIRE
	rank
	shortRange
	deepRange // a short one past deepFrom members
	longRange
	wholeRead
	scanPage
	pick // a pop, a random pick or a removal by order, from buckets
	listEnd
	listRange
	listSearch
	works
)

const (
	deepFrom, longFrom = 96, 256
	// unknownCount stands for the elements of a range by score without a LIMIT, since MONITOR shows no reply.
	unknownCount = 10
	// everything stands for all of a key's elements.
	everything = -1
	// plainCall is about what the least call costs.
	plainCall = 8.0
)

// price is a sum of terms.
type price struct{ call, slot, bucket, element float64 }

// prices has those on an ordinary key, and on one in parts.
var prices = [works]struct{ before, after price }{
	elementRead:  {price{call: plainCall, element: 0.8}, price{call: 26, element: 2}},
	elementWrite: {price{call: plainCall, element: 1}, price{call: 30, element: 4}},
	length:       {price{call: plainCall}, price{slot: 40}},
	onKey:        {price{call: plainCall}, price{call: 50}},
	rank:         {price{call: 9}, price{slot: 35, bucket: 4}},
	shortRange:   {price{call: 9, element: 0.1}, price{slot: 35, bucket: 6.5, element: 1.4}},
	deepRange:    {price{call: 10, element: 0.1}, price{slot: 100, bucket: 20, element: 1.4}},
	longRange:    {price{call: 10, element: 0.16}, price{slot: 150, bucket: 15, element: 0.5}},
	wholeRead:    {price{call: 10, element: 0.3}, price{slot: 100, bucket: 3, element: 0.3}},
	scanPage:     {price{call: 10, element: 0.4}, price{call: 50, element: 0.9}},
	pick:         {price{call: 10, element: 0.5}, price{call: 50, slot: 100, element: 5}},
	listEnd:      {price{call: plainCall, element: 0.3}, price{call: 48, element: 0.5}},
	listRange:    {price{call: 9, element: 0.04}, price{call: 40, element: 0.26}},
	listSearch:   {price{call: 10, element: 0.013}, price{call: 50, element: 0.03}},
}

// Parts is what the cost of a call on a key in parts depends on. A list has no buckets, and one slot.
type Parts struct {
	Elements       int64
	Buckets, Slots int
}

// Estimate returns the microseconds of a server's CPU that a call takes on an ordinary key, and that it takes all servers on one in parts.
func Estimate(args []string, parts Parts) (before, after float64) {
	kind, elements := workOf(args)
	return parts.estimate(kind, float64(elements))
}

func (p Parts) estimate(kind work, elements float64) (before, after float64) {
	if elements == everything || elements > float64(p.Elements) {
		elements = float64(p.Elements)
	}
	sum := func(of price) float64 {
		return of.call + of.slot*float64(p.Slots) + of.bucket*float64(p.Buckets) + of.element*elements
	}
	return sum(prices[kind].before), sum(prices[kind].after)
}

// NaturalSlowdown returns how many times longer a command's callers may wait after a healthy split, beyond what a script adds to any
// command. One that asks every bucket takes several round trips while the key is moved, and one that needs their order merges them too.
func NaturalSlowdown(name string) int {
	switch kind, _ := workOf([]string{name}); {
	case kind == elementRead || kind == elementWrite:
		return 1
	case kind != length && kind != scanPage && command.Lookup(name).Type == "zset":
		return 10
	}
	return 3
}

// workOf returns the kind of a call, and how many elements it is about.
func workOf(args []string) (kind work, elements int64) {
	spec := command.Lookup(args[0])
	words := int64(max(len(args)-2, 1))
	switch name := spec.Name; {
	case spec.Type == "list":
		return workOnList(name, args)
	case spec.Type == "" && !spec.Has(command.ReadsAll):
		return onKey, 0
	case name == command.VerbsByType[spec.Type].Length:
		return length, 0
	case name == command.VerbsByType[spec.Type].Scan:
		return scanPage, min(numberAfter(args, "count", 1, 10), longFrom)
	case strings.Contains(name, "pop") || strings.Contains(name, "rand"):
		return pick, max(1, abs(numberAt(args, 2, 1)))
	case strings.HasPrefix(name, "zremrange"):
		return pick, 1
	case strings.HasSuffix(name, "rank") || strings.HasSuffix(name, "count"):
		return rank, 0
	case strings.HasPrefix(name, "zr") && strings.Contains(name, "range"):
		return workOfRange(args)
	case spec.Has(command.ReadsAll) || spec.ReadsWhole(args):
		return wholeRead, everything
	case !spec.Writes():
		return elementRead, words
	case spec.Type == "set" || name == "hdel" || name == "zrem":
		return elementWrite, words
	}
	return elementWrite, max(1, words/2)
}

func workOnList(name string, args []string) (kind work, elements int64) {
	switch name {
	case "lrange":
		_, count := ranksOf(args)
		return listRange, count
	case "lrem", "lpos", "linsert": // how far they search is not seen, so this is the most
		return listSearch, everything
	case "lpush", "rpush", "lpushx", "rpushx":
		return listEnd, int64(max(len(args)-2, 1))
	}
	return listEnd, 1
}

func workOfRange(args []string) (kind work, elements int64) {
	offset, count := numberAfter(args, "limit", 1, 0), numberAfter(args, "limit", 2, everything)
	switch {
	case command.IsOneOf(args[0], "zrange", "zrevrange") && !command.HasOption(args, 4, "byscore", "bylex"):
		offset, count = ranksOf(args)
	case count < 0 && !command.Lookup(args[0]).ReadsWhole(args):
		count = unknownCount
	}
	switch {
	case count < 0:
		return longRange, everything
	case count > longFrom:
		return longRange, count
	case offset > deepFrom:
		return deepRange, count
	}
	return shortRange, count
}

// ranksOf returns how far from its end of the key a range by rank lies, and how many elements it has at most.
func ranksOf(args []string) (offset, count int64) {
	start, stop, ok := indexes(args)
	start, stop = max(start, math.MinInt32), min(stop, math.MaxInt32)
	switch {
	case !ok:
		return 0, unknownCount
	case start >= 0 && stop < 0:
		return start, everything
	case start < 0 && stop >= 0:
		return 0, -start
	}
	return min(abs(start), abs(stop)), max(0, stop-start+1)
}

func abs(n int64) int64 { return max(n, -n) }

// numberAt returns an argument, or otherwise if that is missing or no number.
func numberAt(args []string, at int, otherwise int64) int64 {
	if at >= len(args) {
		return otherwise
	}
	n, err := strconv.ParseInt(args[at], 10, 32)
	if err != nil {
		return otherwise
	}
	return n
}

// numberAfter is numberAt for the argument so many places after an option.
func numberAfter(args []string, option string, places int, otherwise int64) int64 {
	for i := 3; i < len(args); i++ {
		if strings.EqualFold(args[i], option) {
			return numberAt(args, i+places, otherwise)
		}
	}
	return otherwise
}
