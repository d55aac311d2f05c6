package clients

import "time"

// Usage is the heaviest traffic that a client has seen since its last report, on any key, with
// or without a rule. The counts come from a sketch, and may be a little low.
type Usage struct {
	// Millis is the length of the interval, which turns counts into rates.
	Millis int64 `json:"millis"`
	// Calls is about how many there were on all keys, without those that a local cache answered.
	Calls int64 `json:"calls"`
	// Keys has the most called keys in order, and then others that moved many bytes.
	Keys []HotKey `json:"keys,omitempty"`
	// Large has the keys that gave replies over 10 KB, by their bytes in all.
	Large []LargeReply `json:"large,omitempty"`
}

// Rate returns one of its counts for each second.
func (u Usage) Rate(count int64) float64 { return float64(count) * 1000 / float64(max(u.Millis, 1)) }

// HotKey is a client's use of one key in a Usage.
type HotKey struct {
	DB  int    `json:"db,omitempty"`
	Key string `json:"key"`
	// Cut says that Key is only the first 256 bytes of the name.
	Cut   bool  `json:"cut,omitempty"`
	Calls int64 `json:"calls"`
	// Bytes is the arguments and the replies.
	Bytes  int64 `json:"bytes"`
	Reads  int64 `json:"reads,omitempty"`
	Writes int64 `json:"writes,omitempty"`
	// Cached and Copied are the reads that the local cache and read copies answered.
	Cached int64 `json:"cached,omitempty"`
	Copied int64 `json:"copied,omitempty"`
	// Fields has the most used fields or members, and Callers a proxy's busiest clients.
	Fields  []Share `json:"fields,omitempty"`
	Callers []Share `json:"callers,omitempty"`
}

// Share is a part of a key's calls, estimated from a sample. Its name is cut at 64 bytes.
type Share struct {
	Name  string `json:"name"`
	Calls int64  `json:"calls"`
}

// LargeReply is the large replies of one key in a Usage.
type LargeReply struct {
	DB      int    `json:"db,omitempty"`
	Key     string `json:"key"`
	Cut     bool   `json:"cut,omitempty"`
	Replies int64  `json:"replies"`
	Bytes   int64  `json:"bytes"`
	Largest int64  `json:"largest"`
}

// Breach is a way in which a command can run into a guard.
type Breach string

const (
	// ValueTooLarge is a value over max_value.
	ValueTooLarge Breach = "value_too_large"
	// WholeRead is a read of all of a key that is known to be big.
	WholeRead Breach = "whole_read"
	// LongRemoval is a removal of more than warn_elements, under a guard that batches those.
	LongRemoval Breach = "long_removal"
	// TooManyElements is a write that takes a collection past max_elements.
	TooManyElements Breach = "too_many_elements"
	// NoExpiry is a write after which the key has no TTL: it could not be set, or the guard only warns. It is never rejected.
	NoExpiry Breach = "no_expiry"
)

// GuardEvent counts one kind of breach of one rule's guard, since the client started.
type GuardEvent struct {
	Rule     string `json:"rule"`
	Kind     Breach `json:"kind"`
	Rejected int64  `json:"rejected"`
	Warned   int64  `json:"warned"` // and passed on
	// Paged counts those that were served in short calls, and so did no harm.
	Paged int64 `json:"paged,omitempty"`
	// Example is the key of the latest that was not paged, if there is one, and Detail says what was wrong with it.
	Example string `json:"example"`
	Detail  string `json:"detail"`
}

// Oversize is a guarded collection that had more than warn_elements when it was last measured.
// It is reported for ten minutes after that, or until it is found smaller.
type Oversize struct {
	Key      string    `json:"key"`
	Rule     string    `json:"rule"`
	Type     string    `json:"type"`
	Elements int64     `json:"elements"`
	At       time.Time `json:"at"`
	// WantsSplit asks for an automatic split: it has more than split_elements, and is not split yet.
	WantsSplit bool `json:"wants_split,omitempty"`
}

// Shield says what kept a read from the key's own node.
type Shield uint8

// The shields.
const (
	Unshielded Shield = iota
	Cached
	Copied
)
