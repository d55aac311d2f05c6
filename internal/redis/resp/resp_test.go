package resp_test

import (
	"bytes"
	"errors"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"

	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// readAll returns the commands in src, and the fault that ends them, if any.
func readAll(src io.Reader) (commands [][]string, fault string) {
	in := resp.Requests{MaxArgs: 8, MaxArgBytes: 200 << 10}
	for {
		args, err := in.Next()
		if err != nil {
			return commands, strings.TrimPrefix(err.Error(), "Protocol error: ")
		}
		if args == nil {
			if errors.Is(in.Fill(src), io.EOF) {
				return commands, ""
			}
			continue
		}
		var words []string
		for _, arg := range args {
			words = append(words, string(arg))
		}
		commands = append(commands, words)
	}
}

var long = strings.Repeat("x", 150<<10)

var requestCases = []struct {
	input string
	want  [][]string
	fault string
}{
	{input: "*2\r\n$3\r\nGET\r\n$0\r\n\r\n*1\r\n$4\r\nPING\r\n", want: [][]string{{"GET", ""}, {"PING"}}},
	{input: "*1\r\n$4\r\n\r\n\x00*\r\n", want: [][]string{{"\r\n\x00*"}}},
	{input: "*0\r\n*-1\r\n\r\n  \nPING\n", want: [][]string{{"PING"}}},
	{input: "*1\r\n$153600\r\n" + long + "\r\nPING\r\n", want: [][]string{{long}, {"PING"}}},
	{input: `set  a"b c" "\x41\n\q\xZZ" 'it\'s \n' ""` + "\r\n", want: [][]string{{"set", "ab c", "A\nqxZZ", `it's \n`, ""}}},
	{input: "PING\r\n*2\r\n$3\r\nGET\r\n$5\r\nab", want: [][]string{{"PING"}}},
	{input: "PING\r\nget \"a\r\n", want: [][]string{{"PING"}}, fault: "unbalanced quotes in request"},
	{input: "get 'a'b\r\n", fault: "unbalanced quotes in request"},
	{input: "*x\r\n", fault: "invalid multibulk length"},
	{input: "*01\r\n", fault: "invalid multibulk length"},
	{input: "*9\r\n", fault: "invalid multibulk length: the limit is 8 arguments"},
	{input: "*1\r\n*1\r\n", fault: "expected '$', got '*'"},
	{input: "*1\r\n$-1\r\n", fault: "invalid bulk length"},
	{input: "*1\r\n$99999999999999999999\r\n", fault: "invalid bulk length"},
	{input: "*1\r\n$204801\r\n", fault: "invalid bulk length: the limit is 204800 bytes"},
	{input: long, fault: "too big inline request"},
	{input: "a b c d e f g h i\n", fault: "too big inline request"},
	{input: "*" + long, fault: "too big mbulk count string"},
	{input: "*1\r\n$" + long, fault: "too big bulk count string"},
}

func TestRequests(t *testing.T) {
	for _, c := range requestCases {
		got, fault := readAll(strings.NewReader(c.input))
		if diff := cmp.Diff(c.want, got); diff != "" || fault != c.fault {
			t.Errorf("%.40q: fault %q, want %q; commands (-want +got):\n%s", c.input, fault, c.fault, diff)
		}
	}
}

func TestAnnouncedLengthsCostNothing(t *testing.T) {
	in := resp.Requests{MaxArgs: 1 << 30, MaxArgBytes: 1 << 30}
	src := iotest.OneByteReader(strings.NewReader("*1000000000\r\n$1000000000\r\nabc"))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for in.Fill(src) == nil {
		if args, err := in.Next(); args != nil || err != nil {
			t.Fatalf("Next()=%q, %v, want neither", args, err)
		}
	}
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 1<<20 {
		t.Errorf("30 bytes of input took %d bytes of memory", after.TotalAlloc-before.TotalAlloc)
	}
}

// FuzzRequests checks that it does not matter how input is cut up, and that what is passed on reads the same.
func FuzzRequests(f *testing.F) {
	for _, c := range requestCases {
		f.Add(c.input[:min(len(c.input), 200)])
	}
	f.Fuzz(func(t *testing.T, input string) {
		input = input[:min(len(input), 4000)]
		whole, fault := readAll(strings.NewReader(input))
		pieces, piecesFault := readAll(iotest.OneByteReader(strings.NewReader(input)))
		if !cmp.Equal(whole, pieces) || fault != piecesFault {
			t.Fatalf("whole: %q, %q; byte by byte: %q, %q", whole, fault, pieces, piecesFault)
		}
		var wire []byte
		for _, command := range whole {
			wire = resp.AppendCommand(wire, command...)
		}
		if again, fault := readAll(bytes.NewReader(wire)); !cmp.Equal(whole, again) || fault != "" {
			t.Fatalf("%q was passed on as %q, %q", whole, again, fault)
		}
	})
}

func array(elements ...resp.Value) resp.Value {
	return resp.Value{Kind: resp.Array, Elems: append([]resp.Value{}, elements...)}
}

var replyCases = map[string]resp.Value{
	"+OK\r\n":                           resp.OK,
	"-ERR no\r\n":                       resp.NewError("ERR no"),
	"!6\r\nERR no\r\n":                  resp.NewError("ERR no"),
	":-9223372036854775808\r\n":         resp.NewInt(-1 << 63),
	"$4\r\n\r\n*1\r\n":                  resp.NewBulk("\r\n*1"),
	"$0\r\n\r\n":                        resp.NewBulk(""),
	"=7\r\ntxt:a:b\r\n":                 resp.NewBulk("a:b"),
	",1.5\r\n":                          resp.NewBulk("1.5"),
	"(12345678901234567890123\r\n":      resp.NewBulk("12345678901234567890123"),
	"#t\r\n":                            resp.NewInt(1),
	"$-1\r\n":                           {},
	"_\r\n":                             {},
	"*-1\r\n":                           {Kind: resp.NullArray},
	"*0\r\n":                            array(),
	"%1\r\n+OK\r\n~2\r\n#f\r\n*0\r\n":   array(resp.OK, array(resp.NewInt(0), array())),
	"*1\r\n|1\r\n+ttl\r\n:3\r\n:7\r\n":  array(resp.NewInt(7)),
	"|1\r\n+ttl\r\n:3\r\n>1\r\n$-1\r\n": array(resp.Value{}),
}

func TestParse(t *testing.T) {
	for reply, want := range replyCases {
		if got, err := resp.Parse([]byte(reply)); err != nil || !cmp.Equal(got, want) {
			t.Errorf("Parse(%q)=%v, %v, want %v", reply, got, err, want)
		}
		if end := firstEnd([]byte(reply+"+next\r\n"), 1); end != len(reply) {
			t.Errorf("%q ends at %d, want %d", reply, end, len(reply))
		}
	}
	deep := []byte(strings.Repeat("*1\r\n", 100000) + ":1\r\n")
	if _, err := resp.Parse(deep); err == nil {
		t.Error("Parse took 100,000 levels")
	}
	if end := firstEnd(deep, 1000); end != len(deep) {
		t.Errorf("100,000 levels end at %d, want %d", end, len(deep))
	}
}

// firstEnd returns the length of the first reply in stream, which comes in pieces of a size, or -1.
func firstEnd(stream []byte, size int) (end int) {
	var s resp.Scanner
	for piece := range slices.Chunk(stream, size) {
		n, done, err := s.Scan(piece)
		if end += n; done {
			return end
		}
		if err != nil {
			break
		}
	}
	return -1
}

func FuzzReplies(f *testing.F) {
	for reply := range replyCases {
		f.Add([]byte(reply), true)
	}
	f.Fuzz(func(t *testing.T, input []byte, resp3 bool) {
		if whole, pieces := firstEnd(input, len(input)+1), firstEnd(input, 1); whole != pieces {
			t.Fatalf("it ends at %d, but byte by byte at %d", whole, pieces)
		}
		resp.Payload(input)
		resp.Elements(input)
		v, err := resp.Parse(input)
		if err != nil {
			return
		}
		wire := v.Append(nil, resp3)
		again, err := resp.Parse(wire)
		if err != nil || !bytes.Equal(again.Append(nil, resp3), wire) || firstEnd(wire, 3) != len(wire) {
			t.Fatalf("%q is written as %q, which reads as %v, %v", input, wire, again, err)
		}
	})
}

func TestAppend(t *testing.T) {
	pair := []resp.Value{resp.NewBulk("a"), {Kind: resp.Double, Str: "1.5"}}
	const flat = "*2\r\n$1\r\na\r\n$3\r\n1.5\r\n"
	for _, c := range []struct {
		value        resp.Value
		resp2, resp3 string
	}{
		{resp.Value{}, "$-1\r\n", "_\r\n"},
		{resp.Value{Kind: resp.NullArray}, "*-1\r\n", "_\r\n"},
		{resp.NewError("ERR a\r\n+OK"), "-ERR a  +OK\r\n", "-ERR a  +OK\r\n"},
		{resp.Value{Kind: resp.Set, Elems: pair}, flat, "~2\r\n$1\r\na\r\n,1.5\r\n"},
		{resp.Value{Kind: resp.Map, Elems: pair}, flat, "%1\r\n$1\r\na\r\n,1.5\r\n"},
		{resp.Value{Kind: resp.Pairs, Elems: pair}, flat, "*1\r\n*2\r\n$1\r\na\r\n,1.5\r\n"},
	} {
		if two, three := string(c.value.Append(nil, false)), string(c.value.Append(nil, true)); two != c.resp2 || three != c.resp3 {
			t.Errorf("%v is %q and %q, want %q and %q", c.value, two, three, c.resp2, c.resp3)
		}
	}
}
