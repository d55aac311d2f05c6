package proxy

import (
	"errors"
	"strconv"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// CheckGrant returns an error if an ACL cannot hold the pattern.
func CheckGrant(pattern string) error {
	if pattern == "" || strings.ContainsAny(pattern, " \t\r\n\v\f\x00'\"") || strings.HasSuffix(pattern, ")") {
		return errors.New("a pattern in an ACL cannot be empty, hold white space, quotes or NUL, or end in a bracket; write ? for such a character")
	}
	return nil
}

// Grant returns the words for ACL SETUSER that a user needs, beside its own rights, on the split hashes, sets
// and sorted sets that match a pattern: the scripts that serve them run as the client. Without write, the
// server refuses the user every change of them.
func Grant(pattern string, write bool) []string {
	access, changes, index := "%R~", "", ""
	if write {
		access, changes, index = "~", " +del +unlink +pexpire +persist", " ~"+keyname.OwnPrefix+"index:*"
	}
	// A star for the layout or the number would also take in the parts of "admin:"+key, so each length has a pattern.
	start, parts := keyname.OwnPrefix+"{*}:"+strings.Repeat("?", layoutIDLength)+":?", ""
	for range len(strconv.Itoa(bucket.MaxBuckets)) {
		start += "[0-9]"
		parts += access + start + ":" + pattern + " "
	}
	rules := []string{
		"+multi +discard +time +info +asking",
		// This lets a script name its keys. What it does to each is checked again.
		"(~" + pattern + " ~" + keyname.OwnPrefix + "{*}:*:" + pattern + index + " +eval +evalsha)",
		"(%R~" + pattern + " +type +get +getrange +pttl +exists)",
		"(" + parts + "+@hash +@set +@sortedset +exists +pttl" + changes + ")",
	}
	if write {
		rules = append(rules, "("+index[1:]+" +srem)")
	}
	return strings.Fields(strings.Join(rules, " "))
}

// layoutIDLength is the length of the id of a layout of buckets.
const layoutIDLength = 10
