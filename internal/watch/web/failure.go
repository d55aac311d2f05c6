package web

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/watch/ledger"
)

// failure is an error with its HTTP status.
type failure struct {
	error
	status int
}

func failf(status int, format string, args ...any) error {
	return failure{fmt.Errorf(format, args...), status}
}

func statusOf(err error) int {
	_, refused := errors.AsType[*migrate.Refusal](err)
	switch known, ok := errors.AsType[failure](err); {
	case ok:
		return known.status
	case errors.Is(err, ledger.ErrNotFound):
		return http.StatusNotFound
	case errors.Is(err, ledger.ErrInvalid):
		return http.StatusBadRequest
	case refused || errors.Is(err, migrate.ErrNothing):
		return http.StatusConflict
	}
	return http.StatusInternalServerError
}

type errorView struct {
	Title string `json:"-"`
	Error string `json:"error"`
}

func (h *Handler) fail(w http.ResponseWriter, r *http.Request, err error) {
	status := statusOf(err)
	if status >= http.StatusInternalServerError && r.Context().Err() == nil {
		h.Log.Error("answer a request", "route", r.Pattern, "error", err)
	}
	h.render(w, r, status, "error", errorView{http.StatusText(status), err.Error()})
}
