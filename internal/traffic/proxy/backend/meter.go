package backend

import "errors"

// ErrOverflow says that a client needs more buffered than the limits allow.
var ErrOverflow = errors.New("too many bytes are buffered; read replies sooner, send less at once, or raise --max-client-buffer and --max-buffer")

// meterStep is the unit of metering. Less is free, so ordinary traffic is never refused for another client's sake.
const meterStep = 64 << 10

func inSteps(bytes int64) int64 { return bytes &^ (meterStep - 1) }

// Meter charges one buffer to its client's limit and to the limit of all. It is not safe for concurrent use.
type Meter struct {
	client  *Client
	charged int64
}

// Meter returns a meter at zero. It must be set to zero again when its buffer goes.
func (c *Client) Meter() Meter { return Meter{client: c} }

// Set records the buffer's size, and reports false if it has grown past a limit.
func (m *Meter) Set(size int) bool {
	change := inSteps(int64(size)) - m.charged
	if change == 0 {
		return true
	}
	m.charged += change
	c := m.client
	c.buffered.Add(change)
	c.backend.memory.add(change)
	return change < 0 || c.withinOwnLimit() && c.backend.memory.allows(c)
}

func (c *Client) withinOwnLimit() bool {
	return c.buffered.Load()+c.kept.Load() <= c.backend.opts.ClientBytes
}
