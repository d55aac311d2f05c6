package guard

import (
	"slices"
	"strconv"

	"github.com/keytamer-dev/keytamer/internal/redis/keyspec"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// write describes a command that stores something in its first key, or in each key if paired.
type write struct {
	arity int // the fewest words that it can have
	// values returns where its values start, and the distance between them. Nil if it has none.
	values func(args []string) (first, step int)
	single bool // there is one value, whatever follows it
	paired bool // each value follows its own key
	// elements says that each value, or else the command, may add an element to a collection.
	elements bool
	// reply is the kind of its reply, if a script would change that.
	reply resp.Kind
	// pieces says how the replies add up if it is sent in pieces: "sum", "last", or empty if it cannot be.
	pieces string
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
	for at < len(args) && keyspec.IsOneOf(args[at], "nx", "xx", "gt", "lt", "ch", "incr") {
		at++
	}
	return at
}

// afterFields is for HSETEX key [options] FIELDS n field value ...
func afterFields(args []string) (int, int) {
	if at := slices.IndexFunc(args[2:], func(arg string) bool { return keyspec.IsOneOf(arg, "fields") }); at >= 0 {
		return at + 5, 2
	}
	return len(args), 1
}

// streamValues is for XADD key [options] id field value ...
func streamValues(args []string) (int, int) {
	at := 2
	for at < len(args) && args[at] != "*" && (args[at] == "" || args[at][0] < '0' || args[at][0] > '9') {
		switch option := args[at]; {
		case keyspec.IsOneOf(option, "maxlen", "minid") && at+1 < len(args) && keyspec.IsOneOf(args[at+1], "~", "="), keyspec.IsOneOf(option, "idmp"):
			at += 3
		case keyspec.IsOneOf(option, "maxlen", "minid", "limit", "idmpauto"):
			at += 2
		default:
			at++
		}
	}
	return at + 2, 2
}

var writes = map[string]*write{
	"set":         {arity: 3, values: from(2, 1), single: true},
	"setnx":       {arity: 3, values: from(2, 1), single: true},
	"getset":      {arity: 3, values: from(2, 1), single: true},
	"append":      {arity: 3, values: from(2, 1), single: true},
	"setex":       {arity: 4, values: from(3, 1), single: true},
	"psetex":      {arity: 4, values: from(3, 1), single: true},
	"setrange":    {arity: 4, values: from(3, 1), single: true},
	"mset":        {arity: 3, paired: true, reply: resp.Simple},
	"msetnx":      {arity: 3, paired: true},
	"msetex":      {arity: 4, paired: true},
	"setbit":      {arity: 4},
	"pfadd":       {arity: 2},
	"incr":        {arity: 2, reply: resp.Int},
	"decr":        {arity: 2, reply: resp.Int},
	"incrby":      {arity: 3, reply: resp.Int},
	"decrby":      {arity: 3, reply: resp.Int},
	"incrbyfloat": {arity: 3},

	"hset":         {arity: 4, values: from(3, 2), elements: true, pieces: "sum"},
	"hmset":        {arity: 4, values: from(3, 2), elements: true, pieces: "last", reply: resp.Simple},
	"hsetnx":       {arity: 4, values: from(3, 2), elements: true},
	"hsetex":       {arity: 6, values: afterFields, elements: true},
	"hincrby":      {arity: 4, elements: true, reply: resp.Int},
	"hincrbyfloat": {arity: 4, elements: true},
	"sadd":         {arity: 3, values: from(2, 1), elements: true, pieces: "sum"},
	"zadd":         {arity: 4, values: afterOptions(2), elements: true, pieces: "sum", reply: resp.Double},
	"zincrby":      {arity: 4, values: from(3, 1), elements: true, reply: resp.Double},
	"geoadd":       {arity: 5, values: afterOptions(3), elements: true},
	"lpush":        {arity: 3, values: from(2, 1), elements: true, pieces: "last"},
	"rpush":        {arity: 3, values: from(2, 1), elements: true, pieces: "last"},
	"lpushx":       {arity: 3, values: from(2, 1), elements: true, pieces: "last"},
	"rpushx":       {arity: 3, values: from(2, 1), elements: true, pieces: "last"},
	"linsert":      {arity: 5, values: from(4, 1), elements: true},
	"lset":         {arity: 4, values: from(3, 1), reply: resp.Simple},
	"xadd":         {arity: 5, values: streamValues, elements: true},
}

// measure returns the size of the longest value that the command stores in
// the key at a position, and how many elements it may add there.
func (w *write) measure(name string, args []string, key int) (longest, elements int64) {
	switch {
	case len(args) < w.arity || w.paired && key+1 >= len(args):
		return 0, 0
	case w.paired:
		return int64(len(args[key+1])), 0
	case name == "setrange" && args[3] != "":
		offset, _ := strconv.ParseInt(args[2], 10, 40)
		return offset + int64(len(args[3])), 0
	case name == "setbit":
		offset, _ := strconv.ParseInt(args[2], 10, 40)
		return offset/8 + 1, 0
	case w.values != nil:
		first, step := w.values(args)
		for at := first; at < len(args) && (!w.single || at == first); at += step {
			longest, elements = max(longest, int64(len(args[at]))), elements+1
		}
	}
	if !w.elements {
		return longest, 0
	}
	if w.values == nil || name == "xadd" {
		elements = 1
	}
	return longest, elements
}
