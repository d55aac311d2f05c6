package config

import (
	"slices"

	"github.com/keytamer-dev/keytamer/internal/store/storeurl"
)

// Archive has clients read a hash's archived fields through when Redis lacks them.
type Archive struct {
	// Store is the URL of the SQLite, PostgreSQL or MySQL database that archive run fills. It is required.
	Store string `yaml:"store"`
}

func (r *Rule) validateArchive(at string) *Error {
	if r.Archive == nil {
		return nil
	}
	switch scheme, rest := storeurl.Split(r.Archive.Store); {
	case r.Type != "hash":
		return invalid(at, "needs the rule's type to be hash; other types are archived without a rule")
	case rest == "" || !slices.Contains([]string{"", "sqlite", "sqlite3", "postgres", "postgresql", "mysql", "mariadb"}, scheme):
		return invalid(at+".store", "must be a sqlite://, postgres:// or mysql:// URL; a folder or S3 cannot find one field quickly")
	case r.Split != nil && r.Split.Placement == Spread:
		return invalid(at, "cannot go with split.placement: spread, as one script must see both a field's bucket and what is archived; leave the placement out")
	case r.Split != nil && slices.ContainsFunc(r.Split.Groups, func(g Group) bool { return g.TTL > 0 }):
		return invalid(at, "cannot go with a group's ttl, as the archived fields would outlive their group")
	case r.Guard != nil && r.Guard.TTL > 0:
		return invalid(at, "cannot go with guard.ttl, as the archived fields would outlive their key")
	}
	return nil
}
