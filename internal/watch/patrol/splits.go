package patrol

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/show/progress"
	"github.com/keytamer-dev/keytamer/internal/watch/alert"
	"github.com/keytamer-dev/keytamer/internal/watch/ledger"
)

const (
	// maxWorkers bounds the subjects that one target's standing migrator tends at once.
	maxWorkers = 64
	// stalledAfter is how long a copy may stand still, unless it was paused.
	stalledAfter = 10 * time.Minute
	// Operator is the actor of what was done to a split elsewhere, and seen here.
	Operator = "operator"
)

// splitter is a target's standing migrator. Only its round touches it; a worker reports through its channel.
type splitter struct {
	*target
	ctx   context.Context //nolint:containedctx // workers outlive the round that starts them
	group *sync.WaitGroup

	workers map[migrate.Subject]*worker
	watched map[migrate.Subject]*watched
	autos   map[string]auto // by escaped key; nil until the ledger has given them
	saved   map[string]auto
}

type worker struct {
	automatic bool
	done      chan error // has room for the result
}

// watched is what the rounds so far have seen of a move.
type watched struct {
	position string // the phase and the read switch
	progress migrate.Beat
	moved    time.Time // when progress last changed
	lagging  int       // rounds in a row with too long a journal
	failure  error     // of the last worker
	failed   time.Time
}

func (t *target) openSplits(ctx context.Context, group *sync.WaitGroup) round {
	return (&splitter{target: t, ctx: ctx, group: group, workers: map[migrate.Subject]*worker{}, watched: map[migrate.Subject]*watched{}}).round
}

// round goes on past a ledger that fails, because journals grow while nobody drains them.
func (s *splitter) round(ctx context.Context) (string, error) {
	d, err := s.connect(ctx)
	if err != nil {
		return "", err
	}
	failures := []error{s.loadAutos(ctx), s.reap(ctx)}
	m := s.migrator(d, nil)
	moves, err := m.Moves(ctx)
	if err != nil {
		return "", errors.Join(err, s.saveAutos(ctx))
	}
	anchors := map[string]*bucket.Anchor{}
	for _, move := range moves {
		for _, a := range move.Anchors {
			anchors[a.Key] = a
		}
	}
	failures = append(failures, s.followAutos(ctx, anchors))
	for _, move := range moves {
		s.tend(d, move)
	}
	failures = append(failures, s.markEntries(ctx, d, anchors), s.watch(ctx, m, moves), s.beginAuto(ctx, d, anchors), s.saveAutos(ctx))
	return fmt.Sprintf("%d keys are being moved", len(anchors)), cmp.Or(failures...)
}

func (s *splitter) start(subject migrate.Subject, automatic bool, work func() error) {
	w := &worker{automatic, make(chan error, 1)}
	s.workers[subject] = w
	s.group.Go(func() { w.done <- work() })
}

// reap takes the results of the workers that have ended.
func (s *splitter) reap(ctx context.Context) (failure error) {
	for subject, w := range s.workers {
		select {
		case err := <-w.done:
			if s.ctx.Err() != nil {
				return s.ctx.Err()
			}
			delete(s.workers, subject)
			if w.automatic {
				failure = cmp.Or(failure, s.endAuto(ctx, subject.Name, err))
			} else if seen := s.watched[subject]; seen != nil {
				seen.failure, seen.failed = err, s.Ledger.Now()
			}
		default:
		}
	}
	return failure
}

// tend gives a move a worker: its automatic run again, or else one that stands in for a migrator that is gone.
func (s *splitter) tend(d *topology.Deployment, move migrate.Move) {
	subject := move.Subject
	switch rule := s.autoRule(subject.Name); {
	case s.workers[subject] != nil:
	case !subject.Pattern && rule != nil && s.autos[keyname.Escape(subject.Name)].Stage == running:
		s.startAuto(d, subject.Name, rule)
	case move.Migrator == nil && len(s.workers) < maxWorkers && s.autos != nil:
		s.Log.Info("standing in as the migrator", "target", s.name, "subject", subject.String())
		s.start(subject, false, func() error { return s.migrator(d, narrator{s, subject, false}).Adopt(s.ctx, subject) })
	}
}

// narrator logs what a migrator says, and puts the steps of an automatic split in the audit trail.
type narrator struct {
	*splitter
	subject migrate.Subject
	audit   bool
}

func (narrator) Update(progress.State) {}

func (n narrator) Printf(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	if n.Log.Info(text, "target", n.name); n.audit {
		// The migrator waits for this, and the line is in the log in any case.
		ctx, cancel := context.WithTimeout(n.ctx, 5*time.Second)
		defer cancel()
		_ = n.log(ctx, ledger.Self, "split step", n.subject.Name, text)
	}
}

func (s *splitter) log(ctx context.Context, actor, verb, key, detail string) error {
	return s.Ledger.LogKey(ctx, s.Address.DB, key, ledger.Action{Actor: actor, Verb: verb, Target: s.name, Detail: detail})
}

