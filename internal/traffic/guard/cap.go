package guard

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// capScript comes before one of the scripts that write, and takes its own arguments off the end of ARGV; see growth.args.
const capScript = `local function own() return table.remove(ARGV) end
local limit, length, has, adds, step, back = tonumber(own()), own(), own(), tonumber(own()), own(), own()
local n = redis.pcall(length, KEYS[1])
if type(n) == 'table' then return n end
if n + adds > limit and has ~= '' then
  local seen, first, names = {}, #ARGV - back, adds
  adds = 0
  for i = 0, names - 1 do
    local name = ARGV[first + i * step]
    local there = seen[name] or redis.call(has, KEYS[1], name)
    if not there or there == 0 then adds = adds + 1 end
    seen[name] = true
  end
end
if adds > 0 and n + adds > limit then return redis.error_reply('` + codeFull + ` it has max_elements') end
`

// codeFull is how capScript refuses. Clients get ErrTooLarge.
const codeFull = "KTFULL"

// growth is what a write may add to a collection whose guard has max_elements.
type growth struct {
	limit int64
	verbs command.Verbs
	// adds is how many elements it has. If they have names, the first is the argument at first, and the others follow a step apart.
	adds, first, step int
}

// growthOf returns nil if a command is not held to max_elements.
func growthOf(spec *command.Spec, args []string, guard *config.Guard, elements int64) *growth {
	if guard.MaxElements == 0 || guard.Mode == config.Warn || spec.Values == nil || elements == 0 {
		return nil
	}
	g := &growth{limit: int64(guard.MaxElements), verbs: command.VerbsByType[spec.Type], adds: int(elements), first: 2, step: 1}
	if spec.Values.At != nil {
		g.first, g.step = spec.Values.At(args)
		if cannotGrow(spec.Name, args[:min(g.first-1, len(args))]) {
			return nil
		}
		if spec.Type == "hash" { // the name comes before the value
			g.first--
		}
	}
	return g
}

// cannotGrow reports whether a write's options say that it only updates elements, or that it trims as it adds.
func cannotGrow(name string, head []string) bool {
	switch name {
	case "zadd", "geoadd":
		return command.HasOption(head, 2, "xx")
	case "hsetex":
		return command.HasOption(head, 2, "fxx")
	case "xadd":
		return command.HasOption(head, 2, "maxlen", "minid")
	}
	return false
}

// args returns the arguments of capScript, for a command of so many words.
func (g *growth) args(words int) []string {
	return []string{strconv.Itoa(words - 1 - g.first), strconv.Itoa(g.step), strconv.Itoa(g.adds), g.verbs.Has, g.verbs.Length, strconv.FormatInt(g.limit, 10)}
}

// Capped reports whether the write is held to max_elements.
func (t Target) Capped() bool { return t.growth != nil }

// Full counts the refusal of a write that would pass max_elements, and returns it.
func (g *Guard) Full(t Target, name string) error {
	detail := fmt.Sprintf("it would have more than max_elements, %s", t.Rule.Guard.MaxElements)
	g.Note(t.Rule, clients.TooManyElements, config.Reject, t.Key, detail)
	return refusal(ErrTooLarge, t.Rule, name, t.Key, detail+"; remove some elements first, or raise the limit")
}

// warnOfCap reports a key that has passed max_elements all the same: under Warn, or by a write that the guard cannot see.
func (g *Guard) warnOfCap(p keyCheck, size Size) {
	g.Note(p.rule, clients.TooManyElements, config.Warn, p.key,
		fmt.Sprintf("it has %s elements, and max_elements is %s", config.Count(size.Elements), p.rule.Guard.MaxElements))
}

// FoundFull reports whether a write's own script has refused it.
func FoundFull(reply resp.Value) bool { return reply.Is(codeFull) }

// Tally holds to max_elements the writes of one pipeline or transaction that cannot be checked in their own step.
// It looks first, so other clients may write in between. Its zero value is ready.
type Tally struct{ keys map[string]*tallied }

// tallied is a key as it will be after the writes that have been admitted.
type tallied struct {
	length  int64 // too high by those in unasked that it had already
	names   map[string]bool
	unasked []string
	deleted bool // it will have none of the names that it has now
}

func (y *Tally) set(key string, k *tallied) *tallied {
	if y.keys == nil {
		y.keys = map[string]*tallied{}
	}
	k.names, y.keys[key] = map[string]bool{}, k
	return k
}

// Deleted takes note of a command that deletes a key.
func (y *Tally) Deleted(key string) { y.set(key, &tallied{deleted: true}) }

// Admits reports whether a write fits, after those that have been admitted. It asks through the router, so the key may be split.
// A key that cannot be measured counts as empty; the write then mostly fails for the same reason.
func (y *Tally) Admits(c *form.Client, t Target, args []string) bool {
	g, k := t.growth, y.keys[t.Key]
	if k == nil {
		length, _ := c.Call(upstream.Spell(g.verbs.Length), t.Key)
		k = y.set(t.Key, &tallied{length: length.Int})
	}
	names := slices.DeleteFunc(g.names(args), func(name string) bool { return k.names[name] })
	adds, unasked := len(names), names
	if g.verbs.Has == "" {
		adds = g.adds
	}
	if k.length+int64(adds) > g.limit && !k.deleted { // only now does it matter which of the names are new
		k.length -= int64(countPresent(c, t, k.unasked))
		adds -= countPresent(c, t, names)
		k.unasked, unasked = nil, nil
	}
	if adds > 0 && k.length+int64(adds) > g.limit {
		return false
	}
	k.length, k.unasked = k.length+int64(adds), append(k.unasked, unasked...)
	for _, name := range names {
		k.names[name] = true
	}
	return true
}

// names returns the different names in a write. A list's or a stream's elements have none.
func (g *growth) names(args []string) (names []string) {
	for i := 0; i < g.adds && g.verbs.Has != ""; i++ {
		names = append(names, args[g.first+i*g.step])
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// countPresent returns how many of the names a key has.
func countPresent(c *form.Client, t Target, names []string) (n int) {
	questions := make([][]string, len(names))
	for i, name := range names {
		questions[i] = []string{upstream.Spell(t.growth.verbs.Has), t.Key, name}
	}
	for _, answer := range c.Do(questions...) {
		if answer.Failure() == nil && (answer.Reply.Int == 1 || answer.Reply.Str != "") {
			n++
		}
	}
	return n
}
