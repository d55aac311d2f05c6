package proxy

import (
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/keytamer-dev/keytamer/internal/traffic/proxy/backend"
)

// stallTick is how often a write that makes no progress asks giveUp.
const stallTick = 50 * time.Millisecond

// progressBytes is how much a client must read to count as making progress. Otherwise one that reads a byte
// now and then could hold memory for hours.
const progressBytes = 1 << 20

var errGaveUp = errors.New("the client does not read")

// clientConn is an application's socket, below TLS. A session reads and writes by turns, so
// clientConn reads ahead when a turn takes long: an application may send a whole pipeline before
// it reads a reply, and one that is blocked may leave. Only interrupt is safe for concurrent use.
type clientConn struct {
	net.Conn
	// giveUp says whether a stalled write should fail. It gets how long the client has kept the proxy waiting for its latest progressBytes.
	giveUp  func(stalled time.Duration) bool
	stalled time.Duration
	taken   int // how many of those it has read

	ahead    []byte
	aheadErr error
	meter    backend.Meter
	stopping atomic.Bool
	watching bool
}

// interrupt makes the current or next Read fail with a time-out.
func (c *clientConn) interrupt() { _ = c.SetReadDeadline(time.Unix(1, 0)) }

func (c *clientConn) Read(p []byte) (int, error) {
	if len(c.ahead) > 0 {
		n := copy(p, c.ahead)
		if c.ahead = c.ahead[n:]; len(c.ahead) == 0 {
			c.ahead = nil
		}
		c.meter.Set(len(c.ahead))
		return n, nil
	}
	if c.aheadErr != nil {
		return 0, c.aheadErr
	}
	return c.read(p)
}

func (c *clientConn) read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err != nil && interrupted(err) {
		_ = c.SetReadDeadline(time.Time{}) // fails only when closed
	}
	return n, err
}

func interrupted(err error) bool { return errors.Is(err, os.ErrDeadlineExceeded) }

// Write renews the deadline only when it has passed, which costs a busy client next to nothing.
func (c *clientConn) Write(p []byte) (written int, err error) {
	for ticks := 0; ; ticks++ {
		n, err := c.Conn.Write(p[written:])
		written, c.taken = written+n, c.taken+n
		if c.taken >= progressBytes {
			c.taken, c.stalled = 0, 0
		}
		if err == nil || !interrupted(err) {
			return written, err
		}
		if ticks > 0 {
			c.stalled += stallTick
			if c.giveUp(c.stalled) && (n == 0 || c.stalled > closeWait) {
				return written, errGaveUp
			}
		}
		if ticks == 1 && !c.watching {
			defer c.watch(func(bool) {})()
		}
		_ = c.SetWriteDeadline(time.Now().Add(stallTick))
	}
}

// watch reads ahead until stop is called. From another goroutine, it tells notify of each
// interruption, and with true, that nothing more can be read.
func (c *clientConn) watch(notify func(gone bool)) (stop func()) {
	done := make(chan struct{})
	c.watching = true
	go func() {
		defer close(done)
		for buf := make([]byte, 512); c.aheadErr == nil && !c.stopping.Load(); {
			n, err := c.read(buf)
			switch c.ahead = append(c.ahead, buf[:n]...); {
			case !c.meter.Set(len(c.ahead)):
				c.ahead, c.aheadErr = nil, backend.ErrOverflow
				_ = c.Close() // a write may be stalled, so an error could not be sent
			case interrupted(err):
				notify(false)
			case err != nil:
				c.aheadErr = err
			case n == len(buf) && n < outputBuffer:
				buf = make([]byte, outputBuffer)
			}
		}
		if c.aheadErr != nil {
			notify(true)
		}
	}()
	return func() {
		c.stopping.Store(true)
		c.interrupt()
		<-done
		c.interrupt() // an interruption that was meant for the session may have been taken
		c.stopping.Store(false)
		c.watching = false
	}
}

// closeWait is how long a closing connection waits for its peer to finish sending.
const closeWait = time.Second

// closeGently closes a connection so that unread input does not reset it, and with that
// destroy the last reply.
func closeGently(conn net.Conn) {
	defer conn.Close()
	if half, ok := conn.(interface{ CloseWrite() error }); ok && half.CloseWrite() == nil {
		_ = conn.SetReadDeadline(time.Now().Add(closeWait))
		_, _ = io.Copy(io.Discard, conn) // it ends one way or another
	}
}
