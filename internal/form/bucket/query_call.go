package bucket

import (
	"math/bits"
	"slices"
	"strconv"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/page"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// MaxBucketsInTransaction is the most buckets of a key of which a transaction may read ranges, ranks, random picks or all elements.
const MaxBucketsInTransaction = 1024

var transactionScript = upstream.LoadScript(lua, "common header ties key merge draw transaction", page.NameOrder, form.ExpirySource, form.PlainSource,
	source("prelude"), "local function op(KEYS, ARGV, now)\n", source("op"), "end\n")

func source(name string) string {
	text, _ := lua.ReadFile("lua/" + name + ".lua") // it is embedded
	return string(text)
}

// program is the call of transaction.lua for some queries on a key that is Together. The top of key.lua describes its keys and arguments.
type program struct {
	anchor *Anchor
	lanes  []Lane // the owners
	places []byte
	// buckets has the keys of those that the call declares, and numbers their places among them, from 1.
	buckets []string
	numbers map[[2]int]int

	needs    need
	sweeps   int // how many queries ask every bucket
	writes   bool
	commands []string
}

func newProgram(a *Anchor, owners Owners) *program {
	p := &program{anchor: a, numbers: map[[2]int]int{}}
	for number := range a.Lanes {
		lane := owners.Lane(a, number)
		p.lanes = append(p.lanes, lane)
		if lane.layout().Whole() {
			p.declare(lane, 0)
		}
	}
	return p
}

// declare returns the number of a lane's i-th bucket.
func (p *program) declare(lane Lane, i int) int {
	place := [2]int{lane.Number, i}
	if p.numbers[place] == 0 {
		p.buckets, p.places = append(p.buckets, lane.Bucket(i)), append(p.places, byte(lane.Number+1), byte(i>>8), byte(i))
		p.numbers[place] = len(p.buckets)
	}
	return p.numbers[place]
}

// add appends a query. The words are the application's command, if it may have to run on an ordinary key.
func (p *program) add(q query, words []string) {
	args := q.args
	for i := range q.steps {
		step := &q.steps[i]
		place := p.anchor.placeStep(step)
		lane := p.lanes[p.anchor.LaneOf(place)]
		header := []byte{byte(step.Effect), byte(len(step.Args)), byte(step.Element + 1)}
		args = append(append(args, strconv.Itoa(p.declare(lane, lane.Index(place))), string(header), step.Verb), step.Args...)
	}
	p.needs = max(p.needs, q.needs)
	if q.needs == allBuckets {
		p.sweeps++
	}
	p.commands = append(append(append(p.commands, q.function, strconv.Itoa(len(args)), strconv.Itoa(len(words))), args...), words...)
}

// ownedBuckets returns how many buckets the owners have, with the whole one once for each of its lanes.
func (p *program) ownedBuckets() (n int) {
	for _, lane := range p.lanes {
		n += lane.Len()
	}
	return n
}

// followingSide returns the whole layout's side, if that owns some lanes and follows the others.
func (p *program) followingSide() (side Side, follows bool) {
	whole := slices.IndexFunc(p.lanes, func(l Lane) bool { return l.layout().Whole() })
	if whole < 0 {
		return Old, false
	}
	return p.lanes[whole].Side, slices.ContainsFunc(p.lanes, func(l Lane) bool { return !l.layout().Whole() })
}

// call returns the call. Its queries may read or remove so many elements.
func (p *program) call(limit int) *upstream.Call {
	a := p.anchor
	_, follows := p.followingSide()
	declaresAll := p.needs == allBuckets || p.needs == counters && follows && p.ownedBuckets() <= MaxBucketsInTransaction
	keys, owners := []string{a.Key}, make([]byte, a.Lanes)
	for number, lane := range p.lanes {
		keys, owners[number] = append(keys, lane.Control()), lane.dealsInto()
		for i := 0; declaresAll && i < lane.Len(); i++ {
			p.declare(lane, i)
		}
	}
	if a.Moving() {
		for _, lane := range p.lanes {
			keys = append(keys, lane.Journal())
		}
		for _, lane := range p.lanes {
			keys = append(keys, lane.Other().Control())
		}
	}
	var flags []byte
	for i, set := range []bool{a.Moving(), len(a.Groups) > 0, p.writes, p.needs > namedElements} {
		if set {
			flags = append(flags, "mgwv"[i])
		}
	}
	call := transactionScript.Call(append(keys, p.buckets...), a.ID, a.body, a.Type, string(flags), string(owners), string(p.places), seed(), limit, p.commands)
	call.Write, call.Commits = p.writes, true
	return call
}

// dealsInto returns the lane's byte for key.lua.
func (l Lane) dealsInto() byte {
	groups := l.Anchor.Groups
	switch {
	case l.layout().Whole():
		return 255
	case l.Number > 0 && l.Number <= len(groups) && len(groups[l.Number-1].Prefixes) == 0:
		return 0
	}
	return byte(bits.TrailingZeros(uint(l.Len())))
}

// refusal reads a reply of the call that has another code than OK.
func (p *program) refusal(r result) Outcome {
	out := Outcome{Status: r.Status, Lane: p.lanes[r.values[0].Int-1]}
	switch r.Status {
	case NotOwner:
		out.seq, out.server = r.values[1].Int, r.values[2].Str
	case Unsure:
		out.bucket = int(r.values[1].Int)
	}
	return out
}
