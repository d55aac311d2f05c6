package guard

import (
	"context"
	"fmt"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
)

// Wrote takes note of a write that has run. It never waits: what it wants to know of the key is asked later, or not at all.
func (g *Guard) Wrote(t Target) {
	g.count(t)
	settings := t.Rule.Guard
	if settings.Mode != config.Warn || settings.TTL == 0 || settings.TTL == config.Forever || t.unsure || len(t.Key) > maxNameBytes {
		return
	}
	select {
	case g.ttlChecks <- keyCheck{strings.Clone(t.Key), t.Rule}:
	default:
	}
}

// WarnOfTTLs reports the written keys that would have been given a TTL, if their guard did not only warn. It looks
// at one key at a time until ctx ends.
func (g *Guard) WarnOfTTLs(ctx context.Context, lacksTTL func(ctx context.Context, key string) bool) {
	for {
		select {
		case <-ctx.Done():
			return
		case p := <-g.ttlChecks:
			if lacksTTL(ctx, p.key) {
				g.Note(p.rule, clients.NoExpiry, config.Warn, p.key,
					fmt.Sprintf("the key was written and has no TTL; without mode: warn it would expire after %s", config.Duration(p.rule.Guard.TTL)))
			}
		}
	}
}
