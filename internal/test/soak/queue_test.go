//go:build unix

package soak

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
)

// queues is the workload of a list and its twin. One caller pushes rising numbers and pops as many.
type queues struct {
	round  *round
	queues [2]queue
	pushed int
}

// queue is the history of one list.
type queue struct {
	key string
	// pushes has each number's push. The list began with those that have no door.
	pushes []operation
	// pops has each pop that is known to have run.
	pops        []operation
	unknownPops int
	left        []string // at the end
}

func newQueues(r *round) *queues {
	const length = 6000
	q := &queues{round: r, queues: [2]queue{{key: r.key}, {key: r.twins()[0]}}, pushed: length}
	for of := range q.queues {
		args := []any{"rpush", q.queues[of].key}
		for i := range length {
			args = append(args, i)
		}
		q.queues[of].pushes = make([]operation, length)
		r.fill(args)
	}
	return q
}

func (q *queues) callers() int { return 1 }

func (q *queues) keys() []string { return []string{q.queues[ofKey].key, q.queues[ofTwin].key} }

func (q *queues) batch(d door, rng *rand.Rand) (err error) {
	pairs := 1 + rng.IntN(24)
	for of, how := range []manner{ofKey: pipelined, ofTwin: toTwin} {
		list := &q.queues[of]
		var commands [][]any
		for i := range pairs {
			commands = append(commands, []any{"rpush", list.key, q.pushed + i}, []any{"lpop", list.key})
		}
		x := send(q.round.t.Context(), d, how, commands)
		for j, cmd := range x.replies {
			op := operation{door: d.name, began: x.began, ended: x.ended, unknown: failure(cmd) != nil,
				atRisk: q.round.risks.between(subject{key: list.key}, x.began, x.ended)}
			switch {
			case j%2 == 0:
				list.pushes = append(list.pushes, op)
			case op.unknown:
				list.unknownPops++
			default:
				op.reply = numberIn(fmt.Sprint(cmd.Val()))
				list.pops = append(list.pops, op)
			}
		}
		err = cmp.Or(err, x.failure())
	}
	q.pushed += pairs
	return err
}

func numberIn(element string) int64 {
	number, err := strconv.ParseInt(element, 10, 64)
	if err != nil {
		return garbled
	}
	return number
}

func (q *queues) conclude(d door) error {
	for of := range q.queues {
		list := &q.queues[of]
		left, err := d.LRange(q.round.t.Context(), list.key, 0, -1).Result()
		if err != nil {
			return err
		}
		if list.left == nil {
			list.left = left
		} else if !slices.Equal(left, list.left) {
			return fmt.Errorf("it finds other elements in %s than the first door: %d, against %d", list.key, len(left), len(list.left))
		}
	}
	return nil
}

func (q *queues) check() {
	for of, list := range q.queues {
		checked := map[string]int{}
		for _, op := range slices.Concat(list.pushes, list.pops) {
			if !op.unknown && op.door != "" {
				checked[op.door]++
			}
		}
		lost, faults := list.judge()
		if len(faults) > 0 {
			q.round.fail("no plain list could have the history of %s: %q", list.key, faults[:min(len(faults), 10)])
		}
		q.round.tally(of, checked, lost, len(faults))
	}
}

// judge returns how many pushes and pops that were at risk are lost, and what no failover explains.
// Each number must come out once and in order. Only a pop that has failed may have taken one unseen.
func (q queue) judge() (lost int, faults []string) {
	out := slices.Clone(q.pops)
	for _, element := range q.left {
		out = append(out, operation{reply: numberIn(element), began: now()})
	}
	seen, taken, last := make([]bool, len(q.pushes)), make([]bool, len(q.pushes)), int64(-1)
	for _, pop := range out {
		n := pop.reply
		if n < 0 || n >= int64(len(q.pushes)) {
			faults = append(faults, fmt.Sprintf("at %s it gives %d, which nobody has pushed", stamp(pop.began), n))
			continue
		}
		switch {
		case pop.atRisk:
		case taken[n]:
			faults = append(faults, fmt.Sprintf("at %s it gives %d again", stamp(pop.began), n))
		case q.pushes[n].unknown: // it may have run late
		case n < last:
			faults = append(faults, fmt.Sprintf("at %s it gives %d after %d", stamp(pop.began), n, last))
		default:
			last = n
		}
		if seen[n] {
			lost++
		}
		seen[n], taken[n] = true, taken[n] || !pop.atRisk
	}
	var missing []int
	for n, push := range q.pushes {
		if !seen[n] && !push.unknown && push.atRisk {
			lost++
		} else if !seen[n] && !push.unknown {
			missing = append(missing, n)
		}
	}
	// A pop takes from the head, so it cannot explain a gap behind what is left.
	behind := len(missing) > 0 && len(q.left) > 0 && int64(missing[len(missing)-1]) > numberIn(q.left[0]) && !q.pushes[max(0, numberIn(q.left[0]))].unknown
	if len(missing) > q.unknownPops || behind {
		faults = append(faults, fmt.Sprintf("%d pops have failed, and these never came out: %v", q.unknownPops, missing))
	}
	return lost, faults
}

func TestAQueueMayLoseOnlyWhatIsAtRisk(t *testing.T) {
	safe, risky := operation{}, operation{atRisk: true}
	for name, c := range map[string]struct {
		queue queue
		lost  int
		wrong bool
	}{
		"all comes out":             {queue{pushes: []operation{safe, safe}, pops: []operation{{reply: 0}}, left: []string{"1"}}, 0, false},
		"a failed pop has run":      {queue{pushes: []operation{safe, safe}, unknownPops: 1, left: []string{"1"}}, 0, false},
		"a push at risk is lost":    {queue{pushes: []operation{safe, risky}, left: []string{"0"}}, 1, false},
		"a pop at risk is lost":     {queue{pushes: []operation{safe}, pops: []operation{risky}, left: []string{"0"}}, 1, false},
		"a safe push is lost":       {queue{pushes: []operation{safe, safe}, unknownPops: 1, left: []string{"0"}}, 0, true},
		"a safe pop is lost":        {queue{pushes: []operation{safe}, pops: []operation{safe}, left: []string{"0"}}, 1, true},
		"two elements change place": {queue{pushes: []operation{safe, safe}, left: []string{"1", "0"}}, 0, true},
	} {
		if lost, faults := c.queue.judge(); lost != c.lost || len(faults) > 0 != c.wrong {
			t.Errorf("%s: %d are lost, with the faults %q; want %d, and faults: %t", name, lost, faults, c.lost, c.wrong)
		}
	}
}
