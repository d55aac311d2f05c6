package archive

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// ErrLater says that archived entries cannot return to their stream.
var ErrLater = errors.New("the stream has had later entries, and Redis adds none before those; the store keeps its entries, and --into NEWKEY copies them to a new stream")

// redisType returns the type of the key that a batch is from.
func redisType(b Batch) string {
	if b.Type == cold.Groups {
		return "stream"
	}
	return b.Type
}

// inRestoringOrder returns the batches that have elements, the newest first. But a stream grows only at its end,
// so its entries come before all else, in the order of their ids.
func (j *job) inRestoringOrder(ctx context.Context, batches []Batch) ([]Batch, error) {
	var entries, others []Batch
	firstIDs := map[int64]string{}
	for _, b := range slices.Backward(batches) {
		switch b.Type {
		case typeDeleted:
		case "stream":
			elements, err := j.Store.Read(ctx, j.key, b)
			if err != nil {
				return nil, err
			} else if len(elements) > 0 {
				firstIDs[b.Seq] = elements[0].Name
			}
			entries = append(entries, b)
		default:
			others = append(others, b)
		}
	}
	slices.SortStableFunc(entries, func(a, b Batch) int { return cold.CompareIDs(firstIDs[a.Seq], firstIDs[b.Seq]) })
	return append(entries, others...), nil
}

// CopyStream adds the archived entries of a stream to another key, and leaves them in the store. It may be repeated.
func (a *Archiver) CopyStream(ctx context.Context, key, into string) (Result, error) {
	j := a.newJob(key)
	err := j.copyStream(ctx, into)
	return j.outcome("copy", err)
}

func (j *job) copyStream(ctx context.Context, into string) error {
	if err := j.list(ctx); err != nil {
		return err
	}
	batches, err := j.inRestoringOrder(ctx, j.latest())
	if batches = slices.DeleteFunc(batches, func(b Batch) bool { return b.Type != "stream" }); err == nil && len(batches) == 0 {
		return errors.New("the store has no entries of a stream of this name, and --into is only for those")
	}
	var checked bool
	for _, b := range batches {
		b.TTLMs = 0
		entries, err := j.Store.Read(ctx, j.key, b)
		if !checked && len(entries) > 0 && err == nil {
			checked, err = true, j.checkCopy(ctx, into, entries[0])
		}
		for len(entries) > 0 && err == nil {
			var added int64
			n := fitting(entries, bucket.Batch)
			if err = j.Throttle.Wait(ctx, n); err == nil {
				added, err = j.addToStream(ctx, into, b, entries[:n])
			}
			j.Elements, j.Bytes, entries = j.Elements+added, j.Bytes+bytesOf(entries[:n]), entries[n:]
			j.show("copying", j.Elements)
		}
		if errors.Is(err, ErrLater) || errors.Is(err, form.ErrChanged) {
			return errors.New("the key of --into has other contents; name one that does not exist")
		} else if err != nil {
			return err
		}
	}
	return err
}

// checkCopy returns ErrLater unless a stream is empty, or begins as an earlier copy would.
func (j *job) checkCopy(ctx context.Context, into string, first cold.Element) error {
	has, err := j.entries(ctx, into, "-", "+", 1)
	if len(has) > 0 && has[0] != first {
		return ErrLater
	}
	return err
}

// addToStream gives a stream those of some entries or records that it lacks, in one transaction, so that no failure leaves a gap.
func (j *job) addToStream(ctx context.Context, key string, b Batch, elements []cold.Element) (added int64, err error) {
	exists, err := j.ask(ctx, 1, "exists", key)
	if err != nil {
		return 0, err
	}
	var calls []*upstream.Call
	if b.Type == cold.Groups {
		calls, err = recordCalls(key, elements)
	} else {
		calls, err = j.entryCalls(ctx, key, elements)
	}
	if added = int64(len(calls)); err != nil || added == 0 {
		return 0, err
	}
	if exists.Int == 0 && b.TTLMs > 0 {
		calls = append(calls, upstream.Keyed("pexpire", key, b.TTLMs))
	}
	if err := j.Conn.Multi(ctx, calls...); err != nil {
		return 0, err
	}
	for _, call := range calls {
		err := call.Failure()
		switch smaller := err != nil && strings.Contains(err.Error(), "smaller than"); {
		case call.Reply.Is("WRONGTYPE"):
			return 0, form.ErrChanged
		case b.Type == cold.Groups && (smaller || call.Reply.Is("BUSYGROUP") || isOptional(call)):
		case smaller:
			return 0, ErrLater
		case err != nil:
			return 0, err
		}
	}
	return added, nil
}

// entryCalls returns the calls that add the entries which the stream lacks.
func (j *job) entryCalls(ctx context.Context, key string, entries []cold.Element) (calls []*upstream.Call, err error) {
	has, err := j.entries(ctx, key, entries[0].Name, entries[len(entries)-1].Name, int64(len(entries)))
	for i := 0; i < len(entries) && err == nil; i++ {
		fields, ok := cold.SplitWords(entries[i].Value)
		if !ok {
			return nil, fmt.Errorf("the entry %.50q is damaged in %s", entries[i].Name, j.Store)
		} else if !slices.Contains(has, entries[i]) {
			calls = append(calls, upstream.Keyed("xadd", key, entries[i].Name, fields))
		}
	}
	return calls, err
}

// recordCalls returns the calls that make a stream's groups, consumers and pending entries again.
func recordCalls(key string, records []cold.Element) (calls []*upstream.Call, err error) {
	xgroup := func(verb string, args ...any) {
		call := upstream.Keyed("xgroup", verb, key, args)
		call.Key = 2
		calls = append(calls, call)
	}
	for _, record := range records {
		w, _ := cold.SplitWords(record.Value)
		switch {
		case record.Name == cold.StreamRecord && len(w) == 2:
			// Only a group can make a stream without an entry.
			xgroup("create", helperGroup, "0", "mkstream")
			xgroup("destroy", helperGroup)
			calls = append(calls, upstream.Keyed("xsetid", key, w[0]))
			if w[1] != "" {
				calls = append(calls, upstream.Keyed("xsetid", key, w[0], "entriesadded", w[1]))
			}
		case record.Name == cold.GroupRecord && len(w) == 3:
			if w[2] != "" {
				xgroup("create", w[0], w[1], "mkstream", "entriesread", w[2])
			}
			xgroup("create", w[0], w[1], "mkstream")
		case record.Name == cold.ConsumerRecord && len(w) == 2:
			xgroup("createconsumer", w[0], w[1])
		case record.Name == cold.PendingRecord && len(w) == 5:
			calls = append(calls, upstream.Keyed("xclaim", key, w[0], w[1], 0, w[2], "time", w[3], "retrycount", w[4], "force", "justid"))
		default:
			return nil, fmt.Errorf("the store has a damaged record %.50q of the stream's groups", record.Name)
		}
	}
	return calls, nil
}

const helperGroup = keyname.OwnPrefix + "restoring"

// isOptional reports whether a call sets the counters behind a group's lag, which Redis 6.2 lacks. One without them goes beside it.
func isOptional(call *upstream.Call) bool {
	option := call.Args[len(call.Args)-2]
	return option == "entriesadded" || option == "entriesread"
}
