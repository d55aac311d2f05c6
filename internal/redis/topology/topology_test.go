package topology_test

import (
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

func TestParse(t *testing.T) {
	for _, c := range []struct{ url, shown, user, password string }{
		{"localhost:6380", "redis://localhost:6380", "", "env"},
		{"redis://cache/3", "redis://cache:6379/3", "", "env"},
		{"rediss://ann:p@ss/w#rd@[::1]:7000/", "rediss://[::1]:7000", "ann", "p@ss/w#rd"},
		{"redis://p%25w@h", "redis://h:6379", "", "p%w"},
		{"unix:///run/redis.sock?db=2", "unix:///run/redis.sock?db=2", "", "env"},
		{"redis+sentinel://:pw@a,b:5000/main/1?sentinel_password=x", "redis+sentinel://a:26379,b:5000/main/1", "", "pw"},
	} {
		a, err := topology.Parse(c.url, topology.Options{Password: "env"})
		if err != nil || a.String() != c.shown || a.User != c.user || a.Password != c.password || !topology.IsURL(c.url) {
			t.Errorf("Parse(%s)=%s as %q:%q, %v; want %s as %q:%q", c.url, a, a.User, a.Password, err, c.shown, c.user, c.password)
		}
	}
}

func TestParseErrorsHideThePassword(t *testing.T) {
	for _, url := range []string{"http://:secret@h", "redis://:secret%@h", "redis://u:secret", "redis://h/secret", "redis://h?password=secret", "redis+sentinel://:secret@h"} {
		if _, err := topology.Parse(url, topology.Options{}); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("Parse(%s): got error %v", url, err)
		}
	}
}

func connect(t *testing.T, url string) (*topology.Deployment, error) {
	t.Helper()
	return connectWith(t, url, topology.Options{})
}

func connectWith(t *testing.T, url string, opts topology.Options) (*topology.Deployment, error) {
	t.Helper()
	address, err := topology.Parse(url, opts)
	if err != nil {
		t.Fatal(err)
	}
	d, err := topology.Connect(t.Context(), address)
	if err == nil {
		t.Cleanup(func() { _ = d.Close() })
	}
	return d, err
}

func TestConnectFindsThePrimaries(t *testing.T) {
	t.Parallel()
	alone, cluster, sentinel := redistest.Start(t), redistest.StartCluster(t, 3, 1), redistest.StartSentinel(t)
	for url, want := range map[string][]*redistest.Server{
		alone.URL(): {alone}, cluster.URL(): cluster.Primaries, sentinel.URL(): {sentinel.Primary},
	} {
		d, err := connect(t, url)
		if err != nil {
			t.Fatal(err)
		}
		shards, err := d.Shards(t.Context())
		if err != nil || len(shards) != len(want) || d.Cluster != (len(want) > 1) {
			t.Fatalf("%s: shards %v, %v", url, shards, err)
		}
		for i, shard := range shards {
			if shard.Primary != want[i].Addr || d.Cluster && len(shard.Replicas) != 1 {
				t.Errorf("%s: shard %d is %v, want primary %s", url, i, shard, want[i].Addr)
			}
		}
		redistest.Must(t, d.Client.Set(t.Context(), "k", 1, 0))
	}
	if _, err := connect(t, sentinel.Watcher.URL()); err == nil || !strings.Contains(err.Error(), "redis+sentinel://") {
		t.Errorf("a Sentinel by redis://: got %v", err)
	}
	if _, err := connect(t, sentinel.URL()+"x"); err == nil || !strings.Contains(err.Error(), `primary named "mainx"`) {
		t.Errorf("a misspelt primary: got %v", err)
	}
}

func TestConnectExplainsAuthentication(t *testing.T) {
	server := redistest.Start(t, "--requirepass", "right")
	for url, want := range map[string]string{
		server.URL(): "needs a password", "redis://:secret@" + server.Addr: "refuses this user or password",
	} {
		if _, err := connect(t, url); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want %s", url, err, want)
		}
	}
}

func TestConnectExplainsTLS(t *testing.T) {
	t.Parallel()
	certificate := redistest.NewCertificate(t)
	server := redistest.Redis74.Start(t, certificate.ServerArgs()...)
	for want, c := range map[string]struct {
		url  string
		opts topology.Options
	}{
		"use rediss://": {"redis://" + server.Addr, topology.Options{}},
		"--cacert":      {server.URL(), topology.Options{}},
		"--sni":         {"rediss://" + server.Addr, certificate.Options()},
		"--cert":        {server.URL(), topology.Options{CACert: certificate.CertFile}},
	} {
		if _, err := connectWith(t, c.url, c.opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	opts := certificate.Options()
	opts.SNI = "localhost"
	if _, err := connectWith(t, "rediss://"+server.Addr, opts); err != nil {
		t.Error(err)
	}
}
