package keyspace

import (
	"context"
	"fmt"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

const (
	// LazyAbove is the number of elements, or of a list's nodes, above which a server frees a key in the background.
	LazyAbove = 64
	// Unknown is the size of a key where the server will not tell it.
	Unknown = -1
)

// MEMORY USAGE visits every group and consumer of a stream. Beyond these numbers that takes long, and the size is guessed.
const (
	maxGroups    = 500
	maxConsumers = 5000

	groupBytes, consumerBytes, pendingBytes, entryBytes = 600, 400, 100, 32
)

// streamsAtOnce is low because XINFO STREAM sends two entries, of whatever size.
const streamsAtOnce = 8

// Ask pipelines calls, and fails only if one has no reply.
func Ask(ctx context.Context, conn upstream.Conn, calls ...*upstream.Call) error {
	upstream.Run(ctx, conn, calls...)
	for _, call := range calls {
		if call.Err != nil || call.Refused() {
			return fmt.Errorf("ask about %s: %w", keyname.Shell(call.Args[call.Key]), call.Failure())
		}
	}
	return nil
}

// About returns a call of a subcommand on a key.
func About(command, subcommand, key string, args ...any) *upstream.Call {
	call := upstream.Keyed(command, subcommand, key, args)
	call.Key = 2
	return call
}

// Scale finds the sizes of keys.
type Scale struct {
	Conn upstream.Conn
	// MayTouch allows questions that count as an access. Without them, a stream with very many consumers takes a long call.
	MayTouch bool
	// refused says that the server refuses MEMORY USAGE.
	refused bool
}

// Measure sets the Bytes of keys, and the Type of those that turn out to be missing.
func (s *Scale) Measure(ctx context.Context, keys []Key) error {
	var streams []*Key
	for i := range keys {
		keys[i].Bytes = Unknown
		if keys[i].Type == "stream" && s.MayTouch {
			streams = append(streams, &keys[i])
		}
	}
	for some := range slices.Chunk(streams, streamsAtOnce) {
		if err := s.guessCrowded(ctx, some); err != nil {
			return err
		}
	}
	if s.refused {
		return nil
	}
	asked := make([]*Key, 0, len(keys))
	for i := range keys {
		if keys[i].Bytes == Unknown && keys[i].Type != "none" {
			asked = append(asked, &keys[i])
		}
	}
	// So many samples are all the pieces of any key that is freed in the foreground, so no huge one is overlooked.
	calls := CallsLike(About("memory", "usage", "", "samples", LazyAbove), len(asked), func(i int) string { return asked[i].Name })
	if err := Ask(ctx, s.Conn, calls...); err != nil {
		return err
	}
	s.refused = len(calls) > 0
	for i, call := range calls {
		switch call.Reply.Kind {
		case resp.Int:
			asked[i].Bytes = call.Reply.Int
		case resp.Null:
			asked[i].Type = "none"
		}
		s.refused = s.refused && topology.Refused(call.Failure())
	}
	return nil
}

// guessCrowded sets the Bytes of those streams that have too many groups or consumers to be measured.
func (s *Scale) guessCrowded(ctx context.Context, streams []*Key) error {
	totals := CallsLike(About("xinfo", "stream", ""), len(streams), func(i int) string { return streams[i].Name })
	if err := Ask(ctx, s.Conn, totals...); err != nil {
		return err
	}
	for i, key := range streams {
		groups := Field(totals[i].Reply, "groups").Int
		guess := groups*groupBytes + Field(totals[i].Reply, "length").Int*entryBytes
		var consumers int64
		if groups > 0 && groups <= maxGroups {
			each := About("xinfo", "groups", key.Name)
			if err := Ask(ctx, s.Conn, each); err != nil {
				return err
			}
			for _, group := range each.Reply.Elems {
				consumers += Field(group, "consumers").Int
				guess += Field(group, "pending").Int * pendingBytes
			}
		}
		if groups > maxGroups || consumers > maxConsumers {
			key.Bytes = guess + consumers*consumerBytes
		}
	}
	return nil
}

// Field returns a value from a reply of names and values, as XINFO gives. It is Null if there is none.
func Field(reply resp.Value, name string) resp.Value {
	for i := 0; i+1 < len(reply.Elems); i += 2 {
		if reply.Elems[i].Str == name {
			return reply.Elems[i+1]
		}
	}
	return resp.Value{}
}
