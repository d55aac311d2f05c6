package memory

// MaxTreeKey is how much of a consumer's or group's name the model looks at.
const MaxTreeKey = 64

// tree sizes a radix tree from its keys in order. Such a tree has a node at each fork, one for
// each run of bytes between forks and keys, and one at the end of each branch.
type tree struct {
	keys, nodes, bytes int64

	last   [MaxTreeKey]byte
	length int
	path   [MaxTreeKey + 1]step // what is known so far at each depth of the last key
}

type step struct{ children, values uint16 }

func (t *tree) add(m *Model, key []byte) {
	if t.keys > 0 {
		depth := 0
		for depth < min(len(key), t.length) && key[depth] == t.last[depth] {
			depth++
		}
		t.closePath(m, depth+1)
		if depth < t.length {
			t.path[depth].children = max(t.path[depth].children, 1) + 1
		}
	}
	t.keys, t.length = t.keys+1, copy(t.last[:], key)
	t.path[t.length].values = 1
}

// closePath counts the nodes on the last key's path from a depth down, which no later key can change.
func (t *tree) closePath(m *Model, from int) {
	node := func(label, pointers uint16) {
		t.nodes++
		t.bytes += m.alloc((4+int64(label)+7)&^7 + int64(pointers)*pointerBytes)
	}
	var run, runValues uint16
	for depth := from; depth <= t.length; depth++ {
		at := t.path[depth]
		t.path[depth] = step{}
		if run > 0 && at != (step{}) {
			node(run, 1+runValues)
			run = 0
		}
		switch {
		case depth == t.length || at.children > 1:
			node(at.children, at.children+at.values)
		case run == 0:
			run, runValues = 1, at.values
		default:
			run++
		}
	}
}

// end returns what is counted for the tree, and empties it.
func (t *tree) end(m *Model) (bytes int64) {
	if t.keys > 0 {
		t.closePath(m, 0)
	} else {
		t.nodes, t.bytes = 1, 8
	}
	bytes = 32 + t.bytes
	if !m.weighedTrees {
		bytes = t.keys*IDBytes + t.nodes*244 // the server's flat guess for a node
	}
	t.keys, t.nodes, t.bytes = 0, 0, 0
	return bytes
}
