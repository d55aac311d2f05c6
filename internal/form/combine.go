package form

import (
	_ "embed" // the script
	"fmt"
	"strconv"
	"sync"

	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// ScriptRunner is a Marked form that lets another package's script act on its keys, in one step with that script's own keys.
type ScriptRunner interface {
	// RunScript runs a script that sends its commands on the key through the function KEYS.onKey(command, arguments...),
	// which answers as redis.pcall does. On a hash, a set or a sorted set, the first such command must read all
	// the elements that are named here, in their order, and no later one may use any other.
	//
	// The form may stop the script at any such command and run it again, so it must change its own keys
	// only after the last. The error is ErrChanged if the key is not in this form, with all its parts in its own slot.
	RunScript(c *Client, key string, elements []string, script *upstream.Call) (resp.Value, error)
}

var (
	//go:embed combine.lua
	combineSource string
	// combinedScripts has a script for each pair of digests. A program has only a few.
	combinedScripts sync.Map
)

// Combine is for a ScriptRunner. It returns one call that has both the form's call and another script's, as Lua functions.
// The adapter is Lua that gives the other script its onKey and runs it; see combine.lua. It is the same for each script of the form.
func Combine(own, other *upstream.Call, adapter string) *upstream.Call {
	digests := [2]string{own.Args[1], other.Args[1]}
	script, known := combinedScripts.Load(digests)
	if !known {
		script = upstream.NewScript(fmt.Sprintf(combineSource, own.Script(), other.Script(), adapter))
		combinedScripts.Store(digests, script)
	}
	ownKeys, ownArgs := keysAndArgs(own)
	keys, args := keysAndArgs(other)
	call := script.(upstream.Script).Call(append(ownKeys, keys...), len(ownKeys), len(ownArgs), ownArgs, args)
	call.Write = other.Write
	return call
}

func keysAndArgs(script *upstream.Call) (keys, args []string) {
	n, _ := strconv.Atoi(script.Args[2]) // Script.Call has written it
	return script.Args[3 : 3+n : 3+n], script.Args[3+n:]
}
