package stored

import (
	"context"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// MarkSource defines the Lua function markOf, which returns the start of a key's mark, or nil for an ordinary key.
// It looks for a manifest only if asked to.
const MarkSource = `local function markOf(key, manifests)
  local kind = redis.pcall('TYPE', key).ok
  if kind == 'string' then
    local start = redis.pcall('GETRANGE', key, 0, 31)
    if type(start) == 'string' and string.sub(start, 1, 16) == '\0keytamer-split:' then return start end
  elseif kind == 'hash' and manifests and type(redis.pcall('HGET', key, '\0keytamer-chunks')) == 'string' then
    return '\0keytamer-chunks'
  end
end
`

var markScript = upstream.NewScript(MarkSource + `return markOf(KEYS[1], true) or redis.call('TYPE', KEYS[1]).ok`)

// FormAt asks a primary which form a key is in. If it is in none, the form is nil, and the type is as TYPE names it.
func FormAt(ctx context.Context, conn upstream.Conn, key string) (f form.Marked, keyType string, err error) {
	call := markScript.Call([]string{key})
	if err := upstream.RunAll(ctx, conn, call); err != nil {
		return nil, "", err
	}
	return MarkedBy(call.Reply.Str), call.Reply.Str, nil
}

// MarkedBy returns the form whose mark begins with a text, or nil.
func MarkedBy(start string) form.Marked {
	for _, f := range Marked {
		if f.Marks(start) {
			return f
		}
	}
	return nil
}

// ReadMark returns the whole text that marks a key as kept in parts, if any. It needs no script.
func ReadMark(ctx context.Context, conn upstream.Conn, key string) (form.Mark, error) {
	keyType := upstream.Keyed("type", key)
	if err := upstream.RunAll(ctx, conn, keyType); err != nil || keyType.Reply.Str != "string" && keyType.Reply.Str != "hash" {
		return form.Mark{}, err
	}
	isHash := keyType.Reply.Str == "hash"
	call := upstream.Keyed("getrange", key, "0", "131071") // no sound anchor is as long
	if isHash {
		call = upstream.Keyed("hget", key, keyname.ManifestField)
	}
	switch err := upstream.RunAll(ctx, conn, call); {
	case err != nil && !call.Reply.Is("WRONGTYPE"):
		return form.Mark{}, err
	case isHash && call.Reply.Kind == resp.Bulk:
		return form.Mark{Key: key, Text: call.Reply.Str, Form: MarkedBy(keyname.ManifestField)}, nil
	case strings.HasPrefix(call.Reply.Str, keyname.AnchorMagic):
		return form.Mark{Key: key, Text: call.Reply.Str, Form: MarkedBy(call.Reply.Str)}, nil
	}
	return form.Mark{}, nil
}
