// Package generation tells from INFO when a server's keys may have changed without being named, as by SWAPDB or a
// failover. CLIENT TRACKING does not report all of those, and read copies hear of none.
package generation

import (
	"slices"
	"strings"
)

// Sections are the parts of INFO that Of needs.
var Sections = []string{"replication", "commandstats"}

// commands change keys that they do not name. CONFIG RESETSTAT could hide one of the others.
var commands = []string{"swapdb", "flushdb", "flushall", "debug", "replicaof", "slaveof", "sflush", "trimslots",
	"cluster|flushslot", "cluster|reset", "config|resetstat"}

// Generation differs after such a change. Clients that ask one server at one time get the same.
type Generation struct {
	// Replica says whether the server is one, and History is its replication ID, which a restart or a promotion changes.
	Replica bool
	History string
	// Commands tells how often those commands have run, and for how long.
	Commands string
}

// Of reads the text of the Sections.
func Of(info string) (g Generation) {
	var ran []string
	for line := range strings.Lines(info) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		command, counted := strings.CutPrefix(name, "cmdstat_")
		switch {
		case name == "role":
			g.Replica = value != "master"
		case name == "master_replid":
			g.History = value
		case counted && slices.Contains(commands, command) && !strings.HasPrefix(value, "calls=0,"):
			counts, _, _ := strings.Cut(value, ",usec_per_call") // the rest also counts calls that were refused
			ran = append(ran, command+":"+counts)
		}
	}
	slices.Sort(ran)
	g.Commands = strings.Join(ran, " ")
	return g
}
