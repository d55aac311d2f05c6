package archive

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/store/sqldb"
)

// tables keeps batches in a SQL database, with a row for each element.
type tables struct{ *sqldb.DB }

var schema = []string{
	`CREATE TABLE IF NOT EXISTS keytamer_archive_batches (
		key_id {id} NOT NULL, seq BIGINT NOT NULL, db INTEGER NOT NULL, key_name {bytes} NOT NULL, key_type VARCHAR(16) NOT NULL,
		server TEXT NOT NULL, list_end VARCHAR(4) NOT NULL, ttl_ms BIGINT NOT NULL, elements INTEGER NOT NULL, pending INTEGER NOT NULL,
		PRIMARY KEY (key_id, seq)) {options}`,
	`CREATE TABLE IF NOT EXISTS keytamer_archive_elements (
		key_id {id} NOT NULL, seq BIGINT NOT NULL, place INTEGER NOT NULL, name_hash BIGINT NOT NULL, name {bytes} NOT NULL, value {bytes} NOT NULL,
		PRIMARY KEY (key_id, seq, place)) {options}`,
	`CREATE TABLE IF NOT EXISTS keytamer_archive_format (version INTEGER PRIMARY KEY) {options}`,
	`INSERT INTO keytamer_archive_format VALUES (` + strconv.Itoa(Format) + `)`,
}

var columnTypes = map[sqldb.Dialect]*strings.Replacer{
	sqldb.SQLite:   strings.NewReplacer("{id}", "BLOB", "{bytes}", "BLOB", "{options}", "WITHOUT ROWID"),
	sqldb.Postgres: strings.NewReplacer("{id}", "BYTEA", "{bytes}", "BYTEA", "{options}", ""),
	sqldb.MySQL:    strings.NewReplacer("{id}", "BINARY(16)", "{bytes}", "LONGBLOB", "{options}", "ENGINE=InnoDB"),
}

func openTables(ctx context.Context, url string) (Store, error) {
	db, err := sqldb.Open(ctx, url)
	if err != nil {
		return nil, err
	}
	t := tables{db}
	format, err := t.format(ctx)
	if err != nil {
		for _, statement := range schema {
			if _, err = db.ExecContext(ctx, columnTypes[db.Dialect].Replace(statement)); err != nil {
				break
			}
		}
		if format, _ = t.format(ctx); format == 0 { // another process may have been first
			return nil, errors.Join(fmt.Errorf("create the archive's tables in %s: %w", db, err), db.Close())
		}
	}
	if format != Format {
		return nil, errors.Join(newerFormat(db, format), db.Close())
	}
	return t, nil
}

func (t tables) format(ctx context.Context) (format int, err error) {
	err = t.QueryRowContext(ctx, `SELECT MAX(version) FROM keytamer_archive_format`).Scan(&format)
	return format, err
}

// nameHash stands for a name in the index, since a name can be of any length.
func nameHash(name string) int64 {
	sum := sha256.Sum256([]byte(name))
	return int64(binary.BigEndian.Uint64(sum[:]))
}

// exec runs one statement of a transaction. After a failure it does nothing.
type exec func(query string, args ...any)

func (t tables) transact(ctx context.Context, step string, work func(exec)) error {
	tx, err := t.BeginTx(ctx, nil)
	if err == nil {
		prepared := map[string]*sql.Stmt{} // the transaction closes them
		work(func(query string, args ...any) {
			if err == nil && prepared[query] == nil {
				prepared[query], err = tx.PrepareContext(ctx, t.Rebind(query))
			}
			if err == nil {
				_, err = prepared[query].ExecContext(ctx, args...)
			}
		})
		if err == nil {
			err = tx.Commit()
		} else {
			_ = tx.Rollback() // the first error is the cause
		}
	}
	if err != nil {
		return fmt.Errorf("%s in %s: %w", step, t, err)
	}
	return nil
}

