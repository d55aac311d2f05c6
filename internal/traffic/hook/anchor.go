package hook

import (
	"bytes"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// showsAnchor is engine.Options.ShowsAnchor. It takes the anchor's text out of the command.
func showsAnchor(origin any) (shows bool) {
	switch cmd := origin.(type) {
	case *redis.StringCmd:
		if shows = strings.HasPrefix(cmd.Val(), keyname.AnchorMagic); shows {
			cmd.SetVal("")
		}
	case *redis.SliceCmd:
		if shows = slices.ContainsFunc(cmd.Val(), holdsAnchor); shows {
			cmd.SetVal(nil)
		}
	case *redis.Cmd:
		if shows = holdsAnchor(cmd.Val()); shows {
			cmd.SetVal(nil)
		}
	case *redis.RawCmd:
		if shows = bytes.Contains(cmd.Val(), []byte("\n"+keyname.AnchorMagic)); shows {
			cmd.SetVal(nil)
		}
	case *redis.ZeroCopyStringCmd:
		if shows = bytes.HasPrefix(cmd.Bytes(), []byte(keyname.AnchorMagic)); shows {
			cmd.SetVal(0)
		}
	}
	return shows
}

func holdsAnchor(value any) bool {
	text, _ := value.(string)
	elements, _ := value.([]any)
	return strings.HasPrefix(text, keyname.AnchorMagic) || slices.ContainsFunc(elements, holdsAnchor)
}
