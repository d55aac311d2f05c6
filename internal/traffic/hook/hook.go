// Package hook is the engine's door for go-redis.
package hook

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/redis/keyspec"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
	"github.com/keytamer-dev/keytamer/internal/traffic/count"
	"github.com/keytamer-dev/keytamer/internal/traffic/engine"
	"github.com/keytamer-dev/keytamer/internal/traffic/tracking"
)

// hook is a redis.Hook. go-redis builds a chain of its methods' results for the
// client, and another for each Conn and each Watch.
type hook struct {
	engine  *engine.Engine
	counter *count.Counter
	client  redis.UniversalClient
	db      int
	resp3   bool
	onNode  bool        // it sits on a cluster's node client, which Watch uses directly
	watched atomic.Bool // the application has sent WATCH at some time
}

// Attach starts an engine and puts it in front of a client. The caller closes the engine.
func Attach(rdb redis.UniversalClient, cfg config.Config) (*engine.Engine, error) {
	h := &hook{client: rdb}
	cluster, _ := rdb.(*redis.ClusterClient)
	switch client := rdb.(type) {
	case *redis.Client:
		h.db, h.resp3 = client.Options().DB, client.Options().Protocol != 2
	case *redis.ClusterClient:
		h.resp3 = client.Options().Protocol != 2
	default:
		return nil, fmt.Errorf("a %T is not supported; attach a Client, a ClusterClient or a failover client", rdb)
	}
	var err error
	opts := engine.Options{Conn: &goredis.Conn{Client: rdb}, Cluster: cluster != nil, Door: "hook", DB: h.db, Track: tracking.OfClient(rdb).Track}
	if h.engine, err = engine.New(cfg, opts); err != nil {
		return nil, err
	}
	h.counter = h.engine.Counter()
	rdb.AddHook(h)
	if cluster != nil {
		// A node may get the hook twice, which does no harm: the second sees only the engine's calls.
		onNode := &hook{engine: h.engine, client: rdb, resp3: h.resp3, onNode: true}
		cluster.OnNewNode(func(node *redis.Client) { node.AddHook(onNode) })
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		// If the cluster is down, its nodes are yet to be found, and OnNewNode gets them.
		_ = cluster.ForEachShard(ctx, func(_ context.Context, node *redis.Client) error {
			node.AddHook(onNode)
			return nil
		})
	}
	return h.engine, nil
}

func (h *hook) DialHook(next redis.DialHook) redis.DialHook { return next }

// connState is what commands sent by hand have done to a connection.
type connState struct {
	inMulti atomic.Bool
	away    atomic.Bool // it has selected another database
}

var errSelect = engine.ErrRefused + " SELECT of another database, on a client whose keys may be split or cached; use one client for each database"

// keysOf appends the positions of a command's keys to dst.
func keysOf(dst []int, name string, args []any) []int {
	return keyspec.Append(dst, name, len(args), func(i int) string { return word(args[i]) })
}

// inspect reports whether a command has to go through the engine. For any other it does not allocate.
func (h *hook) inspect(name string, args []any, keys []int, state *connState) (matches bool, err error) {
	switch name {
	case "watch":
		h.watched.Store(true)
	case "multi", "exec", "discard":
		state.inMulti.Store(name == "multi")
	case "select":
		away := len(args) > 1 && word(args[1]) != strconv.Itoa(h.db)
		if away && (h.engine.Enforces() || h.engine.Caches()) {
			return false, errSelect
		}
		state.away.Store(away)
	}
	for _, i := range keys {
		if key, ok := args[i].([]byte); ok && h.engine.MatchesBytes(key) || !ok && h.engine.Matches(word(args[i])) {
			return !state.away.Load(), nil
		}
	}
	return false, nil
}

// cached returns the reply to a short command if the local cache has it, at less cost than the engine's way there.
// It has then counted the command.
func (h *hook) cached(cmd redis.Cmder, name string, args []any, state *connState) *resp.Value {
	if len(args) < 2 || len(args) > 3 || state.inMulti.Load() || state.away.Load() || h.onNode || !fillable(cmd) {
		return nil
	}
	key, ok := args[1].(string)
	var arg string
	if ok && len(args) == 3 {
		arg, ok = args[2].(string)
	}
	if !ok {
		return nil
	}
	return h.engine.Cached(name, key, arg, len(args))
}

