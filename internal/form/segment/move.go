package segment

import (
	"cmp"
	_ "embed" // the script
	"errors"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

var (
	//go:embed lua/move.lua
	moveSource string
	moveScript = upstream.NewScript("local function runSteps(KEYS, ARGV)\n" + stepsScript.Call(nil).Script() + "end\n" + moveSource)
)

// codeMoved is the code with which move.lua has run.
const codeMoved = 0

// moveEnd is the source or the destination of a move.
type moveEnd struct {
	key  string
	step Step
	// route is nil while the list is taken to be ordinary or absent.
	route *route
	attempts
}

func serveMove(c *form.Client, r *form.Request) (element resp.Value, err error) {
	m, err := form.ParseMove(r)
	if err != nil {
		return element, err
	}
	if !c.InOneSlot(m.Source, m.Destination) {
		return element, form.ErrCrossSlot
	}
	moved, err := c.Await(m.Blocking, "list", []string{m.Source}, func() (moved bool, err error) {
		element, err = move(c, m)
		return element.Kind != resp.Null, err
	})
	if !moved && m.Blocks {
		element.Kind = resp.NullArray
	}
	return element, err
}

// move takes one element across in one script, and returns it, or null if the source is empty.
func move(c *form.Client, m form.Move) (resp.Value, error) {
	source := &moveEnd{key: m.Source, step: popOf(m.From, 1)}
	destination := &moveEnd{key: m.Destination, step: Step{Verb: strings.ToUpper(m.To), Args: []string{""}}}
	source.recall(c)
	destination.recall(c)
	changes := upstream.Backoff{AtOnce: 3}
	for {
		sourceKeys, sourceID := source.declare()
		destinationKeys, destinationID := destination.declare()
		call := moveScript.Call(append(sourceKeys, destinationKeys...), len(sourceKeys), sourceID, destinationID, source.step.Verb, destination.step.Verb)
		call.Write = true
		upstream.Run(c.Ctx, c.Conn, call)
		code, values, err := call.Coded()
		if err != nil {
			return resp.Value{}, err
		}
		if code == codeMoved {
			// The element has moved, so nothing that is wrong with an anchor may keep it from the caller.
			_, _ = destination.takeReply(c, values[2])
			_, _ = source.takeReply(c, values[1])
			return values[0], nil
		}
		refuser := source
		if values[0].Int == 2 {
			refuser = destination
		}
		err = refuser.takeRefusal(c, values[1])
		if errors.Is(err, form.ErrChanged) {
			refuser.recall(c)
			err = changes.Wait(c.Ctx)
		}
		if err != nil {
			return resp.Value{}, err
		}
	}
}

// recall starts from what the router remembers of the list.
func (e *moveEnd) recall(c *form.Client) {
	e.route, _ = c.Route(e.key).(*route)
	if e.route != nil {
		e.attempts = attempts{anchor: e.route.anchor.Load()}
	}
}

// declare returns the list's keys and its id.
func (e *moveEnd) declare() (keys []string, id string) {
	if e.route == nil {
		return []string{e.key}, ""
	}
	return e.keys([]Step{e.step}), e.anchor.ID
}

// takeReply takes what steps.lua has said of the list, if it was asked.
func (e *moveEnd) takeReply(c *form.Client, reply resp.Value) (r result, err error) {
	if len(reply.Elems) == 0 {
		return r, nil
	}
	r, err = resultOf(e.key, int(reply.Elems[0].Int), reply.Elems[1:])
	if err != nil {
		return r, err
	}
	Store{c.Conn}.cleanUp(c.Ctx, e.anchor, r)
	if r.anchor == nil {
		c.Forget(e.key, e.route)
		return r, form.ErrChanged
	}
	e.route.anchor.Store(r.anchor)
	return r, nil
}

// takeRefusal prepares another try after the list has turned the move away. It returns ErrChanged
// if the list is in another form than was thought, and any other error if the move has failed.
func (e *moveEnd) takeRefusal(c *form.Client, reply resp.Value) error {
	if e.route != nil {
		r, err := e.takeReply(c, reply)
		if err != nil {
			return err
		}
		return e.again(c.Ctx, r)
	}
	refusal := resp.ReplyError(reply.Str)
	if !errors.Is(refusal, resp.ReplyError("WRONGTYPE")) || !c.Matches(e.key) {
		return refusal
	}
	keyType, err := inSegments{}.Look(c, e.key)
	if keyType == "" || keyType == "list" || keyType == "none" { // the move has met an anchor, though a merge may have removed it since
		return cmp.Or(err, form.ErrChanged)
	}
	return refusal
}
