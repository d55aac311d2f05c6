package proxy_test

import (
	"bufio"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/traffic/proxy"
	"github.com/keytamer-dev/keytamer/internal/traffic/proxy/proxytest"
)

// plain starts a proxy without rules.
func plain(t *testing.T, url string) *proxytest.Proxy {
	t.Helper()
	return proxytest.Start(t, url, config.Config{}, proxy.Options{})
}

// wire is a connection that shows the bytes. Its commands are lines of words.
type wire struct {
	t *testing.T
	net.Conn
	in *bufio.Reader
}

func dial(t *testing.T, addr string) *wire {
	t.Helper()
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(2 * time.Minute))
	return &wire{t, conn, bufio.NewReader(conn)}
}

func (w *wire) write(data []byte) {
	w.t.Helper()
	if _, err := w.Write(data); err != nil {
		w.t.Fatal(err)
	}
}

func (w *wire) send(lines ...string) {
	w.t.Helper()
	var data []byte
	for _, line := range lines {
		data = resp.AppendCommand(data, strings.Split(line, " ")...)
	}
	w.write(data)
}

// read returns the next reply or push, or "closed".
func (w *wire) read() string {
	w.t.Helper()
	reply, err := resp.Read(w.in)
	if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() {
		w.t.Fatal(err)
	} else if err != nil {
		return "closed"
	}
	return string(reply)
}

func (w *wire) do(line string) string {
	w.t.Helper()
	w.send(line)
	return w.read()
}

func (w *wire) value(line string) resp.Value {
	w.t.Helper()
	v, err := resp.Parse([]byte(w.do(line)))
	if err != nil || v.Err() != nil {
		w.t.Fatalf("%s: %v, %v", line, v.Str, err)
	}
	return v
}

// expect reads a reply for each start. A space in it stands for CRLF as well.
func (w *wire) expect(starts ...string) {
	w.t.Helper()
	for _, start := range starts {
		if got := strings.ReplaceAll(w.read(), "\r\n", " "); !strings.HasPrefix(got, start) {
			w.t.Fatalf("got %.200q, want %q", got, start)
		}
	}
}

// want sends commands one by one: each is followed by the start of its reply.
func (w *wire) want(pairs ...string) {
	w.t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		if got := strings.ReplaceAll(w.do(pairs[i]), "\r\n", " "); !strings.HasPrefix(got, pairs[i+1]) {
			w.t.Fatalf("%.80s: got %.200q, want %q", pairs[i], got, pairs[i+1])
		}
	}
}

func (w *wire) await(line, part string) {
	w.t.Helper()
	redistest.Eventually(w.t, line+" shows "+part, func() bool { return strings.Contains(w.do(line), part) })
}

func get(t *testing.T, p *proxytest.Proxy, path string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	p.Handler().ServeHTTP(response, httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil))
	return response
}

func metric(t *testing.T, p *proxytest.Proxy, name string) int {
	t.Helper()
	match := regexp.MustCompile(`(?m)^keytamer_proxy_` + name + ` (\S+)$`).FindStringSubmatch(get(t, p, "/metrics").Body.String())
	if match == nil {
		t.Fatalf("there is no metric %s", name)
	}
	value, _ := strconv.ParseFloat(match[1], 64)
	return int(value)
}
