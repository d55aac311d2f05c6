package ledger

import (
	"context"
	"database/sql"
	"encoding/json"
	"time"
)

// maxLetters bounds the outbox of one channel. The oldest go first.
const maxLetters = 1000

// Letter is a message in the outbox.
type Letter struct {
	Channel string
	Message json.RawMessage
	// The rest is set by the ledger.
	ID          int64
	Queued, Due time.Time
	Attempts    int
}

// Post adds letters to the outbox.
func (l *Ledger) Post(ctx context.Context, letters ...Letter) error {
	return l.write(ctx, func(s *session) error { return s.post(letters) })
}

func (s *session) post(letters []Letter) error {
	for _, letter := range letters {
		if err := s.exec(`INSERT INTO outbox (channel, queued, attempts, due, doc) VALUES (?, ?, 0, 0, ?)`, letter.Channel, millis(s.now), string(letter.Message)); err != nil {
			return err
		}
		err := s.exec(`DELETE FROM outbox WHERE channel = ? AND id <= (SELECT id FROM outbox WHERE channel = ? ORDER BY id DESC LIMIT 1 OFFSET ?)`,
			letter.Channel, letter.Channel, maxLetters)
		if err != nil {
			return err
		}
	}
	return nil
}

// NextLetter returns the oldest letter for a channel, due or not, or nil.
func (l *Ledger) NextLetter(ctx context.Context, channel string) (*Letter, error) {
	found, err := collect(l.read(ctx), func(rows *sql.Rows, letter *Letter) error {
		var queued, due int64
		err := rows.Scan(&letter.ID, &queued, &due, &letter.Attempts, doc{&letter.Message})
		letter.Channel, letter.Queued, letter.Due = channel, time.UnixMilli(queued), time.UnixMilli(due)
		return err
	}, `SELECT id, queued, due, attempts, doc FROM outbox WHERE channel = ? ORDER BY id LIMIT 1`, channel)
	if len(found) == 0 {
		return nil, err
	}
	return &found[0], nil
}

// Postpone counts a failed attempt, and sets the time of the next.
func (l *Ledger) Postpone(ctx context.Context, letter int64, until time.Time) error {
	return l.write(ctx, func(s *session) error {
		return s.exec(`UPDATE outbox SET attempts = attempts + 1, due = ? WHERE id = ?`, millis(until), letter)
	})
}

// Discard takes a letter out of the outbox.
func (l *Ledger) Discard(ctx context.Context, letter int64) error {
	return l.write(ctx, func(s *session) error { return s.exec(`DELETE FROM outbox WHERE id = ?`, letter) })
}
