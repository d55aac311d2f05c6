package engine

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// notRun is the reply to a command that met a split key, but cannot be repeated without overtaking another.
var notRun = resp.NewError("TRYAGAIN the key was split or merged in the middle of the pipeline or transaction, and this command has not run")

// directCall returns the call for a request whose keys are not known to be split. It cannot harm
// an anchor: a command for one type meets WRONGTYPE there, and any other has its care.
func (s *session) directCall(r *request) *upstream.Call {
	call := &upstream.Call{Args: r.Args, Origin: r.Origin}
	if len(r.Keys) > 0 {
		call.Key = r.Keys[0]
	}
	switch {
	case r.care == byScript:
		return s.carefulCall(r)
	case r.rule == nil || r.objection != "":
		return call
	}
	call.Args, call.Write = slices.Clone(r.Args), r.spec.write
	call.Args[0] = upstream.Mark(r.name)
	if strings.HasSuffix(r.name, "scan") && len(r.Args) > 2 {
		if cursor, _ := strconv.ParseUint(r.Args[2], 10, 64); bucket.IsCursor(cursor) {
			call.Args[2] = "0" // the buckets are gone
		}
	}
	return call
}

// settle takes the outcome of a request's directCall, and reports whether it may have met an anchor.
func (s *session) settle(r *request, call *upstream.Call) (suspect bool) {
	r.Reply, r.Err = call.Reply, call.Err
	r.Passed = call.Origin != nil && call.Failure() == nil
	switch {
	case !r.handled || r.Err != nil:
		return false
	case s.metParts(r), s.lostItsCare(r):
		return !r.Opaque
	case r.name == "type" && r.Reply.Kind == resp.Bulk:
		r.Reply.Kind = resp.Simple
	}
	return r.Reply.Is("WRONGTYPE") && !r.Opaque && (r.form != inChunks || r.objection != "" || r.needsChunks())
}

// lostItsCare reports whether the user was refused a script that the request can do without.
func (s *session) lostItsCare(r *request) bool {
	return r.care == byScript && !r.needsOwnScript() && s.refusedEval(r.Reply)
}

// worthRepeating looks at the keys of a request that may have met an anchor, and reports
// whether another attempt would fare differently. It asks about each key once.
func (s *session) worthRepeating(r *request, types map[string]string) bool {
	stopped := r.Reply.Str == notRun.Str || s.lostItsCare(r)
	if r.rule != nil && r.objection == "" && (r.needsOwnScript() || !stopped) {
		return s.mayFareBetter(r, types)
	}
	var keys []string
	for _, i := range r.Keys {
		if key := r.Args[i]; s.Matches(key) && s.partedType(key) != "" {
			return true
		} else if s.Matches(key) {
			keys = append(keys, key)
		}
	}
	if !stopped && !slices.ContainsFunc(keys, func(key string) bool { return types[key] == "" }) {
		return false
	}
	parted, err := s.discover(keys)
	for _, key := range keys {
		if !slices.Contains(parted, key) {
			types[key] = cmp.Or(types[key], someOrdinaryType)
		}
	}
	if err != nil {
		r.finish(resp.Value{}, err)
	}
	return err == nil && (stopped || len(parted) > 0)
}

// someOrdinaryType stands for the type of a key of which it is only known that it is not in parts.
const someOrdinaryType = "?"

// mayFareBetter is worthRepeating for a request that its key's form serves.
func (s *session) mayFareBetter(r *request, types map[string]string) bool {
	repeat := true
	for _, i := range r.Keys {
		key := r.Args[i]
		if keyType, known := types[key]; !known || keyType == someOrdinaryType {
			keyType, err := s.lookAt(key)
			if err != nil {
				r.finish(resp.Value{}, err)
				return false
			}
			types[key] = keyType
		}
		switch keyType := types[key]; {
		case keyType == "" && s.ruleFor(key) != nil: // it is split
			return true
		case repeat && r.spec.keyType != "" && keyType != "none" && keyType != r.spec.keyType:
			repeat = false
		}
	}
	return repeat
}

// passOn sends requests as they are, in one pipeline. It returns those that met a split key.
func (s *session) passOn(requests []*request) (again []*request) {
	calls := make([]*upstream.Call, len(requests))
	for i, r := range requests {
		if calls[i] = s.directCall(r); r.objection != "" {
			s.observe(r, r.objection)
		} else if r.writesLarge() {
			s.observe(r, storedPlain)
		}
	}
	probes := s.ledgerProbes(requests)
	// A client that must not repeat writes does not repeat refusals either, so that is up to us.
	var backoff upstream.Backoff
	for {
		s.store.Conn.Do(s.ctx, append(calls, probes...)...)
		ran := slices.ContainsFunc(calls, func(call *upstream.Call) bool { return !call.Refused() })
		if ran || backoff.Wait(s.ctx) != nil {
			break
		}
	}
	s.collectChunks(probes)
	var types map[string]string
	var overtaken map[string]bool // keys on which a later command has run
	for i, r := range slices.Backward(requests) {
		if s.settle(r, calls[i]) {
			if types == nil {
				types, overtaken = map[string]string{}, map[string]bool{}
				for _, later := range requests[i+1:] {
					later.markKeys(overtaken)
				}
			}
			if !slices.ContainsFunc(r.Keys, func(i int) bool { return overtaken[r.Args[i]] }) && s.worthRepeating(r, types) {
				s.reclassify(r)
				again = append(again, r)
				continue
			}
		}
		if overtaken != nil {
			r.markKeys(overtaken)
		}
	}
	slices.Reverse(again)
	return again
}

// markKeys adds the keys of a request to ran, unless it surely has not.
func (r *request) markKeys(ran map[string]bool) {
	if r.handled && r.Reply.Kind != resp.Error {
		for _, i := range r.Keys {
			ran[r.Args[i]] = true
		}
	}
}
