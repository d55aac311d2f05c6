package topology

import (
	"context"
	"slices"
	"time"
)

// askNextAfter is how long a node may be silent before the next one is asked too. A node
// that hangs still accepts connections, so only its silence gives it away.
const askNextAfter = 250 * time.Millisecond

// firstAnswer asks one node after the other, and returns the first success with the node that gave it.
// It does not wait for the rest. If all fail, it prefers a refusal, which says more than a broken connection.
func firstAnswer[T any](ctx context.Context, nodes []string, ask func(node string) (T, error)) (value T, from string, err error) {
	type answer struct {
		value T
		node  string
		err   error
	}
	answers := make(chan answer, len(nodes))
	for open := 0; len(nodes) > 0 || open > 0; {
		var next <-chan time.Time
		if len(nodes) > 0 {
			node := nodes[0]
			go func() {
				value, err := ask(node)
				answers <- answer{value, node, err}
			}()
			nodes, open, next = nodes[1:], open+1, time.After(askNextAfter)
		}
		select {
		case <-ctx.Done():
			return value, "", ctx.Err()
		case <-next:
		case a := <-answers:
			if a.err == nil {
				return a.value, a.node, nil
			}
			open--
			if err == nil || !Refused(err) {
				err = a.err
			}
		}
	}
	return value, "", err
}

// AskLast makes Shards turn to other nodes first. A node that is cut off from its cluster still answers, with an old view.
func (d *Deployment) AskLast(node string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if i := slices.Index(d.known, node); i >= 0 {
		d.known = append(slices.Delete(d.known, i, i+1), node)
	}
}
