package chunk

import (
	"context"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// maxUnacked is how many bytes a replica may lag before values stop spreading. What is kept for the
// sake of a failover was written within that lag, however many keys there are.
const maxUnacked = 128 << 20

// node is what a primary says of some keys and of its replicas. replicas.lua explains the fields.
type node struct {
	missing       int
	history       string
	offset, acked int64
	alone, heard  bool
}

func (n node) lacks() bool        { return n.missing > 0 }
func (n node) replicated() bool   { return !n.alone }
func (n node) farBehind() bool    { return !n.alone && (n.acked < 0 || n.offset-n.acked > maxUnacked) }
func (n node) mayBeDeposed() bool { return !n.alone && !n.heard && n.history != "" }

// probe asks the primary of each group of keys, which are in one slot.
func (s Store) probe(ctx context.Context, groups [][]string) ([]node, error) {
	calls := make([]*upstream.Call, len(groups))
	for i, names := range groups {
		calls[i] = probeScript.Call(names)
	}
	if err := s.inRounds(ctx, calls, maxLanes+1); err != nil {
		return nil, err
	}
	nodes := make([]node, len(calls))
	for i, call := range calls {
		missing, v, err := call.Coded()
		if err != nil {
			return nil, err
		}
		nodes[i] = node{missing: missing, history: v[0].Str, offset: v[1].Int, acked: v[2].Int, alone: v[3].Int == 1, heard: v[4].Int == 1}
	}
	return nodes, nil
}

// placeForReplicas gives a generation that is to be spread a spare copy if any of its nodes could fail over,
// and keeps it in the key's slot if one of them cannot say, or would make the spare stay for long.
func (s Store) placeForReplicas(ctx context.Context, m *Manifest) {
	if m.Kind != Chunks || m.together() {
		return
	}
	groups := [][]string{{Generations(m.Key)}}
	for lane := range m.Lanes {
		groups = append(groups, []string{m.part(keyname.Chunk, lane)})
	}
	nodes, err := s.probe(ctx, groups)
	if err != nil || slices.ContainsFunc(nodes, node.farBehind) {
		m.keepTogether()
		return
	}
	m.Spare = slices.ContainsFunc(nodes[1:], node.replicated)
}
