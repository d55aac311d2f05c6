package linked

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keytamer-dev/keytamer/internal/fix/remove"
	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/traffic/copies"
)

// maxWaitingBytes bounds the memory of the debts that wait, here and in Redis. Past it, removing waits too.
const maxWaitingBytes = 16 << 20

// owed is some debts of one key that wait for the grace.
type owed struct {
	key   string
	debts []cold.Debt
	bytes int
	due   time.Time // of the next look
	looks int       // so far
}

// looksInGrace is how often a removed member's key is looked for. An application may save a key by deleting it and writing
// it anew, as Spring Data does, and one that it saves without pause is then missing at many of the looks.
const looksInGrace = 8

func (k *Keys) nextLook() time.Time {
	return time.Now().Add(cmp.Or(k.Grace, DefaultGrace) / looksInGrace)
}

// Left takes the outcome of a removal, and does what is owed: the looks at a key during the grace, and deletions as soon as the member is gone for good.
func (k *Keys) Left(ctx context.Context, key string, links []cold.Link, fates []cold.Fate) error {
	var debts, unguarded []cold.Debt
	for i, link := range links {
		switch fates[i] {
		case cold.Deleted:
			k.Deleted++
		case cold.Owed:
			debts = append(debts, link.Debt)
			if link.Duty == cold.ReturnElement && !link.Near {
				unguarded = append(unguarded, link.Debt)
			}
		}
	}
	// Such a key may have been written since it was found missing. Its member should then be away for as short a time as can be.
	if err := k.giveBack(ctx, key, unguarded); err != nil {
		return err
	}
	return k.accept(ctx, key, debts)
}

// Adopt takes on the debts that a killed run has left of a key.
func (k *Keys) Adopt(ctx context.Context, key string) error {
	// A member must have had its chance to return before its keys are deleted, so the deletions take a second pass.
	var hasDeletions bool
	err := cold.EachDebt(ctx, k.Conn, key, func(debts []cold.Debt) error {
		returns, deletions := byDuty(debts)
		k.Adopted, hasDeletions = k.Adopted+int64(len(debts)), hasDeletions || len(deletions) > 0
		return k.accept(ctx, key, returns)
	})
	if err != nil || !hasDeletions {
		return err
	}
	return cold.EachDebt(ctx, k.Conn, key, func(debts []cold.Debt) error {
		_, deletions := byDuty(debts)
		return k.accept(ctx, key, deletions)
	})
}

func byDuty(debts []cold.Debt) (returns, deletions []cold.Debt) {
	for _, debt := range debts {
		if debt.Duty == cold.ReturnElement {
			returns = append(returns, debt)
		} else {
			deletions = append(deletions, debt)
		}
	}
	return returns, deletions
}

func (k *Keys) accept(ctx context.Context, key string, debts []cold.Debt) error {
	o := owed{key: key, due: k.nextLook()}
	var deletions []cold.Debt
	for _, debt := range debts {
		if debt.Duty != cold.ReturnElement && !k.mayReturn() {
			deletions = append(deletions, debt)
			continue
		}
		const overhead = 96
		o.debts, o.bytes = append(o.debts, debt), o.bytes+overhead+len(debt.Named)+len(debt.Element.Name)+len(debt.Element.Value)
	}
	if len(o.debts) > 0 {
		k.waiting, k.waitingBytes = append(k.waiting, o), k.waitingBytes+o.bytes
	}
	if err := k.deleteKeys(ctx, key, deletions); err != nil {
		return err
	}
	return k.payDue(ctx, maxWaitingBytes)
}

// Finish waits for the grace of all debts, and pays them.
func (k *Keys) Finish(ctx context.Context) error { return k.payDue(ctx, 0) }

// payDue takes the looks that are due, pays the debts whose grace is over, and waits for more until they take at most so many bytes.
func (k *Keys) payDue(ctx context.Context, mostBytes int) error {
	for len(k.waiting) > 0 && (k.waitingBytes > mostBytes || time.Now().After(k.waiting[0].due)) {
		o := k.waiting[0]
		if err := k.look(ctx, &o); err != nil {
			return err
		}
		k.waiting[0] = owed{}
		k.waiting = k.waiting[1:]
		if o.looks < looksInGrace {
			k.waiting = append(k.waiting, o)
		} else {
			k.waitingBytes -= o.bytes
		}
	}
	return nil
}

