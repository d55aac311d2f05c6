// Package ledger keeps what keytamer knows of big and hot keys in SQLite or PostgreSQL: one
// entry a key, its history, an audit trail, and the state of the patrols and alerts.
//
// Writers take turns, on PostgreSQL too, so a transaction may read, decide and write. Each is
// short. Readers never wait. Key names are stored and returned escaped, but for a Sighting's.
package ledger

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/store/sqldb"
)

// Errors that callers branch on.
var (
	// ErrNotFound says that there is no such entry.
	ErrNotFound = errors.New("no such entry in the ledger")
	// ErrInvalid is wrapped by the error for an argument that makes no sense.
	ErrInvalid = errors.New("not valid")
)

type invalidError struct{ error }

func (invalidError) Is(target error) bool { return target == ErrInvalid }

func invalidf(format string, args ...any) error { return invalidError{fmt.Errorf(format, args...)} }

// Options steer a Ledger. The zero value is valid.
type Options struct {
	// Config gives the owners and lines of the keys that are recorded.
	Config config.Config
	// Now replaces the clock, but for leases, which go by the database's.
	Now func() time.Time
}

// Ledger is an open ledger. It is safe for concurrent use, also by several processes.
type Ledger struct {
	db     *sqldb.DB
	config config.Config
	clock  func() time.Time
	turn   chan struct{} // SQLite's own waiting is not fair
}

// Open opens the ledger at a path, a sqlite:// URL or a postgres:// URL, and creates or upgrades its tables.
func Open(ctx context.Context, url string, opts Options) (*Ledger, error) {
	if dialect := sqldb.DialectOf(url); dialect != sqldb.SQLite && dialect != sqldb.Postgres {
		return nil, invalidf("the ledger must be a file, sqlite://PATH or postgres://USER@HOST/DATABASE")
	}
	db, err := sqldb.Open(ctx, url)
	if err != nil {
		return nil, err
	}
	l := &Ledger{db: db, config: WithWarnings(opts.Config), clock: opts.Now, turn: make(chan struct{}, 1)}
	if l.clock == nil {
		l.clock = time.Now
	}
	if err := l.migrate(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("prepare the ledger %s: %w", db, err), db.Close())
	}
	return l, nil
}

// Close closes the database.
func (l *Ledger) Close() error { return l.db.Close() }

// Ping reports whether the database answers.
func (l *Ledger) Ping(ctx context.Context) error { return l.db.PingContext(ctx) }

// String returns the ledger's URL without credentials.
func (l *Ledger) String() string { return l.db.String() }

// Shared reports whether other machines may use the ledger too.
func (l *Ledger) Shared() bool { return l.db.Dialect == sqldb.Postgres }

// Now returns the time by the ledger's clock, as precisely as it is stored.
func (l *Ledger) Now() time.Time { return stamp(l.clock()) }

func stamp(t time.Time) time.Time { return t.UTC().Truncate(time.Millisecond) }

// session runs statements, within a transaction or outside one.
type session struct {
	*Ledger
	ctx context.Context //nolint:containedctx // it lives for one call
	now time.Time
	on  interface {
		ExecContext(context.Context, string, ...any) (sql.Result, error)
		QueryContext(context.Context, string, ...any) (*sql.Rows, error)
		QueryRowContext(context.Context, string, ...any) *sql.Row
	}
	sums map[totalKey]Total // what the transaction adds to the totals
}

func (l *Ledger) read(ctx context.Context) *session {
	return &session{Ledger: l, ctx: ctx, now: l.Now(), on: l.db}
}

// write runs work in a transaction, when no other writer's is open.
func (l *Ledger) write(ctx context.Context, work func(*session) error) error {
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	tx, err := l.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // it does nothing after a commit
	s := &session{Ledger: l, ctx: ctx, on: tx, sums: map[totalKey]Total{}}
	if l.db.Dialect == sqldb.Postgres {
		// An instance that freezes or is cut off must not keep the turn.
		if err := s.exec(`SELECT set_config('idle_in_transaction_session_timeout', '60s', true), pg_advisory_xact_lock(7738725062367470962)`); err != nil {
			return err
		}
	}
	s.now = l.Now()
	if err := work(s); err != nil {
		return err
	}
	if err := s.saveTotals(); err != nil {
		return err
	}
	return tx.Commit()
}

func (s *session) exec(query string, args ...any) error {
	_, err := s.on.ExecContext(s.ctx, s.db.Rebind(query), args...)
	return err
}

func (s *session) row(query string, args ...any) *sql.Row {
	return s.on.QueryRowContext(s.ctx, s.db.Rebind(query), args...)
}

// readDoc reads the one document of a query into value, which stays as it is if there is none.
func (s *session) readDoc(value any, query string, args ...any) error {
	if err := s.row(query, args...).Scan(doc{value}); !errors.Is(err, sql.ErrNoRows) {
		return err
	}
	return nil
}

// collect returns what scan makes of each row of a query. The result is not nil.
func collect[T any](s *session, scan func(*sql.Rows, *T) error, query string, args ...any) ([]T, error) {
	rows, err := s.on.QueryContext(s.ctx, s.db.Rebind(query), args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	all := []T{}
	for rows.Next() {
		var one T
		if err := scan(rows, &one); err != nil {
			return nil, err
		}
		all = append(all, one)
	}
	return all, rows.Err()
}

func scanValue[T any](rows *sql.Rows, into *T) error { return rows.Scan(into) }

func scanDoc[T any](rows *sql.Rows, into *T) error { return rows.Scan(doc{into}) }

// doc reads a column of JSON.
type doc struct{ into any }

func (d doc) Scan(value any) error {
	var text sql.NullString
	if err := text.Scan(value); err != nil {
		return err
	}
	return json.Unmarshal([]byte(cmp.Or(text.String, "null")), d.into)
}

// encode returns the JSON of one of this package's types, which hold nothing that could fail.
func encode(value any) string {
	text, _ := json.Marshal(value)
	return string(text)
}

func millis(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}

func bit(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

// plain makes free text fit for a column: valid UTF-8, without NUL, and bounded.
func plain(text string) string {
	const most = 2000
	if len(text) > most {
		text = text[:most] + "..."
	}
	return strings.ToValidUTF8(strings.ReplaceAll(text, "\x00", ""), "\uFFFD")
}
