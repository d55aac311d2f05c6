package engine

import (
	"math"
	"slices"
	"strings"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// eachKey serves DEL, UNLINK, EXISTS and TOUCH, one key at a time.
func (s *session) eachKey(r *request) (resp.Value, error) {
	var total int64
	if len(r.Keys) == 1 {
		split, err := s.withRoute(r.route, func(rt *route) (err error) {
			total, err = s.existsOrDelete(rt, r.spec.write)
			return err
		})
		if split {
			return resp.NewInt(total), err
		}
	}
	commands := make([][]string, len(r.Keys))
	for i, position := range r.Keys {
		commands[i] = []string{r.name, r.Args[position]}
	}
	for _, cmd := range s.do(commands...) {
		if err := cmd.failure(); err != nil {
			return resp.Value{}, err
		}
		total += cmd.Reply.Int
	}
	return resp.NewInt(total), nil
}

func (s *session) existsOrDelete(rt *route, remove bool) (int64, error) {
	found, err := s.store.Exists(s.ctx, rt.anchor)
	if remove {
		// DEL is also the way out for a key that is broken or far behind.
		var ours bool
		found = found || err != nil
		if ours, err = s.store.Delete(s.ctx, rt.anchor); err == nil && !ours {
			err = bucket.ErrChanged
		}
		s.routes.set(rt.anchor.Key, nil)
	}
	if !found {
		return 0, err
	}
	return 1, err
}

func deleteStep(*request) (bucket.Step, error) { return bucket.WideStep("UNLINK", nil, nil), nil }

// current returns the anchor as it is now, if it is still the same split.
func (s *session) current(rt *route) (*bucket.Anchor, error) {
	now, _, err := s.look(rt.anchor.Key)
	if err == nil && (now == nil || now.anchor.ID != rt.anchor.ID) {
		err = bucket.ErrChanged
	}
	if err != nil {
		return nil, err
	}
	return now.anchor, nil
}

// describe serves TYPE, TTL, PTTL, EXPIRETIME and PEXPIRETIME.
func (s *session) describe(r *request, rt *route) (resp.Value, error) {
	a, err := s.current(rt)
	if err != nil {
		return resp.Value{}, err
	}
	found, err := s.store.Exists(s.ctx, a)
	if !found {
		return description(r.name, "none", 0, 0), err
	}
	return description(r.name, a.Type, a.ExpireAt, a.Now), err
}

// description returns the reply of one of those commands for a key whose deadline is at ms.
func description(command, keyType string, ms, now int64) resp.Value {
	switch {
	case command == "type":
		return resp.Value{Kind: resp.Simple, Str: keyType}
	case keyType == "none":
		return resp.NewInt(-2)
	case ms == 0:
		return resp.NewInt(-1)
	case strings.HasSuffix(command, "ttl"):
		ms = max(0, ms-now)
	}
	if command[0] != 'p' {
		ms = (ms + 500) / 1000
	}
	return resp.NewInt(ms)
}

// parseExpiry reads a command of the EXPIRE family.
func parseExpiry(r *request) (bucket.Expiry, error) {
	if r.name == "persist" {
		return bucket.Expiry{Kind: bucket.ExpireNever}, nil
	}
	e := bucket.Expiry{Kind: bucket.ExpireIn}
	if strings.HasSuffix(r.name, "at") {
		e.Kind = bucket.ExpireAt
	}
	var conditions []string
	for _, arg := range r.Args[3:] {
		condition := strings.ToUpper(arg)
		if !slices.Contains([]string{"NX", "XX", "GT", "LT"}, condition) {
			return e, resp.ReplyError("ERR Unsupported option " + shown(arg))
		}
		if !slices.Contains(conditions, condition) {
			conditions = append(conditions, condition)
		}
	}
	switch {
	case slices.Contains(conditions, "NX") && len(conditions) > 1:
		return e, resp.ReplyError("ERR NX and XX, GT or LT options at the same time are not compatible")
	case slices.Contains(conditions, "GT") && slices.Contains(conditions, "LT"):
		return e, resp.ReplyError("ERR GT and LT options at the same time are not compatible")
	}
	n, err := parseInt(r.Args[2])
	unit := int64(1000)
	if r.name[0] == 'p' {
		unit = 1
	}
	most := int64(math.MaxInt64)
	if e.Kind == bucket.ExpireIn {
		most -= time.Now().UnixMilli()
	}
	if n > most/unit || n < math.MinInt64/unit {
		return e, resp.ReplyError("ERR invalid expire time in '" + r.name + "' command")
	}
	e.Ms, e.Conditions = n*unit, strings.Join(conditions, " ")
	return e, err
}

func expiryStep(r *request) (bucket.Step, error) {
	e, err := parseExpiry(r)
	args := r.Args[2:min(3, len(r.Args))]
	return bucket.WideStep(strings.ToUpper(r.name), slices.Concat(args, strings.Fields(e.Conditions)), &e), err
}

func (s *session) expire(r *request, rt *route) (resp.Value, error) {
	e, err := parseExpiry(r)
	if err != nil {
		return resp.Value{}, err
	}
	if found, err := s.store.Exists(s.ctx, rt.anchor); !found {
		return resp.NewInt(0), err
	}
	done, now, err := s.store.Expire(s.ctx, rt.anchor, e)
	if err != nil || !done {
		return resp.NewInt(0), err
	}
	if rt = s.routes.set(rt.anchor.Key, now); now != nil && now.ExpireAt != 0 {
		// The last element may have gone since we looked, and its remover have seen no deadline.
		if found, err := s.store.Exists(s.ctx, now); err == nil && !found {
			s.forgetDeadlineIfEmpty(rt)
		}
	}
	return resp.NewInt(1), nil
}
