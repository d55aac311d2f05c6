package live

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keytamer-dev/keytamer/internal/find"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
)

// fate is why an item has no figures.
type fate uint8

const (
	present   fate = iota
	vanished       // it was deleted or expired meanwhile
	elsewhere      // another node has it
	forbidden      // the user's ACL does not cover its name
	unwanted       // it does not match Options.Match
)

// item is a key that is being measured.
type item struct {
	find.Key
	fate      fate
	askedAtMs int64
	element   Element // any one, where MEMORY USAGE is refused
	seenWhole bool    // the size of every element was read
}

func (it *item) vanishIf(gone bool) {
	if gone {
		it.fate = cmp.Or(it.fate, vanished)
	}
}

// question is a command that awaits its reply.
type question struct {
	command *command
	item    *item
}

// prober measures keys on one node, and learns meanwhile what the node will not tell.
// It is not safe for concurrent use.
type prober struct {
	*conn
	info     topology.Info // empty if INFO is refused
	noTouch  bool          // no command counts as an access
	lfu      bool          // the server keeps frequencies, not idle times
	counting bool          // MEMORY USAGE is exact, whatever SAMPLES says
	asking   bool          // each command goes after ASKING, for a slot that is being imported
	db       int

	pending       []question
	refused       []string // names of commands
	askingRefused bool
	redirect      string // the address in the last MOVED or ASK
	redirectIsAsk bool
}

// newProber connects to a node and selects nothing.
func newProber(ctx context.Context, d *topology.Deployment, addr string) (*prober, error) {
	c, err := dial(ctx, d, addr)
	if err != nil {
		return nil, err
	}
	defer c.closeWith(ctx)()
	p := &prober{conn: c}
	_, _ = c.do("CLIENT", "SETNAME", topology.ClientName) // a courtesy
	if d.Cluster {                                        // for a replica, or a primary that a failover turns into one
		_, _ = c.do("READONLY") // where it matters, redirects will tell
	}
	r, err := c.do("INFO")
	if c.err != nil || transient(err) {
		c.close()
		return nil, err
	}
	if err != nil {
		p.refuse("INFO")
	} else {
		p.info = topology.ParseInfo(string(r.text))
	}
	p.lfu = strings.HasSuffix(p.info["maxmemory_policy"], "-lfu")
	var major, minor int
	_, _ = fmt.Sscanf(p.info.Server(), "Redis %d.%d", &major, &minor) // zero for any other server
	p.counting = major > 8 || major == 8 && minor >= 6
	if old := major == 7 && minor < 2 || major > 0 && major < 7; !old { // asking in vain would show in the server's error counts
		_, err = c.do("CLIENT", "NO-TOUCH", "ON")
		p.noTouch = err == nil
	}
	return p, nil
}

// transient reports whether an error reply is about the node's state, and not about the command.
func transient(err error) bool {
	return hasCode(err, "LOADING", "BUSY", "CLUSTERDOWN", "MASTERDOWN", "TRYAGAIN", "NOAUTH")
}

func hasCode(err error, codes ...string) bool {
	if err == nil {
		return false
	}
	code, _, _ := strings.Cut(err.Error(), " ")
	return slices.Contains(codes, code)
}

func (p *prober) refuse(name string) {
	if !p.refuses(name) {
		p.refused = append(p.refused, name)
	}
}

func (p *prober) refuses(name string) bool { return slices.Contains(p.refused, name) }

func (p *prober) use(db int) error {
	if db == p.db {
		return nil
	}
	_, err := p.do("SELECT", strconv.Itoa(db))
	if err == nil {
		p.db = db
	}
	return err
}

const (
	askingCommand = "*1\r\n$6\r\nASKING\r\n"
	shortReply    = 256 // bytes; no question has a longer answer
)

// ask queues a command about a key, unless it is in vain.
func (p *prober) ask(c *command, it *item) {
	if c == nil || it.fate != present || p.refuses(c.name) {
		return
	}
	if p.asking {
		p.out = append(p.out, askingCommand...)
	}
	p.out = append(resp.AppendBulk(append(p.out, c.head...), it.Name), c.tail...)
	p.pending = append(p.pending, question{c, it})
}

// sendKeyed queues any other command about a key. The caller reads skipAsking and then the reply.
func (p *prober) sendKeyed(args ...string) {
	if p.asking {
		p.out = append(p.out, askingCommand...)
	}
	p.send(args...)
}

func (p *prober) skipAsking() {
	if p.asking && p.next(0).kind == '-' {
		p.askingRefused = true
	}
}

// answers sends what is queued, and puts the reply to each question in its item.
func (p *prober) answers() error { return p.firstAnswers(len(p.pending)) }

// firstAnswers is answers for the n oldest questions.
func (p *prober) firstAnswers(n int) error {
	p.flush()
	var failure error
	for _, q := range p.pending[:n] {
		p.skipAsking()
		switch r := p.next(shortReply); {
		case p.err != nil:
		case r.kind == '-':
			failure = cmp.Or(failure, p.objection(q.command.name, q.item, r.err()))
		default:
			q.command.apply(q.item, r)
		}
	}
	p.pending = p.pending[:copy(p.pending, p.pending[n:])]
	return cmp.Or(p.err, failure)
}

