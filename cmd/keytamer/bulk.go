package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keytamer-dev/keytamer/internal/fix/keyspace"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/throttle"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// maxRows is how many keys a table or a JSON result names. The totals count all.
const maxRows = 100

// bulkCommand is what trim, archive, delete and window share: a server, then keys or --match, and paced work on them.
type bulkCommand struct {
	serverCommand
	keys    []string
	pattern string

	// These are set while it runs.
	conn     upstream.Conn
	throttle throttle.Work
	failures int
}

// newBulkCommand adds the shared flags to cmd. Run is called with the server connected.
func newBulkCommand(app *app, cmd *cobra.Command, run func(context.Context, *bulkCommand) error) *bulkCommand {
	c := &bulkCommand{serverCommand: serverCommand{Command: cmd, app: app}}
	var rate float64
	c.executeFlag()
	c.paceFlags(&rate)
	formatFlag(cmd, &c.format, "json")
	cmd.Args = c.parseArgs
	c.runs(func(ctx context.Context, _ []string) (err error) {
		c.conn, c.throttle = c.d.Conn(), throttle.Work{Pacer: throttle.NewPacer(rate), Progress: app.progress}
		if c.execute {
			if c.throttle.Gate, err = throttle.NewGate(ctx, c.d, c.limits); err != nil {
				return err
			}
			defer c.throttle.Gate.Close()
		}
		if err = run(ctx, c); err != nil && ctx.Err() != nil && c.execute {
			return exitError{exitPartial, errors.New("interrupted; running the command again goes on from here")}
		}
		if c.reachesReplica(err) {
			return fmt.Errorf("%w Give the address of its primary, which INFO replication shows", err)
		}
		return err
	})
	return c
}

func (c *bulkCommand) parseArgs(cmd *cobra.Command, args []string) error {
	switch several := c.Flags().Lookup("match") != nil; {
	case !several && len(args) != 2:
		return wrongArgs(cmd, "")
	case len(args) == 0 || (len(args) == 1) == (c.match == ""):
		return wrongArgs(cmd, matchInPlaceOfKey)
	}
	named := map[string]bool{}
	for _, arg := range args[1:] {
		key, err := parseKey(arg)
		if err != nil {
			return err
		}
		if keyname.IsOwn(key) {
			return fmt.Errorf("%s is one of keytamer's own keys; name the key that it belongs to, or run keytamer split gc", keyname.Shell(key))
		}
		if !named[key] { // it would be counted twice
			c.keys, named[key] = append(c.keys, key), true
		}
	}
	c.pattern = keyname.ParseGlob(c.match)
	return nil
}

// eachPage gives visit the named keys, or those that match, some at a time. A key may come twice.
func (c *bulkCommand) eachPage(ctx context.Context, visit func(keys []string) error) error {
	if c.match == "" {
		return visit(c.keys)
	}
	return keyspace.Each(ctx, c.d, c.pattern, &c.throttle, visit)
}

// reachesReplica reports whether an error says that the one server is a replica. In a cluster or under Sentinels, that would be a failover, which passes.
func (c *bulkCommand) reachesReplica(err error) bool {
	return err != nil && !c.d.Cluster && c.d.Address.Master == "" && strings.Contains(err.Error(), "against a read only replica")
}

// tolerate reports the failure of one key among several, and returns nil if the others should still be tried.
func (c *bulkCommand) tolerate(ctx context.Context, err error) error {
	const most = 10
	if err == nil || len(c.keys) == 1 || ctx.Err() != nil || c.reachesReplica(err) {
		return err
	}
	if c.failures++; c.failures == most {
		return exitError{exitPartial, fmt.Errorf("%w; stopped, as %d keys have failed", err, most)}
	}
	c.progress.Printf("keytamer: %v", err)
	return nil
}

// finish prints the result, as JSON or by calling text, and returns the command's error.
func (c *bulkCommand) finish(err error, done bool, result any, text func()) error {
	if err != nil && !done {
		return err
	}
	if c.format == "json" {
		err = errors.Join(err, c.writeJSON(result))
	} else {
		text()
		if !c.execute && done {
			c.sayUnchanged()
		}
	}
	if err == nil && c.failures > 0 {
		err = exitError{exitPartial, fmt.Errorf("%s failed", counted(c.failures, "key"))}
	}
	return err
}

// suggest returns the command line of another command on the same keys.
func (c *bulkCommand) suggest(command, rest string) string {
	return c.suggestOn(c.keys, c.pattern, command, rest)
}

// suggestOn is suggest for other keys, or for a pattern unless that is empty.
func (c *bulkCommand) suggestOn(keys []string, pattern, command, rest string) string {
	words := []string{"keytamer", command, c.server}
	for _, key := range keys {
		words = append(words, keyname.Shell(key))
	}
	if pattern != "" {
		words = append(words, "--match", keyname.Quote(keyname.EscapeGlob(pattern)))
	}
	return strings.Join(append(words, strings.TrimSpace(rest+" --execute")), " ")
}
