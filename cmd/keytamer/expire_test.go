package main

import (
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

func TestDocumentedACLForExpire(t *testing.T) {
	t.Parallel()
	server, ctx := redistest.Redis62.Start(t, "--lazyfree-lazy-expire", "yes"), t.Context()
	rdb := server.Client()
	splittest.Fill(t, rdb, "big", "hash", 30_000)
	splittest.Fill(t, rdb, "zset", "zset", 3)
	redistest.Must(t, rdb.Set(ctx, "string", 1, 0))
	rules := append(redistest.DocumentedACL(t, "Every command", "delete", "inspect", "expire"), "-unlink")

	server.SetUser("u", rules...)
	if code, out := asUser(t, server, "expire", "--match", "*", "--ttl", "1d", "--execute"); code != 0 || !strings.Contains(out, "to 3 keys") {
		t.Errorf("expire exits %d:\n%s", code, out)
	}
	wantNoDenial(t, server)

	redistest.Must(t, rdb.Persist(ctx, "string"))
	server.SetUser("u", append(rules, "-@scripting")...)
	if code, out := asUser(t, server, "expire", "string", "--ttl", "1d", "--execute"); code != 1 || !strings.Contains(out, "needs a script") {
		t.Errorf("without scripts, expire exits %d:\n%s", code, out)
	}
}

func TestAReplicaIsNamedAsSuchAtTheFirstKey(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	redistest.Must(t, server.Client().MSet(t.Context(), "a", "x", "b", "x"))
	host, port, _ := strings.Cut(server.Addr, ":")
	redistest.Must(t, server.Client().Do(t.Context(), "replicaof", host, port)) // it never gets in step with itself, and so keeps its keys
	var out strings.Builder
	code := run(t.Context(), []string{"expire", server.URL(), "--match", "*", "--ttl", "1d", "--execute"}, nil, &out, &out)
	if code != 1 || strings.Count(out.String(), "READONLY") != 1 || !strings.Contains(out.String(), "its primary") {
		t.Errorf("expire exits %d:\n%s", code, &out)
	}
}
