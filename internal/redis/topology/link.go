package topology

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// Link is a bare connection to one node, for a command whose answer is a stream: SYNC or MONITOR.
type Link struct {
	// In has what the server sends.
	In *bufio.Reader

	conn    net.Conn
	silence time.Duration
	release func() bool
}

// Dial opens a Link and logs in. A read fails once the server has been silent
// for so long, or ctx has ended. The caller must Close the Link.
func (d *Deployment) Dial(ctx context.Context, addr string, silence time.Duration) (*Link, error) {
	opts := d.NodeOptions(addr)
	conn, err := redis.NewDialer(opts)(ctx, cmp.Or(opts.Network, "tcp"), opts.Addr)
	if err != nil {
		return nil, err
	}
	l := &Link{conn: conn, silence: silence, release: context.AfterFunc(ctx, func() { _ = conn.Close() })}
	l.In = bufio.NewReaderSize(patientReader{l}, 64<<10)
	// A wrong password shows in the answer to the caller's own command.
	if opts.Username != "" {
		_, err = l.Call("AUTH", opts.Username, opts.Password)
	} else if opts.Password != "" {
		_, err = l.Call("AUTH", opts.Password)
	}
	if err == nil {
		_, err = l.Call("CLIENT", "SETNAME", ClientName)
	}
	if err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

type patientReader struct{ *Link }

func (r patientReader) Read(p []byte) (int, error) {
	if err := r.conn.SetReadDeadline(time.Now().Add(r.silence)); err != nil {
		return 0, err
	}
	return r.conn.Read(p)
}

// Call sends a command and returns the first line of its reply.
func (l *Link) Call(args ...string) (reply string, err error) {
	request := fmt.Appendf(nil, "*%d\r\n", len(args))
	for _, arg := range args {
		request = fmt.Appendf(request, "$%d\r\n%s\r\n", len(arg), arg)
	}
	if _, err = l.conn.Write(request); err != nil {
		return "", err
	}
	for reply == "" {
		line, err := l.In.ReadSlice('\n')
		if err != nil {
			return "", fmt.Errorf("wait for the answer to %s: %w; the server's log may say why", args[0], err)
		}
		reply = strings.TrimSpace(string(line))
	}
	return reply, nil
}

// Close closes the connection.
func (l *Link) Close() {
	l.release()
	_ = l.conn.Close() // it may be closed already
}
