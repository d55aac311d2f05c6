package plan

import (
	"fmt"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/find/report"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
)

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
		p.advise("A transaction stays atomic, also with other keys of its slot, for up to 10,000 elements of this key.")
	}
	if f.usage.priced.has(pick) && p.Placement == config.Spread {
		p.advise("Over spread buckets a pop or a range removal is not atomic. No element is popped twice, but one that is added meanwhile may be passed over.")
	}
	if f.asksBucketsInTransactions() && p.Buckets > bucket.MaxBucketsInTransaction {
		p.advise("With over %s buckets, a transaction that holds a range, a rank, a pop or a random pick gets KTLIMIT.", config.Count(bucket.MaxBucketsInTransaction))
	}
	if a.Ordered.Value == Yes {
		p.advise("Each range and rank asks every bucket, as does a pop or a range removal, so with %s of them it costs the servers roughly that many times as much as on an ordinary key, and little more at any size or depth. "+
			"If such reads are frequent, keep a small set of the top members beside it, or one set for each period.", config.Count(p.Buckets))
	}
	if f.ordered() && p.Forecast.MeanBucket > int64(f.lines.Elements) {
		p.advise("Its buckets stay large. keytamer reads and frees them in short calls, but moving a slot to another node moves each in one. If nothing reads it by rank or range, --ordered no makes them small.")
	}
	if a.Traversed.Value == Yes {
		p.advise("Scans and whole-key reads keep working, in pages. They no longer block the server, but take longer and are no snapshot.")
	}
	if len(f.Sample.Largest) > 0 && f.Sample.Largest[0].Bytes() > int64(f.lines.String) {
		p.advise("Some elements are over %s, and no split makes an element smaller. Compress them, or keep them in an object store.", f.lines.String)
	}
	f.warnOfRefusals(p)
}
