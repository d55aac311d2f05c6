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

func TestKeysAgreeWithTheServer(t *testing.T) {
	for _, version := range redistest.All {
		t.Run(version.String(), func(t *testing.T) {
			conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", version.Start(t).Addr)
			if err != nil {
				t.Fatal(err)
			}
			defer conn.Close()
			in := bufio.NewReader(conn)
			do := func(args ...string) resp.Value {
				_, _ = conn.Write(resp.AppendCommand(nil, args...)) // the read fails too
				raw, _ := resp.Read(in)
				reply, err := resp.Parse(raw)
				if err != nil {
					t.Fatal(err)
				}
				return reply
			}
			table, err := command.NewTable(do("command"))
			if err != nil {
				t.Fatal(err)
			}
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
