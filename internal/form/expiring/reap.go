package expiring

import (
	"context"
	"errors"
	"time"

	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

const (
	// secondLookAfter lets a deposed primary find out that it is one. It may have let an anchor
	// expire whose TTL the new primary has renewed, and the parts on other nodes would pay for that.
	secondLookAfter = time.Second
	// soon is how near a deadline must be for its key to be looked at again just then.
	soon = time.Minute
)

// Keeper is what a form does with its entries.
type Keeper interface {
	// Glance is called at an entry's turn, if its key holds a string. It is cheap, and does not count as a use
	// of the key. It returns false only if that string is not the entry's anchor, and may miss that.
	Glance(ctx context.Context, entry Entry, expiresSoon bool) (inUse bool, err error)
	// InUse reports whether the key's anchor names the entry's parts.
	InUse(context.Context, Entry) (bool, error)
	// Free takes an entry that is not in use off the list, and reports whether it has dropped its parts.
	Free(context.Context, Entry) (dropped bool, err error)
}

// Reaper frees the parts of keys that have expired or were evicted. Any number of processes may do that at once.
type Reaper struct {
	Conn upstream.Conn
	// KeeperOf returns nil for a form of a later version.
	KeeperOf func(upstream.Conn, Entry) Keeper
}

// Reap looks at the entries whose turn it is. One key's failure does not hold up the others, and it has another turn later.
func (r Reaper) Reap(ctx context.Context) error {
	// Most servers have no split key, and then this costs no script and needs no right to run one.
	if listed, err := upstream.Ask(ctx, r.Conn, upstream.Keyed("exists", keyname.Expiring)); err != nil || listed.Int == 0 {
		return err
	}
	var gone []Entry
	var failure error
	for rounds, more := 0, true; more && rounds < 16; rounds++ {
		// A claimed entry stays listed, and gets another turn unless it is removed.
		due, err := upstream.Ask(ctx, r.Conn, claimScript.Call([]string{keyname.Expiring}, batch))
		if err != nil {
			return err
		}
		entries := parse(due.Strings(), 1)
		more = len(due.Elems) == batch
		upstream.Interleave(ctx, r.Conn, len(entries), func(ctx context.Context, conn upstream.Conn, i int) {
			if inUse, err := r.glance(ctx, conn, entries[i]); err != nil {
				failure = err
			} else if !inUse {
				gone = append(gone, entries[i])
			}
		})
	}
	_, err := r.Free(ctx, gone)
	return errors.Join(failure, err)
}

// glance reports whether an entry's anchor seems to stand. TYPE and PTTL do not count as a use of the key.
func (r Reaper) glance(ctx context.Context, conn upstream.Conn, entry Entry) (inUse bool, err error) {
	keeper := r.KeeperOf(conn, entry)
	keyType, pttl := upstream.Keyed("type", entry.Key), upstream.Keyed("pttl", entry.Key)
	if err := upstream.RunAll(ctx, conn, keyType, pttl); err != nil || keeper == nil || keyType.Reply.Str != "string" {
		return keeper == nil, err
	}
	left := time.Duration(min(pttl.Reply.Int, soon.Milliseconds())) * time.Millisecond
	expiresSoon := left >= 0 && left < soon
	inUse, err = keeper.Glance(ctx, entry, expiresSoon)
	if inUse && expiresSoon {
		err = errors.Join(err, upstream.RunAll(ctx, conn, Add(entry, left+time.Millisecond)))
	}
	return inUse, err
}

// ReapAll is Reap for every listed key, whether or not it is its turn. It also sees a key that has been replaced
// by another string, which costs a read of each anchor. It returns how many keys it has freed.
func (r Reaper) ReapAll(ctx context.Context) (keys int, err error) {
	var gone []Entry
	err = upstream.Scan(func(cursor string) (resp.Value, error) {
		return upstream.Ask(ctx, r.Conn, upstream.Keyed("zscan", keyname.Expiring, cursor, "count", batch))
	}, func(membersAndScores []string) error {
		for _, entry := range parse(membersAndScores, 2) {
			keeper := r.KeeperOf(r.Conn, entry)
			if keeper == nil {
				continue
			}
			if used, err := keeper.InUse(ctx, entry); err != nil {
				return err
			} else if !used {
				gone = append(gone, entry)
			}
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	return r.Free(ctx, gone)
}

// Free looks again at entries whose anchors seemed gone, and returns how many keys it has freed.
func (r Reaper) Free(ctx context.Context, gone []Entry) (keys int, failure error) {
	if len(gone) == 0 {
		return 0, nil
	}
	if err := upstream.Sleep(ctx, secondLookAfter); err != nil {
		return 0, err
	}
	freed := map[string]bool{}
	for _, entry := range gone {
		if dropped, err := r.KeeperOf(r.Conn, entry).Free(ctx, entry); err != nil {
			failure = err
		} else if dropped {
			freed[entry.Key] = true
		}
	}
	return len(freed), failure
}
