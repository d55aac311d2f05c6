package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/find/report"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// remedies is where a key's remedy is chosen: the first of them that decides is the plan.
// Each looks only at the facts, and leaves the plan alone if the key is not its case.
var remedies = []func(*facts, *Plan){
	ownKey,
	convertedAlready,
	splitAlready,
	intoGroups,
	insisted,
	underTheLines,
	intoChunks,
	intoSegments,
	bigString,
	notDealable,
	hugeElements,
	unservable,
	readWhole,
	intoBuckets,
}

func ownKey(f *facts, p *Plan) {
	if keyname.IsOwn(f.key) {
		p.decide(None, "it is one of keytamer's own keys")
	}
}

func splitAlready(f *facts, p *Plan) {
	a := f.anchor
	if a == nil {
		return
	}
	if a.Moving() {
		p.decide(None, "it is being moved already, and is in the phase %q", a.Phase())
		p.Verb = "status"
		return
	}
	resized := *p
	f.layOut(&resized)
	resized.Verb = "resize"
	switch {
	case resized.Buckets != a.Old.Buckets:
		*p = resized
		p.decide(Resize, "it has %s buckets, and needs %s", config.Count(a.Old.Buckets), config.Count(p.Buckets))
	case a.Old.Spread != (resized.Placement == config.Spread):
		*p = resized
		p.decide(Resize, "its buckets are to be placed %s", p.Placement)
	default:
		p.decide(None, "it is split into %s buckets already, which suits its size", config.Count(a.Old.Buckets))
	}
	if !f.big() && len(a.Groups) == 0 {
		p.advise("It has shrunk to under the lines. keytamer split merge makes it an ordinary key again, which is faster.")
	}
}

func insisted(f *facts, p *Plan) {
	if f.opts.Buckets > 0 && f.dealable() {
		intoBuckets(f, p)
	}
}

func underTheLines(f *facts, p *Plan) {
	switch {
	case f.big():
	case f.Type == "string":
		p.decide(None, "it is under the line of %s", f.lines.String)
	default:
		p.decide(None, "it is under the lines of %s elements and %s, so a split would only make it slower", f.lines.Elements, f.lines.Memory)
	}
}

func bigString(f *facts, p *Plan) {
	if f.Type == "string" {
		p.decide(Compress, "it is one value of %s, which every GET and SET moves whole", config.Size(f.Elements))
		p.advise("Have its clients compress it, with a rule's chunk: {over: %dkb}, and mode: enforce once all have that. If readers need only parts of it, store it as a hash of those parts.", max(1, f.lines.String/config.KB))
	}
}

func notDealable(f *facts, p *Plan) {
	if f.dealable() {
		return
	}
	p.decide(Rethink, "it is a %s, and only a hash, set or sorted set can be dealt into buckets", p.Type)
	if f.Type == "stream" {
		p.advise("Cap it with XADD MAXLEN ~ or XTRIM MINID ~, and check that its groups acknowledge their entries.")
	} else {
		p.advise("Spread its data over several keys in the application.")
	}
}

// hugeElements is for a key that is big because of elements of which a bucket holds only a few.
func hugeElements(f *facts, p *Plan) {
	if _, share := f.wider(bucketBytes / 4); share <= 0.5 || f.Elements > int64(f.lines.Elements) {
		return
	}
	largest := f.Sample.Largest[0].Bytes()
	const why = "most of it is in elements of up to %s, and no split makes an element smaller"
	if largest > bucketBytes {
		p.decide(ObjectStore, why, config.Size(largest))
		p.advise("Keep the large values in an object store, and only their addresses in Redis.")
		return
	}
	p.decide(Compress, why, config.Size(largest))
	p.advise("Compress the large values in the application, or give each a key of its own.")
}

// unservable is for a key whose clients send commands that a split would break.
func unservable(f *facts, p *Plan) {
	objections := f.usage.objections()
	if len(objections) == 0 {
		return
	}
	names := slices.Sorted(maps.Keys(objections))
	p.decide(Rethink, "its clients send %s in a way that buckets cannot serve; change that, and then it can be split", keyname.Escape(strings.Join(names, ", ")))
	for _, name := range names {
		p.advise("%s: %s.", keyname.Escape(name), objections[name])
	}
}

