package live

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
)

const (
	// whole, as the number of bytes to keep of a string, keeps the longest that Redis allows.
	whole    = 512 << 20
	readSize = 32 << 10
)

// conn is one pipelined RESP2 connection. It exists beside go-redis because a scan reads
// millions of replies, which it must not allocate, and strings of which it wants only the length.
//
// The first failure is kept in err. From then on every reply is empty.
type conn struct {
	net  net.Conn
	in   *bufio.Reader
	out  []byte
	text []byte
	err  error
}

// reply is the head of one reply. An array's elements are the replies that follow it.
type reply struct {
	kind byte   // RESP's type byte
	n    int64  // an integer, a string's full length or an array's; -1 for null
	text []byte // a status, an error or the kept part of a string; valid until the next read
}

func (r reply) err() error {
	if r.kind != '-' {
		return nil
	}
	return resp.ReplyError(r.text)
}

func (c *conn) close() { _ = c.net.Close() } // nothing was written that could be lost

// closeWith breaks the connection when ctx ends, until the returned function is called.
func (c *conn) closeWith(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, c.close)
}

// send queues a command.
func (c *conn) send(args ...string) { c.out = resp.AppendCommand(c.out, args...) }

// flush writes the queued commands, if any, and starts the time in which all replies must come.
func (c *conn) flush() {
	if c.err == nil {
		c.err = c.net.SetDeadline(time.Now().Add(topology.ReadTimeout))
	}
	if c.err == nil && len(c.out) > 0 {
		_, c.err = c.net.Write(c.out)
	}
	c.out = c.out[:0]
}

// do runs one command whose reply is no array.
func (c *conn) do(args ...string) (reply, error) {
	c.send(args...)
	c.flush()
	r := c.next(whole)
	if c.err != nil {
		return r, c.err
	}
	return r, r.err()
}

// next reads a reply's head. Of a string it keeps the first keep bytes and skips the rest.
func (c *conn) next(keep int64) reply {
	if c.err != nil {
		return reply{}
	}
	line, err := c.in.ReadSlice('\n')
	c.err = err
	if err != nil {
		return reply{}
	}
	r := reply{kind: line[0], text: bytes.TrimSuffix(line[1:], []byte("\r\n"))}
	switch r.kind {
	case '+', '-':
		return r
	case ':', '*', '$':
		r.n, err = strconv.ParseInt(string(r.text), 10, 64)
	default:
		err = errors.ErrUnsupported
	}
	if err != nil {
		c.err = fmt.Errorf("the reply %.40q is not RESP", line)
		return reply{}
	}
	r.text = nil
	if r.kind == '$' && r.n >= 0 {
		r.text = c.body(r.n, keep)
	}
	return r
}

// body reads a string of n bytes and its line end. It allocates only for bytes that have arrived.
func (c *conn) body(n, keep int64) []byte {
	c.text = c.text[:0]
	for n > 0 && c.err == nil {
		var piece []byte
		piece, c.err = c.in.Peek(int(min(n, readSize)))
		c.text = append(c.text, piece[:min(int64(len(piece)), keep-int64(len(c.text)))]...)
		_, _ = c.in.Discard(len(piece)) // they are buffered
		n -= int64(len(piece))
	}
	if c.err == nil {
		_, c.err = c.in.Discard(2)
	}
	return c.text
}

// array reads the head of an array and returns its length, or the error that came in its place.
func (c *conn) array() (int64, error) {
	r := c.next(0)
	if c.err == nil && r.kind != '*' && r.kind != '-' {
		c.err = fmt.Errorf("got a reply of type %q in place of an array", r.kind)
	}
	if c.err != nil {
		return 0, c.err
	}
	return r.n, r.err()
}

// cursor reads the reply to a command of the SCAN family up to its elements, and returns their number.
func (c *conn) cursor() (cursor string, n int64, err error) {
	if _, err := c.array(); err != nil {
		return "", 0, err
	}
	cursor = string(c.next(whole).text)
	n, err = c.array()
	return cursor, n, err
}
