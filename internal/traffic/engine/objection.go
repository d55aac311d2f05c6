package engine

import "strings"

// Two reasons why a transaction is refused.
const (
	NeedsTogether = txSpread
	NeedsOneKey   = txOthers
)

// Objection returns why a command cannot be right on a key in buckets, with the way out, or "" if it can.
func Objection(args []string) string {
	name := strings.ToLower(args[0])
	switch spec := specs[name]; {
	case spec == nil:
		return objectionTo(name)
	case spec.object != nil:
		return spec.object(args)
	}
	return ""
}

// ObjectionFor is Objection for a chunked string or a segmented list, by the command's name alone.
func ObjectionFor(keyType, name string) string {
	_, why := formOfType(keyType).spec(strings.ToLower(name))
	return why
}