func readWhole(f *facts, p *Plan) {
	if f.answers.Reads.Value != Whole {
		return
	}
	p.decide(Rethink, "it is mostly read whole, and in buckets each such read would still move all of it, in more calls")
	p.advise("Have readers ask for the elements that they need, or keep what is read together under a key of its own.")
	p.advise("If all of it is needed every time, store it as one compressed value, or in an object store.")
	p.advise("To split it all the same, so that those reads no longer block the server, add --reads element.")
}

func intoBuckets(f *facts, p *Plan) {
	p.decide(Split, "it is over %s", report.JoinCrossings(f.crossings(), " and "))
	if !f.big() {
		p.Reason = "--buckets asks for it, although it is under the lines"
	}
	p.Verb = "run"
	f.layOut(p)
}

// layOut gives a plan its buckets, and says what to expect of them.
func (f *facts) layOut(p *Plan) {
	var sizing, placing string
	p.Buckets, sizing = f.size()
	p.Placement, placing = f.place()
	switch {
	case f.anchor != nil:
		if p.Lanes = f.anchor.Lanes; p.Buckets < p.Lanes {
			p.Buckets, sizing = p.Lanes, "one for each of its lanes, which is the least"
		}
	case f.opts.Object:
		p.Lanes = 1
	default:
		p.Lanes = Lanes(p.Buckets, f.primaries)
	}
	p.Forecast = f.forecast(p.Buckets)
	p.Forecast.Sizing, p.Forecast.Placing, p.RoomBytes = sizing, placing, p.Forecast.MemoryBytes
	f.addGroups(p)

	a := f.answers
	if a.Atomic.Value == Yes && a.Atomic.Source != FromFlag && a.Atomic != f.together() && f.cluster && f.opts.Placement == "" {
		p.Flags = append(p.Flags, "--atomic yes")
	}
	if a.Ordered.Value == No && a.Ordered.Source == FromSample {
		p.Flags = append(p.Flags, "--ordered no")
	}
	f.warn(p)
}

// place returns where the buckets go, and why.
func (f *facts) place() (config.Placement, string) {
	switch {
	case !f.cluster:
		return config.Together, "as there is one server"
	case f.opts.Placement != "":
		return f.opts.Placement, "as --placement says"
	case f.answers.Atomic.Value == Yes || f.together().Value == Yes:
		return config.Together, "in the key's own slot, which keeps its transactions atomic but leaves its memory on one node"
	case f.anchor != nil && !f.anchor.Old.Spread && len(f.scopes) == 0 && (f.rule == nil || f.rule.Split == nil):
		return config.Together, "as they are now"
	case f.opts.Object:
		return config.Spread, fmt.Sprintf("each key on one of the %d primaries", f.primaries)
	}
	return config.Spread, fmt.Sprintf("over the %d primaries, which evens out their memory", f.primaries)
}

// warn says what the key's users will notice once it is in buckets.
func (f *facts) warn(p *Plan) {
	a := f.answers
	spreadClient := slices.ContainsFunc(f.scopes, func(s clients.Scope) bool { return s.Placement == config.Spread })
	switch {
	case a.Atomic.Value == Yes && p.Placement == config.Spread:
		p.advise("Its transactions will be refused, since they cannot be atomic over spread buckets.")
	case a.Atomic.Value == Yes && (spreadClient || f.cluster && f.together().Value != Yes):
		p.advise("Give its rule placement: together in every client first, or they will refuse its transactions.")
	case a.Atomic.Value == Yes:
		p.advise("A transaction stays atomic if it has only this key, and at most 128 elements.")
	}
	if a.Ordered.Value == Yes {
		p.advise("Each range and rank reads every bucket. If such reads are frequent, keep a small set of the top members beside it, or one set for each period.")
	}
	if a.Traversed.Value == Yes {
		p.advise("Scans and whole-key reads keep working, in pages. They no longer block the server, but take longer and are no snapshot.")
	}
	if len(f.Sample.Largest) > 0 && f.Sample.Largest[0].Bytes() > int64(f.lines.String) {
		p.advise("Some elements are over %s, and no split makes an element smaller. Compress them, or keep them in an object store.", f.lines.String)
	}
	for _, name := range slices.Sorted(maps.Keys(f.usage.slow.objections)) {
		p.advise("The slow log has %s, which will be refused: %s.", name, f.usage.slow.objections[name])
	}
}
