package command_test

import (
	"bufio"
	"bytes"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

var lines = []string{
	"GET a", "set a b get", "mset a 1 b 2", "del a b c", "rename a b", "blpop a b 0", "bitop and a b c", "smove a b m",
	"eval s 2 a b c", "evalsha s 1 a", "fcall f 2 a b c", "zunionstore a 2 b c weights 1 2", "zdiff 2 a b withscores",
	"sintercard 2 a b limit 1", "blmpop 0 2 a b left", "msetex 2 a 1 b 2 ex 5", "xread count 1 streams a b 0 0",
	"xreadgroup group streams c block 1 streams a >", "xgroup create a g 0", "xinfo stream a", "object encoding a",
	"memory usage a", "sort a", "sort a by store get store limit 0 1 store b", "georadius a 0 0 1 km store b",
	"migrate h 1 a 0 5", "migrate h 1  0 5 auth p keys a b", "lcs a b", "copy a b db 1", "watch a b",
}

// open starts a server, and returns its table and a way to ask it more.
func open(tb testing.TB, version redistest.Version) (*command.Listing, func(...string) resp.Value) {
	conn, err := new(net.Dialer).DialContext(tb.Context(), "tcp", version.Start(tb).Addr)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = conn.Close() })
	in := bufio.NewReader(conn)
	do := func(args ...string) resp.Value {
		_, _ = conn.Write(resp.AppendCommand(nil, args...)) // the read fails too
		raw, _ := resp.Read(in)
		reply, err := resp.Parse(raw)
		if err != nil {
			tb.Fatal(err)
		}
		return reply
	}
	table, err := command.NewListing(do("command"))
	if err != nil {
		tb.Fatal(err)
	}
	return table, do
}

// FuzzKeys holds that no command has a key outside its arguments, which would bring the proxy down.
func FuzzKeys(f *testing.F) {
	oldest, _ := open(f, redistest.Redis62)
	newest, _ := open(f, redistest.Redis88)
	for _, line := range append(lines, "eval s 9223372036854775807 a", "zunion -1 a", "stralgo lcs keys a b", "migrate h 1  0 5 auth2 u") {
		f.Add([]byte(line))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		args := bytes.Split(line, []byte(" "))
		for _, table := range []*command.Listing{oldest, newest} {
			if info := table.Lookup(args); info != nil && info.Accepts(len(args)) {
				if keys := info.Keys(nil, args); slices.ContainsFunc(keys, func(at int) bool { return at < 1 || at >= len(args) }) {
					t.Errorf("%q has keys at %v", line, keys)
				}
			}
		}
	})
}

func TestKeysAgreeWithTheServer(t *testing.T) {
	for _, version := range redistest.All {
		t.Run(version.String(), func(t *testing.T) {
			table, do := open(t, version)
			for _, line := range lines {
				var got, want []string
				for _, key := range do(append([]string{"command", "getkeys"}, strings.Split(line, " ")...)...).Elems {
					want = append(want, key.Str)
				}
				args := bytes.Split([]byte(line), []byte(" "))
				info := table.Lookup(args)
				if info == nil && want == nil {
					continue // it is newer than the server
				}
				for _, at := range info.Keys(nil, args) {
					got = append(got, string(args[at]))
				}
				slices.Sort(got)
				if slices.Sort(want); !slices.Equal(got, want) {
					t.Errorf("%s: keys %q, want %q", line, got, want)
				}
				if blocks := strings.HasPrefix(line, "bl") || strings.Contains(line, "block"); info.Blocks(args) != blocks {
					t.Errorf("%s: Blocks()=%v", line, !blocks)
				}
				for n := 1; n < len(args); n++ { // a short command must not make it look past the end
					if info := table.Lookup(args[:n]); info.Accepts(n) && slices.Max(info.Keys([]int{0}, args[:n])) >= n {
						t.Errorf("%q has a key past its end", args[:n])
					}
				}
			}
		})
	}
}
