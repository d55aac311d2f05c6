package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/find"
	"github.com/keytamer-dev/keytamer/internal/find/report"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/show/table"
)

const unknown = "unknown"

func size[N ~int64](n N) string {
	if n == find.Unknown {
		return unknown
	}
	return config.Size(n).String()
}

func count[N ~int64 | ~int](n N) string {
	if n == find.Unknown {
		return unknown
	}
	return config.Count(n).String()
}

func plural[N ~int64 | ~int](n N, noun string) string { return config.Count(n).Of(noun) }

// ratio returns part over whole, or 0 where either is unknown.
func ratio[A, B ~int64](part A, whole B) float64 {
	if part <= 0 || whole <= 0 {
		return 0
	}
	return float64(part) / float64(whole)
}

// Span returns a time in its largest unit that leaves two digits: "90s", "5h", "300d".
func Span(seconds int64) string {
	switch {
	case seconds == find.Unknown:
		return unknown
	case seconds < 120:
		return fmt.Sprint(seconds, "s")
	case seconds < 2*3600:
		return fmt.Sprint(seconds/60, "m")
	case seconds < 48*3600:
		return fmt.Sprint(seconds/3600, "h")
	case seconds < 730*86400:
		return fmt.Sprint(seconds/86400, "d")
	}
	return fmt.Sprint(seconds/(365*86400), "y")
}

func ttl(row *report.Row) string {
	switch {
	case row.Expired:
		return "expired"
	case row.ExpireAtMs == find.NoExpiry:
		return "none"
	case row.ExpireAtMs == find.Unknown:
		return unknown
	}
	return Span(max(0, row.ExpireAtMs-row.NowMs) / 1000)
}

func memory(row *report.Row) string {
	if row.Uncertain {
		return size(row.MemoryBytes) + "?"
	}
	return size(row.MemoryBytes)
}

func elements(row *report.Row) string {
	if row.Type == "string" {
		return size(row.Elements)
	}
	return count(row.Elements)
}

func name(row *report.Row) string { return keyname.Escape(string(row.Name)) }

func linesCrossed(row *report.Row) string {
	if !row.Big {
		return ""
	}
	return report.JoinCrossings(row.Crossings(), ", ")
}

// remark says what a key is, if the table of frameworks knows it or it is split.
func remark(row *report.Row) string {
	if known := row.Framework(); known != nil {
		return known.Headline()
	}
	return splitRemark(row)
}

// splitRemark describes the parts of a split key.
func splitRemark(row *report.Row) string {
	s := row.Split
	switch {
	case s == nil:
		return ""
	case s.Buckets == 0:
		return "split, but none of its buckets was seen"
	case row.Type == "string":
		return fmt.Sprintf("in %s of up to %s", plural(s.Buckets, "chunk"), size(s.LargestBytes))
	}
	state := "split into " + plural(s.Buckets, "bucket")
	if row.Type == "list" {
		state = "in " + plural(s.Buckets, "segment")
	} else if s.Layouts > 1 {
		state = fmt.Sprintf("migrating: %s in %d layouts", plural(s.Buckets, "bucket"), s.Layouts)
	}
	state += " of up to "
	if s.LargestElements.Known() {
		state += plural(s.LargestElements, "element") + " and "
	}
	state += size(s.LargestBytes)
	if s.Nodes > 1 {
		state += ", on " + plural(s.Nodes, "node")
	}
	return state
}

// sources says in a line where the keys came from, and when.
func sources(r *report.Report) (title, detail string) {
	if len(r.Nodes) == 0 {
		return "no source", ""
	}
	first, noun := r.Nodes[0], "node"
	var details []string
	for _, node := range r.Nodes {
		server := node.Server
		if node.Format != "" {
			server, noun = strings.TrimSpace(server+" dump ("+node.Format+")"), "dump"
		}
		if server != "" && !slices.Contains(details, server) {
			details = append(details, server)
		}
		if first.Time.IsZero() || !node.Time.IsZero() && node.Time.Before(first.Time) {
			first = node
		}
	}
	if !first.Time.IsZero() {
		details = append(details, first.Time.Format("2006-01-02 15:04 MST"))
	}
	title = first.Name
	if len(r.Nodes) > 1 {
		title = plural(len(r.Nodes), noun)
	}
	return title, strings.Join(details, ", ")
}

// fact is one headline figure.
type fact struct {
	Label, Value, Detail string
	Alert                bool
}

func facts(r *report.Report) []fact {
	var keys, memory []string
	if r.Match != "" {
		keys = append(keys, "matching "+r.Match)
	}
	for _, part := range []struct {
		keys int64
		what string
	}{{r.KeysWithoutTTL, "without TTL"}, {r.KeysExpired, "expired"}, {r.SplitKeys, "split"}, {r.KeysUnmeasured, "of unknown memory"}} {
		if part.keys > 0 {
			keys = append(keys, count(part.keys)+" "+part.what)
		}
	}
	if r.Estimated {
		memory = append(memory, "estimated")
	}
	if r.Explained != nil {
		memory = append(memory, fmt.Sprintf("%s of used_memory (%s)", report.Percent(*r.Explained), size(r.UsedMemoryBytes)))
	}
	if r.FileBytesTotal.Known() {
		memory = append(memory, size(r.FileBytesTotal)+" on disk")
	}
	big := fact{Label: "Big keys", Value: count(r.BigKeys), Detail: "no key is over a line", Alert: r.BigKeys > 0}
	switch {
	case r.BigKeys > 0 && r.BigMemoryBytes.Known():
		big.Detail = fmt.Sprintf("%s, %s of the keys' memory", size(r.BigMemoryBytes), report.Percent(ratio(r.BigMemoryBytes, r.MemoryBytesTotal)))
	case r.BigKeys > 0:
		big.Detail = "their memory is unknown"
	case !r.Complete:
		big.Detail = "among the keys that were read"
	}
	all := []fact{
		{Label: "Keys", Value: count(r.KeysTotal), Detail: strings.Join(keys, ", ")},
		{Label: "Memory", Value: size(r.MemoryBytesTotal), Detail: strings.Join(memory, ", ")},
		big,
	}
	if len(r.PatternFindings) > 0 {
		var share float64
		for _, f := range r.PatternFindings {
			share += f.Share
		}
		all = append(all, fact{"Patterns", count(len(r.PatternFindings)), "of small keys without a TTL, " + report.Percent(min(1, share)) + " of the keys' memory", true})
	}
	if r.Skew > 0 {
		all = append(all, fact{"Skew", fmt.Sprintf("%.2f×", r.Skew), "the largest node's memory over the mean", r.Nodes[0].Skewed})
	}
	return all
}

// skewRemark says which keys account for what a skewed node has too much.
func skewRemark(node report.Node) string {
	if !node.Skewed {
		return ""
	}
	var keys []string
	var explained int64
	for _, key := range node.Largest {
		if int64(key.MemoryBytes) >= node.ExcessBytes/20 && explained < node.ExcessBytes {
			keys, explained = append(keys, fmt.Sprintf("%s (%s)", table.Shorten(key.Key, 60), size(key.MemoryBytes))), explained+int64(key.MemoryBytes)
		}
	}
	remark := size(node.ExcessBytes) + " more than the others' mean"
	if len(keys) == 0 {
		return remark + ", spread over many keys"
	}
	return fmt.Sprintf("%s; %s of that is %s", remark, report.Percent(min(1, ratio(explained, node.ExcessBytes))), strings.Join(keys, ", "))
}

func typeOf(row *report.Row) string { return cmp.Or(keyname.Escape(row.Type), unknown) }