// look takes the next look at the keys of some debts once that is due, and pays them if it is the last.
func (k *Keys) look(ctx context.Context, o *owed) error {
	returns, deletions := byDuty(o.debts)
	err := upstream.Sleep(ctx, time.Until(o.due))
	if err == nil {
		err = k.giveBack(ctx, o.key, returns)
	}
	o.looks, o.due = o.looks+1, k.nextLook()
	if err == nil && o.looks == looksInGrace {
		err = cold.Clear(ctx, k.Conn, o.key, returns)
	}
	if err != nil {
		return fmt.Errorf("look again at the keys that the members removed from %s name: %w", keyname.Shell(o.key), err)
	} else if o.looks < looksInGrace {
		return nil
	}
	return k.deleteKeys(ctx, o.key, deletions)
}

// giveBack puts back the members whose key exists.
func (k *Keys) giveBack(ctx context.Context, key string, debts []cold.Debt) error {
	names := make([]string, len(debts))
	for i, debt := range debts {
		names[i] = debt.Named
	}
	if !k.Deployment.Cluster && len(names) > 1 { // they are nearly always all missing, which one command can tell
		all := upstream.Keyed("exists", names)
		if err := k.Throttle.Do(ctx, 0, func() error { return upstream.RunAll(ctx, k.Conn, all) }); err != nil || all.Reply.Int == 0 {
			return err
		}
	}
	found, err := k.exist(ctx, names)
	var commands [][]string
	for i, exists := range found {
		if exists {
			commands = append(commands, cold.Adding(key, debts[i].Type, debts[i].Element))
		}
	}
	if err != nil || len(commands) == 0 {
		return err
	}
	for _, cmd := range k.router.Host.Background(ctx).Do(commands...) {
		k.Returned += cmd.Reply.Int
		if !cmd.Reply.Is("WRONGTYPE") { // another key has taken its place
			err = cmp.Or(err, cmd.Failure())
		}
	}
	return cmp.Or(err, copies.AfterWrite(ctx, k.Conn, k.Rules, key))
}

var errNeedsStore = errors.New("an earlier trim with --store has yet to move the keys of some members there; run it again with that --store")

// deleteKeys deletes the named keys of the elements that are not back in the key.
func (k *Keys) deleteKeys(ctx context.Context, key string, debts []cold.Debt) (err error) {
	if len(debts) == 0 {
		return nil
	}
	if k.Backup == nil && slices.ContainsFunc(debts, func(d cold.Debt) bool { return d.Duty == cold.BackUpKey }) {
		return errNeedsStore
	}
	var names []string
	var members []cold.Debt
	var looks [][]string
	for _, debt := range debts {
		if has := command.VerbsByType[debt.Type].Has; has != "" {
			members, looks = append(members, debt), append(looks, []string{has, key, debt.Element.Name})
		} else {
			names = append(names, debt.Named)
		}
	}
	for i, look := range k.router.Host.Background(ctx).Do(looks...) {
		if err := look.Failure(); err != nil && !look.Reply.Is("WRONGTYPE") {
			return err
		} else if err != nil || look.Reply.Int == 0 && look.Reply.Str == "" {
			names = append(names, members[i].Named)
		}
	}
	if k.remover == nil {
		opts := remove.Options{Execute: true, Backup: k.Backup, Rules: k.Rules, Throttle: k.Throttle, Failed: func(err error) error { return err }}
		opts.Throttle.Progress = nil // it would take the place of the trim's own
		if k.remover, err = remove.New(ctx, k.Deployment, opts); err != nil {
			return err
		}
	}
	before := k.remover.KeysTotal
	err = k.remover.Named(ctx, names...)
	k.Deleted += k.remover.KeysTotal - before
	if err != nil {
		return err
	}
	return cold.Clear(ctx, k.Conn, key, debts)
}
