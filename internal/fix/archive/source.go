package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/chunk"
	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/form/stored"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/traffic/copies"
)

// MaxWhole is the size of the largest string or module value that is backed up.
// It is read and compared in one call each.
const MaxWhole = 10 * config.MB

func (j *job) client(ctx context.Context) *form.Client { return j.router.Host.Background(ctx) }

// look returns the key's type as applications see it, and brings its route up to date.
func (j *job) look(ctx context.Context) (string, error) {
	for {
		j.route, j.split = nil, nil
		inParts, keyType, err := stored.FormAt(ctx, j.Conn, j.key.Name)
		if inParts == nil {
			j.router.Remember(j.key.Name, nil)
			return keyType, err
		}
		if j.route, err = j.router.Look(j.client(ctx), j.key.Name); err != nil {
			return "", err
		} else if j.route != nil {
			j.split = bucket.AnchorOf(j.route)
			return j.route.Type(), nil
		}
	}
}

// spread reports whether the key had buckets outside its own slot at the last look. No one script can then act on those and its state.
func (j *job) spread() bool { return j.split != nil && !j.split.Together() }

// call runs one paced command on the key, in whichever form that is. The error is form.ErrChanged if it is of another type now.
func (j *job) call(ctx context.Context, name string, args ...string) (reply resp.Value, err error) {
	err = j.Throttle.Do(ctx, 0, func() error {
		reply, err = j.client(ctx).Call(append([]string{upstream.Spell(name), j.key.Name}, args...)...)
		return err
	})
	if reply.Is("WRONGTYPE") {
		err = form.ErrChanged
	}
	return reply, err
}

// write makes one paced change to n elements of the key. Whatever its outcome, the key's read copies end after it.
func (j *job) write(ctx context.Context, n int, change func() error) error {
	err := j.Throttle.Do(ctx, n, change)
	if a := bucket.AnchorOf(j.router.Route(j.key.Name)); a != nil && a.Moving() && a.OnNew > 0 && a.OnNew < 100 {
		// A read of the whole key copies the changes to the side that serves such reads. Without a
		// migrator they would pile up beyond what the next one may copy, whether it is ours or a client's.
		_, _ = j.call(ctx, command.VerbsByType[a.Type].Length)
	}
	return cmp.Or(err, copies.AfterWrite(ctx, j.Conn, j.Rules, j.key.Name))
}

// each runs a command for each element, and returns a 1 for each reply that is neither 0 nor nil, and a 0 for the others.
func (j *job) each(ctx context.Context, elements []cold.Element, commandOf func(cold.Element) []string) (flags string, err error) {
	commands := make([][]string, len(elements))
	for i, e := range elements {
		commands[i] = commandOf(e)
	}
	replies := make([]resp.Value, len(elements))
	for i, cmd := range j.client(ctx).Do(commands...) {
		replies[i], err = cmd.Reply, cmp.Or(err, cmd.Failure())
	}
	return flagsOf(replies), err
}

func (j *job) length(ctx context.Context) (int64, error) {
	reply, err := j.call(ctx, command.VerbsByType[j.Type].Length)
	return reply.Int, err
}

// ttl returns the milliseconds that the key has left, or 0 if it does not expire.
func (j *job) ttl(ctx context.Context) (int64, error) {
	reply, err := j.call(ctx, "pttl")
	return max(reply.Int, 0), err
}

// items returns up to n items of a list, counted from one end and past the first skip.
func (j *job) items(ctx context.Context, end string, skip, n int64) ([]string, error) {
	reply, err := j.call(ctx, "lrange", upstream.FromEnd(j.key.Name, end == "tail", skip, n).Args[2:]...)
	items := reply.Strings()
	if end == "tail" {
		slices.Reverse(items)
	}
	return items, err
}

// ranked returns up to n elements of a list or sorted set, past the first skip from its old end, which is the head or the tail of a list.
func (j *job) ranked(ctx context.Context, end string, skip, n int64) (elements []cold.Element, err error) {
	if j.Type == "list" {
		items, err := j.items(ctx, end, skip, n)
		for _, item := range items {
			elements = append(elements, cold.Element{Value: item})
		}
		return elements, err
	}
	reply, err := j.call(ctx, "zrange", fmt.Sprint(skip), fmt.Sprint(skip+n-1), "withscores")
	for pair := range slices.Chunk(reply.Strings(), 2) {
		elements = append(elements, cold.Element{Name: pair[0], Value: pair[1]})
	}
	return elements, err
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
	case !s.Before.IsZero() && !firstDated && !lastDated:
		return "", errors.New("cannot tell which end of the list is the old one, as --time finds no time at either; keytamer inspect shows some items")
	case s.Before.IsZero() || !firstDated || !lastDated || first.Equal(last) && s.KeepLast > 0:
		return "", errors.New("cannot tell which end of the list is the old one; add --oldest tail if it grows by LPUSH, or --oldest head if by RPUSH")
	case first.Before(last):
		return "head", nil
	}
	return "tail", nil
}

// whole reads a key that has no elements to move one by one. It first puts a chunked string
// together again, so that one script can compare and remove it. Clients see no change.
func (j *job) whole(ctx context.Context) (cold.Element, error) {
	size, read := &upstream.Call{Args: []string{"memory", "usage", j.key.Name}, Key: 2}, "dump"
	var err error
	if j.Type == "string" {
		read = "get"
		size.Reply, err = j.call(ctx, "strlen")
	} else {
		err = upstream.RunAll(ctx, j.Conn, size)
	}
	if bytes := config.Size(size.Reply.Int); bytes > MaxWhole {
		err = fmt.Errorf("it takes %s, and over %s only hashes, lists, sets, sorted sets and streams can be backed up without stalling the server; "+
			"save it from a replica, and delete it without --backup", bytes, MaxWhole)
	}
	if err == nil && j.route != nil {
		var store chunk.Store
		if store, err = chunk.StoreFor(j.Conn, j.Rules, j.key.Name); err == nil {
			_, err = store.Restore(ctx, j.key.Name)
		}
		j.router.Remember(j.key.Name, nil)
	}
	if err != nil {
		return cold.Element{}, err
	}
	reply, err := j.call(ctx, read)
	return cold.Element{Value: reply.Str}, err
}
