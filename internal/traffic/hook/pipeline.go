package hook

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
	"github.com/keytamer-dev/keytamer/internal/traffic/engine"
)

// pipelines is the hook's place in one chain for pipelines or transactions.
type pipelines struct {
	*hook
	next  redis.ProcessPipelineHook
	watch *watch
	used  atomic.Bool // a command has matched a rule
}

func (h *hook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return (&pipelines{hook: h, next: next, watch: h.watches.ofChain()}).process
}

func (p *pipelines) process(ctx context.Context, all []redis.Cmder) error {
	if goredis.Own(ctx) {
		return p.next(ctx, all)
	}
	cmds, isTx := insideTx(all)
	commands, err := p.translateAll(cmds, isTx)
	if err != nil {
		for _, cmd := range cmds {
			cmd.SetErr(err)
		}
		return err
	}
	defer p.countAll(cmds, commands)
	switch {
	case commands == nil:
		err = p.next(ctx, all)
	case isTx:
		watching := p.watches.covers(ctx, p.watch)
		err = p.engine.Multi(ctx, &goredis.Conn{Client: p.client, TxPipeline: p.next}, watching, commands...)
		err = p.deliverAll(cmds, commands, err)
	case p.onNode:
		p.engine.Do(ctx, &goredis.Conn{Client: p.client}, commands...)
		err = p.deliverAll(cmds, commands, nil)
	case p.used.Swap(true):
		err = p.serveAll(ctx, p.next, cmds, commands)
	default:
		err = p.serveFirst(ctx, cmds, commands)
	}
	// After any other outcome go-redis sends UNWATCH.
	if isTx && (err == nil || errors.Is(err, redis.TxFailedErr) || redis.IsExecAbortError(err)) {
		p.watches.end(p.watch)
	}
	return err
}

// translateAll returns the engine's form of each command, or nil if none has to go through the engine.
func (p *pipelines) translateAll(cmds []redis.Cmder, isTx bool) (commands []*engine.Command, err error) {
	state := connState{watch: p.watch}
	var wiped bool
	var few [8]int
	for i, cmd := range cmds {
		name, args := cmd.Name(), cmd.Args()
		spec := command.Lookup(name)
		matches, err := p.inspect(name, args, keysOf(few[:0], spec, args), &state)
		if err != nil {
			return nil, err
		}
		if name == "watch" {
			p.watches.begin(p.watch)
		}
		wiped = wiped || spec.Has(command.Wipes|command.Blocks)
		if !matches {
			continue
		}
		if commands == nil {
			commands = make([]*engine.Command, len(cmds))
		}
		if commands[i], err = translate(cmd, state.inMulti.Load()); err != nil {
			return nil, err
		}
		commands[i].Verbatim = commands[i].Verbatim || wiped // the cache knows of the commands before it only after the pipeline
	}
	for i := range commands {
		switch {
		case commands[i] != nil:
		case !isTx:
			commands[i] = &engine.Command{Origin: cmds[i]}
		default: // a transaction may become a script, which needs the words of all its commands
			if commands[i], err = translate(cmds[i], false); err != nil {
				return nil, err
			}
		}
	}
	return commands, nil
}

func (p *pipelines) serveAll(ctx context.Context, next redis.ProcessPipelineHook, cmds []redis.Cmder, commands []*engine.Command) error {
	p.engine.Do(ctx, &goredis.Conn{Client: p.client, Pipeline: next}, commands...)
	return p.deliverAll(cmds, commands, nil)
}

// serveFirst is serveAll for a chain that may be an autopipeline's, which builds one for each batch. If a hook
// returns an error and has sent nothing on, an autopipeline gives that error to every command of the
// batch. One caller's cached nil would then become another's, so in that case a PING is sent.
func (p *pipelines) serveFirst(ctx context.Context, cmds []redis.Cmder, commands []*engine.Command) error {
	var sent atomic.Bool
	err := p.serveAll(ctx, func(ctx context.Context, cmds []redis.Cmder) error {
		sent.Store(true)
		return p.next(ctx, cmds)
	}, cmds, commands)
	if err != nil && !sent.Load() && slices.ContainsFunc(cmds, func(cmd redis.Cmder) bool { return cmd.Err() == nil }) {
		_ = p.next(ctx, []redis.Cmder{redis.NewStatusCmd(ctx, "ping")}) // any outcome will do
	}
	return err
}

// deliverAll is deliver for a pipeline. It returns first, or else the error of the first command that has one.
func (h *hook) deliverAll(cmds []redis.Cmder, commands []*engine.Command, first error) error {
	for i, cmd := range cmds {
		err := h.deliver(cmd, commands[i])
		cmd.SetErr(err)
		first = cmp.Or(first, err)
	}
	return ownError(first)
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
