package stored

import (
	"context"
	"errors"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/expiry"
	"github.com/keytamer-dev/keytamer/internal/form/segment"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

const (
	// ReapEvery is how often a door or the service calls Reap.
	ReapEvery = time.Second
	// secondLookAfter lets a deposed primary find out that it is one. It may have let an anchor
	// expire whose TTL the new primary has renewed, and the parts on other nodes would pay for that.
	secondLookAfter = time.Second
	// soon is how near a deadline must be for its key to be looked at again just then.
	soon = time.Minute
)

// freer is what a form does with its entries in the list of expiring keys.
type freer interface {
	InUse(context.Context, expiry.Entry) (bool, error)
	Free(context.Context, expiry.Entry) (dropped bool, err error)
}

// freerOf returns nil for a form of a later version.
func freerOf(conn upstream.Conn, entry expiry.Entry) freer {
	switch entry.Form {
	case bucket.EntryForm:
		return bucket.Store{Conn: conn}
	case segment.EntryForm:
		return segment.Store{Conn: conn}
	}
	return nil
}

// Reap frees the parts of keys that have expired or were evicted. Any number of processes may call it.
// One key's failure does not hold up the others, and it has another turn later.
func Reap(ctx context.Context, conn upstream.Conn) error {
	var gone []expiry.Entry
	var failure error
	for rounds, more := 0, true; more && rounds < 16; rounds++ {
		var entries []expiry.Entry
		var err error
		if entries, more, err = expiry.Claim(ctx, conn); err != nil {
			return err
		}
		missing, err := lookAt(ctx, conn, entries)
		gone, failure = append(gone, missing...), errors.Join(failure, err)
	}
	_, err := Free(ctx, conn, gone)
	return errors.Join(failure, err)
}

// ReapAll is Reap for every listed key, whether or not it is its turn. It also sees a key that has been replaced
// by another string, which costs a read of each anchor. It returns how many keys it has freed.
func ReapAll(ctx context.Context, conn upstream.Conn) (keys int, err error) {
	var gone []expiry.Entry
	err = expiry.Each(ctx, conn, func(entry expiry.Entry) error {
		form := freerOf(conn, entry)
		if form == nil {
			return nil
		}
		used, err := form.InUse(ctx, entry)
		if err == nil && !used {
			gone = append(gone, entry)
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	return Free(ctx, conn, gone)
}

// Free looks again at entries whose anchors seemed gone, and returns how many keys it has freed.
func Free(ctx context.Context, conn upstream.Conn, gone []expiry.Entry) (keys int, failure error) {
	if len(gone) == 0 {
		return 0, nil
	}
	if err := upstream.Sleep(ctx, secondLookAfter); err != nil {
		return 0, err
	}
	freed := map[string]bool{}
	for _, entry := range gone {
		form := freerOf(conn, entry)
		if form == nil {
			continue
		}
		dropped, err := form.Free(ctx, entry)
		if err != nil {
			failure = err
		} else if dropped {
			freed[entry.Key] = true
		}
	}
	return len(freed), failure
}

// lookAt returns the entries whose anchors seem to be gone. TYPE and PTTL do not count as a use of the key.
func lookAt(ctx context.Context, conn upstream.Conn, entries []expiry.Entry) (gone []expiry.Entry, failure error) {
	entries, gone, failure = glanceAtLists(ctx, conn, entries)
	calls := make([]*upstream.Call, 0, 2*len(entries))
	for _, entry := range entries {
		calls = append(calls, upstream.Keyed("type", entry.Key), upstream.Keyed("pttl", entry.Key))
	}
	upstream.Run(ctx, conn, calls...)
	for i, entry := range entries {
		keyType, pttl := calls[2*i], calls[2*i+1]
		left := time.Duration(min(pttl.Reply.Int, soon.Milliseconds())) * time.Millisecond
		switch err := errors.Join(keyType.Failure(), pttl.Failure()); {
		case err != nil:
			failure = err
		case keyType.Reply.Str != "string":
			gone = append(gone, entry)
		case left >= 0 && left < soon:
			failure = errors.Join(failure, nearsItsEnd(ctx, conn, entry), upstream.RunAll(ctx, conn, expiry.Add(entry, left+time.Millisecond)))
		}
	}
	return gone, failure
}

// glanceAtLists sorts out the lists that have lost their anchor, also to another string or to a later list of the
// same name. It has the others record a deadline that has changed.
func glanceAtLists(ctx context.Context, conn upstream.Conn, entries []expiry.Entry) (rest, gone []expiry.Entry, failure error) {
	var lists []expiry.Entry
	var glances []*upstream.Call
	for _, entry := range entries {
		if entry.Form == segment.EntryForm {
			lists, glances = append(lists, entry), append(glances, segment.Glance(entry))
		} else {
			rest = append(rest, entry)
		}
	}
	upstream.Run(ctx, conn, glances...)
	for i, entry := range lists {
		used, err := glances[i].Reply.Int == 1, glances[i].Failure()
		if err == nil && !used {
			used, err = segment.Store{Conn: conn}.InUse(ctx, entry)
		}
		switch {
		case err != nil:
			failure = err
		case used:
			rest = append(rest, entry)
		default:
			gone = append(gone, entry)
		}
	}
	return rest, gone, failure
}

// nearsItsEnd lets the parts know of a TTL that a client without the rule may have set. Only parts that know of one are freed.
func nearsItsEnd(ctx context.Context, conn upstream.Conn, entry expiry.Entry) error {
	if entry.Form == bucket.EntryForm {
		return bucket.Store{Conn: conn}.AdoptTTL(ctx, entry.Key)
	}
	return nil
}
