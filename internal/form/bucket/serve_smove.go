package bucket

import (
	"errors"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

var (
	smoveScript = upstream.LoadScript(lua, "smove")
	// errNotMember ends an SMOVE whose source lacks the member.
	errNotMember = errors.New("the source lacks the member")
)

// smove serves SMOVE, as a transaction of SADD and an SREM that has to remove. Either key may be split.
func (c client) smove(r *form.Request) (resp.Value, error) {
	source, destination, name := r.Args[1], r.Args[2], r.Args[3]
	if !c.InOneSlot(source, destination) {
		return resp.Value{}, form.ErrCrossSlot
	}
	if source == destination {
		return c.Call("sismember", source, name)
	}
	c.Served.Add(1)
	for backoff := (upstream.Backoff{AtOnce: 3}); ; {
		// SADD goes first, since a full server refuses only the first write.
		err := form.Join(c.Client, false, moveShare(r, "sadd", destination), moveShare(r, "srem", source))
		if errors.Is(err, errNotMember) { // the destination has not been looked at, and its type counts all the same
			if _, failure := c.Call("sismember", destination, name); errors.Is(failure, form.ErrWrongType) {
				err = failure
			}
		}
		switch {
		case errors.Is(err, errNotMember):
			return resp.NewInt(0), nil
		case errors.Is(err, form.ErrWrongType): // the server does not look at the destination of a missing source
			if exists, failure := c.Call("exists", source); failure == nil && exists.Int == 0 {
				return exists, nil
			}
			return resp.Value{}, err
		case !errors.Is(err, form.ErrChanged):
			return resp.NewInt(1), err
		}
		if err := backoff.Wait(c.Ctx); err != nil {
			return resp.Value{}, err
		}
	}
}

// moveShare returns the share of an SMOVE that runs SADD or SREM on one of its keys.
func moveShare(r *form.Request, verb, key string) form.Share {
	return func(fc *form.Client) error {
		c, name := newClient(fc), r.Args[3]
		rt := c.route(key)
		if rt == nil {
			return c.moveOrdinary(verb, key, name)
		}
		if rt.anchor.Type != "set" {
			return form.ErrWrongType
		}
		half := &form.Request{Command: &form.Command{Args: []string{verb, key, name}}, Spec: command.Lookup(verb), Name: verb, Key: key, Route: rt}
		most := limits{elements: 1}
		if verb == "srem" {
			half.Args, half.Name, most.elements = []string{"smove", key, name}, "smove", 0
		}
		ran, err := c.transact([]*form.Request{half}, most)
		switch _, apart := errors.AsType[notAtomic](err); {
		case apart:
			return c.Refuse(r, NeedsTogether)
		case errors.Is(err, form.ErrLimit):
			return errNotMember
		case !ran && err == nil:
			return form.ErrChanged
		}
		return err
	}
}

// takeQuery is for the half of an SMOVE that is on its source. It outweighs a limit of 0 if the member is missing.
func (client) takeQuery(r *form.Request, _ *route) (query, error) {
	steps, err := stepsOf("SREM", 1, Removes)(r.Args[2:])
	return query{function: "take", steps: steps}, err
}

func (c client) moveOrdinary(verb, key, name string) error {
	call := smoveScript.Call([]string{key}, strings.ToUpper(verb), name)
	call.Write, call.Commits = true, true
	upstream.Run(c.Ctx, c.Conn, call)
	switch code, _, err := call.Coded(); {
	case err != nil || code == 0:
		return err
	case code == 1:
		return errNotMember
	case !c.Matches(key):
		return form.ErrWrongType
	}
	// It may be a split set, or have been one a moment ago.
	if _, err := c.Call("scard", key); err != nil {
		return err
	}
	return form.ErrChanged
}
