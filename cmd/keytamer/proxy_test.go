package main

import (
	"bufio"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

func TestProxyWithTLSReloadsAndStops(t *testing.T) {
	t.Parallel()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, cert, rules := t.Context(), redistest.NewCertificate(t), filepath.Join(t.TempDir(), "rules.yaml")
	server := redistest.Start(t, cert.ServerArgs()...)
	check(os.WriteFile(rules, nil, 0o600))
	cmd := exec.CommandContext(ctx, "keytamer", "proxy", "--config", rules, "--listen", "0", "--metrics", "0",
		"--upstream", "rediss://"+server.Addr, "--sni", "localhost", "--cacert", cert.CertFile, "--cert", cert.CertFile, "--key", cert.KeyFile,
		"--tls-cert", cert.CertFile, "--tls-key", cert.KeyFile, "--tls-client-ca", cert.CertFile)
	stderr, err := cmd.StderrPipe()
	check(err)
	check(cmd.Start())
	log := bufio.NewScanner(stderr)
	await := func(pattern string) string {
		t.Helper()
		for log.Scan() {
			if match := regexp.MustCompile(pattern).FindStringSubmatch(log.Text()); match != nil {
				return match[1]
			}
			t.Log(log.Text())
		}
		t.Fatalf("the proxy ended before it logged %s", pattern)
		return ""
	}
	web, addr := await(`healthz" address=(127\.0\.0\.1:\d+)`), await(`ready address=(127\.0\.0\.1:\d+)`)
	client := func(opts topology.Options) *redis.Conn {
		opts.SNI = "localhost"
		address, err := topology.Parse("rediss://"+addr, opts)
		check(err)
		rdb := redis.NewClient(&redis.Options{Addr: addr, TLSConfig: address.TLS, MaxRetries: -1, DialTimeout: time.Minute, ReadTimeout: time.Minute})
		t.Cleanup(func() { _ = rdb.Close() })
		return rdb.Conn()
	}
	if client(topology.Options{CACert: cert.CertFile}).Ping(ctx).Err() == nil {
		t.Error("a client without a certificate got in")
	}
	conn := client(cert.Options())
	id := redistest.Must(t, conn.ClientID(ctx)).Val()
	redistest.Must(t, conn.Set(ctx, "profile:1", "v", 0))

	for _, step := range [][2]string{
		{`rules: [{match: "profile:*", type: hash, split: {mode: enforce}}]`, `(reloaded) rules=1`},
		{`rules: [{mach: x}]`, `(not reloaded).*mach`},
	} {
		check(os.WriteFile(rules, []byte(step[0]), 0o600))
		check(cmd.Process.Signal(syscall.SIGHUP))
		await(step[1])
		if err := conn.Set(ctx, "profile:1", "v", 0).Err(); !redis.HasErrorPrefix(err, "KTREFUSED") || conn.ClientID(ctx).Val() != id {
			t.Errorf("after %s: SET gave %v, want a refusal on the same connection", step[0], err)
		}
	}
	for path, want := range map[string]string{"/healthz": "ok", "/metrics": "keytamer_client_refused_commands_total 2"} {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+web+path, nil)
		check(err)
		response, err := http.DefaultClient.Do(request)
		check(err)
		body, err := io.ReadAll(response.Body)
		check(err)
		check(response.Body.Close())
		if !strings.Contains(string(body), want) {
			t.Errorf("%s lacks %q:\n%s", path, want, body)
		}
	}
	check(cmd.Process.Signal(syscall.SIGTERM))
	check(cmd.Wait())
}
