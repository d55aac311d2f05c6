package archive

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/store/sqldb"
)

func init() {
	cold.OpenIndex = func(url string) (cold.Index, error) {
		if sqldb.DialectOf(url) == "" {
			return nil, errNoIndex
		}
		return &index{url: url, turn: make(chan struct{}, 1)}, nil
	}
}

var errNoIndex = errors.New("only SQLite, PostgreSQL and MySQL can find a field quickly enough to be read through")

// addIndex makes lookups by name quick. It slows archiving, so only a store that is read through gets it.
func (t tables) addIndex(ctx context.Context) error {
	statement := `CREATE INDEX IF NOT EXISTS keytamer_archive_names ON keytamer_archive_elements (key_id, name_hash)`
	if t.Dialect == sqldb.MySQL { // it has no IF NOT EXISTS here
		statement = strings.Replace(statement, "IF NOT EXISTS ", "", 1)
	}
	if _, err := t.ExecContext(ctx, statement); err != nil && !strings.Contains(err.Error(), "Error 1061") {
		return fmt.Errorf("index %s: %w", t, err)
	}
	return nil
}

// byName returns the table of elements for a lookup by name. Without statistics SQLite would prefer the primary key.
func (t tables) byName(alias string) string {
	if t.Dialect == sqldb.SQLite {
		alias += " INDEXED BY keytamer_archive_names"
	}
	return "keytamer_archive_elements" + alias
}

// forget removes the rows of each grave's field, up to its batch.
func (t tables) forget(ctx context.Context, key Key, graves []cold.Element) error {
	return t.transact(ctx, "remove deleted fields", func(exec exec) {
		for _, grave := range graves {
			seq, _ := strconv.ParseInt(grave.Value, 10, 64) // a script wrote it
			exec(`DELETE FROM `+t.byName("")+` WHERE key_id = ? AND name_hash = ? AND name = ? AND seq <= ?`, key.id(), nameHash(grave.Name), []byte(grave.Name), seq)
		}
	})
}

// index is a client's view of the tables. It only reads.
type index struct {
	url  string
	turn chan struct{} // held while db is used or set
	db   *sqldb.DB
}

func (x *index) tables(ctx context.Context) (tables, error) {
	select {
	case x.turn <- struct{}{}:
		defer func() { <-x.turn }()
	case <-ctx.Done():
		return tables{}, ctx.Err()
	}
	if x.db == nil {
		db, err := sqldb.Open(ctx, x.url)
		if err != nil {
			return tables{}, err
		}
		format, err := tables{db}.format(ctx)
		if err != nil {
			return tables{}, errors.Join(fmt.Errorf("%s holds no archive: %w", db, err), db.Close())
		} else if format != Format {
			return tables{}, errors.Join(newerFormat(db, format), db.Close())
		}
		x.db = db
	}
	return tables{x.db}, nil
}

func (x *index) Lookup(ctx context.Context, db int, key string, fields []string) (rows []cold.Row, err error) {
	t, err := x.tables(ctx)
	if err != nil {
		return nil, err
	}
	id := Key{db, key}.id()
	args := []any{id}
	for _, field := range fields {
		args = append(args, nameHash(field))
	}
	var row cold.Row
	err = t.each(ctx, `SELECT e.name, e.value, e.seq, e.place, b.pending FROM `+t.byName(" e")+`
		JOIN keytamer_archive_batches b ON b.key_id = e.key_id AND b.seq = e.seq
		WHERE e.key_id = ? AND e.name_hash IN (`+repeated("?", len(fields))+`) AND b.key_type = 'hash' AND NOT EXISTS
			(SELECT 1 FROM keytamer_archive_batches d WHERE d.key_id = e.key_id AND d.seq > e.seq AND d.key_type = '`+typeDeleted+`')`,
		args, []any{&row.Name, &row.Value, &row.Seq, &row.Place, &row.Pending}, func() { rows = append(rows, row) })
	return rows, err
}

// Close closes the connections. A later Lookup opens them again.
func (x *index) Close() (err error) {
	x.turn <- struct{}{}
	defer func() { <-x.turn }()
	if x.db != nil {
		err, x.db = x.db.Close(), nil
	}
	return err
}
