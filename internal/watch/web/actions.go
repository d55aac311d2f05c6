package web

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/watch/ledger"
)

// rollbackTimeout bounds the wait for the lanes. The switch itself is set at once.
const rollbackTimeout = time.Minute

// action mounts a change. It takes a form and leads on to the page next, or in the API takes and gives JSON.
func (h *Handler) action(path string, do func(r *http.Request, input url.Values) (result any, next string, err error)) {
	handle := func(w http.ResponseWriter, r *http.Request) {
		input, err := readInput(r)
		if err != nil {
			h.fail(w, r, failf(http.StatusBadRequest, "the body must be a JSON object of strings, or for a page a form, within %s: %w", config.Size(maxBodyBytes), err))
			return
		}
		switch result, next, err := do(r, input); {
		case err != nil:
			h.fail(w, r, err)
		case isAPI(r):
			h.render(w, r, http.StatusOK, "", result)
		default:
			http.Redirect(w, r, next, http.StatusSeeOther)
		}
	}
	h.mux.HandleFunc("POST "+path, handle)
	h.mux.HandleFunc("POST "+apiPrefix+path, handle)
}

func readInput(r *http.Request) (url.Values, error) {
	if !isAPI(r) || r.ContentLength == 0 {
		err := r.ParseForm()
		return r.PostForm, err
	}
	var fields map[string]string
	err := json.NewDecoder(r.Body).Decode(&fields)
	input := url.Values{}
	for name, value := range fields {
		input.Set(name, value)
	}
	return input, err
}

// actor names who acts, for the audit trail. One token serves all, so a name is only a claim, and the address stays.
func actor(r *http.Request, input url.Values) string {
	door := "dashboard"
	if isAPI(r) {
		door = "API"
	}
	if by := input.Get("by"); by != "" {
		door = keyname.Brief(by) + " by " + door
	}
	return door + " from " + hostname(r.RemoteAddr)
}

func (h *Handler) assign(r *http.Request, input url.Values) (any, string, error) {
	if !input.Has("owner") {
		return nil, "", failf(http.StatusBadRequest, "owner is missing; an empty one gives the key back to its rule's owner")
	}
	e, err := h.Ledger.Assign(r.Context(), entryID(r), input.Get("owner"), actor(r, input))
	return e, KeyPath(entryID(r)), err
}

func (h *Handler) waive(r *http.Request, input url.Values) (any, string, error) {
	until, err := ledger.ParseUntil(input.Get("until"), h.Ledger.Now())
	if err != nil {
		return nil, "", err
	}
	e, err := h.Ledger.Waive(r.Context(), entryID(r), until, input.Get("reason"), actor(r, input))
	return e, KeyPath(entryID(r)), err
}

func (h *Handler) unwaive(r *http.Request, input url.Values) (any, string, error) {
	e, err := h.Ledger.Unwaive(r.Context(), entryID(r), actor(r, input))
	return e, KeyPath(entryID(r)), err
}

func subjectOf(input url.Values) (migrate.Subject, error) {
	if input.Has("key") == input.Has("match") {
		return migrate.Subject{}, failf(http.StatusBadRequest, "give either key or match")
	}
	if input.Has("match") {
		return migrate.Subject{Name: keyname.ParseGlob(input.Get("match")), Pattern: true}, nil
	}
	name, err := keyname.Parse(input.Get("key"))
	if err != nil {
		return migrate.Subject{}, failure{err, http.StatusBadRequest}
	}
	return migrate.Subject{Name: name}, nil
}

// rollback asks the ledger nothing until it is done, so that it works while the ledger is down.
func (h *Handler) rollback(r *http.Request, input url.Values) (any, string, error) {
	subject, err := subjectOf(input)
	if err != nil {
		return nil, "", err
	}
	s, err := h.server(input.Get("target"))
	if err != nil {
		return nil, "", err
	}
	lasting := context.WithoutCancel(r.Context()) // a closed tab must not leave it half done
	ctx, stop := context.WithTimeout(lasting, rollbackTimeout)
	defer stop()
	var db int
	d, err := h.Connect(ctx, s.name)
	if err == nil {
		db, err = d.Address.DB, s.migrator(d).SetRead(ctx, subject, 0)
	}
	action := ledger.Action{Actor: actor(r, input), Verb: "rollback", Target: s.name, Detail: "the old side serves everything; dual write stays on"}
	if err != nil {
		action.Verb, action.Detail = "rollback failed", err.Error()
	}
	ctx, stop = context.WithTimeout(lasting, rollbackTimeout)
	defer stop()
	if logErr := h.Ledger.LogKey(ctx, db, subject.Name, action); logErr != nil && err == nil {
		err = fmt.Errorf("the rollback is done, but the audit trail lacks it: %w", logErr)
	} else {
		err = errors.Join(err, logErr)
	}
	s.splits.expire(ctx)
	return map[string]int{"read_percent": 0}, "/splits", err
}
