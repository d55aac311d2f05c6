package form

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// TripSize is the most work that shares a round trip. A unit is one element, or unitBytes of arguments or replies.
	TripSize  = 128
	unitBytes = 2 << 10

	// With two trips under way, the server works on one while the client makes the other.
	minUnderWay = 2
	// One more trip may be under way for each tripSpacing of the quickest round trip,
	// so a command waits about that long for a shared one, however far away the server is.
	tripSpacing = 500 * time.Microsecond
	// sharePatience is how long a shared trip waits behind trips that hang, before it goes all the same.
	sharePatience = 10 * time.Millisecond
)

// SizeOf returns how much of a trip some elements take, given the bytes of their arguments and expected replies.
func SizeOf(elements, bytes int) int { return elements + bytes/unitBytes }

// Sharing lets the concurrent callers of one slot of a key share a round trip, and so a script. A script costs the
// server far more than a step of it, and a busy key is where that matters. W is one caller's work. The zero value is ready.
//
// Only a few trips may be under way at once. A caller that finds fewer sends its own, and is not delayed. The
// others add their work to one waiting trip, which leaves as soon as an earlier one is done. So fifty
// callers of HSET become two or three scripts at a time, and one caller alone notices nothing.
type Sharing[W any] struct {
	mu       sync.Mutex
	underWay int
	quickest time.Duration
	waiting  *trip[W] // it takes more work until it is sent
}

// Sender sends the work of several callers, and puts its outcome in each. The client belongs to none of them.
type Sender[W any] func(c *Client, works []*W)

// trip is the work of several callers.
type trip[W any] struct {
	sharing *Sharing[W]
	client  *Client
	sender  Sender[W]

	// Until it is sent, these are under the sharing's mutex.
	works    []*W
	size     int
	started  bool // it counts as under way, and a goroutine is about to send it
	sent     bool
	patience *time.Timer

	// users counts the callers and the goroutine that sends it. The trip counts as under way until the last of
	// them has left. By then the others are back with their next commands, if they have any, and fill the next trip.
	users atomic.Int32

	done chan struct{}
	took time.Duration // set before done is closed
}

// Seat is a caller's place in a Sharing. The caller must Leave it.
type Seat[W any] struct {
	sharing *Sharing[W]
	trip    *trip[W] // nil if the caller sends its own work
	work    *W
	patient bool // it waits for the outcome of work that has been sent
}

// Do has sender send the work, by itself through c or with that of other callers. The error is that of c's context, if
// that has ended first. The work may then have run or not, and the caller must not touch it again.
func (s *Sharing[W]) Do(c *Client, work *W, size int, sender Sender[W]) error {
	return s.Join(c, work, size, sender).do(c, work, sender)
}

// Take is Do for work whose outcome is the only copy of what it removes. Once that has been sent, Take waits for
// the outcome even if c's context ends, as go-redis does. So a worker that is told to stop loses no job.
func (s *Sharing[W]) Take(c *Client, work *W, size int, sender Sender[W]) error {
	seat := s.Join(c, work, size, sender)
	seat.patient = true
	return seat.do(c, work, sender)
}

func (seat Seat[W]) do(c *Client, work *W, sender Sender[W]) error {
	if !seat.Alone() {
		defer seat.Leave(0)
		return seat.Await(c.Ctx)
	}
	defer func(began time.Time) { seat.Leave(time.Since(began)) }(time.Now())
	sender(c, []*W{work})
	return nil
}

// Join is the first step of Do, for a caller that has work for several slots. Its commands must all have MayShare.
func (s *Sharing[W]) Join(c *Client, work *W, size int, sender Sender[W]) Seat[W] {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting == nil && s.underWay < s.limit() || size > TripSize/2 {
		s.underWay++
		return Seat[W]{sharing: s}
	}
	if s.waiting != nil && s.waiting.size+size > TripSize { // it is full, so it goes even if that exceeds the limit
		s.waiting.start()
		s.waiting = nil
	}
	if s.waiting == nil {
		s.waiting = s.newTrip(c, sender)
	}
	t := s.waiting
	t.users.Add(1)
	t.works, t.size = append(t.works, work), t.size+size
	return Seat[W]{sharing: s, trip: t, work: work}
}

func (s *Sharing[W]) limit() int { return minUnderWay + int(s.quickest/tripSpacing) }

func (s *Sharing[W]) newTrip(first *Client, sender Sender[W]) *trip[W] {
	// A host with rights of its own must not lend them. Its callers are all one user, and each has shown its right to its command.
	conn := first.Own
	if first.OwnRights {
		conn = first.Conn
	}
	t := &trip[W]{sharing: s, client: first.NewClient(context.Background(), conn), sender: sender, works: make([]*W, 0, 16), done: make(chan struct{})}
	t.users.Store(1)
	t.patience = time.AfterFunc(sharePatience, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		t.start()
	})
	return t
}

// tripDone notes that a trip is no longer under way, and starts the waiting one if the limit allows that.
func (s *Sharing[W]) tripDone(took time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.quickest += time.Nanosecond // it creeps up, in case the server has moved further away
	if took > 0 && (took < s.quickest || s.quickest == time.Nanosecond) {
		s.quickest = took
	}
	s.underWay--
	if s.waiting != nil && s.underWay < s.limit() {
		s.waiting.start()
	}
}

// start has the trip sent, unless that has been seen to. The caller holds the sharing's mutex.
func (t *trip[W]) start() {
	if !t.started {
		t.started = true
		t.sharing.underWay++
		go t.send()
	}
}

func (t *trip[W]) send() {
	defer t.leave()
	defer close(t.done)
	t.patience.Stop()
	t.sharing.mu.Lock()
	t.sent = true
	if t.sharing.waiting == t {
		t.sharing.waiting = nil
	}
	t.sharing.mu.Unlock()
	if len(t.works) > 0 {
		began := time.Now()
		t.sender(t.client, t.works)
		t.took = time.Since(began)
	}
}

func (t *trip[W]) leave() {
	if t.users.Add(-1) == 0 {
		t.sharing.tripDone(t.took)
	}
}

// Alone reports whether the caller is to send its work itself.
func (seat Seat[W]) Alone() bool { return seat.trip == nil }

// Await waits until the work of a caller that is not Alone has its outcome. The error is as for Do. Work that has not been sent by then never is.
func (seat Seat[W]) Await(ctx context.Context) error {
	t := seat.trip
	select {
	case <-t.done:
		return nil
	case <-ctx.Done():
	}
	if seat.withdraw() || !seat.patient {
		return ctx.Err()
	}
	<-t.done
	return nil
}

// withdraw takes the work out of its trip, and reports whether that was in time.
func (seat Seat[W]) withdraw() bool {
	t := seat.trip
	seat.sharing.mu.Lock()
	defer seat.sharing.mu.Unlock()
	if !t.sent {
		t.works = slices.DeleteFunc(t.works, func(w *W) bool { return w == seat.work })
	}
	return !t.sent
}

// Leave gives the seat up. A caller that was Alone says how long its round trip took. The zero Seat has nothing to give up.
func (seat Seat[W]) Leave(took time.Duration) {
	if seat.trip != nil {
		seat.trip.leave()
	} else if seat.sharing != nil {
		seat.sharing.tripDone(took)
	}
}
