package report

import (
	"github.com/keytamer-dev/keytamer/internal/find"
	"github.com/keytamer-dev/keytamer/internal/find/framework"
)

// mostConfirmed is how many of a server's largest findings Confirm looks into.
const mostConfirmed = 50

type keyID struct {
	db   int
	name string
}

// Framework returns what the table of frameworks knows of a big key, or nil. It goes by name and
// type unless Confirm has looked into the key. It costs some microseconds, so a scan never calls it.
func (r *Row) Framework() *framework.Match {
	if !r.Big || r.Split != nil {
		return nil
	}
	if !r.recognised {
		r.known, r.recognised = r.from.confirmed[keyID{r.DB, string(r.Name)}]
	}
	if !r.recognised {
		r.known = framework.Recognise(framework.Key{Name: string(r.Name), Type: r.Type, Server: r.from.serverWords(r.DB)})
		r.recognised = true
	}
	return r.known
}

// Confirm has look say what the largest findings of one server are, once that has been scanned.
// sinks is what Server returned. If look cannot tell, a key's name and type decide.
func (c *Collector) Confirm(sinks find.Sinks, look func(key *find.Key, server string) (known *framework.Match, told bool)) {
	from := sinks.(*source)
	largest := ranking{limit: min(c.opts.Top, mostConfirmed)}
	for _, node := range c.nodes {
		if node.from == from {
			largest.merge(&node.logical.findings)
		}
	}
	from.confirmed = map[keyID]*framework.Match{}
	for _, row := range largest.rows {
		if known, told := look(&row.Key, from.serverWords(row.DB)); told {
			from.confirmed[keyID{row.DB, string(row.Name)}] = known
		}
	}
}
