package main

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

func TestDocumentedACLsForArchiveDeleteAndWindow(t *testing.T) {
	t.Parallel()
	server, store := redistest.Redis62.Start(t), filepath.Join(t.TempDir(), "archive.db")
	for _, keyType := range []string{"hash", "set", "zset"} {
		splittest.Fill(t, server.Client(), keyType, keyType, 300)
	}
	redistest.Must(t, server.Client().LPush(t.Context(), "list", 1, 2, 3))
	redistest.Must(t, server.Client().Set(t.Context(), "string", 1, 0))
	for _, c := range [][2]string{
		{"window", "window deal URL list --id value --ids 2 --sample 0"}, {"window", "window gather URL list --oldest tail"},
		{"window", "window deal URL zset --ids 100 --sample 0"}, {"window", "window gather URL zset"},
		{"archive", "archive run URL --match * --keep 3 --oldest tail --store " + store},
		{"archive", "archive restore URL --match * --store " + store},
		{"delete archive", "delete URL --match * --backup " + store},
		{"archive", "archive restore URL --match * --store " + store},
		{"delete", "delete URL --match *"},
	} {
		server.SetUser("u", redistest.DocumentedACL(t, append(strings.Fields(c[0]), "Every command")...)...)
		args := append(strings.Fields(c[1]), "--execute")
		args[slices.Index(args, "URL")] = "redis://u:u@" + server.Addr
		var out strings.Builder
		if code := run(t.Context(), args, nil, &out, &out); code != 0 {
			t.Errorf("%s exits %d:\n%s", c[1], code, &out)
		}
	}
	wantNoDenial(t, server)
	if n := server.Client().DBSize(t.Context()).Val(); n != 0 {
		t.Errorf("%d keys are left", n)
	}
}
