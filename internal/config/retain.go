package config

import (
	"cmp"
	"time"
)

// DefaultRetainEvery is how often keytamer serve applies a rule's Retain.
const DefaultRetainEvery = Duration(time.Hour)

// Retain says what a rule's keys keep. keytamer serve removes the rest on a schedule. But for Every and TTL, each field
// is the flag of keytamer trim with that name, and an element leaves only if no field keeps it.
type Retain struct {
	// Every is the time from the end of one run to the start of the next. The default is an hour.
	Every Duration `yaml:"every"`
	// TTL is given to the keys that have none, as by keytamer expire. Zero gives none.
	TTL Duration `yaml:"ttl"`

	// KeepLast keeps the newest items of a list or entries of a stream, or the highest scores of a sorted set.
	KeepLast Count `yaml:"keep_last"`
	// OlderThan keeps younger elements, and those without a time. Time says where that stands (the default
	// is score), and Zone is that of dates without an offset (the default is UTC).
	OlderThan Duration `yaml:"older_than"`
	Time      string   `yaml:"time"`
	Zone      string   `yaml:"zone"`
	// Keep keeps the elements that match one of these glob patterns.
	Keep []string `yaml:"keep"`
	// Oldest is the old end of a list, head or tail. By default the items' times tell.
	Oldest string `yaml:"oldest"`
	// Dangling keeps the members that name an existing key by one of these templates, such as session:%s.
	Dangling []string `yaml:"dangling"`
	// With has templates of the keys that are deleted with an element.
	With []string `yaml:"with"`
	// ID says where in an element the text for %s stands. The default is name.
	ID string `yaml:"id"`
	// PastGroups removes also the entries of a stream that a group has not read or acknowledged.
	PastGroups bool `yaml:"past_groups"`
	// IdleConsumers removes the consumers of a stream that have been idle for so long, with their pending entries.
	IdleConsumers Duration `yaml:"idle_consumers"`
	// Store keeps what is removed. By default that is the store of the rule's Archive, or none.
	Store Secret `yaml:"store"`
	// Force trims although a template names no key that exists, or the key is a framework's and not safe to trim.
	// It also gives a TTL to a framework's keys, and to those that the server would free in one long call.
	Force bool `yaml:"force"`
}

// Selects reports whether anything says which elements stay.
func (r *Retain) Selects() bool {
	return r.KeepLast > 0 || r.OlderThan > 0 || len(r.Keep) > 0 || len(r.Dangling) > 0
}

// Trims reports whether there is any work for keytamer trim.
func (r *Retain) Trims() bool { return r.Selects() || r.IdleConsumers > 0 }

// validateRetain leaves the choices of trim to that package, which parses them.
func (r *Rule) validateRetain(at string) *Error {
	switch retain := r.Retain; {
	case retain == nil:
		return nil
	case !retain.Trims() && retain.TTL == 0:
		return invalid(at, "says nothing of what stays; give it keep_last, older_than, keep, dangling, idle_consumers or ttl")
	case retain.Every != 0 && time.Duration(retain.Every) < time.Second:
		return invalid(at+".every", "must be at least 1s")
	case retain.TTL != 0 && time.Duration(retain.TTL) < time.Second:
		return invalid(at+".ttl", "must be at least 1s")
	case retain.Trims() && r.Type == "string":
		return invalid(at, "has elements removed, but the rule's type is string; a string can only have ttl")
	case retain.TTL != 0 && r.Archive != nil:
		return invalid(at+".ttl", "cannot go with archive, as the archived fields would outlive their key")
	case retain.TTL != 0 && r.Guard != nil && r.Guard.TTL == Forever:
		return invalid(at+".ttl", "contradicts guard.ttl, which says that these keys are kept forever")
	case r.Archive != nil && cmp.Or(string(retain.Store), r.Archive.Store) != r.Archive.Store:
		return invalid(at+".store", "must be the store of the rule's archive, from which clients read; leave it out")
	}
	return oneOf(at+".oldest", r.Retain.Oldest, "head", "tail")
}
