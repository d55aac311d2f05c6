package hook

import (
	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/traffic/count"
	"github.com/keytamer-dev/keytamer/internal/traffic/engine"
)

const (
	// numberBytes is about what a number takes on the wire.
	numberBytes = 8
	// sizedElements is how many of a reply's elements are looked at to tell its size.
	sizedElements = 32
)

// count adds a command that has been answered to the counter, and tells the cache of one that may have changed any key. It does not allocate.
func (h *hook) count(cmd redis.Cmder, spec *command.Spec, args []any, keys []int, shield clients.Shield) {
	if len(keys) == 0 && spec.Has(command.Wipes) {
		h.engine.Forget(spec.Name)
	}
	if len(keys) == 0 || h.onNode {
		return
	}
	sent, received := 0, replyBytes(cmd)
	for _, arg := range args {
		sent += valueBytes(arg)
	}
	if len(keys) > 1 {
		sent, received = sent/len(keys), received/len(keys)
	}
	for _, at := range keys {
		switch key := args[at].(type) {
		case string:
			var call count.Call[string] // a literal would be built apart, and then copied
			call.DB, call.Key, call.Sent, call.Received, call.Write, call.Shield = h.db, key, sent, received, spec.Writes(), shield
			if spec.Has(command.Element) && len(args) > 2 {
				call.Field, _ = args[2].(string)
			}
			count.AddHashed(h.counter, &call, count.Hash(key))
		case []byte:
			count.Add(h.counter, &count.Call[[]byte]{DB: h.db, Key: key, Sent: sent, Received: received, Write: spec.Writes(), Shield: shield})
		}
	}
}

// countAll is count for a pipeline. Commands is nil unless it went through the engine.
func (h *hook) countAll(cmds []redis.Cmder, commands []*engine.Command) {
	var few [8]int
	for i, cmd := range cmds {
		spec, args, shield := specOf(cmd.Args()), cmd.Args(), clients.Unshielded
		if commands != nil {
			shield = commands[i].Shield
		}
		h.count(cmd, spec, args, keysOf(few[:0], spec, args), shield)
	}
}

func valueBytes(value any) int {
	if text, ok := value.(string); ok {
		return len(text) + count.ElementBytes
	}
	return otherBytes(value)
}

func otherBytes(value any) int {
	switch v := value.(type) {
	case []byte:
		return len(v) + count.ElementBytes
	case []any:
		return sliceBytes(v, valueBytes)
	case map[any]any:
		return mapBytes(v, func(name, item any) int { return valueBytes(name) + valueBytes(item) })
	}
	return numberBytes
}

// replyBytes returns about how long a reply was on the wire.
func replyBytes(cmd redis.Cmder) int {
	switch c := cmd.(type) {
	case *redis.StringCmd:
		return len(c.Val()) + count.ElementBytes
	case *redis.Cmd:
		return valueBytes(c.Val())
	case *redis.SliceCmd:
		return sliceBytes(c.Val(), valueBytes)
	case *redis.StringSliceCmd:
		return sliceBytes(c.Val(), textBytes)
	case *redis.MapStringStringCmd:
		return mapBytes(c.Val(), func(name, item string) int { return textBytes(name) + textBytes(item) })
	case *redis.StringStructMapCmd:
		return mapBytes(c.Val(), func(name string, _ struct{}) int { return textBytes(name) })
	case *redis.ZSliceCmd:
		return sliceBytes(c.Val(), func(z redis.Z) int { return valueBytes(z.Member) + numberBytes })
	case *redis.ScanCmd:
		page, _ := c.Val()
		return sliceBytes(page, textBytes)
	case *redis.XMessageSliceCmd:
		return sliceBytes(c.Val(), func(m redis.XMessage) int {
			return textBytes(m.ID) + mapBytes(m.Values, func(name string, item any) int { return textBytes(name) + valueBytes(item) })
		})
	}
	return numberBytes
}

func textBytes(text string) int { return len(text) + count.ElementBytes }

func sliceBytes[T any](items []T, size func(T) int) int {
	total, step := 0, len(items)/sizedElements+1
	for i := 0; i < len(items); i += step {
		total += size(items[i]) * min(step, len(items)-i)
	}
	return total
}

func mapBytes[K comparable, V any](items map[K]V, size func(K, V) int) int {
	total, seen := 0, 0
	for name, item := range items {
		total, seen = total+size(name, item), seen+1
		if seen == sizedElements {
			return total * len(items) / seen
		}
	}
	return total
}
