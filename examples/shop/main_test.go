package main

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/keytamer-dev/keytamer/bench/accuracy"
	"github.com/keytamer-dev/keytamer/internal/find/memory"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

func TestFileIsWhatTheGeneratorMakes(t *testing.T) {
	file, err := os.ReadFile("../shop.rdb")
	if err != nil || !bytes.Equal(file, shop()) {
		t.Errorf("examples/shop.rdb is out of date (%v); run: go run ./examples/shop > examples/shop.rdb", err)
	}
}

func TestServersLoadEveryKey(t *testing.T) {
	for _, version := range []redistest.Version{redistest.Redis72, redistest.Redis88, redistest.Valkey91} {
		t.Run(version.String(), func(t *testing.T) {
			server := version.Start(t)
			if err := os.WriteFile(filepath.Join(server.Dir, "dump.rdb"), shop(), 0o600); err != nil {
				t.Fatal(err)
			}
			model, _ := memory.ParseServer(string(version))
			keys, err := accuracy.Compare(t.Context(), server.Server, memory.Options{Server: model})
			if err != nil {
				t.Fatal(err)
			}
			rdb := server.Client()
			if got := rdb.DBSize(t.Context()).Val(); got != int64(len(keys)) || keys.TotalMiss() > 1 {
				t.Errorf("the server has %d keys of %d, and their memory is %.1f %% off", got, len(keys), keys.TotalMiss())
			}
			if got := rdb.HLen(t.Context(), "profile:tags").Val(); got != 24_000 {
				t.Errorf("profile:tags has %d fields, want 24000", got)
			}
		})
	}
}
