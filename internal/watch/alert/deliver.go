package alert

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/watch/ledger"
	"github.com/keytamer-dev/keytamer/internal/watch/notify"
)

const giveUpAfter = 3 * 24 * time.Hour

var retryPauses = upstream.Backoff{Least: time.Second, Most: 10 * time.Minute}

// ErrIdle is what Deliver returns if no message was due.
var ErrIdle = errors.New("nothing is due")

// Deliver sends a channel's messages in order, until one fails or is not due. A failure is tried again
// after a wait that doubles; a message that is refused for its content, or fails for three days, is given up.
func (d *Dispatcher) Deliver(ctx context.Context, channel string) error {
	for result := ErrIdle; ; result = nil {
		letter, err := d.ledger.NextLetter(ctx, channel)
		if err != nil || letter == nil || letter.Due.After(d.ledger.Now()) {
			return cmp.Or(err, result)
		}
		var message notify.Message
		if err := json.Unmarshal(letter.Message, &message); err != nil {
			return errors.Join(fmt.Errorf("read a message of the outbox: %w", err), d.ledger.Discard(ctx, letter.ID))
		}
		fault := d.senders[channel].Send(ctx, message)
		after, worth := notify.Retry(fault)
		switch now := d.ledger.Now(); {
		case fault == nil: // an interruption must not make it go out twice
			if err := d.ledger.Discard(context.WithoutCancel(ctx), letter.ID); err != nil {
				return err
			}
		case ctx.Err() != nil:
			return ctx.Err()
		case worth && now.Sub(letter.Queued) < giveUpAfter:
			return errors.Join(fault, d.ledger.Postpone(ctx, letter.ID, now.Add(max(after, retryPauses.Doubled(letter.Attempts)))))
		default:
			lost := ledger.Action{Actor: ledger.Self, Verb: "message given up", Detail: fmt.Sprintf("%s: %s: %v", message.Status, message.Title, fault)}
			return errors.Join(fault, d.ledger.Log(ctx, lost), d.ledger.Discard(ctx, letter.ID))
		}
	}
}
