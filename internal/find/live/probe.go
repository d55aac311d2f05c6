package live

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/find"
	"github.com/keytamer-dev/keytamer/internal/find/memory"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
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
	server   memory.Server // zero if unknown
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
	network, err := d.Dial(ctx, addr)
	if err != nil {
		return nil, err
	}
	c := &conn{net: network, in: bufio.NewReaderSize(network, readSize)}
	defer c.closeWith(ctx)()
	p := &prober{conn: c}
	if d.Cluster { // for a replica, or a primary that a failover turns into one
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
	p.server = memory.ServerOf(p.info)
	p.counting = !p.server.Valkey && p.server.Since(8, 6)
	if p.server == (memory.Server{}) || p.server.Since(7, 2) { // asking in vain would show in the server's error counts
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

func (p *prober) refuse(name string) { p.refused = find.Union(p.refused, name) }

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

const askingCommand = "*1\r\n$6\r\nASKING\r\n"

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
func (p *prober) sendKeyed(name string, args ...string) {
	if p.asking {
		p.out = append(p.out, askingCommand...)
	}
	p.out = resp.AppendBulk(resp.AppendHeader(p.out, '*', int64(1+len(args))), upstream.Spell(name))
	for _, arg := range args {
		p.out = resp.AppendBulk(p.out, arg)
	}
}

func (p *prober) skipAsking() {
	if p.asking && p.next(0).kind == '-' {
		p.askingRefused = true
	}
}

// answers sends what is queued, and puts the reply to each question in its item.
func (p *prober) answers() error {
	p.flush()
	var failure error
	for _, q := range p.pending {
		p.skipAsking()
		switch r := p.next(find.AnchorBytes); {
		case p.err != nil:
		case r.kind == '-':
			failure = cmp.Or(failure, p.objection(q.command.name, q.item, r.err()))
		default:
			q.command.apply(q.item, r)
		}
	}
	p.pending = p.pending[:0]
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
