package main

import (
	"strings"

	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// aclLine joins the words of ACL SETUSER. A terminal gets them as they are pasted at the prompt of
// redis-cli, which reads \xNN between double quotes. A pipe gets them for xargs, which needs the bytes themselves.
func (a *app) aclLine(words []string) string {
	_, height := styleFor(a.out, "")
	quoted := make([]string, len(words))
	for i, word := range words {
		switch shown := keyname.Escape(word); {
		case height > 0 && shown != word:
			quoted[i] = `"` + shown + `"`
		case strings.Contains(word, `\`):
			quoted[i] = keyname.Quote(word)
		default:
			quoted[i] = word
		}
	}
	return strings.Join(quoted, " ")
}
