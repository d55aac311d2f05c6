// Package sqldb opens SQLite, PostgreSQL or MySQL by URL.
package sqldb

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite" // the driver

	"github.com/keytamer-dev/keytamer/internal/store/storeurl"
)

// Dialect is a kind of database.
type Dialect string

// The dialects. MySQL includes MariaDB.
const (
	SQLite   Dialect = "sqlite"
	Postgres Dialect = "postgres"
	MySQL    Dialect = "mysql"
)

const connectTimeout = 30 * time.Second

// DB is an open database. A committed transaction is durable, unless the server is set otherwise.
type DB struct {
	*sql.DB
	Dialect Dialect
	name    string
}

// String returns the URL without credentials and parameters.
func (db *DB) String() string { return db.name }

// DialectOf returns the dialect of a URL, or "" if it is not a database's. A plain path is SQLite's.
func DialectOf(url string) Dialect {
	scheme, _ := storeurl.Split(url)
	return map[string]Dialect{
		"": SQLite, "sqlite": SQLite, "sqlite3": SQLite, "postgres": Postgres, "postgresql": Postgres, "mysql": MySQL, "mariadb": MySQL,
	}[scheme]
}

// Open connects to one of
//
//	sqlite://PATH, or a plain path; the file is created if need be
//	postgres://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=...   (PGPASSWORD and the other PG variables work)
//	mysql://USER:PASSWORD@HOST:PORT/DATABASE?tls=...          (MYSQL_PWD works)
//
// Its errors never repeat a password.
func Open(ctx context.Context, url string) (*DB, error) {
	if err := storeurl.CheckPath(url); err != nil {
		return nil, err
	}
	db := &DB{Dialect: DialectOf(url)}
	var err error
	switch db.Dialect {
	case SQLite:
		err = db.openFile(url)
	case Postgres, MySQL:
		err = db.openServer(url)
	default:
		err = errors.New("unknown kind of database; use sqlite://PATH, postgres://USER@HOST/DATABASE or mysql://USER@HOST/DATABASE")
	}
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(8)
	db.SetMaxIdleConns(8)
	db.SetConnMaxIdleTime(time.Minute)
	if err := db.PingContext(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", db, err), db.Close())
	}
	return db, nil
}

func (db *DB) openFile(raw string) error {
	_, path := storeurl.Split(raw)
	if path == "" {
		return errors.New("the SQLite URL names no file; write it like sqlite://keytamer.db")
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return fmt.Errorf("find the SQLite file: %w", err)
	}
	// It will hold users' data, and SQLite would let everyone read it. An existing file is not
	// opened here, because closing it would drop the locks of this process's other connections.
	if file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		_ = file.Close() // nothing was written
	} else if !errors.Is(err, os.ErrExist) {
		return fmt.Errorf("create the SQLite file: %w", err)
	}
	db.name = "sqlite://" + filepath.ToSlash(path)
	// A transaction takes the write lock at once, because waiting for it later cannot succeed.
	db.DB, err = sql.Open("sqlite", "file:"+(&url.URL{Path: filepath.ToSlash(path)}).EscapedPath()+
		"?_txlock=immediate&_pragma=busy_timeout(60000)&_pragma=journal_mode(wal)&_pragma=synchronous(full)&_pragma=foreign_keys(on)")
	return err
}

func (db *DB) openServer(raw string) error {
	u, err := storeurl.Parse(raw)
	if err != nil {
		return err
	}
	db.name = storeurl.Public(u)
	badParameter := fmt.Errorf("open %s: a parameter of the URL is not valid, or names a file that cannot be read", db)
	if db.Dialect == Postgres {
		cfg, err := pgx.ParseConfig(u.String())
		if err != nil {
			return badParameter
		}
		cfg.ConnectTimeout = cmp.Or(cfg.ConnectTimeout, connectTimeout)
		db.DB = stdlib.OpenDB(*cfg)
		return nil
	}
	database := strings.Trim(u.Path, "/")
	if database == "" {
		return errors.New("the MySQL URL names no database; write it like mysql://USER@HOST/DATABASE")
	}
	cfg, err := mysql.ParseDSN("tcp(" + net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "3306")) + ")/?" + u.Query().Encode())
	if err != nil {
		return badParameter
	}
	password, _ := u.User.Password()
	cfg.User, cfg.Passwd, cfg.DBName = u.User.Username(), cmp.Or(password, os.Getenv("MYSQL_PWD")), database
	cfg.Timeout, cfg.ParseTime, cfg.Logger = cmp.Or(cfg.Timeout, connectTimeout), true, &mysql.NopLogger{}
	connector, err := mysql.NewConnector(cfg)
	if err != nil {
		return badParameter
	}
	db.DB = sql.OpenDB(connector)
	return nil
}

// Rebind turns the ? placeholders of a query into the dialect's. The query must have no other ?.
func (db *DB) Rebind(query string) string {
	if db.Dialect != Postgres {
		return query
	}
	var out strings.Builder
	for i, part := range strings.Split(query, "?") {
		if i > 0 {
			out.WriteString("$" + strconv.Itoa(i))
		}
		out.WriteString(part)
	}
	return out.String()
}
