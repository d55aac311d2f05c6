package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
	_ "time/tzdata" // --zone must work in a container without the zone files

	"github.com/spf13/cobra"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/throttle"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
)

// maxRows is how many keys a table or a JSON result names. The totals count all.
const maxRows = 100

// bulkCommand is what archive, delete and window share: a server, then keys or --match, and paced work on them.
type bulkCommand struct {
	*cobra.Command
	app *app

	keys    []string
	match   string // as it was typed
	pattern string
	execute bool
	rate    int
	format  string
	limits  throttle.Limits

	// These are set while it runs.
	server   string // as it was typed
	d        *topology.Deployment
	conn     upstream.Conn
	throttle throttle.Work
	out      io.Writer
	failures int
}

// newBulkCommand adds the shared flags to cmd. Run is called with the server connected.
func newBulkCommand(app *app, cmd *cobra.Command, run func(context.Context, *bulkCommand) error) *bulkCommand {
	c := &bulkCommand{Command: cmd, app: app}
	flags := cmd.Flags()
	flags.BoolVar(&c.execute, "execute", false, "do it; without this, only say what would be done")
	flags.IntVar(&c.rate, "rate", 0, "at most `N` elements a second (default: as fast as the server stays quick)")
	formatFlag(cmd, &c.format, "json")
	cmd.Args = c.parseArgs
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		ctx := cmd.Context()
		if c.d, err = app.connect(ctx, args[0]); err != nil {
			return err
		}
		defer c.d.Close()
		c.server, c.conn, c.out = args[0], &goredis.Conn{Client: c.d.Client}, cmd.OutOrStdout()
		c.throttle = throttle.Work{Pacer: throttle.NewPacer(float64(c.rate)), Progress: app.progress}
		if c.execute {
			if c.throttle.Gate, err = throttle.NewGate(ctx, c.d, c.limits); err != nil {
				return err
			}
			defer c.throttle.Gate.Close()
		}
		if err = run(ctx, c); err != nil && ctx.Err() != nil {
			return exitError{exitPartial, errors.New("interrupted; running the command again goes on from here")}
		}
		return err
	}
	return c
}

func (c *bulkCommand) matchFlag() {
	c.Flags().StringVar(&c.match, "match", "", "in place of KEY, every key that matches this glob `pattern`")
}

func (c *bulkCommand) parseArgs(_ *cobra.Command, args []string) error {
	switch several := c.Flags().Lookup("match") != nil; {
	case c.rate < 0:
		return errors.New("--rate cannot be negative")
	case !several && len(args) != 2:
		return errors.New("give a server's URL and one key")
	case len(args) == 0 || (len(args) == 1) == (c.match == ""):
		return errors.New("give a server's URL, then keys or else --match PATTERN, in quotes")
	}
	for _, arg := range args[1:] {
		key, err := parseKey(arg)
		if err != nil {
			return err
		}
		if keyname.IsOwn(key) {
			return fmt.Errorf("%s is one of keytamer's own keys; name the key that it belongs to, or run keytamer split gc", keyname.Shell(key))
		}
		c.keys = append(c.keys, key)
	}
	c.pattern = keyname.ParseGlob(c.match)
	return nil
}

// eachPage gives visit the named keys, or those that match, some at a time. A key may come twice.
func (c *bulkCommand) eachPage(ctx context.Context, visit func(keys []string) error) error {
	if c.match == "" {
		return visit(c.keys)
	}
	shards, err := c.d.Shards(ctx)
	for _, shard := range shards {
		for cursor, more := uint64(0), true; more && err == nil; more = cursor != 0 {
			var found, keys []string
			if err := c.throttle.Do(ctx, 0, func() (err error) {
				found, cursor, err = c.d.Node(shard.Primary).Scan(ctx, cursor, c.pattern, 200).Result()
				return err
			}); err != nil {
				return fmt.Errorf("look for keys on %s: %w", shard.Primary, err)
			}
			for _, key := range found {
				if !keyname.IsOwn(key) {
					keys = append(keys, key)
				}
			}
			if len(keys) > 0 {
				err = visit(keys)
			}
		}
	}
	return err
}

// tolerate reports the failure of one key among several, and returns nil if the others should still be tried.
func (c *bulkCommand) tolerate(ctx context.Context, err error) error {
	const most = 10
	if err == nil || len(c.keys) == 1 || ctx.Err() != nil {
		return err
	}
	if c.failures++; c.failures == most {
		return exitError{exitPartial, fmt.Errorf("%w; stopped, as %d keys have failed", err, most)}
	}
	c.app.progress.Printf("keytamer: %v", err)
	return nil
}

// finish prints the result, as JSON or by calling text, and returns the command's error.
func (c *bulkCommand) finish(err error, done bool, result any, text func()) error {
	if c.app.progress.Clear(); err != nil && !done {
		return err
	}
	if c.format == "json" {
		err = errors.Join(err, writeJSON(c.out, result))
	} else if text(); !c.execute && done {
		c.say("NOTHING WAS CHANGED. Add --execute to do it.")
	}
	if err == nil && c.failures > 0 {
		err = exitError{exitPartial, fmt.Errorf("%s failed", counted(c.failures, "key"))}
	}
	return err
}

func (c *bulkCommand) say(format string, args ...any) { fmt.Fprintf(c.out, format+"\n", args...) }

// did returns the words for what has been done, or for what would be.
func (c *bulkCommand) did(done, wouldDo string) string {
	if c.execute {
		return done
	}
	return "Would " + wouldDo
}

// suggest returns the command line of another command on the same keys.
func (c *bulkCommand) suggest(command, rest string) string {
	words := []string{"keytamer", command, c.app.serverWord(c.server, c.d.Address, c.d.Address.DB)}
	for _, key := range c.keys {
		words = append(words, keyname.Shell(key))
	}
	if c.match != "" {
		words = append(words, "--match", keyname.Quote(c.match))
	}
	return strings.Join(append(words, strings.TrimSpace(rest+" --execute")), " ") + c.app.repeatedFlags(c.d.Address)
}

func counted[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return config.Count(n).String() + " " + noun + "s"
}

// ageFlag adds a flag for a length of time that may be in days.
func ageFlag(cmd *cobra.Command, value *time.Duration, name, usage string) {
	cmd.Flags().Func(name, usage, func(text string) error { return (*config.Duration)(value).UnmarshalText([]byte(text)) })
}

func zoneFlag(cmd *cobra.Command, zone **time.Location, usage string) {
	cmd.Flags().Func("zone", usage, func(text string) (err error) {
		if *zone, err = time.LoadLocation(text); err != nil {
			return errors.New("it is not a zone's name, such as UTC or Asia/Shanghai")
		}
		return nil
	})
}
