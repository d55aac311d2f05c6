package sqldb_test

import (
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/store/sqldb"
	"github.com/keytamer-dev/keytamer/internal/test/storetest"
)

func TestOpen(t *testing.T) {
	for kind, start := range storetest.Databases {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			url := start(t)(t)
			db, err := sqldb.Open(t.Context(), url)
			if err != nil {
				t.Fatal(err)
			}
			defer db.Close()
			if _, err := db.ExecContext(t.Context(), "CREATE TABLE pairs (a INTEGER, b TEXT)"); err != nil {
				t.Fatal(err)
			}
			if _, err := db.ExecContext(t.Context(), db.Rebind("INSERT INTO pairs VALUES (?, ?)"), 7, "七"); err != nil {
				t.Fatal(err)
			}
			var got string
			if err := db.QueryRowContext(t.Context(), db.Rebind("SELECT b FROM pairs WHERE a = ?"), 7).Scan(&got); err != nil || got != "七" {
				t.Errorf("read %q, %v", got, err)
			}
			for _, bad := range []string{url + "/nowhere", url + "/x?tls=bad&sslmode=bad", "oracle" + url} {
				if _, err := sqldb.Open(t.Context(), bad); err == nil || strings.Contains(err.Error()+db.String(), storetest.Password) {
					t.Errorf("Open(%s): %v, want an error without the password", bad, err)
				}
			}
		})
	}
}