// markEntries makes the entries that are splitting those of the keys that are being moved.
func (s *splitter) markEntries(ctx context.Context, d *topology.Deployment, anchors map[string]*bucket.Anchor) error {
	unmarked, over := maps.Clone(anchors), []string(nil)
	err := s.Ledger.Each(ctx, ledger.Query{Target: s.name, States: []ledger.State{ledger.StateSplitting}}, func(e *ledger.Entry) error {
		key := e.Name()
		if w := s.workers[migrate.Subject{Name: key}]; anchors[key] == nil && (w == nil || !w.automatic) {
			over = append(over, key)
		}
		delete(unmarked, key)
		return nil
	})
	if err != nil {
		return err
	}
	var sightings []ledger.Sighting
	for key := range unmarked {
		if len(key) <= ledger.MaxName { // a cut name would never be seen to end
			sightings = append(sightings, ledger.Sighting{DB: s.Address.DB, Key: key, Source: ledger.FromProbe, Detail: "it is being moved", Splitting: new(true)})
		}
	}
	if err := s.Ledger.Record(ctx, s.name, sightings...); err != nil {
		return err
	}
	for _, key := range over[:min(len(over), 200)] {
		size, err := s.measure(ctx, d, key, true)
		if err != nil {
			return err
		} else if size == nil {
			continue
		}
		// Whoever has aborted a split, or merged a key, does not want it split again at once.
		if _, decided := s.autos[keyname.Escape(key)]; s.autos != nil && !decided && size.Big && !size.Split && s.autoRule(key) != nil {
			s.autos[keyname.Escape(key)] = auto{Stage: resting, Until: s.Ledger.Now().Add(restAfterAbort)}
		}
		if err := s.Ledger.Record(ctx, s.name, ledger.Sighting{DB: s.Address.DB, Key: key, Source: ledger.FromProbe, Size: size, Splitting: new(false)}); err != nil {
			return err
		}
	}
	return nil
}

// watch raises the alerts of the moves, and notes in the audit trail what others do to them.
func (s *splitter) watch(ctx context.Context, m *migrate.Migrator, moves []migrate.Move) (failure error) {
	var stalled, growing []ledger.Alert
	current := map[migrate.Subject]*watched{}
	for _, move := range moves {
		subject := move.Subject
		seen := s.watched[subject]
		if seen == nil {
			seen = &watched{moved: s.Ledger.Now(), lagging: patience} // so that a restart does not end its alert
		}
		current[subject] = seen
		failure = cmp.Or(failure, s.notePosition(ctx, move, seen))
		status, err := m.Status(ctx, subject)
		if err != nil {
			failure = cmp.Or(failure, err)
			continue
		}
		raise := func(kind, summary string) ledger.Alert {
			a := alert.New(kind, s.name, subject.Words(), s.ownerOf(ctx, subject.Name), summary+"; see "+m.Command("status", subject, ""))
			a.Key = keyname.Brief(subject.Name)
			return a
		}
		if why := cmp.Or(seen.stall(status, s.Ledger.Now()), s.halted(subject)); why != "" {
			stalled = append(stalled, raise(alert.SplitStalled, why))
		}
		if lag := seen.lag(status); lag > 0 {
			growing = append(growing, raise(alert.JournalGrowing, fmt.Sprintf("the follower stays %s elements behind", config.Count(lag))))
		}
	}
	for subject, seen := range s.watched {
		if current[subject] == nil && seen.position != "" {
			failure = cmp.Or(failure, s.log(ctx, Operator, "split ended", subject.Name, "last seen in "+seen.position))
		}
	}
	if s.watched = current; failure != nil { // what could not be looked at is not over
		return errors.Join(failure, s.Ledger.PutAlerts(ctx, slices.Concat(stalled, growing)...))
	}
	return errors.Join(s.Ledger.SetAlerts(ctx, s.name, alert.SplitStalled, stalled), s.Ledger.SetAlerts(ctx, s.name, alert.JournalGrowing, growing))
}

func (s *splitter) notePosition(ctx context.Context, move migrate.Move, seen *watched) error {
	if w := s.workers[move.Subject]; w != nil && w.automatic {
		return nil
	}
	least := slices.MinFunc(move.Anchors, func(a, b *bucket.Anchor) int { return a.OnNew - b.OnNew })
	position := fmt.Sprintf("%s, with %d %% of the reads on the new side", least.Phase(), least.OnNew)
	if position == seen.position {
		return nil
	}
	seen.position = position
	return s.log(ctx, Operator, "split seen", move.Subject.Name, position)
}

// stall returns why a move needs a person, or "".
func (w *watched) stall(status *migrate.Status, now time.Time) string {
	beat := *cmp.Or(status.Migrator, &migrate.Beat{})
	reason := cmp.Or(beat.Reason, "no migrator makes progress")
	copying := slices.ContainsFunc(status.Keys, func(k migrate.KeyStatus) bool { return k.Phase == bucket.Copying || k.Phase == bucket.Cleanup })
	if beat.Reason = ""; !copying || status.Control.Paused || beat != w.progress {
		w.progress, w.moved = beat, now
	}
	switch {
	case len(status.Alarms) > 0:
		return status.Alarms[0]
	case w.failure != nil && now.Sub(w.failed) < stalledAfter:
		return "its migrator fails: " + w.failure.Error()
	case now.Sub(w.moved) > stalledAfter:
		return fmt.Sprintf("it has stood still for over %s: %s", stalledAfter, reason)
	}
	return ""
}

// lag returns the longest journal of a key, if one has been too long for several rounds.
func (w *watched) lag(status *migrate.Status) (lag int64) {
	for _, k := range status.Keys {
		lag = max(lag, k.JournalLag)
	}
	if w.lagging++; lag <= bucket.MaxLag {
		w.lagging = 0
	}
	if w.lagging < patience {
		return 0
	}
	return lag
}
