package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/cobra"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/find/report/render"
	"github.com/keytamer-dev/keytamer/internal/fix/remove"
	"github.com/keytamer-dev/keytamer/internal/form/stored"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/throttle"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
	"github.com/keytamer-dev/keytamer/internal/show/progress"
)

type deleteOptions struct {
	backup stores
	ifIdle time.Duration
}

func newDeleteCommand(app *app) *cobra.Command {
	var opts deleteOptions
	c := newBulkCommand(app, &cobra.Command{
		Use:   "delete URL KEY...",
		Short: "Delete keys of any size without stalling the server",
		Long: `Delete keys of any size, split ones too, without stalling the server. It uses UNLINK, or
where that is missing or forbidden, empties the key in small batches.

Without --execute it shows each key's size and last access, which does not count as an access.`,
		Example: `  keytamer delete redis://localhost:6379 profile:tags
  keytamer delete redis://localhost:6379 profile:tags --backup sqlite://backup.db --execute
  keytamer delete redis://localhost:6379 --match 'session:*' --if-idle 30d --execute`,
	}, opts.run)
	c.limits.FreeMemory = throttle.Off
	c.matchFlag()
	durationFlag(c.Command, &opts.ifIdle, "if-idle", "only keys that nobody has used on a primary for this long, such as 30d; m is minutes").atLeast(time.Millisecond)
	placeFlag(c.Flags(), &opts.backup.url, "backup", "first move the contents to this `store`: "+storeForms)
	opts.backup.forceFlag(c.Command)
	return c.Command
}

// deletion is one run of delete, and its result.
type deletion struct {
	Executed    bool         `json:"executed"`
	KeysTotal   int64        `json:"keys_total"`
	MemoryBytes int64        `json:"memory_bytes_total"`
	InUse       int64        `json:"keys_in_use"`
	Missing     int64        `json:"keys_missing"`
	Keys        []remove.Key `json:"keys"` // the largest

	opts    *deleteOptions
	c       *bulkCommand
	remover remove.Remover
	looked  time.Time // when the present page of keys was looked at
}

func (o *deleteOptions) run(ctx context.Context, c *bulkCommand) error {
	defer o.backup.close()
	if o.backup.url != "" {
		if _, err := o.backup.urlFor(c, ""); err != nil {
			return err
		}
	}
	d := &deletion{Executed: c.execute, Keys: []remove.Key{}, opts: o, c: c, remover: remove.Remover{Conn: c.conn, Rules: c.app.config.Rules, Throttle: c.throttle}}
	err := c.eachPage(ctx, func(names []string) error {
		keys, err := d.remover.Look(ctx, names...)
		d.looked = time.Now()
		for i := 0; i < len(keys) && err == nil; i++ {
			err = d.one(ctx, keys[i])
		}
		c.throttle.Show(progress.State{Label: "keys found", Done: d.KeysTotal})
		return err
	})
	if !c.execute {
		d.countQuietly(ctx)
	}
	return c.finish(err, d.KeysTotal > 0, d, d.write)
}

// wanted reports whether a key is to be deleted, and counts it if not.
func (d *deletion) wanted(key remove.Key) (bool, error) {
	switch {
	case key.Type == "none":
		if d.c.match == "" {
			d.Missing++
		}
	case d.opts.ifIdle == 0:
		return true, nil
	case key.IdleSeconds == nil:
		return false, fmt.Errorf("--if-idle cannot tell when %s was last used; Redis keeps no idle times under an LFU maxmemory-policy, and the user needs OBJECT IDLETIME",
			keyname.Shell(key.Name))
	case time.Duration(*key.IdleSeconds)*time.Second >= d.opts.ifIdle:
		return true, nil
	default:
		d.InUse++
	}
	return false, nil
}

