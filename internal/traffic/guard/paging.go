package guard

import (
	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
)

func breachOf(removal bool) clients.Breach {
	if removal {
		return clients.LongRemoval
	}
	return clients.WholeRead
}

// Shortened counts a read or a removal that has been served in short calls.
func (g *Guard) Shortened(rule *config.Rule, key string, removal bool) {
	g.Note(rule, breachOf(removal), config.Page, key, "it was served in short calls")
	g.Suspect(rule, key)
}

// SentWhole counts a read or a removal that could not be served in short calls, if it was seen to be long or its key is known to be big.
func (g *Guard) SentWhole(rule *config.Rule, key string, removal, long bool, why string) {
	if long || g.knownSize(rule, key) > int64(rule.Guard.WarnElements) {
		g.Note(rule, breachOf(removal), config.Warn, key, "it was sent as one call, because "+why)
	}
}

// NotPaged is SentWhole for any command. It counts only a whole read whose guard pages those.
func (g *Guard) NotPaged(rules []config.Rule, args []string, why string) {
	if len(args) < 2 || !command.Lookup(args[0]).ReadsWhole(args) {
		return
	}
	if rule := config.RuleFor(rules, args[1]); rule != nil && rule.Guard.Shortens(false) {
		g.SentWhole(rule, args[1], false, false, why)
	}
}
