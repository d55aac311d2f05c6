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
	case r.Split != nil:
		return invalid(at, "cannot go with split, as only an ordinary hash is read through; keep one of the two. archive run needs no rule to archive a split key")
	case r.Guard != nil && r.Guard.TTL > 0:
		return invalid(at, "cannot go with guard.ttl, as the archived fields would outlive their key")
	}
	return nil
}