// each scans every row of a query into dest, and calls visit after each.
func (t tables) each(ctx context.Context, query string, args, dest []any, visit func()) error {
	rows, err := t.QueryContext(ctx, t.Rebind(query), args...)
	if err == nil {
		defer rows.Close()
		for err == nil && rows.Next() {
			if err = rows.Scan(dest...); err == nil {
				visit()
			}
		}
		err = errors.Join(err, rows.Err())
	}
	if err != nil {
		return fmt.Errorf("read %s: %w", t, err)
	}
	return nil
}

func repeated(item string, n int) string { return item + strings.Repeat(", "+item, n-1) }

func (t tables) Put(ctx context.Context, key Key, b Batch, elements []cold.Element) error {
	id, perStatement := key.id(), 500
	if t.Dialect == sqldb.SQLite { // it has no round trips, and is slow to bind many parameters
		perStatement = 8
	}
	return t.transact(ctx, "store a batch", func(exec exec) {
		exec(`INSERT INTO keytamer_archive_batches VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 1)`,
			id, b.Seq, key.DB, []byte(key.Name), b.Type, b.Server, b.End, b.TTLMs, b.Count)
		var args []any
		for place := 0; place < len(elements); {
			part := elements[place:][:fitting(elements[place:], perStatement)]
			args = args[:0]
			for _, e := range part {
				args = append(args, id, b.Seq, int64(place), nameHash(e.Name), []byte(e.Name), []byte(e.Value))
				place++
			}
			exec(`INSERT INTO keytamer_archive_elements VALUES `+repeated("(?, ?, ?, ?, ?, ?)", len(part)), args...)
		}
	})
}

func (t tables) Settle(ctx context.Context, key Key, b Batch, receipt string) error {
	return t.transact(ctx, "settle a batch", func(exec exec) {
		for place := 0; place < b.Count; place++ {
			from := place
			for place < b.Count && !left(receipt, place) {
				place++
			}
			if from < place {
				exec(`DELETE FROM keytamer_archive_elements WHERE key_id = ? AND seq = ? AND place >= ? AND place < ?`, key.id(), b.Seq, from, place)
			}
		}
		exec(`UPDATE keytamer_archive_batches SET pending = 0, elements = ? WHERE key_id = ? AND seq = ?`, strings.Count(receipt, "1"), key.id(), b.Seq)
	})
}

func (t tables) Batches(ctx context.Context, key Key) (batches []Batch, err error) {
	var b Batch
	err = t.each(ctx, `SELECT seq, key_type, server, list_end, ttl_ms, elements, pending FROM keytamer_archive_batches WHERE key_id = ? ORDER BY seq`,
		[]any{key.id()}, []any{&b.Seq, &b.Type, &b.Server, &b.End, &b.TTLMs, &b.Count, &b.Pending}, func() { batches = append(batches, b) })
	return batches, err
}

func (t tables) Read(ctx context.Context, key Key, b Batch) (elements []cold.Element, err error) {
	var e cold.Element
	err = t.each(ctx, `SELECT name, value FROM keytamer_archive_elements WHERE key_id = ? AND seq = ? ORDER BY place`,
		[]any{key.id(), b.Seq}, []any{&e.Name, &e.Value}, func() { elements = append(elements, e) })
	return elements, err
}

func (t tables) Drop(ctx context.Context, key Key, seq int64) error {
	return t.transact(ctx, "drop a batch", func(exec exec) {
		exec(`DELETE FROM keytamer_archive_elements WHERE key_id = ? AND seq = ?`, key.id(), seq)
		exec(`DELETE FROM keytamer_archive_batches WHERE key_id = ? AND seq = ?`, key.id(), seq)
	})
}

func (t tables) Keys(ctx context.Context, db int, visit func(key string) error) error {
	for after := []byte{0}; ; {
		var name string
		var names []string
		if err := t.each(ctx, `SELECT key_id, key_name FROM keytamer_archive_batches WHERE key_id > ? AND db = ? ORDER BY key_id LIMIT 1000`,
			[]any{after, db}, []any{&after, &name}, func() { names = append(names, name) }); err != nil || len(names) == 0 {
			return err
		}
		for _, name := range slices.Compact(names) {
			if err := visit(name); err != nil {
				return err
			}
		}
	}
}
