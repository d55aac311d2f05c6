package keyspace

import (
	"cmp"
	"context"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// CallsLike returns n calls like a model, each with the key that name gives it. It takes three allocations, whatever n is.
func CallsLike(model *upstream.Call, n int, name func(i int) string) []*upstream.Call {
	calls, room, words := make([]*upstream.Call, n), make([]upstream.Call, n), slices.Repeat(model.Args, n)
	for i := range calls {
		args := words[i*len(model.Args):][:len(model.Args):len(model.Args)]
		args[model.Key] = name(i)
		room[i].Args, room[i].Key = args, model.Key
		calls[i] = &room[i]
	}
	return calls
}

// Together returns the numbers below n in groups whose keys one command may name.
func (s *Sieve) Together(n int, name func(i int) string) (groups [][]int) {
	numbers := make([]int, n)
	for i := range numbers {
		numbers[i] = i
	}
	if !s.d.Cluster {
		return slices.Collect(slices.Chunk(numbers, max(n, 1)))
	}
	slots := make([]int, n)
	for i := range slots {
		slots[i] = keyname.Slot(name(i))
	}
	slices.SortFunc(numbers, func(a, b int) int { return cmp.Compare(slots[a], slots[b]) })
	for from, to := 0, 1; to <= n; to++ {
		if to == n || slots[numbers[to]] != slots[numbers[from]] {
			groups, from = append(groups, numbers[from:to]), to
		}
	}
	return groups
}

// OnGroups sends a command that takes many keys, once for each group. A group's call fails while its slot moves,
// and is not repeated, since the same command on each key by itself would work.
func (s *Sieve) OnGroups(ctx context.Context, verb string, groups [][]int, name func(i int) string) []*upstream.Call {
	calls, verb := make([]*upstream.Call, len(groups)), upstream.Spell(verb)
	for g, group := range groups {
		args := append(make([]string, 0, 1+len(group)), verb)
		for _, i := range group {
			args = append(args, name(i))
		}
		calls[g] = &upstream.Call{Args: args, Key: 1}
	}
	s.Conn.Do(ctx, calls...)
	return calls
}

// MayExist tells of each name whether there is such a key, or the server would not say. It is quickest if there is none.
func (s *Sieve) MayExist(ctx context.Context, names []string) []bool {
	name := func(i int) string { return names[i] }
	present := func(call *upstream.Call) bool { return call.Failure() != nil || call.Reply.Int > 0 }
	groups := s.Together(len(names), name)
	var suspects []int
	for g, call := range s.OnGroups(ctx, "exists", groups, name) {
		if present(call) {
			suspects = append(suspects, groups[g]...)
		}
	}
	calls := CallsLike(upstream.Keyed("exists", ""), len(suspects), func(i int) string { return names[suspects[i]] })
	upstream.Run(ctx, s.Conn, calls...)
	exist := make([]bool, len(names))
	for i, call := range calls {
		exist[suspects[i]] = present(call)
	}
	return exist
}
