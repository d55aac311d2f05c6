package topology

import (
	"errors"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// Refused reports whether err says that the server will never run the command for this
// user: an ACL forbids it, a managed service blocks it, or this version lacks it.
func Refused(err error) bool {
	reply, ok := errors.AsType[redis.Error](err)
	if !ok {
		return false
	}
	text := strings.ToLower(reply.Error())
	says := func(words string) bool { return strings.Contains(text, words) }
	return slices.ContainsFunc(refusals, says) && !slices.ContainsFunc(lookAlikes, says)
}

// lookAlikes use the words of a refusal for a wrong password, full memory or a failed save.
var lookAlikes = []string{"wrongpass", "oom command", "misconf"}

var refusals = []string{"noperm", "unknown command", "unknown subcommand", "not allowed", "not supported", "unsupported", "disabled",
	"user executing the script", "acl failure in script"}
