package archive

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// MaxWhole is the size of the largest string, stream or module value that is backed up.
// It is read and compared in one call each.
const MaxWhole = 10 * config.MB

// call runs one paced command on the key.
func (j *job) call(ctx context.Context, name string, args ...string) (resp.Value, error) {
	return j.send(ctx, upstream.Keyed(name, j.key.Name, args))
}

func (j *job) send(ctx context.Context, call *upstream.Call) (resp.Value, error) {
	err := j.Throttle.Do(ctx, 0, func() error { return upstream.RunAll(ctx, j.Conn, call) })
	if call.Reply.Is("WRONGTYPE") {
		err = form.ErrChanged
	}
	return call.Reply, err
}

// each runs commands on the key through the router, and returns their replies.
func (j *job) each(ctx context.Context, commands [][]string) ([]resp.Value, error) {
	replies := make([]resp.Value, len(commands))
	for i, cmd := range j.router.Host.Background(ctx).Do(commands...) {
		if err := cmd.Failure(); err != nil {
			return nil, err
		}
		replies[i] = cmd.Reply
	}
	return replies, nil
}

func (j *job) view(ctx context.Context) (bucket.View, error) {
	return bucket.Store{Conn: j.Conn}.Open(ctx, j.split, j.split.ReadSide())
}

func (j *job) length(ctx context.Context) (int64, error) {
	if j.split == nil {
		reply, err := j.call(ctx, verbs[j.Type].size)
		return reply.Int, err
	}
	v, err := j.view(ctx)
	if err != nil {
		return 0, err
	}
	return v.Len(ctx)
}

// ttl returns the milliseconds that the key has left, or 0 if it does not expire.
func (j *job) ttl(ctx context.Context) (int64, error) {
	if j.split == nil {
		reply, err := j.call(ctx, "pttl")
		return max(reply.Int, 0), err
	}
	found, err := bucket.Store{Conn: j.Conn}.Read(ctx, j.key.Name)
	if a := found.Anchor; a != nil && a.ExpireAt != 0 {
		return max(a.ExpireAt-a.Now, 1), nil
	}
	return 0, err
}

// scan visits the elements of a hash, set or sorted set. One may come twice.
func (j *job) scan(ctx context.Context, visit func(cold.Element) error) error {
	var size upstream.Page
	var items []string
	cursor := "0"
	page := func() (more bool, err error) {
		reply, err := j.call(ctx, verbs[j.Type].scan, cursor, "count", strconv.Itoa(size.Next(items)))
		if err != nil {
			return false, err
		}
		cursor, items = reply.Elems[0].Str, reply.Elems[1].Strings()
		return cursor != "0", nil
	}
	if j.split != nil {
		v, err := j.view(ctx)
		if err != nil {
			return err
		}
		scanner := v.Scanner(true)
		page = func() (bool, error) {
			err := j.Throttle.Do(ctx, 0, func() (err error) {
				items, err = scanner.Next(ctx)
				return err
			})
			return !scanner.Done(), err
		}
	}
	for more, seen := true, int64(0); more; {
		var err error
		if more, err = page(); err != nil {
			return err
		}
		for i := 0; i < len(items); i++ {
			e := cold.Element{Name: items[i]}
			if seen++; j.Type != "set" {
				i++
				e.Value = items[i]
			}
			if err := visit(e); err != nil {
				return err
			}
		}
		j.show("reading", seen)
	}
	return nil
}

// items returns up to n items of a list, counted from one end and past the first skip.
func (j *job) items(ctx context.Context, end string, skip, n int64) ([]string, error) {
	reply, err := j.send(ctx, upstream.FromEnd(j.key.Name, end == "tail", skip, n))
	items := reply.Strings()
	if end == "tail" {
		slices.Reverse(items)
	}
	return items, err
}

// oldestEnd returns the end of a list from which items leave.
func (j *job) oldestEnd(ctx context.Context, s *Selection) (string, error) {
	if s.Oldest != "" {
		return s.Oldest, nil
	}
	head, headErr := j.items(ctx, "head", 0, 1)
	tail, tailErr := j.items(ctx, "tail", 0, 1)
	if err := errors.Join(headErr, tailErr); err != nil || len(head) == 0 || len(tail) == 0 {
		return "tail", err
	}
	first, firstDated := s.timeOf("list", cold.Element{Value: head[0]})
	last, lastDated := s.timeOf("list", cold.Element{Value: tail[0]})
	switch {
	case s.Before.IsZero() || !firstDated || !lastDated || first.Equal(last) && s.KeepLast > 0:
		return "", errors.New("cannot tell which end of the list is the old one; add --oldest tail if it grows by LPUSH, or --oldest head if by RPUSH")
	case first.Before(last):
		return "head", nil
	}
	return "tail", nil
}

// whole reads a key that has no elements to move one by one.
func (j *job) whole(ctx context.Context) (cold.Element, error) {
	size, read := &upstream.Call{Args: []string{"memory", "usage", j.key.Name}, Key: 2}, "dump"
	if j.Type == "string" {
		size, read = upstream.Keyed("strlen", j.key.Name), "get"
	}
	if err := upstream.RunAll(ctx, j.Conn, size); err != nil {
		return cold.Element{}, err
	}
	if config.Size(size.Reply.Int) > MaxWhole {
		return cold.Element{}, tooLarge(config.Size(size.Reply.Int))
	}
	reply, err := j.call(ctx, read)
	return cold.Element{Value: reply.Str}, err
}
