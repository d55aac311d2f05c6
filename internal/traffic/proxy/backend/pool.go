package backend

import (
	"slices"
	"sync"
	"sync/atomic"
)

// pool is the links of one profile.
type pool struct {
	backend  *Backend
	profile  Profile
	accepted atomic.Bool // whether a server has accepted the profile

	logins chan struct{} // one for each login under way

	clients, idle int // under backend.mu

	mu    sync.Mutex
	nodes map[string]*nodeLinks
}

type nodeLinks struct {
	shared  []*link // by index: those for pipelines that write, those for pipelines that only read, and one for Control
	spare   []*link // for one client at a time
	inMulti []*link // the same, and inside MULTI
}

// at needs p.mu.
func (p *pool) at(node string) *nodeLinks {
	links := p.nodes[node]
	if links == nil {
		links = &nodeLinks{shared: make([]*link, 2*p.backend.opts.Links+1)}
		p.nodes[node] = links
	}
	return links
}

// shared returns the shared link with an index. A caller whose calls a link has not taken passes that link as refused, and gets a
// new one in its place.
func (p *pool) shared(node string, linkIndex int, refused *link) *link {
	p.mu.Lock()
	defer p.mu.Unlock()
	slot := &p.at(node).shared[linkIndex]
	if *slot == refused {
		if refused != nil {
			refused.retire()
		}
		*slot = p.dial(node, nil)
		(*slot).shared.Store(true)
	}
	return *slot
}

// borrow returns a link for the caller alone, who must give it back or end it.
func (p *pool) borrow(node string, preferInMulti bool) *link {
	p.mu.Lock()
	defer p.mu.Unlock()
	links := p.at(node)
	if preferInMulti {
		if l := takeLast(&links.inMulti); l != nil {
			return l
		}
	}
	if l := takeLast(&links.spare); l != nil {
		return l
	}
	return p.dial(node, nil)
}

// dropSpares ends a node's spare links, so that the next one to be borrowed is new.
func (p *pool) dropSpares(node string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	spares := &p.at(node).spare
	for l := takeLast(spares); l != nil; l = takeLast(spares) {
		l.retire()
	}
}

func takeLast(links *[]*link) *link {
	for len(*links) > 0 {
		last := len(*links) - 1
		l := (*links)[last]
		*links = slices.Delete(*links, last, last+1)
		if l.setSpare(false) {
			return l
		}
	}
	return nil
}

// giveBack takes a link that has no call and no state but its profile's, or an empty transaction.
func (p *pool) giveBack(l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	list := &p.at(l.node).spare
	if l.inMulti {
		list = &p.at(l.node).inMulti
	}
	for len(*list) > 0 && (*list)[0].ended() { // the oldest expire first
		*list = (*list)[1:]
	}
	if l.setSpare(true) {
		*list = append(*list, l)
	}
}
