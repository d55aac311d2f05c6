package storetest

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/store/sqldb"
)

// Fresh returns the URL of a new, empty database or object store.
type Fresh func(tb testing.TB) (url string)

// Databases starts each kind of database, by name.
var Databases = map[string]func(testing.TB) Fresh{"sqlite": SQLite, "postgres": Postgres, "mariadb": MariaDB}

// SQLite gives files in temporary folders.
func SQLite(testing.TB) Fresh {
	return func(tb testing.TB) string { return "sqlite://" + filepath.Join(tb.TempDir(), "test.db") }
}

// Postgres starts PostgreSQL.
func Postgres(tb testing.TB) Fresh {
	tb.Helper()
	initdb, err := filepath.EvalSymlinks(find(tb, "initdb", "/usr/lib/postgresql/*/bin"))
	if err != nil {
		tb.Fatal(err)
	}
	h := newHost(tb, true)
	setUp := h.command(initdb, "-D", "data", "-U", "keytamer", "--pwfile", h.write("password", Password), "-A", "md5", "-E", "UTF8", "--no-locale", "--no-sync")
	if output, err := setUp.CombinedOutput(); err != nil {
		tb.Fatalf("initdb: %v\n%s", err, output)
	}
	return h.serveSQL(filepath.Join(filepath.Dir(initdb), "postgres"), syscall.SIGQUIT, "postgres", "postgres", func(port string) []string {
		return []string{"-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-F", "-c", "shared_buffers=16MB", "-c", "dynamic_shared_memory_type=mmap"}
	})
}

// MariaDB starts MariaDB.
func MariaDB(tb testing.TB) Fresh {
	tb.Helper()
	program, h := find(tb, "mariadbd", "/usr/sbin"), newHost(tb, true)
	// Without grant tables it needs no installation, and takes any password.
	return h.serveSQL(program, os.Kill, "mysql", "information_schema", func(port string) []string {
		return []string{"--no-defaults", "--datadir=" + h.dir, "--bind-address=127.0.0.1", "--port=" + port, "--socket=" + h.dir + "/socket",
			"--skip-grant-tables", "--skip-name-resolve", "--character-set-server=utf8mb4", "--innodb-buffer-pool-size=32M",
			"--innodb-log-file-size=16M", "--innodb-flush-log-at-trx-commit=2", "--innodb-use-native-aio=0"}
	})
}

func (h host) serveSQL(program string, stop os.Signal, scheme, first string, args func(port string) []string) Fresh {
	h.tb.Helper()
	var base string
	var admin *sqldb.DB
	h.serve(program, stop, func() []string {
		port := freePorts(h.tb, 1)[0]
		base = scheme + "://keytamer:" + Password + "@127.0.0.1:" + port + "/"
		return args(port)
	}, func(ctx context.Context) (err error) {
		admin, err = sqldb.Open(ctx, base+first)
		return err
	})
	h.tb.Cleanup(func() { _ = admin.Close() })
	return func(tb testing.TB) string {
		tb.Helper()
		name := uniqueName()
		if _, err := admin.ExecContext(tb.Context(), "CREATE DATABASE "+name); err != nil {
			tb.Fatal(err)
		}
		return base + name
	}
}

func uniqueName() string { return "t" + strings.ToLower(rand.Text()[:12]) }
