package script

import (
	"cmp"
	"crypto/sha1"
	_ "embed" // the wrapper
	"encoding/hex"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/stored"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

//go:embed watch.lua
var watchSource string

// Watcher wraps scripts so that they stop at a key in parts that a rule with split or chunk matches, and tell of other
// keys of those rules. Nothing else about a script changes, but the line that an error of a returned call names.
type Watcher struct {
	// Patterns are those of the rules with split or chunk.
	Patterns []string
	ending   string
}

var commentOrIndent = regexp.MustCompile(`(?m)^ *(-- .*\n)?`)

// NewWatcher returns the Watcher for some rules, in which chunk implies split. It is nil if none has either.
func NewWatcher(rules []config.Rule) *Watcher {
	w, manifests := &Watcher{}, false
	var covered, first []string
	for i, rule := range rules {
		matches, number := "find(key, "+luaString(luaPattern(rule.Match))+")", 0
		if rule.Split != nil {
			w.Patterns, covered, number = append(w.Patterns, rule.Match), append(covered, matches), i+1
		}
		manifests, first = manifests || rule.Chunk != nil, append(first, matches+" and "+strconv.Itoa(number))
	}
	if len(covered) == 0 {
		return nil
	}
	w.ending = strings.NewReplacer("--[[FORM]]", stored.MarkSource, "--[[MANIFESTS]]", strconv.FormatBool(manifests), "--[[LAYOUTS]]", layoutsSource(),
		"--[[COVERED]]", strings.Join(covered, " or "), "--[[FIRST]]", strings.Join(first, " or ")).Replace(commentOrIndent.ReplaceAllString(watchSource, ""))
	return w
}

// layoutsSource returns the branches that say where the keys of each command are.
func layoutsSource() string {
	var text strings.Builder
	for _, l := range command.Layouts() {
		fmt.Fprintf(&text, "elseif name=='%s' then from,to,step,count=%d,%d,%d,%d\n", strings.Join(l.Names, "'or name=='"), cmp.Or(l.First, 1), l.Last, max(l.Step, 1), l.Count)
	}
	return text.String()
}

// luaPattern returns the Lua pattern that matches the same names as a glob pattern.
func luaPattern(glob string) string {
	pattern := "^"
	for item := range keyname.Items(glob) {
		switch {
		case item == "*" && !strings.HasSuffix(pattern, ".-"):
			pattern += ".-"
		case item == "?":
			pattern += "."
		case item != "*":
			pattern += luaClass(item)
		}
	}
	if open, ok := strings.CutSuffix(pattern, ".-"); ok {
		return open
	}
	return pattern + "$"
}

// luaClass returns the Lua pattern for an item of a glob pattern that matches one byte.
func luaClass(item string) string {
	var members []string
	for c := range 256 {
		switch text := string([]byte{byte(c)}); {
		case !keyname.Match(item, text):
		case c == 0:
			members = append(members, "%z")
		case strings.ContainsAny(text, "^$()%.[]*+-?"):
			members = append(members, "%"+text)
		default:
			members = append(members, text)
		}
	}
	switch len(members) {
	case 0:
		return "[^%z\x01-\xff]"
	case 1:
		return members[0]
	}
	return "[" + strings.Join(members, "") + "]"
}

func luaString(text string) string {
	quoted := []byte{'\''}
	for _, c := range []byte(text) {
		if c < ' ' || c > '~' || c == '\'' || c == '\\' {
			quoted = fmt.Appendf(quoted, `\%03d`, c)
		} else {
			quoted = append(quoted, c)
		}
	}
	return string(quoted) + "'"
}

// Wrap returns the text that stands in for a script that could be read. The script keeps its flags and its lines.
// A call of it needs the arguments of Trailer after its own.
func (w *Watcher) Wrap(text string) string {
	shebang, body := cutShebang(text)
	start, ending := "local redis = redis ", w.ending
	if strings.Contains(body, "server") { // Valkey's other name for redis
		start += "local server = pcall(function() return server end) and redis or nil "
		ending = strings.Replace(ending, "--[[ALIAS]]", "server = server and api", 1)
	}
	return shebang + start + "local function main(...) " + body + "\n" + ending
}

// Trailer returns the arguments that have a wrapped script look at some keys before it begins, and tell of those it reaches or not.
func Trailer(lookFirst []string, tell bool) []string {
	word := "q"
	if tell {
		word = "t"
	}
	return append(lookFirst[:len(lookFirst):len(lookFirst)], word+strconv.Itoa(len(lookFirst)))
}

// Digest returns the name under which the server keeps a script.
func Digest(text string) string {
	sum := sha1.Sum([]byte(text))
	return hex.EncodeToString(sum[:])
}

var stopMessage = regexp.MustCompile(`KTREFUSED keytamer has stopped the script (at|before) a key that is stored in parts: ((?:[0-9a-f]{2})*)`)

// Stopped returns the key in parts at which a wrapped script has stopped, if its reply says so, and whether it had begun.
func Stopped(reply resp.Value) (key string, begun, ok bool) {
	if reply.Kind != resp.Error {
		return "", false, false
	}
	found := stopMessage.FindStringSubmatch(reply.Str)
	if found == nil {
		return "", false, false
	}
	name, _ := hex.DecodeString(found[2]) // the expression has checked it
	return string(name), found[1] == "at", true
}

// Told takes the reply of a wrapped script apart, if it tells of keys that the script has reached.
func Told(reply resp.Value) (own resp.Value, keys []string, ok bool) {
	if !reply.Is("KTREACHED") {
		return reply, nil, false
	}
	for word := range strings.SplitSeq(strings.TrimPrefix(reply.Str, "KTREACHED "), " ") {
		text, err := hex.DecodeString(word)
		if err != nil {
			return reply, nil, false
		}
		keys = append(keys, string(text))
	}
	own, err := resp.Parse([]byte(keys[0]))
	if err != nil {
		return reply, nil, false
	}
	return own, keys[1:], true
}
