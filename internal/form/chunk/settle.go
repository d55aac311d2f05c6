package chunk

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// soon is about how often a replica says how far it has come.
const soon = time.Second

// pending is what the current generation waits for. The generation list keeps it from one look to the next.
type pending struct {
	ID    string `json:"id"`
	Epoch int64  `json:"epoch"`
	Cover int64  `json:"cover"`
	// Offsets has, for the history of each node, an offset by which it had the manifest or its chunks as above.
	Offsets map[string]int64 `json:"offsets"`
}

// describes reports whether p was made for m as it is, and for these nodes.
func (p pending) describes(m *Manifest, nodes []node) bool {
	return p.ID == m.ID && p.Epoch == m.epoch && p.Cover == m.cover && !slices.ContainsFunc(nodes, func(n node) bool {
		_, known := p.Offsets[n.history]
		return n.replicated() && !known
	})
}

// reached reports whether the replicas of all nodes have come as far as p asks.
func (p pending) reached(nodes []node) bool {
	return !slices.ContainsFunc(nodes, func(n node) bool { return n.replicated() && n.acked < p.Offsets[n.history] })
}

func pendingFor(m *Manifest, nodes []node) string {
	p := pending{ID: m.ID, Epoch: m.epoch, Cover: m.cover, Offsets: map[string]int64{}}
	for _, n := range nodes {
		p.Offsets[n.history] = max(p.Offsets[n.history], n.offset)
	}
	text, _ := json.Marshal(p) // it has only numbers and words
	return string(text)
}

// settle takes the current generation one step towards needing no more care. It takes several looks, since nothing waits for a replica:
//
//  1. Every look first mends what a failover or a client without the rule has undone.
//  2. The first then notes the replication offset of each node in the generation list. Waiting is that note.
//  3. Once the replicas have reached those offsets, no failover can lose a chunk or bring back a later
//     deadline. Only then is the spare copy dropped, and do the chunks get a nearer deadline.
//
// It returns when the key needs another look, which is next if nothing changes.
func (s Store) settle(ctx context.Context, m *Manifest, waiting string, next time.Duration) (time.Duration, error) {
	m, nodes, err := s.mend(ctx, m)
	switch {
	case errors.Is(err, form.ErrChanged) || errors.Is(err, errLost):
		return soon, nil
	case err != nil:
		return next, err
	case slices.ContainsFunc(nodes, func(n node) bool { return n.history == "" || n.lacks() }):
		return s.setPending(ctx, m, "") // nothing can be made sure of, and a reader finds out what is lost
	}
	var p pending
	_ = json.Unmarshal([]byte(waiting), &p) // one that cannot be read is made anew
	if slices.ContainsFunc(nodes, node.replicated) {
		if !p.describes(m, nodes) {
			return s.setPending(ctx, m, pendingFor(m, nodes))
		}
		if !p.reached(nodes) {
			return next, nil
		}
	}
	if m.Spare {
		var calls []*upstream.Call
		for _, names := range m.spare().unlinkBatches() {
			calls = append(calls, upstream.Keyed("unlink", names))
		}
		err = s.inRounds(ctx, calls, callsAtOnce)
	}
	if err == nil && m.epoch > 0 {
		err = s.shorten(ctx, m)
	}
	if err != nil && !errors.Is(err, errLost) {
		return next, err
	}
	return s.setPending(ctx, m, "")
}

// mend fits the chunks to the key's deadline, and writes those that are missing again from the spare.
// It returns the manifest as it is then, and what its node and those of its chunks say after that.
func (s Store) mend(ctx context.Context, m *Manifest) (*Manifest, []node, error) {
	if _, err := s.Expire(ctx, m, form.Expiry{Kind: KeepTTL}); err != nil {
		return nil, nil, err
	}
	// The manifest's node is probed before and after the look. If a failover falls in between, its offset says nothing of this manifest.
	home := [][]string{{m.Key}}
	before, err := s.probe(ctx, home)
	if err != nil {
		return nil, nil, err
	}
	found, err := s.Look(ctx, m.Key)
	if err != nil {
		return nil, nil, err
	}
	if found.Manifest == nil || found.Manifest.ID != m.ID {
		return nil, nil, form.ErrChanged
	}
	m = found.Manifest
	// A failover may have forgotten a later deadline. This passes the epoch 0, because the manifest's own would make shorten do nothing.
	if err := s.retime(ctx, m, 0, m.cover, false); err != nil && !errors.Is(err, errLost) {
		return nil, nil, err
	}
	groups := slices.Concat(home, m.dataBatches())
	nodes, err := s.probe(ctx, groups)
	if err == nil && m.Spare && slices.ContainsFunc(nodes, node.lacks) {
		if err = s.refill(ctx, m, groups[1:], nodes[1:]); err == nil {
			nodes, err = s.probe(ctx, groups)
		}
	}
	if err == nil && (nodes[0].lacks() || nodes[0].history != before[0].history) {
		s.abandon(ctx, m)
		err = form.ErrChanged
	}
	return m, nodes, err
}

// refill copies from the spare the groups of chunks that a node lacks.
func (s Store) refill(ctx context.Context, m *Manifest, groups [][]string, nodes []node) error {
	for i, group := range groups {
		if !nodes[i].lacks() {
			continue
		}
		for names := range slices.Chunk(group, m.perTrip()) {
			var reads, writes []*upstream.Call
			for _, name := range names {
				part, _ := keyname.ParsePart(name)
				reads = append(reads, upstream.Keyed("get", m.spare().part(keyname.Chunk, part.Number)))
			}
			if err := s.roundTrip(ctx, reads); err != nil {
				return err
			}
			for j, read := range reads {
				if read.Reply.Str != "" {
					writes = append(writes, setChunk(names[j], read.Reply.Str, m.cover))
				}
			}
			if len(writes) == 0 {
				return nil // the spare is gone
			}
			if err := s.roundTrip(ctx, writes); err != nil {
				return err
			}
		}
	}
	return nil
}

// setPending records what m waits for, and returns when the key needs another look.
func (s Store) setPending(ctx context.Context, m *Manifest, waiting string) (time.Duration, error) {
	_, values, err := s.script(ctx, m.Key, nil, "pend", m.ID, waiting)
	if errors.Is(err, form.ErrChanged) {
		s.abandon(ctx, m) // it has been replaced meanwhile, and mend may have prolonged chunks that were about to expire
		return soon, nil
	}
	next, _ := workOf(values[0])
	return next, err
}
