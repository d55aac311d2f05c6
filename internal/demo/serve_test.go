package demo

import (
	"context"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/redis/localredis"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

func TestServe(t *testing.T) {
	if _, err := localredis.Find(""); err != nil {
		redistest.Missing(t, err)
	}
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	ctx, stop := context.WithCancel(t.Context())
	urls, ended := make(chan string, 1), make(chan error, 1)
	go func() {
		defer close(urls)
		ended <- Serve(ctx, Options{Fields: MinFields, Out: io.Discard}, "127.0.0.1:0", func(url string) { urls <- url })
	}()
	defer func() {
		stop()
		err := <-ended
		if left, _ := os.ReadDir(dir); err != nil || len(left) > 0 {
			t.Errorf("Serve = %v, and left %v behind", err, left)
		}
	}()
	url := <-urls
	for path, want := range map[string]string{"/ledger": bannerKey, "/": "Memory by pattern", "/audit": "split planned"} {
		redistest.Eventually(t, path+" shows "+want, func() bool {
			response, err := http.Get(url + path)
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()
			page, err := io.ReadAll(response.Body)
			return err == nil && strings.Contains(string(page), want)
		})
	}
}
