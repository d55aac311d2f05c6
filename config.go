package keytamer

import "github.com/keytamer-dev/keytamer/internal/config"

// The settings, as in keytamer.yaml. docs/reference/configuration.md describes each.
type (
	// Config holds the rules. The first that matches a key applies to it.
	Config = config.Config
	// Rule says how the keys that match a pattern are treated.
	Rule = config.Rule
	// Split allows a rule's keys to be split.
	Split = config.Split
	// Hot says what a node is good for, and so when a key is hot.
	Hot = config.Hot
	// Percent is a share, from 0 to 100.
	Percent = config.Percent
	// AutoSplit lets keytamer serve split a rule's keys by itself.
	AutoSplit = config.AutoSplit
	// Archive has a rule's hashes read through from an archive. It needs package stores.
	Archive = config.Archive
	// Guard limits what is written to a rule's keys.
	Guard = config.Guard
	// Cache keeps the replies to reads of a rule's keys in memory.
	Cache = config.Cache
	// Copies spreads the reads of a rule's keys over a cluster.
	Copies = config.Copies
	// Lifetime is a guard's TTL: a time.Duration, or Forever.
	Lifetime = config.Lifetime
	// Duration is a time.Duration.
	Duration = config.Duration
	// Group names fields of a hash that get a key of their own.
	Group = config.Group
	// Chunk has large strings compressed and cut into chunks.
	Chunk = config.Chunk
	// Offload has the largest strings kept in an object store.
	Offload = config.Offload
	// Lines are the sizes past which a key is big.
	Lines = config.Lines
	// Size is a number of bytes.
	Size = config.Size
	// Count is a number of things.
	Count = config.Count
)

const (
	// Observe counts commands that cannot be right on a split key, and passes them on.
	Observe = config.Observe
	// Enforce refuses them. Only keys under Enforce can be split.
	Enforce = config.Enforce
	// Spread deals a key's buckets over the primaries of a cluster.
	Spread = config.Spread
	// Together keeps them in the key's own slot, which keeps one-key transactions atomic.
	Together = config.Together
	// Allow makes a guard pass a command on.
	Allow = config.Allow
	// Warn makes it pass the command on, and report it.
	Warn = config.Warn
	// Reject makes it refuse the command, and report it.
	Reject = config.Reject
	// Page makes it serve a long read in short calls.
	Page = config.Page
	// Batch makes it serve a long removal in short calls.
	Batch = config.Batch
	// Forever is the TTL of guarded keys that are meant to have none.
	Forever = config.Forever
)

// LoadConfig reads a YAML file. A misspelt or contradictory setting is an error with its line.
func LoadConfig(path string) (Config, error) { return config.Load(path) }
