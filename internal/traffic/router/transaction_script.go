package router

import (
	"cmp"
	_ "embed" // the script
	"errors"
	"slices"
	"strconv"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/stored"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

var (
	//go:embed transaction.lua
	ordinarySource string
	ordinaryScript = upstream.NewScript(stored.MarkSource + form.PlainSource + ordinarySource)

	//go:embed transaction_room.lua
	roomSource string
	roomScript = upstream.NewScript(form.PlainSource + roomSource)
)

// runAsScript runs a transaction as one script, with a share for each key in parts and one for all the other commands.
// No command is on keys of two shares, so the order of the shares does not matter.
func (t *Router) runAsScript(c *form.Client, tx *transaction, watching bool) (again bool, err error) {
	var keys []string
	for _, r := range tx.requests {
		if spec := command.Lookup(r.Args[0]); !spec.Fits(len(r.Args)) {
			r.Name = spec.Name
			r.Fail(r.ArityError())
			err = errExecAbort
		}
		for _, at := range r.Keys {
			keys = append(keys, r.Args[at])
		}
	}
	if err != nil {
		return false, err
	}
	if !t.Host.InOneSlot(keys...) {
		return false, form.ErrCrossSlot
	}
	var shares []form.Share
	var inOrder []*request // as they run
	inParts := map[*request]bool{}
	for _, group := range tx.byKey {
		if group[0].Route != nil {
			shares, inOrder = append(shares, shareOfForm(group)), append(inOrder, group...)
			for _, r := range group {
				inParts[r] = true
			}
		}
	}
	ordinary := slices.DeleteFunc(slices.Clone(tx.pieces), func(r *request) bool { return inParts[r] })
	// PUBLISH goes last, since a server that turns the first write away cannot take a message back.
	slices.SortStableFunc(ordinary, func(a, b *request) int { return min(len(b.Keys), 1) - min(len(a.Keys), 1) })
	if len(ordinary) > 0 {
		shares = append(shares, func(c *form.Client) error { return t.runOrdinary(c, ordinary, keys[0]) })
	}
	if growsAfterRemoval(append(inOrder, ordinary...)) {
		shares = append(shares, func(c *form.Client) error { return checkRoom(c, keys[0]) })
	}
	if err = form.Join(c, watching, shares...); err != nil {
		for _, r := range tx.requests {
			r.Fail(nil) // a share that was stopped may have set an outcome
		}
		if errors.Is(err, form.ErrChanged) {
			return true, nil
		}
		return false, err
	}
	for r, pieces := range tx.sums {
		var total int64
		var failure error
		for _, piece := range pieces {
			total, failure = total+piece.Reply.Int, cmp.Or(failure, piece.Failure())
		}
		r.Finish(resp.NewInt(total), failure)
	}
	return false, nil
}

// growsAfterRemoval reports whether some requests need memory, though their first write may not. A server
// that is full turns such a transaction away, but of a script it checks only the first write.
func growsAfterRemoval(requests []*request) bool {
	grows := func(r *request) bool { return command.Lookup(r.Args[0]).Values != nil }
	first := slices.IndexFunc(requests, (*request).writes)
	return first >= 0 && !grows(requests[first]) && slices.ContainsFunc(requests[first:], grows)
}

// checkRoom is the share that fails if the server is full. It must not be the first, which has no dry run.
func checkRoom(c *form.Client, anyKey string) error {
	call := roomScript.Call([]string{anyKey})
	call.Commits = true
	upstream.Run(c.Ctx, c.Conn, call)
	return call.Failure()
}

func shareOfForm(requests []*request) form.Share {
	return func(c *form.Client) error {
		route := requests[0].Route
		for _, r := range requests {
			r.Route = route // another caller may have replaced it while they were classified
		}
		ran, err := route.Form().(form.Transactor).Transact(c, forForms(requests))
		if !ran && err == nil {
			return form.ErrChanged
		}
		return err
	}
}

// runOrdinary is the share of the commands whose keys are not known to be in parts. AnyKey names the slot, if none of them has a key.
func (t *Router) runOrdinary(c *form.Client, requests []*request, anyKey string) error {
	var keys, ttls, words []string
	var stops []byte
	var after []form.FollowUp
	places := map[string]int{}
	for _, r := range requests {
		for _, at := range r.Keys {
			key := r.Args[at]
			if _, met := places[key]; !met {
				places[key], keys, ttls, stops = len(keys), append(keys, key), append(ttls, "0"), append(stops, t.stopFor(r, key))
			}
			if r.TTL > 0 {
				ttls[places[key]] = strconv.FormatInt(r.TTL.Milliseconds(), 10)
			}
		}
		call := &upstream.Call{Args: r.argsInScript()}
		if r.served() {
			after = append(after, r.Form.Pass(c, &r.Request, call)...)
		}
		words = append(append(words, strconv.Itoa(len(call.Args))), call.Args...)
	}
	if len(keys) == 0 {
		keys, ttls, stops = []string{anyKey}, []string{"0"}, []byte{'-'}
	}
	call := ordinaryScript.Call(keys, string(stops), ttls, words)
	call.Write, call.Commits = slices.ContainsFunc(requests, (*request).writes), true
	upstream.Run(c.Ctx, c.Conn, call)
	code, values, err := call.Coded()
	if err != nil {
		return err
	}
	if code != 0 {
		return t.learnOfMarks(c, keys, values)
	}
	for i, r := range requests {
		r.Finish(r.replyFromScript(values[1+i]))
		r.HasTTL = r.TTL > 0 && values[0].Int == 0
	}
	upstream.Run(c.Ctx, c.Conn, callsOf(after)...)
	for _, followUp := range after {
		followUp.Then()
	}
	return nil
}

// blocks reports whether a request is a blocking pop. One that may be in a transaction that runs as a script has only one key.
func (r *request) blocks() bool { return r.served() && r.Spec.Has(command.Blocks) }

// argsInScript returns the command as a script runs it. Redis 6.2 keeps blocking pops out of scripts, and in a transaction they are plain pops.
func (r *request) argsInScript() []string {
	if !r.blocks() {
		return slices.Clone(r.Args)
	}
	p, err := form.ParsePop(&r.Request)
	if err != nil {
		return []string{"ping"} // replyFromScript gives the error
	}
	return []string{p.Verb, r.Key, strconv.FormatInt(p.Count, 10)}
}

// replyFromScript returns the reply to the request, from that to its argsInScript.
func (r *request) replyFromScript(fromScript resp.Value) (resp.Value, error) {
	reply := form.PlainReply(r.Args, fromScript)
	if !r.blocks() {
		return reply, nil
	}
	p, err := form.ParsePop(&r.Request)
	return p.Reply(r.Key, reply.Strings()), cmp.Or(err, reply.Err())
}

// stopFor returns the letter that says at which marks of a key a transaction stops, by the first request on it.
func (t *Router) stopFor(r *request, key string) byte {
	switch m := t.Matching(key); {
	case !m.hasWork():
		return '-'
	case m.Chunk != nil && !r.servesManifests():
		return 'm'
	}
	return 'a'
}

// learnOfMarks looks at the keys with these numbers, and returns form.ErrChanged unless that fails.
func (t *Router) learnOfMarks(c *form.Client, keys []string, numbers []resp.Value) error {
	marked := make([]string, len(numbers))
	for i, number := range numbers {
		marked[i] = keys[number.Int-1]
	}
	for _, s := range t.lookAtAll(c, marked, nil) {
		if s.err != nil {
			return s.err
		}
	}
	return form.ErrChanged
}
