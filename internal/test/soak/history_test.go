//go:build unix

package soak

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sort"
	"strings"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
)

// These are the value of an element that is not there, and of a reply that no write can explain, such as a torn string.
const absent, garbled int64 = -1, -2

type verb int

const (
	get verb = iota
	set
	remove
	add
)

// operation is one command on one element.
type operation struct {
	verb         verb
	value, reply int64
	door         string
	began, ended int64
	whole        bool // it is the element's share of a read of the whole key
	blind        bool // its reply tells nothing
	unknown      bool // it has failed, so it may run at any later time, or never
	atRisk       bool // a doomed node has answered it
}

// history is all that has happened to one element.
type history struct {
	first      int64
	operations []operation
	unknown    int
}

func (h *history) add(op operation) {
	if op.unknown && op.verb == get {
		return
	} else if op.unknown {
		h.unknown++
	}
	h.operations = append(h.operations, op)
}

type verdict int

const (
	linearizable verdict = iota
	lossy                // it is linearizable only if a failover has lost operations that were at risk
	wrong
	undecided // so many outcomes are unknown that the search did not end in time
)

func (h history) judge() verdict {
	const limit = 10 * time.Second
	search := func(model porcupine.Model, calls []porcupine.Operation, ifFound verdict) verdict {
		return map[porcupine.CheckResult]verdict{porcupine.Ok: ifFound, porcupine.Illegal: wrong, porcupine.Unknown: undecided}[porcupine.CheckOperationsTimeout(model, calls, limit)]
	}
	calls, atRisk := make([]porcupine.Operation, len(h.operations)), false
	for i, op := range h.operations {
		if op.verb == get && op.reply == garbled {
			return wrong
		}
		calls[i], atRisk = porcupine.Operation{Input: op, Call: op.began, Return: op.ended}, atRisk || op.atRisk
		if op.unknown { // one that has not run can so be placed after all others
			calls[i].Return = math.MaxInt64
		}
	}
	strict := porcupine.Model{Init: func() any { return h.first }, Step: func(state, op, _ any) (bool, any) { return op.(operation).on(state.(int64)) }}
	if !atRisk {
		return search(strict, calls, linearizable)
	}
	// This check only tells a loss from none for the totals, so it need not finish.
	if porcupine.CheckOperationsTimeout(strict, calls, time.Second) == porcupine.Ok {
		return linearizable
	}
	lenient := porcupine.NondeterministicModel{Init: func() []any { return []any{h.first} }, Step: func(state, in, _ any) []any {
		op := in.(operation)
		switch fits, next := op.on(state.(int64)); {
		case op.atRisk:
			return []any{state, next}
		case fits:
			return []any{next}
		}
		return nil
	}}
	return search(lenient.ToModel(), calls, lossy)
}

// wrongFrom returns the time at which a wrong history can first be seen to be so.
func (h history) wrongFrom() int64 {
	return int64(sort.Search(int(now()), func(at int) bool {
		sofar := history{first: h.first}
		for _, op := range h.operations {
			if op.began <= int64(at) {
				op.unknown = op.unknown || op.ended > int64(at)
				sofar.add(op)
			}
		}
		return sofar.judge() == wrong
	}))
}

// on returns whether the reply fits an element with that value, and the value afterwards.
func (op operation) on(value int64) (fits bool, next int64) {
	found := int64(1)
	if value == absent {
		found = 0
	}
	reply, next := value, value
	switch op.verb {
	case set:
		reply, next = 1-found, op.value
	case remove:
		reply, next = found, absent
	case add:
		next = value*found + op.value
		reply = next
	}
	return op.unknown || op.blind || op.reply == reply, next
}

func (h history) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "at first %d (%d is absent, and %d garbled)\n", h.first, absent, garbled)
	for _, op := range slices.SortedStableFunc(slices.Values(h.operations), func(a, b operation) int { return cmp.Compare(a.began, b.began) }) {
		fmt.Fprintf(&text, "%s to %s %-5s %s", stamp(op.began), stamp(op.ended), op.door, []string{get: "get", set: "set", remove: "remove", add: "add"}[op.verb])
		if op.verb == set {
			fmt.Fprint(&text, " ", op.value)
		}
		if op.unknown {
			text.WriteString(": failed")
		} else if !op.blind {
			fmt.Fprint(&text, ": ", op.reply)
		}
		if op.whole {
			text.WriteString(", in a whole read")
		}
		if op.atRisk {
			text.WriteString(", at risk")
		}
		text.WriteString("\n")
	}
	return text.String()
}

func TestOnlyWhatIsAtRiskMayBeLost(t *testing.T) {
	write := func(value int64) operation { return operation{verb: set, value: value} }
	read := func(value int64) operation { return operation{verb: get, reply: value} }
	risky := func(op operation) operation { op.atRisk = true; return op }
	failed := func(op operation) operation { op.unknown = true; return op }
	for name, c := range map[string]struct {
		operations []operation
		want       verdict
	}{
		"a write at risk survives":               {[]operation{risky(write(2)), read(2)}, linearizable},
		"a failed write runs late":               {[]operation{failed(write(2)), write(3), read(2)}, linearizable},
		"a failed write never runs":              {[]operation{failed(write(2)), read(1)}, linearizable},
		"a write at risk is seen, and then lost": {[]operation{risky(write(2)), risky(read(2)), read(1)}, lossy},
		"a woken primary answers":                {[]operation{write(2), risky(read(1)), risky(write(3)), read(2)}, lossy},
		"a safe write is lost":                   {[]operation{write(2), read(1)}, wrong},
		"a safe write goes with one at risk":     {[]operation{write(2), risky(write(3)), read(1)}, wrong},
		"an overwritten value is gone":           {[]operation{risky(write(2)), read(absent)}, wrong},
		"a lost write returns over a safe one":   {[]operation{risky(write(2)), write(3), read(2)}, wrong},
		"a healthy primary shows what is lost":   {[]operation{risky(write(2)), read(2), read(1)}, wrong},
		"a failed write runs twice":              {[]operation{failed(operation{verb: add, value: 1}), read(3)}, wrong},
		"a doomed node gives a torn value":       {[]operation{risky(read(garbled))}, wrong},
	} {
		h := history{first: 1}
		for i, op := range c.operations {
			op.began, op.ended = int64(2*i), int64(2*i+1)
			h.add(op)
		}
		if got := h.judge(); got != c.want {
			t.Errorf("%s: the verdict is %d, want %d", name, got, c.want)
		}
	}
}