// objection takes an error reply about a key, and returns it if the work cannot go on.
func (p *prober) objection(command string, it *item, err error) error {
	text := err.Error()
	switch {
	case hasCode(err, "MOVED", "ASK"):
		it.fate, p.redirect, p.redirectIsAsk = elsewhere, text[strings.LastIndex(text, " ")+1:], hasCode(err, "ASK")
	case transient(err):
		return err
	case hasCode(err, "WRONGTYPE"): // it was replaced meanwhile
	case hasCode(err, "NOPERM") && !strings.Contains(text, "to run"):
		if command == typeCommand.name {
			it.fate = forbidden
		}
	case strings.Contains(text, "LFU maxmemory policy"):
		p.lfu = command == idleCommand.name
	case command == typeCommand.name:
		p.refuse(command)
		return errors.New("the server refuses TYPE; allow this user +type")
	default:
		p.refuse(command)
	}
	return nil
}

// askBasics queues what is asked about every key, none of which counts as an access.
func (p *prober) askBasics(items []item) {
	now := time.Now().UnixMilli()
	for i := range items {
		it := &items[i]
		if it.fate != unwanted {
			it.fate = present
		}
		*it = item{fate: it.fate, askedAtMs: now, Key: find.Key{
			DB: p.db, Name: it.Name, Elements: find.Unknown, MemoryBytes: find.Unknown, FileBytes: find.Unknown,
			ExpireAtMs: find.Unknown, ExpiringFields: find.Unknown, IdleSeconds: find.Unknown, Frequency: find.Unknown,
		}}
		p.ask(typeCommand, it)
		p.ask(quickMemoryCommand, it)
		p.ask(ttlCommand, it)
	}
}

// maybeSampled reports whether the first MEMORY USAGE may have skipped elements.
func (p *prober) maybeSampled(it *item) bool {
	return it.MemoryBytes > quickSamples*leastElementBytes && it.Type != "string" && !p.counting
}

// examine adds encoding and last access to items that have their basics, and measures their
// memory again if it was sampled. None of this counts as an access. The deep measurements go
// a few to a round trip, with a call to rest in between, so that other clients get their turn.
func (p *prober) examine(items []*item, rest func(took time.Duration) error) error {
	for range 2 { // the first time may show that the server keeps the other kind of access data
		lfu := p.lfu
		for _, it := range items {
			p.ask(encodingCommand, it)
			switch {
			case p.info["role"] == "slave": // it knows only of the reads that it served itself
			case lfu:
				p.ask(frequencyCommand, it)
			default:
				p.ask(idleCommand, it)
			}
		}
		if err := p.answers(); err != nil {
			return err
		}
		if lfu == p.lfu {
			break
		}
	}
	const elementsPerTrip, usualElementBytes = 2000, 48
	elements := int64(0)
	for i, it := range items {
		if p.maybeSampled(it) && !compact(it.Encoding) {
			p.ask(deepMemoryCommand, it)
			elements += min(deepSamples, it.MemoryBytes/usualElementBytes)
		}
		if len(p.pending) > 0 && (elements >= elementsPerTrip || i == len(items)-1) {
			began := time.Now()
			if err := p.answers(); err != nil {
				return err
			}
			if err := rest(time.Since(began)); err != nil {
				return err
			}
			elements = 0
		}
	}
	return nil
}

// compact reports whether an encoding is one allocation, which MEMORY USAGE need not sample.
func compact(encoding string) bool {
	return encoding == "ziplist" || encoding == "intset" || strings.HasPrefix(encoding, "listpack")
}

// count adds the number of elements to examined items, and settles whether their
// memory is exact. It counts as an access unless p.noTouch.
func (p *prober) count(items []*item) error {
	for _, it := range items {
		p.ask(lengthCommands[it.Type], it)
	}
	if err := p.answers(); err != nil {
		return err
	}
	for _, it := range items {
		if it.Elements != find.Unknown && it.Elements <= deepSamples {
			it.Estimated, it.Uncertain = false, false
		}
		if it.Estimated && it.Type == "zset" && it.fate == present {
			if err := p.crossCheck(it); err != nil {
				return err
			}
		}
	}
	return nil
}

// crossCheck guards against the bias of MEMORY USAGE, which samples a sorted set's lowest
// members, by the size of a few random ones.
func (p *prober) crossCheck(it *item) error {
	const command, members, nodeBytes = "ZRANDMEMBER", 16, 64
	if p.refuses(command) || it.Elements <= 0 || it.MemoryBytes/it.Elements > callBytes/members {
		return nil
	}
	p.sendKeyed(command, string(it.Name), strconv.Itoa(-members))
	p.flush()
	p.skipAsking()
	n, err := p.array()
	if err != nil && p.err == nil {
		return p.objection(command, it, err)
	}
	size := int64(0)
	for range min(n, members) {
		size += p.next(0).n + nodeBytes
	}
	if memory := size / members * it.Elements; memory > it.MemoryBytes*3/2 {
		it.MemoryBytes, it.Uncertain = memory, true
	}
	return p.err
}

// isPart reports whether a name may be that of a split key's part.
func isPart(name []byte) bool { return bytes.HasPrefix(name, []byte(keyname.OwnPrefix+"{")) }