func (h *hook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	conn, state := &goredis.Conn{Client: h.client, Process: next}, new(connState)
	conn.OriginsOnly = h.onNode // keytamer's own keys may be on any node
	pooled := !h.onNode && inAddHook()
	return func(ctx context.Context, cmd redis.Cmder) error {
		if goredis.Made(cmd) {
			return next(ctx, cmd)
		}
		var few [8]int
		name, args := cmd.Name(), cmd.Args()
		if h.engine.Caches() {
			if reply := h.cached(cmd, name, args, state); reply != nil {
				return fill(cmd, *reply, h.resp3)
			}
		}
		keys := keysOf(few[:0], name, args)
		matches, err := h.inspect(name, args, keys, state)
		switch {
		case err != nil:
			return err
		case !matches || goredis.Own(ctx):
			err = next(ctx, cmd)
			h.count(cmd, name, args, keys, count.Unshielded)
			return err
		}
		command, err := translate(cmd, state.inMulti.Load())
		if err != nil {
			return err
		}
		command.MayShare = pooled
		h.engine.Do(ctx, conn, command)
		err = h.deliver(cmd, command)
		h.count(cmd, name, args, keys, command.Shield)
		return err
	}
}

func (h *hook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, all []redis.Cmder) error {
		if goredis.Own(ctx) {
			return next(ctx, all)
		}
		cmds, isTx := insideTx(all)
		var state connState
		var wiped bool
		var few [8]int
		var commands []*engine.Command // one for each of cmds, once any matches
		for i, cmd := range cmds {
			name, args := cmd.Name(), cmd.Args()
			matches, err := h.inspect(name, args, keysOf(few[:0], name, args), &state)
			if wiped = wiped || engine.Wipes(name) || blocks(name); matches {
				if commands == nil {
					commands = make([]*engine.Command, len(cmds))
				}
				if commands[i], err = translate(cmd, state.inMulti.Load()); err == nil && wiped {
					commands[i].Verbatim = true // the cache knows of the commands before it only after the pipeline
				}
			}
			if err != nil {
				for _, cmd := range cmds {
					cmd.SetErr(err)
				}
				return err
			}
		}
		defer h.countAll(cmds, commands)
		if commands == nil {
			return next(ctx, all)
		}
		for i, cmd := range cmds {
			if commands[i] == nil {
				commands[i] = &engine.Command{Origin: cmd}
			}
		}
		var first error
		switch {
		case isTx:
			first = h.engine.Multi(ctx, &goredis.Conn{Client: h.client, TxPipeline: next}, h.underWatch(), commands...)
		case h.onNode:
			h.engine.Do(ctx, &goredis.Conn{Client: h.client}, commands...)
		default:
			h.engine.Do(ctx, &goredis.Conn{Client: h.client, Pipeline: next}, commands...)
		}
		for i, cmd := range cmds {
			err := h.deliver(cmd, commands[i])
			if cmd.SetErr(err); first == nil {
				first = err
			}
		}
		return ownError(first)
	}
}

// blocks reports whether a command may wait for another client, whose writes later commands must then see.
func blocks(name string) bool {
	switch name {
	case "blpop", "brpop", "blmove", "blmpop", "brpoplpush", "bzpopmin", "bzpopmax", "bzmpop", "xread", "xreadgroup":
		return true
	}
	return false
}

// insideTx returns the commands of a TxPipeline without the MULTI and EXEC that go-redis has put round them.
func insideTx(cmds []redis.Cmder) ([]redis.Cmder, bool) {
	if len(cmds) < 2 {
		return cmds, false
	}
	_, opens := cmds[0].(*redis.StatusCmd)
	_, closes := cmds[len(cmds)-1].(*redis.SliceCmd)
	if opens && closes && cmds[0].Name() == "multi" && cmds[len(cmds)-1].Name() == "exec" {
		return cmds[1 : len(cmds)-1], true
	}
	return cmds, false
}

// translate makes the engine's form of a command.
func translate(cmd redis.Cmder, opaque bool) (*engine.Command, error) {
	args := make([]string, len(cmd.Args()))
	for i, arg := range cmd.Args() {
		var err error
		if args[i], err = encode(arg); err != nil {
			return nil, err
		}
	}
	return &engine.Command{Args: args, Keys: keyspec.Of(args), Origin: cmd, Opaque: opaque, Verbatim: !fillable(cmd)}, nil
}

// deliver puts the engine's outcome into the application's command, and returns its error.
func (h *hook) deliver(cmd redis.Cmder, command *engine.Command) error {
	switch {
	case command.Passed:
		return cmd.Err()
	case command.Err != nil:
		return ownError(command.Err)
	case command.Reply.Kind != resp.Error:
		return fill(cmd, command.Reply, h.resp3)
	}
	if err := cmd.Err(); err != nil && err.Error() == command.Reply.Str {
		return err // as go-redis typed it
	}
	return command.Reply.Err()
}

func ownError(err error) error {
	if errors.Is(err, upstream.ErrWatched) {
		return redis.TxFailedErr
	}
	return err
}
