package hook

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// fill gives a command a reply as if go-redis had read it, and returns what reading would have.
func fill(cmd redis.Cmder, v resp.Value, resp3 bool) error {
	if raw, ok := cmd.(*redis.RawCmd); ok {
		raw.SetVal(v.Append(nil, resp3))
		return nil
	}
	if v.Texts != nil && fillTexts(cmd, v.Texts.Items) {
		return nil
	}
	v = v.Expanded()
	if v.Kind == resp.Null || v.Kind == resp.NullArray {
		if _, condition := cmd.(*redis.BoolCmd); !condition { // SetNX takes nil for false
			return redis.Nil
		}
	}
	switch c := cmd.(type) {
	case *redis.StringCmd:
		c.SetVal(v.Str)
	case *redis.ZeroCopyStringCmd:
		return fillBuffer(c, v.Str)
	case *redis.StatusCmd:
		c.SetVal(v.Str)
	case *redis.IntCmd:
		c.SetVal(v.Int)
	case *redis.BoolCmd:
		c.SetVal(truth(v))
	case *redis.FloatCmd:
		c.SetVal(float(v))
	case *redis.DurationCmd:
		c.SetVal(duration(cmd.Name(), v.Int))
	case *redis.Cmd:
		c.SetVal(generic(v, resp3))
	case *redis.SliceCmd:
		c.SetVal(each(v.Elems, func(v resp.Value) any { return generic(v, resp3) }))
	case *redis.StringSliceCmd:
		c.SetVal(each(v.Elems, text))
	case *redis.BoolSliceCmd:
		c.SetVal(each(v.Elems, truth))
	case *redis.FloatSliceCmd:
		c.SetVal(each(v.Elems, float))
	case *redis.MapStringStringCmd:
		c.SetVal(pairs(v.Elems, text, text))
	case *redis.StringStructMapCmd:
		members := make(map[string]struct{}, len(v.Elems))
		for _, member := range v.Elems {
			members[member.Str] = struct{}{}
		}
		c.SetVal(members)
	case *redis.ZSliceCmd:
		members := make([]redis.Z, len(v.Elems)/2)
		for i := range members {
			members[i] = scored(v.Elems[2*i:])
		}
		c.SetVal(members)
	case *redis.IntSliceCmd:
		c.SetVal(each(v.Elems, func(v resp.Value) int64 { return v.Int }))
	case *redis.KeyValuesCmd:
		c.SetVal(v.Elems[0].Str, each(v.Elems[1].Elems, text))
	case *redis.ZWithKeyCmd:
		c.SetVal(&redis.ZWithKey{Key: v.Elems[0].Str, Z: scored(v.Elems[1:])})
	case *redis.ZSliceWithKeyCmd:
		c.SetVal(v.Elems[0].Str, each(v.Elems[1].Elems, func(pair resp.Value) redis.Z { return scored(pair.Elems) }))
	case *redis.KeyValueSliceCmd:
		fields := make([]redis.KeyValue, len(v.Elems)/2)
		for i := range fields {
			fields[i] = redis.KeyValue{Key: v.Elems[2*i].Str, Value: v.Elems[2*i+1].Str}
		}
		c.SetVal(fields)
	case *redis.RankWithScoreCmd:
		c.SetVal(redis.RankScore{Rank: v.Elems[0].Int, Score: float(v.Elems[1])})
	case *redis.XMessageSliceCmd:
		c.SetVal(each(v.Elems, message))
	case *redis.TimeCmd:
		c.SetVal(time.Unix(int64(float(v.Elems[0])), int64(float(v.Elems[1]))*int64(time.Microsecond)))
	case *redis.ScanCmd:
		cursor, err := strconv.ParseUint(v.Elems[0].Str, 10, 64)
		c.SetVal(each(v.Elems[1].Elems, text), cursor)
		return err
	default:
		return fmt.Errorf("keytamer: %s has run, but its reply does not fit a %T; send it with Do or its own method", cmd.Name(), cmd)
	}
	return nil
}

// fillTexts is a short cut for the usual types of a long reply. It reports whether the command is of one.
func fillTexts(cmd redis.Cmder, items []string) bool {
	switch c := cmd.(type) {
	case *redis.StringSliceCmd:
		c.SetVal(append([]string{}, items...))
	case *redis.MapStringStringCmd:
		fields := make(map[string]string, len(items)/2)
		for pair := range slices.Chunk(items, 2) {
			fields[pair[0]] = pair[1]
		}
		c.SetVal(fields)
	case *redis.ZSliceCmd:
		members := make([]redis.Z, len(items)/2)
		for i := range members {
			members[i] = redis.Z{Member: items[2*i], Score: float(resp.NewBulk(items[2*i+1]))}
		}
		c.SetVal(members)
	default:
		return false
	}
	return true
}

