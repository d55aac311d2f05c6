package bucket

import (
	"slices"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/slab"
)

// parcel is those steps of one caller's wave that lie in one slot. It is sent by itself, or with other callers' parcels.
type parcel struct {
	route    *route
	owners   Owners
	side     Side // of its first step
	slot     *slotSharing
	steps    []Step
	tasks    []int // indexes in keyWork.tasks
	deadline Deadline
	plain    bool // it may go as plain reads
	eachLane bool // its script must check every lane; see newOp
	seat     form.Seat[parcel]

	// Only the steps that have a reply have run. After an error any may have.
	out  Outcome
	err  error
	took time.Duration
}

// slotSharing is how the callers of one slot of a split key share round trips. Reads go apart, so that they can do without a script.
type slotSharing struct{ plain, scripted form.Sharing[parcel] }

// slots has the slotSharing of each lane, on each side. It is nil for a side whose lanes all lie in the key's own slot.
type slots struct {
	home   slotSharing
	spread [2][]*slotSharing
	turn   chan struct{} // full while a removal has its turn; see awaitTurn
}

func newSlots(a *Anchor) *slots {
	s := &slots{turn: make(chan struct{}, 1)}
	for _, side := range a.Sides() {
		layout := a.Layout(side)
		for lane := 0; layout.Spread && lane < a.Lanes; lane++ {
			if first := slices.Index(layout.Tags, layout.Tags[lane]); first < lane {
				s.spread[side] = append(s.spread[side], s.spread[side][first])
			} else {
				s.spread[side] = append(s.spread[side], new(slotSharing))
			}
		}
	}
	return s
}

func (s *slots) of(lane Lane) *slotSharing {
	if lanes := s.spread[lane.Side]; lanes != nil {
		return lanes[lane.Number]
	}
	return &s.home
}

// size returns how much of a shared trip the parcel takes.
func (p *parcel) size() int {
	bytes := len(p.steps) * int(p.route.replyBytes.Load())
	for i := range p.steps {
		for _, arg := range p.steps[i].Args {
			bytes += len(arg)
		}
	}
	return form.SizeOf(len(p.steps), bytes)
}

// join takes a seat among the other callers of the parcel's slot.
func (p *parcel) join(c *form.Client) {
	sharing := &p.slot.scripted
	if p.plain {
		sharing = &p.slot.plain
	}
	p.seat = sharing.Join(c, p, p.size(), sendShared)
}

// sendShared sends several callers' parcels of one slot as one. After a refusal each caller goes on alone, and so learns what it has to do.
func sendShared(c *form.Client, parcels []*parcel) {
	last, n := parcels[len(parcels)-1], 0
	for _, p := range parcels {
		n += len(p.steps)
	}
	steps := stepSlabs.Get(n)
	defer steps.Free()
	all := parcel{route: last.route, owners: last.owners, plain: last.plain, steps: steps.Items[:0]}
	if !last.route.anchor.Together() { // the callers may differ on which other lanes are in this slot
		all.owners = last.route.anchor.allOn(last.side)
	}
	for _, p := range parcels {
		all.steps, all.deadline = append(all.steps, p.steps...), max(all.deadline, p.deadline)
	}
	sent := all.prepare()
	began := time.Now()
	upstream.Run(c.Ctx, c.Conn, sent.calls...)
	took := time.Since(began)
	out, err := sent.outcome()
	for _, p := range parcels {
		p.err, p.took = err, took
		if len(out.Replies) > 0 {
			p.out = Outcome{Emptied: out.Emptied && slices.ContainsFunc(p.steps, removes), Replies: sent.proven(out.Replies[:len(p.steps)])}
			out.Replies = out.Replies[len(p.steps):]
		}
	}
}

func removes(step Step) bool { return step.Effect == Removes }

// shipment is the calls for a parcel: one script, or plain reads.
type shipment struct {
	route *route
	op    Op // it has no Call if the reads are plain
	reads bool
	calls []*upstream.Call
	plain *slab.Slab[upstream.Call]
}

var (
	callSlabs slab.Pool[upstream.Call]
	stepSlabs slab.Pool[Step]
)

func (p *parcel) prepare() shipment {
	rt := p.route
	if p.plain && len(p.steps) >= minPlainReads {
		reads := callSlabs.Get(len(p.steps))
		return shipment{route: rt, reads: true, calls: plainReads(rt.anchor, p.steps, reads.Items), plain: reads}
	}
	op := newOp(rt.anchor, p.owners, p.steps, p.deadline, p.eachLane)
	return shipment{route: rt, op: op, reads: !op.Call.Write, calls: []*upstream.Call{op.Call}}
}

// outcome reads the replies. It has one for each step, or none.
func (s shipment) outcome() (out Outcome, err error) {
	if s.op.Call != nil {
		out, err = s.op.Outcome()
	} else {
		out.Replies, err = plainReplies(s.calls)
		s.plain.Free()
	}
	if s.reads && err == nil && out.Status == OK {
		s.route.noteReads(out.Replies)
	}
	return out, err
}

// proven returns those of one caller's replies that it may use: all of a script's, and of plain reads those before the first miss.
func (s shipment) proven(replies []resp.Value) []resp.Value {
	for i := 0; s.op.Call == nil && i < len(replies); i++ {
		if !isHit(&replies[i]) {
			return replies[:i]
		}
	}
	return replies
}

// sendParcels sends the parcels of some keys in one round trip, but for those that have a seat in a shared one, and waits for all.
func (c client) sendParcels(works []*keyWork) {
	var few [4]shipment
	var calls []*upstream.Call
	sent := few[:0]
	for _, w := range works {
		for _, p := range w.wave {
			if p.seat.Alone() {
				sent = append(sent, p.prepare())
				calls = append(calls, sent[len(sent)-1].calls...)
			}
		}
	}
	var took time.Duration
	if len(calls) > 0 {
		began := time.Now()
		upstream.Run(c.Ctx, c.Conn, calls...)
		took = time.Since(began)
	}
	for _, w := range works {
		for i, p := range w.wave {
			if p.seat.Alone() {
				p.out, p.err = sent[0].outcome()
				p.out.Replies, p.took, sent = sent[0].proven(p.out.Replies), took, sent[1:]
			} else if err := p.seat.Await(c.Ctx); err != nil { // the sender may yet write to p
				w.wave[i] = &parcel{side: p.side, tasks: p.tasks, err: err}
			}
			p.seat.Leave(took)
		}
	}
}
