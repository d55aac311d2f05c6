package plan

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/find/framework"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// rung is one kind of remedy. Try looks only at the facts. It gets a blank plan, in which it either decides on a
// remedy or passes, with the reason why the rung will not do.
type rung struct {
	name string
	try  func(*facts, *Plan)
	// notForBacklog is why a backlog is never offered this rung. It is empty for the rungs that do a backlog no harm.
	notForBacklog string
}

// ladder has the remedies from the least invasive to the most. The lowest that decides is the plan.
// The top one always decides, if only that nothing fits.
var ladder = []rung{
	// These need nothing of keytamer.
	{"leave", leaveAlone, ""},
	{"setting", ownCure, ""},
	// These take elements away, and leave the clients as they are.
	{"trim", trimOrExpire, "it would throw away work that has not been done"},
	{"archive", archiveCold, "the oldest elements of a backlog are the next to be needed"},
	// These put a hook or a proxy between the clients and the key.
	{"page", pageInPlace, "it would be as long as before"},
	{"shield", shield, "its consumers need the key itself"},
	{"split", chooseForm, "it would be as long as before"},
}

// Verdict is what a plan makes of a rung.
type Verdict string

// The verdicts.
const (
	Advised  Verdict = "advised"
	Possible Verdict = "possible" // it would do too, but is more invasive
	Unfit    Verdict = "no"
)

// Action is something to do, with its command and what that would lose. A command of keytamer's only previews.
type Action = framework.Step

// Rung is a plan's word on one kind of remedy.
type Rung struct {
	Name    string   `json:"rung"`
	Verdict Verdict  `json:"verdict"`
	Why     string   `json:"why"` // a clause
	Actions []Action `json:"actions,omitempty"`
}

// climb tries every rung, so that the plan can say why the lower ones will not do, and what else would.
func (f *facts) climb() (chosen *Plan) {
	var rungs []Rung
	var cost *Cost
	for _, r := range ladder {
		p := f.newPlan()
		if f.backlog != nil && r.notForBacklog != "" {
			p.pass("%s", r.notForBacklog)
		} else {
			r.try(f, p)
		}
		tried := Rung{Name: r.name, Verdict: Unfit, Why: p.Reason}
		switch {
		case !p.cures():
		case chosen == nil:
			tried.Verdict, tried.Actions = Advised, p.Actions
		case p.Verb != "":
			tried.Verdict, tried.Actions = Possible, []Action{{Text: "To split it all the same, rehearse that first.", Command: f.command("split "+p.Verb, p.Flags...)}}
		default:
			tried.Verdict, tried.Actions = Possible, p.Actions
		}
		if chosen == nil && p.Remedy != "" {
			chosen = p
		}
		cost = cmp.Or(cost, p.Cost)
		rungs = append(rungs, tried)
		if len(rungs) == 1 && chosen != nil {
			break // nothing is wrong
		}
	}
	chosen.Ladder, chosen.Cost = rungs, cost
	if chosen.Remedy == None && rungs[0].Verdict == Unfit {
		rungs[0].Verdict, rungs[0].Why = Advised, rungs[0].Why+", but nothing else would help"
	}
	return chosen
}

// cures reports whether a rung has found that it fits. The top one may decide that it does not, and what is left to do.
func (p *Plan) cures() bool { return p.Remedy != "" && !p.lastResort }

// pass says why a rung will not do.
func (p *Plan) pass(format string, args ...any) { p.Reason = fmt.Sprintf(format, args...) }

// command returns a command line of keytamer's on the key.
func (f *facts) command(name string, flags ...string) string {
	return strings.Join(append([]string{"keytamer", name, f.opts.Server, keyname.Shell(f.key)}, flags...), " ")
}
