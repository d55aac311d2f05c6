package doctor

import (
	"context"
	"time"

	"github.com/keytamer-dev/keytamer/internal/find/framework"
	"github.com/keytamer-dev/keytamer/internal/find/inspect"
	"github.com/keytamer-dev/keytamer/internal/find/live"
	"github.com/keytamer-dev/keytamer/internal/find/slowlog"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
)

// Command is the logged calls of one command on one key. All text in it is escaped.
type Command struct {
	Log     slowlog.Kind     `json:"log"`
	Command string           `json:"command"`
	Key     *string          `json:"key,omitempty"`     // the first; for a part of a split key, the split key
	KeyCut  bool             `json:"key_cut,omitempty"` // the server logged only the start of the name
	Split   bool             `json:"split,omitempty"`
	Count   int              `json:"count"`
	Latest  time.Time        `json:"latest"`
	Callers []slowlog.Caller `json:"callers"`

	// The worst call took WorstMicros, or in a log of large calls had WorstBytes. It ran on Node.
	WorstMicros int64  `json:"worst_micros,omitempty"`
	WorstBytes  int64  `json:"worst_bytes,omitempty"`
	Node        string `json:"node"`

	// Now is the key of that name in the URL's database, unless it is gone or split. A log names no database.
	Now    *inspect.Result `json:"now,omitempty"`
	Advice string          `json:"advice,omitempty"`
	Next   string          `json:"next,omitempty"` // a shell command
}

// betterWays has the advice for commands whose cost grows with the data.
var betterWays = map[string]string{
	"KEYS": "Use SCAN.", "DEL": "Use UNLINK.", "FLUSHALL": "Add ASYNC.", "FLUSHDB": "Add ASYNC.", "SAVE": "Use BGSAVE.",
	"HGETALL": "Use HMGET or HSCAN.", "HKEYS": "Use HSCAN.", "HVALS": "Use HSCAN.", "SMEMBERS": "Use SISMEMBER or SSCAN.",
	"LRANGE": shorter, "ZRANGE": shorter, "ZREVRANGE": shorter, "ZRANGEBYSCORE": shorter, "ZREVRANGEBYSCORE": shorter,
	"XRANGE": shorter, "XREVRANGE": shorter,
}

const shorter = "Read shorter ranges."

func listCommands(ctx context.Context, d *topology.Deployment, nodes []*node, opts Options) []Command {
	var entries []slowlog.Entry
	for _, n := range nodes {
		entries = append(entries, n.log...)
	}
	meter := live.NewMeter(d)
	defer meter.Close()
	meter.SampleSize = 0
	commands, listed, measured := []Command{}, map[slowlog.Kind]int{}, map[string]*inspect.Result{}
	for _, g := range slowlog.Summarize(entries) {
		if listed[g.Worst.Kind]++; listed[g.Worst.Kind] > opts.Top {
			continue
		}
		c := Command{
			Log: g.Worst.Kind, Command: g.Worst.Command, Split: g.Split, Count: g.Count, Latest: g.Latest.Time.UTC(), Advice: betterWays[g.Worst.Command],
			WorstMicros: g.Worst.Took.Microseconds(), WorstBytes: g.Worst.Bytes, Node: keyname.Escape(g.Worst.Node),
		}
		for _, caller := range g.Callers {
			c.Callers = append(c.Callers, slowlog.Caller{Host: keyname.Escape(caller.Host), Name: keyname.Escape(caller.Name), Count: caller.Count})
		}
		if g.Key != nil {
			c.Key, c.KeyCut = new(keyname.Escape(g.Key.Name)), g.Key.Cut
		}
		if g.Key != nil && !g.Key.Cut {
			name := g.Key.Name
			if _, ok := measured[name]; !ok {
				measured[name] = nil
				if m, err := meter.Measure(ctx, name); err == nil { // the key may be gone, or forbidden
					known := framework.Recognise(framework.Key{Name: name, Type: m.Type, Server: opts.Server})
					measured[name] = inspect.Judge(m, known, opts.Config, opts.Server)
				}
			}
			if c.Now = measured[name]; c.Now != nil && c.Now.Anchor { // an anchor's figures are not the key's
				c.Now, c.Split = nil, true
			}
			c.Next = next(c, " "+opts.Server+" "+keyname.Shell(name))
		}
		commands = append(commands, c)
	}
	return commands
}

func next(c Command, arguments string) string {
	if c.Split {
		return "keytamer split status" + arguments
	}
	if c.Now == nil || !c.Now.Big {
		return ""
	}
	for _, advice := range c.Now.Advice {
		// What cures a framework's key may remove data, and is not to be seen without what it loses.
		if advice.Command != "" && c.Now.Framework == nil {
			return advice.Command
		}
	}
	return "keytamer inspect" + arguments
}
