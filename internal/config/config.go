// Package config holds the settings that every part of keytamer shares, and
// reads them from YAML.
package config

import (
	"cmp"

	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// Config is the content of keytamer.yaml. The zero value is valid.
type Config struct {
	// Targets gives names to server URLs.
	Targets map[string]string `yaml:"targets"`
	// Big holds the lines past which a key is big.
	Big Lines `yaml:"big"`
	// Hot says when a key is hot.
	Hot Hot `yaml:"hot"`
	// Rules apply to keys by name. The first that matches wins.
	Rules []Rule `yaml:"rules"`
	// Serve holds the settings of keytamer serve.
	Serve Serve `yaml:"serve"`
	// Channels gives names to the places where keytamer serve sends alerts.
	Channels map[string]Channel `yaml:"channels"`
}

// Lines are the sizes that a key may reach without being big. A zero field
// takes the value of the level above: the configuration's, then the default.
type Lines struct {
	// String is the length of a string. The default is 10 KB.
	String Size `yaml:"string"`
	// Elements is the number of elements in a collection. The default is 5,000.
	Elements Count `yaml:"elements"`
	// Memory is the memory that a collection takes. The default is 1 MB.
	Memory Size `yaml:"memory"`
}

// DefaultLines apply where nothing else is set.
var DefaultLines = Lines{String: 10 * KB, Elements: 5000, Memory: MB}

// Or fills the zero fields of l from fallback.
func (l Lines) Or(fallback Lines) Lines {
	return Lines{
		String:   cmp.Or(l.String, fallback.String),
		Elements: cmp.Or(l.Elements, fallback.Elements),
		Memory:   cmp.Or(l.Memory, fallback.Memory),
	}
}

// Hot says what a node is good for, and so when a key is hot.
type Hot struct {
	// Capacity is the calls a second that one node can serve. The default is 100,000.
	Capacity Count `yaml:"capacity"`
	// Share is the part of Capacity at which a key is hot. The default is 30 %.
	Share Percent `yaml:"share"`
	// Network is the bytes a second that a node's link carries. The default is 119 MB, one gigabit.
	Network Size `yaml:"network"`
	// NetworkShare is the part of Network at which a node nears its limit. The default is 80 %.
	NetworkShare Percent `yaml:"network_share"`
}

// DefaultHot applies where nothing else is set.
var DefaultHot = Hot{Capacity: 100_000, Share: 30, Network: 125_000_000, NetworkShare: 80}

// Or fills the zero fields of h from fallback.
func (h Hot) Or(fallback Hot) Hot {
	return Hot{cmp.Or(h.Capacity, fallback.Capacity), cmp.Or(h.Share, fallback.Share),
		cmp.Or(h.Network, fallback.Network), cmp.Or(h.NetworkShare, fallback.NetworkShare)}
}

// Rate returns the calls a second at which a key is hot.
func (h Hot) Rate() float64 { return h.Share.Of(float64(h.Capacity)) }

func (h Hot) validate() *Error {
	if h.Capacity < 0 || h.Network < 0 || !(h.Share >= 0 && h.Share <= 100 && h.NetworkShare >= 0 && h.NetworkShare <= 100) {
		return invalid("hot", "a limit cannot be negative, nor a share over 100%%")
	}
	return nil
}

// Types are what a rule's type may be.
var Types = []string{"string", "hash", "set", "zset", "list", "stream"}

// Rule says how the keys that match a pattern are treated.
type Rule struct {
	// Match is a Redis glob pattern, in which \xNN also stands for one byte, as in all that keytamer prints. It is required.
	Match string `yaml:"match"`
	// Type is the type of these keys, as TYPE names it. Split requires it.
	Type string `yaml:"type"`
	// Owner is the team that reports name for these keys.
	Owner string `yaml:"owner"`
	// Big overrides the lines for these keys.
	Big Lines `yaml:"big"`
	// Split puts these keys in scope: clients follow them when they are split. Nil leaves them alone.
	Split *Split `yaml:"split"`
	// Guard limits what clients write to these keys. Nil sets no limits.
	Guard *Guard `yaml:"guard"`
	// Cache keeps the replies to reads of these keys in each client.
	Cache *Cache `yaml:"cache"`
	// Copies spreads the reads of these keys over a cluster.
	Copies *Copies `yaml:"copies"`
	// Chunk has clients compress large strings and cut them into chunks. It requires the type string.
	Chunk *Chunk `yaml:"chunk"`
	// AcceptRefusals names commands that may fail under Enforce. That clients report them then stops neither a reload nor a split.
	AcceptRefusals []string `yaml:"accept_refusals"`
	// Archive has clients read the archived fields of these hashes through. Nil leaves them out.
	Archive *Archive `yaml:"archive"`
	// Retain has keytamer serve remove what these keys need not keep. Nil removes nothing.
	Retain *Retain `yaml:"retain"`
}

// Split is how clients treat keys that may be split.
type Split struct {
	// Mode is Observe (the default) or Enforce.
	Mode Mode `yaml:"mode"`
	// Placement is Spread (the default) or Together. Without cluster mode, or with Archive, it is always Together.
	Placement Placement `yaml:"placement"`
	// Groups sends named fields of a hash to keys of their own when it is split.
	Groups []Group `yaml:"groups"`
	// Auto lets keytamer serve split these keys by itself. Nil leaves that to people.
	Auto *AutoSplit `yaml:"auto"`
}

// Mode says what happens to a command that cannot be right on a split key.
type Mode string

const (
	// Observe counts such a command and passes it on, unless the key is known to be split.
	Observe Mode = "observe"
	// Enforce refuses it, whether or not the key is split yet.
	Enforce Mode = "enforce"
)

// Placement says where the buckets of a split key live in a cluster.
type Placement string

const (
	// Spread deals the buckets evenly over the primaries, which cures skew.
	Spread Placement = "spread"
	// Together keeps them in the key's own slot, which keeps one-key transactions atomic.
	Together Placement = "together"
)

// RuleFor returns the first of rules that matches key, or nil. It does not allocate.
func RuleFor[S ~string | ~[]byte](rules []Rule, key S) *Rule {
	for i := range rules {
		if pattern := rules[i].Match; keyname.MayMatch(pattern, key) && keyname.Match(pattern, key) {
			return &rules[i]
		}
	}
	return nil
}

// LinesOf returns the lines for a key.
func (c *Config) LinesOf(key string) Lines { return c.LinesFor(RuleFor(c.Rules, key)) }

// LinesFor returns the lines for the keys of a rule, which may be nil.
func (c *Config) LinesFor(rule *Rule) Lines {
	lines := c.Big.Or(DefaultLines)
	if rule == nil {
		return lines
	}
	return rule.Big.Or(lines)
}

// OwnerOf returns the owner that a key's rule names, or "".
func (c *Config) OwnerOf(key string) string {
	if rule := RuleFor(c.Rules, key); rule != nil {
		return rule.Owner
	}
	return ""
}