func (d *deletion) one(ctx context.Context, key remove.Key) error {
	if wanted, err := d.wanted(key); !wanted {
		return err
	}
	if d.c.execute && d.opts.ifIdle > 0 { // the keys before it may have taken long
		again, err := d.remover.Look(ctx, key.Name)
		if err != nil {
			return err
		}
		// The first look was itself an access to a chunked string or a segmented list.
		if now := &again[0]; now.Form != "" && now.Form != stored.Buckets && now.IdleSeconds != nil && *now.IdleSeconds+1 >= int64(time.Since(d.looked).Seconds()) {
			now.IdleSeconds = key.IdleSeconds
		}
		if wanted, err := d.wanted(again[0]); !wanted {
			return err
		}
	}
	if d.c.execute {
		if err := d.delete(ctx, &key); err != nil {
			return d.c.tolerate(ctx, err)
		}
	}
	d.KeysTotal, d.MemoryBytes = d.KeysTotal+1, d.MemoryBytes+orZero(key.MemoryBytes)
	at := slices.IndexFunc(d.Keys, func(k remove.Key) bool { return orZero(k.MemoryBytes) < orZero(key.MemoryBytes) })
	if at < 0 {
		at = len(d.Keys)
	}
	d.Keys = slices.Insert(d.Keys, at, key)
	d.Keys = d.Keys[:min(len(d.Keys), maxRows)]
	return nil
}

func (d *deletion) delete(ctx context.Context, key *remove.Key) error {
	remove.Count(ctx, d.c.conn, key)
	if d.opts.backup.url == "" {
		return d.remover.Delete(ctx, *key)
	}
	url, err := d.opts.backup.urlFor(d.c, key.Name)
	if err != nil {
		return err
	}
	a, err := d.opts.backup.archiver(ctx, d.c, url)
	if err != nil {
		return err
	}
	// What stands at an ordinary key's name afterwards is new, and not in the backup.
	if _, err = a.Backup(ctx, key.Name); err == nil && key.Form == stored.Buckets {
		err = d.remover.Delete(ctx, *key)
	}
	return err
}

// countQuietly counts the elements of the listed keys on servers that can leave their idle times alone.
func (d *deletion) countQuietly(ctx context.Context) {
	shards, _ := d.c.d.Shards(ctx) // the counts are a courtesy
	for _, shard := range shards {
		opts := d.c.d.NodeOptions(shard.Primary)
		opts.OnConnect = func(ctx context.Context, conn *redis.Conn) error {
			return conn.Do(ctx, "client", "no-touch", "on").Err()
		}
		quiet := redis.NewClient(opts)
		for i, able := 0, quiet.Ping(ctx).Err() == nil; able && i < len(d.Keys); i++ {
			if shard.Has(keyname.Slot(d.Keys[i].Name)) {
				remove.Count(ctx, &goredis.Conn{Client: quiet}, &d.Keys[i])
			}
		}
		_ = quiet.Close() // it has only read
	}
}

func orZero(figure *int64) int64 {
	if figure == nil {
		return 0
	}
	return *figure
}

func (d *deletion) write() {
	c := d.c
	if len(d.Keys) > 0 {
		table := newTable(figures("EST. MEM"), figures("LENGTH"), "TYPE", "LAST ACCESS", "KEY")
		for _, key := range d.Keys {
			elements, memory, access := unknown, unknown, unknown
			if key.Elements != nil {
				elements = config.Count(*key.Elements).String()
			}
			if key.MemoryBytes != nil {
				memory = config.Size(*key.MemoryBytes).String()
			}
			if key.IdleSeconds != nil {
				access = render.Span(*key.IdleSeconds) + " ago"
			} else if key.Frequency != nil {
				access = fmt.Sprint("LFU counter ", *key.Frequency)
			}
			if key.Form != "" {
				key.Type += " in " + string(key.Form)
			}
			table.row(memory, elements, keyname.Escape(key.Type), access, key.Key)
		}
		c.say("%s", table)
	}
	verb := c.did("Deleted", "delete")
	if d.opts.backup.url != "" {
		verb = c.did("Backed up and deleted", "back up and delete")
	}
	c.say("%s %s, about %s.", verb, counted(d.KeysTotal, "key"), config.Size(d.MemoryBytes))
	if d.KeysTotal > maxRows {
		c.say("The table has the largest %d.", maxRows)
	}
	if d.InUse > 0 {
		c.say("Kept %s used in the last %s.", counted(d.InUse, "key"), config.Duration(d.opts.ifIdle))
	}
	if d.Missing > 0 {
		c.say("Not found in database %d: %s%s.", c.d.Address.DB, counted(d.Missing, "key"), c.whereElse(c.keys...))
	}
	if d.remover.InBatches {
		c.say("The server refuses UNLINK, so keys were emptied in batches.")
	}
	if len(d.opts.backup.open) > 0 && d.KeysTotal > 0 {
		c.say("To bring it back: %s", d.opts.backup.wayBack(c))
	}
}
