package plan

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/chunk"
	"github.com/keytamer-dev/keytamer/internal/form/segment"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
)

// convertedAlready is for a chunked string or a segmented list.
func convertedAlready(f *facts, p *Plan) {
	d := f.stored
	if d.List == nil && d.Manifest == nil {
		return
	}
	p.Type, p.Encoding, p.Elements, p.MemoryBytes, p.Verb = d.Type, "", d.Elements, -1, "status"
	p.Confidence = bySize
	p.decide(None, "it is in %s %s already", config.Count(d.Parts), d.Form)
	if d.Form == form.Object {
		p.Reason = "it is in an object store already"
	}
}

func intoChunks(f *facts, p *Plan) {
	rule := f.chunkRule()
	staysWhole := f.Elements <= int64(rule.Size) && rule.Compress == "none" && rule.Offload == nil
	if f.Type != "string" || f.Elements <= int64(rule.Over) || staysWhole {
		return
	}
	p.decide(Chunk, "it is one value of %s, which every GET and SET moves in one call", config.Size(f.Elements))
	p.Verb = "run"
	if rule.Offload != nil && f.Elements > int64(rule.Offload.Over) {
		p.advise("It goes to its rule's object store, and Redis keeps a pointer.")
	} else {
		p.advise("It becomes up to %s chunks of %s, fewer if it compresses. From %d they spread over a cluster.",
			config.Count((f.Elements-1)/int64(chunk.SizeFor(rule))+1), rule.Size, chunk.SpreadFrom)
	}
	if rule.Offload == nil && f.Elements > 16*bucketBytes {
		p.advise("To keep a value of this size out of memory, give its rule chunk.offload.")
	}
	f.warnOfForm(p)
}

func intoSegments(f *facts, p *Plan) {
	if f.Type != "list" {
		return
	}
	size := segment.Size(f.Sample.MeanBytes())
	if f.Elements <= int64(size) {
		p.decide(None, "all of it would go into one segment, which would be as big")
		return
	}
	p.decide(Segment, "it is a list of %s elements, whose order rules out buckets", config.Count(f.Elements))
	p.Verb = "run"
	p.advise("It is cut by position into segments of about %s elements. They stay in its slot, and it needs no room for a second copy.",
		config.Count(size))
	if f.usage.priced.has(listSearch) {
		p.advise("Its LPOS, LREM and LINSERT go on working. Far from an end they take several short calls.")
	}
	f.warnOfForm(p)
}

// warnOfForm says what a string or a list needs of its clients.
func (f *facts) warnOfForm(p *Plan) {
	if len(f.scopes) == 0 {
		p.advise("Every client needs a rule like %s, and then mode: enforce, once a day has shown no refusal.", f.observingRule())
	}
	f.warnOfRefusals(p)
}

// intoGroups is for a hash whose rule has groups. That asks for a split whatever the key's size.
func intoGroups(f *facts, p *Plan) {
	if f.Type != "hash" || len(bucket.GroupsOf(f.rule)) == 0 {
		return
	}
	unservable(f, p)
	if p.Remedy == "" {
		intoBuckets(f, p)
		p.Reason = "its rule gives groups of fields keys of their own"
	}
}

// addGroups turns a plan's buckets into those of each lane, if the key has groups or is to get them.
func (f *facts) addGroups(p *Plan) {
	if f.anchor != nil {
		p.Groups = f.anchor.Groups
	} else if f.Type == "hash" {
		p.Groups = bucket.GroupsOf(f.rule)
	}
	if len(p.Groups) == 0 {
		f.proposeHotGroup(p)
		return
	}
	each, why := f.size()
	p.Lanes = bucket.GroupLanes(p.Groups)
	if !f.big() && f.opts.Buckets == 0 {
		each, why = 1, "as the key is under the lines"
	}
	p.Buckets = min(each*p.Lanes, bucket.MaxBuckets)
	placing := p.Forecast.Placing
	p.Forecast = f.forecast(p.Buckets / p.Lanes)
	p.Forecast.Sizing = fmt.Sprintf("a lane for each of %d groups, and %s buckets for the other fields, %s", len(p.Groups), config.Count(p.Buckets/p.Lanes), why)
	p.Forecast.Placing, p.RoomBytes = placing, p.Forecast.MemoryBytes
}

// maxCountedFields bounds the fields that a sample tells apart. Hot ones come early.
const maxCountedFields = 10_000

// fieldUse counts how often a sample has met each field of a hash.
type fieldUse struct {
	calls counts
	total int64
}

func (u *fieldUse) add(args []string) {
	spec := command.Lookup(args[0])
	if spec.Type != "hash" || !spec.Has(command.Element) {
		return
	}
	fields, step := args[min(2, len(args)):], 1
	if spec.Values != nil { // a value or an increment follows each field
		step = 2
	}
	if u.calls == nil {
		u.calls = counts{}
	}
	for i := 0; i < len(fields); i += step {
		u.total++
		if len(fields[i]) <= 128 && (u.calls[fields[i]] > 0 || len(u.calls) < maxCountedFields) {
			u.calls[fields[i]]++
		}
	}
}

// proposeHotGroup names the few fields that take most of a hash's traffic, if there are such.
func (f *facts) proposeHotGroup(p *Plan) {
	const mostFields, leastCalls, leastShare = 50, 100, 0.8
	use := f.usage.fields
	if f.Type != "hash" || f.anchor != nil || use.total < leastCalls {
		return
	}
	var hot, quoted []string
	var calls int64
	for _, field := range slices.SortedFunc(maps.Keys(use.calls), use.calls.mostFirst) {
		if len(hot) == mostFields || use.calls[field] < max(3, use.total/200) {
			break
		}
		hot, quoted, calls = append(hot, keyname.Escape(field)), append(quoted, strconv.Quote(field)), calls+use.calls[field]
	}
	if share := float64(calls) / float64(use.total); share >= leastShare && int64(len(hot))*10 <= f.Elements {
		p.HotFields = hot
		p.advise("%d of its fields took %.0f %% of the sampled traffic. To give them a key of their own, add to its rule's split before you start: groups: [{name: hot, fields: [%s]}]",
			len(hot), 100*share, strings.Join(quoted, ", "))
	}
}
