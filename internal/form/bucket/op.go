package bucket

import (
	"slices"

	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// Effect is what a step does to the number of elements. The values are as in op.lua.
type Effect byte

// The effects.
const (
	Reads   Effect = iota
	Adds           // its reply is how many it added
	Removes        // its reply is how many it removed
	MayAdd         // its reply does not tell
)

// Step is a command on one element.
type Step struct {
	Verb    string   // in upper case
	Args    []string // without the key
	Element int      // the element's index in Args
	Effect  Effect
	Hash    uint32 // of the element

	ifUnchanged bool // see RemoveUnchanged
}

// Deadline is what a caller counts on. An Op is refused as Stale if a control key says otherwise. The values are as in op.lua.
type Deadline byte

// What a caller may count on.
const (
	AnyDeadline Deadline = iota
	NoDeadline
	SomeDeadline
)

// Owners is a belief about who owns what: bit n is set if the new side owns lane n.
type Owners uint64

// Planned returns the owners that the anchor asks for.
func (a *Anchor) Planned() Owners { return 1<<a.LanesOnNew() - 1 }

// allOn returns the belief that one side owns every lane.
func (a *Anchor) allOn(side Side) Owners { return 1<<(a.Lanes*int(side)) - 1 }

// Lane returns a lane on the side that is believed to own it.
func (o Owners) Lane(a *Anchor, number int) Lane { return Lane{a, Side(o >> number & 1), number} }

// Op is one script call that runs steps in order, all or none.
type Op struct {
	Call  *upstream.Call
	lanes []Lane
	steps []Step

	oneForAll bool // one control key speaks for all
}

// Outcome is the reply to an Op.
type Outcome struct {
	Status
	// Lane is the one that refused.
	Lane Lane
	// Replies has one for each step. HINCRBY gives a number beyond 2^53 as a Bulk.
	Replies []resp.Value
	// Emptied says that the key has a deadline and may be empty now.
	Emptied bool

	seq    int64  // if it is NotOwner, the lane's number
	server string // and the server on which it is confirmed
	bucket int    // if it is Unsure, which of the lane's buckets
}

// NewOp returns the call for up to Batch steps whose lanes share a slot.
func NewOp(a *Anchor, owners Owners, steps []Step, deadline Deadline) Op {
	return newOp(a, owners, steps, deadline, !a.Together())
}

// newOp is NewOp for a caller that says whether the script must check each lane, even of a key at rest. Checking one is refused
// as Stale during dual write, and a failover can leave that on under the resting anchor of a spread key.
func newOp(a *Anchor, owners Owners, steps []Step, deadline Deadline, eachLane bool) Op {
	script := opScript
	if steps[0].ifUnchanged {
		script = unchangedScript
	}
	op := Op{lanes: make([]Lane, 0, min(len(steps), a.Lanes))}
	var named uint64
	for i := range steps {
		if number := a.LaneOf(a.placeStep(&steps[i])); named>>number&1 == 0 {
			op.lanes, named = append(op.lanes, owners.Lane(a, number)), named|1<<number
		}
	}
	op.oneForAll = !eachLane && script == opScript && len(op.lanes) > 1 && !a.Moving() && !a.Timed()
	op.build(script, steps, deadline, nil, nil)
	return op
}

// build makes the call. The top of op.lua describes its keys and the bytes of its headers.
func (op *Op) build(script upstream.Script, steps []Step, deadline Deadline, lastKeys, firstArgs []string) {
	a := op.lanes[0].Anchor
	writes := slices.ContainsFunc(steps, func(step Step) bool { return step.Effect != Reads })
	var fewKeys, fewArgs [64]string // the call copies them, so a short script's need not be on the heap
	keys := slices.Grow(fewKeys[:0], 2*len(op.lanes)+len(steps)+len(lastKeys)+2)
	var laneAt [MaxLanes]uint8 // for each lane's number, its index in op.lanes
	for l, lane := range op.lanes {
		keys, laneAt[lane.Number] = append(keys, lane.Control()), uint8(l)
	}
	for i := 0; i < len(op.lanes) && writes && !op.oneForAll; i++ {
		keys = append(keys, op.lanes[i].Journal())
	}
	wholeBitsKey := 0 // as an index in KEYS
	if l := slices.IndexFunc(op.lanes, func(l Lane) bool { return l.layout().Whole() }); l >= 0 {
		keys = append(keys, op.lanes[l].emptyBitsKey())
		wholeBitsKey = len(keys)
	}
	beforeBuckets := len(keys)
	args := append(slices.Grow(fewArgs[:1], len(firstArgs)+4*len(steps)), firstArgs...)
	head := [7]byte{byte(len(op.lanes)), 0, byte(deadline), byte(len(args) + 1), byte(beforeBuckets)}
	if writes {
		head[1] = 1
	}
	if op.oneForAll {
		head[6] = 1
	}
	names := newBucketNames(a, len(steps))
	for i := range steps {
		step := &steps[i]
		place := a.placeStep(step)
		l := int(laneAt[a.LaneOf(place)])
		lane, bitsKey := op.lanes[l], l+1
		index := lane.Index(place)
		if bucket := names.of(lane, index); bucket != keys[len(keys)-1] {
			keys = append(keys, bucket)
		}
		if lane.ttl() > 0 { // a group with a TTL may vanish
			bitsKey = 0
		} else if lane.layout().Whole() {
			bitsKey = wholeBitsKey
		}
		header := [...]byte{byte(l + 1), byte(len(keys) - beforeBuckets), byte(step.Effect), byte(len(step.Args)), byte(step.Element + 1),
			byte(bitsKey), byte(index % Batch)}
		args = append(append(args, string(header[:])+lane.counter(index), step.Verb), step.Args...)
	}
	head[5] = byte(len(keys) - beforeBuckets)
	if op.lanes[0].layout().Spread {
		args[0] = string(head[:])
	} else {
		args[0], keys = string(head[:])+a.ID, append(keys, a.Key)
	}
	op.steps = steps
	op.Call = script.CallWords(append(keys, lastKeys...), args)
	op.Call.Write = writes
}

// Outcome reads the reply, once the call has been sent with upstream.Run.
func (op Op) Outcome() (Outcome, error) {
	r, err := resultOf(op.Call)
	switch {
	case err != nil:
		return Outcome{}, err
	case r.Status == OK:
		return Outcome{Emptied: r.values[0].Int == 1, Replies: r.values[1:]}, nil
	}
	out := Outcome{Status: r.Status, Lane: op.lanes[r.values[0].Int-1]}
	switch r.Status {
	case NotOwner:
		out.seq, out.server = r.values[1].Int, r.values[2].Str
	case Unsure:
		out.bucket = out.Lane.Index(out.Lane.Anchor.placeStep(&op.steps[r.values[1].Int-1]))
	}
	return out, nil
}
