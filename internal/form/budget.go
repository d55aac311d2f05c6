package form

import (
	"context"
	"fmt"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// limitSlack is allowed beyond a limit. It covers the replies that wait to go out, and the last read of a command,
// which a door takes before it can check the limit. So a value that a door has accepted always fits.
const limitSlack = 1 << 20

// Room is the memory that a door has for one client's replies. Both methods take the bytes in all.
type Room interface {
	// Reserve waits until the replies may take so many bytes.
	Reserve(ctx context.Context, bytes int64) error
	// Note says that they take so many already.
	Note(bytes int64)
}

// Account is the memory that the replies of one pipeline or transaction take.
type Account struct {
	Room Room
	// Limit is about how many bytes they may take together.
	Limit int64
	// Held is what they take now, and Before what they took when the request at hand began.
	Held, Before int64
}

type accountKey struct{}

// Within returns the context for one pipeline or transaction, under which its replies count against a door's room.
func Within(ctx context.Context, room Room, limit int64) context.Context {
	return context.WithValue(ctx, accountKey{}, &Account{Room: room, Limit: limit})
}

// Account returns nil if the client's replies have no bound.
func (c *Client) Account() *Account {
	a, _ := c.Ctx.Value(accountKey{}).(*Account)
	return a
}

// Hold records what the replies take now.
func (a *Account) Hold(bytes int64) {
	a.Held = bytes
	a.Room.Note(bytes)
}

func (a *Account) fits(bytes int64) bool { return bytes <= a.Limit+limitSlack }

func (a *Account) reserve(ctx context.Context, bytes int64) error {
	if err := a.Room.Reserve(ctx, bytes); err != nil {
		return resp.ReplyError(fmt.Sprintf("%s %v", ErrLimit, err))
	}
	a.Held = bytes
	return nil
}

// Budget counts the memory that a reply takes while it is put together. It may wait for that memory.
type Budget struct {
	ctx     context.Context
	account *Account
	bytes   int64 // of this reply and those before it
}

// Budget begins the count for one reply.
func (c *Client) Budget() Budget {
	b := Budget{ctx: c.Ctx, account: c.Account()}
	if b.account != nil {
		b.bytes = b.account.Held
	}
	return b
}

// ElementOverhead is what an element of a reply takes beside its text: its Value, and its place in the set that keeps out duplicates.
const ElementOverhead = 96

// Spend counts one more element. It replaces what reading that element has counted.
func (b *Budget) Spend(item string) error {
	return b.SpendBytes(int64(len(item)) + ElementOverhead)
}

// SpendBytes is Spend for so many bytes.
func (b *Budget) SpendBytes(bytes int64) error {
	if b.account == nil {
		return nil
	}
	b.bytes += bytes
	if !b.account.fits(b.bytes) {
		return resp.ReplyError(fmt.Sprintf("%s the reply would take over %s to put together; read the key in pages with HSCAN, SSCAN, ZSCAN or LRANGE, "+
			"or fewer keys at a time, or raise the proxy's --max-client-buffer", ErrLimit, config.Size(b.account.Limit)))
	}
	return b.account.reserve(b.ctx, b.bytes)
}

// DropPages gives back what has been read for the reply and has not become part of it.
func (b *Budget) DropPages() {
	if b.account != nil {
		b.account.Hold(b.bytes)
	}
}

// RoomForValue waits until so many bytes of one value may be put together, or returns why they may not.
// It replaces what the request has counted before, such as for another reading of the value.
func (c *Client) RoomForValue(bytes int64) error {
	a := c.Account()
	if a == nil {
		return nil
	}
	if !a.fits(a.Before + bytes) {
		return resp.ReplyError(fmt.Sprintf("%s the reply would take %s to put together, and may take %s; read less at a time, or raise the proxy's --max-client-buffer",
			ErrLimit, config.Size(a.Before+bytes), config.Size(a.Limit)))
	}
	return a.reserve(c.Ctx, a.Before+bytes)
}
