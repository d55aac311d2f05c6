package plan

import (
	"maps"
	"slices"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// formCases are the cases of the ladder's top rung, and the first that decides counts. Each leaves the plan alone if the
// key is not its case. What rules a form out comes before the key's type picks one.
var formCases = []func(*facts, *Plan){
	ownKey,
	convertedAlready,
	splitAlready,
	intoGroups,
	insisted,
	underTheLines,

	hugeElements,
	unservable,
	frameworkForbids,
	noFormForType,
	readWhole,
	evictedInParts,

	intoChunks,
	bigString,
	intoSegments,
	intoBuckets,
}

// chooseForm decides on a form for the key, or on what is left if none fits.
func chooseForm(f *facts, p *Plan) {
	for i := 0; p.Remedy == ""; i++ {
		formCases[i](f, p)
	}
	p.lastResort = p.Verb == ""
	f.weighCost(p, f.usage)
}

var bySize = Confidence{Level: High, Why: "it goes by what was measured"}

func ownKey(f *facts, p *Plan) {
	if keyname.IsOwn(f.key) {
		p.decide(None, "it is one of keytamer's own keys")
		p.Confidence = bySize
	}
}

func splitAlready(f *facts, p *Plan) {
	a := f.anchor
	if a == nil {
		return
	}
	if a.Moving() {
		p.decide(None, "it is being moved already, and is in the phase %q", a.Phase())
		p.Verb, p.Confidence = "status", bySize
		return
	}
	resized := *p
	p.Confidence = bySize
	f.layOut(&resized)
	resized.Verb = "resize"
	switch {
	case resized.Buckets != a.Old.Buckets:
		*p = resized
		p.decide(Resize, "it has %s buckets, and needs %s", config.Count(a.Old.Buckets), config.Count(p.Buckets))
	case a.Old.Spread != (resized.Placement == config.Spread):
		*p = resized
		p.decide(Resize, "its buckets are to be placed %s", p.Placement)
	case a.Old.Spread && a.Old.Slots() != min(a.Lanes, f.primaries):
		*p = resized
		p.decide(Resize, "its buckets lie in %d slots, and its commands are quickest with one on each of %d primaries", a.Old.Slots(), min(a.Lanes, f.primaries))
	default:
		p.decide(None, "it is split into %s buckets already, which suits its size", config.Count(a.Old.Buckets))
	}
	if !f.big() && len(a.Groups) == 0 {
		p.advise("It has shrunk to under the lines. keytamer split merge makes it an ordinary key again, which is faster.")
	}
}

func (f *facts) insisted() bool { return f.opts.Buckets > 0 && f.dealable() }

func insisted(f *facts, p *Plan) {
	if f.insisted() {
		intoBuckets(f, p)
	}
}

func underTheLines(f *facts, p *Plan) {
	switch {
	case f.big():
		return
	case f.Type == "string":
		p.decide(None, "it is under the line of %s", f.lines.String)
	default:
		p.decide(None, "it is under the lines of %s elements and %s, so a split would only make it slower", f.lines.Elements, f.lines.Memory)
	}
	p.Confidence = bySize
	if f.heat().hot {
		p.advise("It is hot with calls that no cache can answer. Batch them in the application, or spread them over several keys.")
	}
}

func bigString(f *facts, p *Plan) {
	if f.Type == "string" {
		p.decide(Compress, "it is one value of %s, which every GET and SET moves whole", config.Size(f.Elements))
		p.advise("Have its clients compress it, with a rule's chunk: {over: %dkb}, and mode: enforce once all have that and report no refusal. If readers need only parts of it, store it as a hash of those parts.", max(1, f.lines.String/config.KB))
	}
}

func noFormForType(f *facts, p *Plan) {
	switch {
	case slices.Contains(formTypes, formType(f.Type)):
	case f.Type == "stream":
		p.decide(Rethink, "it is a stream, which cannot be split")
		p.advise("Once its owner has said how far back it is read, cut it with keytamer trim, and cap it with XADD MAXLEN ~ or MINID ~.")
	default:
		p.decide(Rethink, "it is a %s, which cannot be split", p.Type)
		p.advise("Spread its data over several keys in the application.")
	}
}

// frameworkForbids goes by what the table knows of commands that a sample may miss.
func frameworkForbids(f *facts, p *Plan) {
	if f.ofFramework() && f.match.NoSplit != "" {
		p.decide(Rethink, "%s", strings.TrimSuffix(f.match.NoSplit, "."))
	}
}

// hugeElements is for a key that is big because of elements of which a bucket or a segment holds only a few. If it also
// has many small ones, a split leaves a part that is over the line, but is not withheld from one who asks for it.
func hugeElements(f *facts, p *Plan) {
	if _, share := f.wider(bucketBytes / 4); share <= most {
		return
	}
	largest := f.Sample.Largest[0].Bytes()
	if f.Elements > int64(f.lines.Elements) && (f.opts.SplitOnly || largest <= int64(f.lines.Memory)) {
		return
	}
	p.Confidence = bySize
	const why = "most of it is in elements of up to %s, and no split makes an element smaller"
	if largest > bucketBytes {
		p.decide(ObjectStore, why, config.Size(largest))
		p.advise("Keep the large values in an object store, and only their addresses in Redis.")
		return
	}
	p.decide(Compress, why, config.Size(largest))
	p.advise("Compress the large values in the application, or give each a key of its own.")
}

// unservable is for a key whose clients send commands that its form would refuse, or serve without making the key smaller.
func unservable(f *facts, p *Plan) {
	objections := f.usage.objections(f.Type)
	if len(objections) == 0 {
		return
	}
	names, parts := slices.Sorted(maps.Keys(objections)), map[string]string{"hash": "buckets", "list": "segments", "string": "chunks"}
	p.decide(Rethink, "its clients send %s in a way that %s cannot serve; change that, and then it can be split",
		keyname.Escape(strings.Join(names, ", ")), parts[formType(f.Type)])
	p.Confidence = Confidence{Level: High, Why: "those commands were seen"}
	for _, name := range names {
		p.advise("%s: %s.", keyname.Escape(name), objections[name])
	}
}

// warnOfRefusals names what a form will refuse: what is only in the slow log, and what the operator has overruled.
func (f *facts) warnOfRefusals(p *Plan) {
	objections, slow := f.usage.objections(f.Type), f.usage.slow.objections[formType(f.Type)]
	for _, name := range slices.Sorted(maps.Keys(objections)) {
		p.advise("Its clients send %s, which will be refused: %s.", keyname.Escape(name), objections[name])
	}
	for _, name := range slices.Sorted(maps.Keys(slow)) {
		p.advise("The slow log has %s, which will be refused: %s.", keyname.Escape(name), slow[name])
	}
}

func readWhole(f *facts, p *Plan) {
	if !f.dealable() || f.answers.Reads.Value != Whole {
		return
	}
	p.decide(Rethink, "it is mostly read whole, and in buckets each such read would still move all of it, in more calls")
	p.advise("Have readers ask for the elements that they need, or keep what is read together under a key of its own.")
	p.advise("If all of it is needed every time, store it as one compressed value, or in an object store.")
	p.advise("With guard: {whole_reads: page} in its rule, those reads no longer block the server. To split it all the same, add --reads element.")
}
