package clients

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// refusalAge is for how long a refusal stands in the way of a split. It spans a nightly job.
const refusalAge = 26 * time.Hour

// Refusal counts one kind of command that cannot be right on a split key, since the client started.
type Refusal struct {
	Rule    string `json:"rule"`
	Command string `json:"command"`
	Reason  string `json:"reason"`  // with the way out
	Example string `json:"example"` // the latest key that it was sent to
	Refused int64  `json:"refused"`
	Passed  int64  `json:"passed"` // under observe
	// Undeclared says that the command reaches the key without naming it as one. It is passed on while the key is ordinary, in either mode.
	Undeclared bool `json:"undeclared,omitempty"`
	// Served says that the command is never refused. It only leaves its key as big as it is without the form.
	Served bool `json:"served,omitempty"`
	// Accepted says that the rule lists the command under accept_refusals.
	Accepted bool `json:"accepted,omitempty"`
	// LastAt is when it last came, by the client's clock.
	LastAt time.Time `json:"last_at,omitzero"`
}

// Recent reports whether the command has come within about a day.
func (r Refusal) Recent() bool { return r.LastAt.IsZero() || time.Since(r.LastAt) < refusalAge }

// Key returns the Example as a key. One that is cut short may match no rule.
func (r Refusal) Key() string {
	key, _ := keyname.Parse(r.Example) // it was escaped by the client
	return key
}

// Last says where and when the command last came.
func (r Refusal) Last() string {
	last := "last sent to " + keyname.Escape(r.Key())
	if r.LastAt.IsZero() {
		return last
	}
	return fmt.Sprintf("%s, %s ago", last, config.Duration(max(time.Since(r.LastAt), 0).Round(time.Second)))
}

// RefusalsOf returns the refusals that bear on a key or a pattern: those of its rule, since the same code uses all the
// keys of a rule, and those last sent to a key for which has is true. What monitoring sends is left out.
func (r *Report) RefusalsOf(name string, has func(key string) bool) (found []Refusal) {
	scope := r.ScopeFor(name)
	for _, refusal := range r.Refusals {
		now := r.ScopeFor(refusal.Key()) // a narrower rule may have taken that key since
		ofRule := refusal.Rule == scope.Match && (now == scope || now.Match == "")
		if (ofRule || has(refusal.Key())) && !Inspects(refusal.Command) {
			found = append(found, refusal)
		}
	}
	return found
}

// Inspects reports whether only monitoring sends a command, which is in upper case.
func Inspects(command string) bool {
	return command == "MEMORY" || command == "OBJECT" || command == "MEMORY USAGE"
}

// Describe names some refusals with their reasons, and returns the setting of a rule that accepts them all.
func Describe(refusals []Refusal) (text, setting string) {
	const mostShown = 5
	var shown, commands []string
	for _, r := range refusals {
		name := keyname.Escape(r.Command)
		if slices.Contains(commands, name) {
			continue
		}
		commands = append(commands, name)
		if len(shown) < mostShown {
			shown = append(shown, fmt.Sprintf("%s (%s: %s)", name, r.Last(), keyname.Escape(r.Reason)))
		}
	}
	return strings.Join(append(shown, commands[len(shown):]...), ", "), "accept_refusals: [" + strings.Join(commands, ", ") + "]"
}
