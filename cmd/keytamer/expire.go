package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/expire"
	"github.com/keytamer-dev/keytamer/internal/redis/throttle"
)

type expireOptions struct {
	expire.Options
	percent float64
}

func newExpireCommand(app *app) *cobra.Command {
	opts := expireOptions{percent: 100 * expire.DefaultSpread}
	c := newBulkCommand(app, &cobra.Command{
		Use:   "expire URL KEY...",
		Short: "Give a TTL to keys that have none",
		Long: `Give a TTL to keys that have none. A key that has one keeps it, also if a client sets it meanwhile.
The TTLs are spread, so that the keys do not expire together.

A key that the server would free in one long call when it expires is listed, and left as it is.
Without --execute it says how many keys would get a TTL, their memory, and when they would go.`,
		Example: `  keytamer expire redis://localhost:6379 --match 'session:*' --ttl 1d
  keytamer expire redis://localhost:6379 --match 'session:*' --ttl 1d --spread 50% --execute
  keytamer expire redis://localhost:6379 report:2025 --ttl 30d --execute`,
	}, opts.run)
	c.limits.FreeMemory = throttle.Off // it is a cure for full memory
	c.matchFlag()
	durationFlag(c.Command, &opts.TTL, "ttl", "the least time that a key has left, such as 1d; m is minutes").within(time.Millisecond, expire.MaxTTL, "")
	_ = c.MarkFlagRequired("ttl") // it has just been added
	fractionFlag(c.Command, &opts.percent, "%", "spread", "each key gets up to this many `percent` of --ttl on top, at random").within(0, 100, "")
	c.Flags().BoolVar(&opts.Force, "force", false, "go on even if the server would stall when a big key expires, or a framework counts on the keys")
	return c.Command
}

func (o *expireOptions) run(ctx context.Context, c *bulkCommand) error {
	o.Execute, o.Spread, o.Rules, o.Throttle = c.execute, o.percent/100, c.config.Rules, c.throttle
	o.Failed = func(err error) error { return c.tolerate(ctx, err) }
	e, err := expire.New(c.d, o.Options)
	if err != nil {
		return err
	}
	defer e.Close()
	if c.match != "" {
		err = e.Matching(ctx, c.pattern)
	} else {
		err = e.Named(ctx, c.keys...)
	}
	err = c.finish(err, e.KeysTotal > 0, e.Report, func() { o.write(c, e.Report) })
	if left := e.TooBig + e.InWindows + e.ReadThrough; err == nil && c.execute && left > 0 {
		return exitError{exitPartial, fmt.Errorf("%s got no TTL", counted(left, "key"))}
	}
	return err
}

func (o *expireOptions) write(c *bulkCommand, r expire.Report) {
	c.say("%s a TTL to %s, about %s.", c.did("Gave", "give"), counted(r.KeysTotal, "key"), config.Size(r.MemoryBytes))
	if r.KeysTotal > 0 {
		c.say("%s between %s and %s UTC, whether in use or not.", c.did("They expire", "expire them"), r.Earliest.Format(time.DateTime), r.Latest.Format(time.DateTime))
	}
	if r.WithTTL > 0 {
		c.say("With a TTL already: %s.", counted(r.WithTTL, "key"))
	}
	if r.Missing > 0 {
		c.say("Not found in database %d: %s%s.", c.d.Address.DB, counted(r.Missing, "key"), c.whereElse(c.keys...))
	}
	if r.InWindows > 0 {
		c.say("Left without a TTL: %s of time windows. The application's Keep says how long those live.", counted(r.InWindows, "key"))
	}
	if r.ReadThrough > 0 {
		c.say("Left without a TTL: %s read through from an archive, whose fields would outlive it. keytamer delete removes both.", counted(r.ReadThrough, "key"))
	}
	if r.TooBig > 0 {
		c.say("Left without a TTL: %s that would stall the server on expiry.", counted(r.TooBig, "big key"))
		c.say("%s", keyTable(r.Big))
		c.say("Remove such a key with keytamer delete, or add --force. One of many elements is also safe once lazyfree-lazy-expire is yes.")
	}
}
