package router

import (
	"slices"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/stored"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

const errExecAbort = resp.ReplyError("EXECABORT Transaction discarded because of previous errors.")

// Multi serves the commands between MULTI and EXEC, and sets the outcome of each. Watching says that the
// connection has keys under WATCH. It returns an error if the transaction did not run as a whole,
// or may not have: a resp.ReplyError, upstream.ErrWatched, or the connection's own.
func (t *Router) Multi(c *form.Client, watching bool, cmds ...*form.Command) error {
	requests := t.classifyAll(cmds)
	t.update(c, requests)
	attempts := newAttempts()
	again, err := t.transact(c, requests, watching)
	for again && err == nil {
		for _, r := range requests {
			t.classify(r)
		}
		if err = attempts.Wait(c.Ctx); err == nil {
			again, err = t.transact(c, requests, watching)
		}
	}
	if err != nil {
		fail(slices.DeleteFunc(requests, func(r *request) bool { return r.Failure() != nil }), err)
	}
	return err
}

// transact makes one attempt at a transaction. It asks for another if nothing has run because a key has changed its form.
func (t *Router) transact(c *form.Client, requests []*request, watching bool) (again bool, err error) {
	offender, why := objectTo(requests, watching)
	if offender != nil {
		if !t.stillInParts(c, requests...) {
			return true, nil
		}
		if err := t.refuseTransaction(requests, offender, why); err != nil {
			return false, err
		}
		t.countPassed(offender, why, requests...)
	}
	formMayRun := offender == nil && allForOneForm(requests)
	if formMayRun && requests[0].Route != nil {
		if i := slices.IndexFunc(requests, func(r *request) bool { return !r.Spec.Fits(len(r.Args)) }); i >= 0 {
			requests[i].Fail(requests[i].ArityError())
			return false, errExecAbort
		}
		if ran, err := requests[0].Form.Transact(c, forForms(requests)); ran {
			return false, err
		}
	}
	calls, after := t.directCalls(c, requests)
	if err = c.Conn.Multi(c.Ctx, calls...); err == nil {
		upstream.Run(c.Ctx, c.Conn, callsOf(after)...)
	}
	suspects := t.takeOutcomes(requests, calls, after)
	// An anchor turns every command away, so the transaction has either run or not.
	ran := slices.ContainsFunc(requests, func(r *request) bool { return r.Reply.Kind != resp.Error })
	if !formMayRun || err != nil || ran || len(suspects) == 0 {
		return false, err
	}
	return t.wouldFareBetter(suspects[0], t.lookAtSuspects(c, suspects[:1])), nil
}

// objectTo returns a request that keeps a transaction from being right on keys in parts, and why, or nil.
func objectTo(requests []*request, watching bool) (*form.Request, string) {
	for _, r := range requests {
		if r.Objection != "" {
			return &r.Request, r.Objection
		} else if r.mixed {
			return &r.Request, form.NeedsOneKey
		}
	}
	for _, f := range stored.Forms {
		if !slices.ContainsFunc(requests, func(r *request) bool { return r.Form == f }) {
			continue
		}
		if offender, why := f.ObjectToTransaction(forForms(requests)); offender != nil {
			return offender, why
		}
	}
	if watching && allForOneForm(requests) { // the form would run it as a script, which no WATCH can stop
		return &requests[0].Request, "a transaction on a split key cannot depend on WATCH; send it without"
	}
	return nil, ""
}

// allForOneForm reports whether a transaction to which no form objects is one that its form has to run. A command
// that is right on a mark as it is would run there, so a transaction that has one is only ever passed on.
func allForOneForm(requests []*request) bool {
	return len(requests) > 0 && !slices.ContainsFunc(requests, func(r *request) bool { return r.Form == nil || r.Native })
}

// refuseTransaction returns the refusal of a transaction that has an offender, or nil if all its keys are ordinary and only observed.
func (t *Router) refuseTransaction(requests []*request, offender *form.Request, why string) error {
	if offender.Enforced || offender.Route != nil {
		return t.Refuse(offender, why)
	}
	for _, r := range requests {
		if r.Form != nil && (r.Enforced || r.Route != nil) {
			return t.Refuse(&r.Request, form.NeedsOneKey)
		}
	}
	return nil
}