// fillBuffer serves GetToBuffer. go-redis has no method that tells how long the caller's buffer is.
func fillBuffer(cmd *redis.ZeroCopyStringCmd, value string) error {
	var buffer []byte
	if field := reflect.ValueOf(cmd).Elem().FieldByName("buf"); field.Kind() == reflect.Slice {
		buffer = field.Bytes()
	}
	if len(value) > len(buffer) {
		return fmt.Errorf("redis: buffer too small: need %d bytes, have %d", len(value), len(buffer))
	}
	cmd.SetVal(copy(buffer, value))
	return nil
}

// fillable reports whether fill knows a command's type.
func fillable(cmd redis.Cmder) bool {
	switch cmd.(type) {
	case *redis.StringCmd, *redis.StatusCmd, *redis.IntCmd, *redis.BoolCmd, *redis.FloatCmd, *redis.DurationCmd, *redis.Cmd,
		*redis.SliceCmd, *redis.StringSliceCmd, *redis.BoolSliceCmd, *redis.FloatSliceCmd, *redis.MapStringStringCmd,
		*redis.StringStructMapCmd, *redis.ZSliceCmd, *redis.KeyValueSliceCmd, *redis.RankWithScoreCmd, *redis.ScanCmd, *redis.ZeroCopyStringCmd,
		*redis.IntSliceCmd, *redis.KeyValuesCmd, *redis.ZWithKeyCmd, *redis.ZSliceWithKeyCmd, *redis.XMessageSliceCmd, *redis.TimeCmd:
		return true
	}
	return false
}

func text(v resp.Value) string { return v.Str }
func truth(v resp.Value) bool  { return v.Int == 1 || v.Kind == resp.Simple }

func float(v resp.Value) float64 {
	f, _ := strconv.ParseFloat(v.Str, 64) // the server printed it; a missing score is 0, as in go-redis
	return f
}

// scored reads a member and the score that follows it.
func scored(pair []resp.Value) redis.Z { return redis.Z{Member: pair[0].Str, Score: float(pair[1])} }

// message reads an entry of a stream.
func message(entry resp.Value) redis.XMessage {
	return redis.XMessage{ID: entry.Elems[0].Str, Values: pairs(entry.Elems[1].Elems, text, func(v resp.Value) any { return v.Str })}
}

// duration reads the reply of TTL, PTTL, EXPIRETIME or PEXPIRETIME.
func duration(command string, n int64) time.Duration {
	switch {
	case n < 0:
		return time.Duration(n)
	case command[0] == 'p':
		return time.Duration(n) * time.Millisecond
	}
	return time.Duration(n) * time.Second
}

func each[T any](values []resp.Value, convert func(resp.Value) T) []T {
	out := make([]T, len(values))
	for i, v := range values {
		out[i] = convert(v)
	}
	return out
}

func pairs[K comparable, V any](values []resp.Value, key func(resp.Value) K, value func(resp.Value) V) map[K]V {
	out := make(map[K]V, len(values)/2)
	for i := 0; i+1 < len(values); i += 2 {
		out[key(values[i])] = value(values[i+1])
	}
	return out
}

// generic returns a reply as Do gives it, which depends on the protocol.
func generic(v resp.Value, resp3 bool) any {
	item := func(v resp.Value) any { return generic(v, resp3) }
	switch {
	case v.Kind == resp.Null || v.Kind == resp.NullArray:
		return nil
	case v.Kind == resp.Int:
		return v.Int
	case v.Kind == resp.Double && resp3:
		return float(v)
	case v.Kind == resp.Map && resp3:
		return pairs(v.Elems, item, item)
	case v.Kind == resp.Pairs && resp3:
		out := make([]any, len(v.Elems)/2)
		for i := range out {
			out[i] = each(v.Elems[2*i:2*i+2], item)
		}
		return out
	case v.Kind == resp.Array || v.Kind == resp.Set || v.Kind == resp.Map || v.Kind == resp.Pairs:
		return each(v.Elems, item)
	}
	return v.Str
}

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
