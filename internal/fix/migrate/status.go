package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/find"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/chunk"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/form/stored"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// Status is where a subject stands. Names in it are escaped.
type Status struct {
	Keys []KeyStatus `json:"keys"`
	// Forms has the lists, and a string that is asked for by name.
	Forms    []FormStatus `json:"forms,omitempty"`
	Settings Settings     `json:"control"`
	// Migrator is nil unless a standing migrator was at work within the last seconds.
	Migrator *Beat `json:"migrator,omitempty"`
	// Traffic is from the clients' last reports, which cover about two seconds.
	Traffic Traffic `json:"traffic"`
	// Clients counts the running clients by their mode for the subject.
	Clients map[config.Mode]int `json:"clients"`
	// Refusals are the commands that cannot be right on a split key, over all clients.
	Refusals []clients.Refusal `json:"refusals,omitempty"`
	// Unwatched names scripts and functions of which a client cannot tell which keys they use.
	Unwatched []string `json:"unwatched,omitempty"`
	// Alarms need the operator.
	Alarms []string `json:"alarms,omitempty"`
}

// KeyStatus is where one split key stands.
type KeyStatus struct {
	Key       string           `json:"key"`
	Type      string           `json:"type"`
	Phase     bucket.Phase     `json:"phase"`
	Elements  int64            `json:"elements"` // on the side that serves whole-key reads, as stored
	Lanes     int              `json:"lanes"`
	Placement config.Placement `json:"placement"`
	// Buckets is of the layout that it has or is getting, and OldBuckets of the one that it
	// is leaving. An ordinary key has 0.
	Buckets    int `json:"buckets"`
	OldBuckets int `json:"old_buckets"`
	// DualWrite is the write switch, and ReadPercent the read switch.
	DualWrite   bool           `json:"dual_write"`
	ReadPercent int            `json:"read_percent"`
	LanesOnNew  int            `json:"lanes_on_new"` // as they are owned now
	JournalLag  int64          `json:"journal_lag"`
	Verified    bool           `json:"verified"`
	ExpireAtMs  int64          `json:"expire_at_ms,omitempty"`
	Groups      []bucket.Group `json:"groups,omitempty"`
	// Unattended says that it is being moved and no migrator is at work on it, so its journals grow.
	Unattended bool `json:"unattended,omitempty"`

	alarm string
}

// FormStatus is where a chunked string or a segmented list stands.
type FormStatus struct {
	Key  string    `json:"key"`
	Type string    `json:"type"`
	Form form.Name `json:"form"`
	// Elements is the length of a string, and StoredBytes what compression has left of it.
	Elements    int64  `json:"elements"`
	StoredBytes int64  `json:"stored_bytes,omitempty"`
	Codec       string `json:"codec,omitempty"`
	Parts       int64  `json:"parts"`
	Slots       int    `json:"slots"`
	// Unfinished is the subcommand, run or merge, that has begun and has Left elements or bytes to move.
	Unfinished string `json:"unfinished,omitempty"`
	Left       int64  `json:"left,omitempty"`
	ExpireAtMs int64  `json:"expire_at_ms,omitempty"`
}

// Status returns where a subject stands.
func (m *Migrator) Status(ctx context.Context, s Subject) (*Status, error) {
	m, err := m.withOutages(ctx)
	if err != nil {
		return nil, err
	}
	names, err := m.listed(ctx, s)
	if err != nil {
		return nil, err
	}
	all, err := m.primaries(ctx)
	if err != nil {
		return nil, err
	}
	status := &Status{Keys: make([]KeyStatus, len(names))}
	err = inParallel(ctx, len(names), func(ctx context.Context, i int) (err error) {
		status.Keys[i], err = m.keyStatus(ctx, all, names[i])
		return err
	})
	if err != nil {
		return nil, err
	}
	var others []string
	for i, k := range status.Keys {
		if k.alarm != "" {
			status.Alarms = append(status.Alarms, k.alarm)
		} else if k.Phase == "" {
			others = append(others, names[i])
		}
	}
	var settingsErr error
	status.Settings, settingsErr = m.Settings(ctx, s)
	for _, err := range []error{settingsErr, m.addMigrators(ctx, s, names, status), m.addReports(ctx, s, status)} {
		if err != nil && !errors.Is(err, bucket.ErrUnreachable) { // the rest is worth all the more then
			return nil, err
		}
	}
	if status.Forms, err = m.formStatuses(ctx, others); err != nil {
		return nil, err
	}
	status.Keys = slices.DeleteFunc(status.Keys, func(k KeyStatus) bool { return k.Phase == "" })
	if err := all.knownToEvict(); err != nil && len(status.Keys) > 0 {
		status.Alarms = slices.Insert(status.Alarms, 0, err.Error())
	}
	if err := m.outage.err(); err != nil {
		status.Alarms = slices.Insert(status.Alarms, 0, err.Error()+"; what is on it is left out here, and waits. Bring it back, or fail over")
	}
	return status, nil
}

// addMigrators finds the migrator of the subject, and of each key. That may be the one of a pattern.
func (m *Migrator) addMigrators(ctx context.Context, s Subject, names []string, status *Status) (err error) {
	if status.Migrator, err = m.lastBeat(ctx, s); err != nil || status.Migrator != nil {
		return err
	}
	if !slices.ContainsFunc(status.Keys, func(k KeyStatus) bool { return k.DualWrite }) {
		return nil
	}
	patterns, err := m.patternJobs(ctx)
	if err != nil {
		return err
	}
	return inParallel(ctx, len(names), func(ctx context.Context, i int) (err error) {
		if !status.Keys[i].DualWrite {
			return nil
		}
		var beat *Beat
		if at := slices.IndexFunc(patterns, func(job Move) bool { return job.Migrator != nil && job.Subject.Has(names[i]) }); at >= 0 {
			beat = patterns[at].Migrator
		} else if beat, err = m.lastBeat(ctx, Subject{Name: names[i]}); err != nil {
			return err
		}
		status.Keys[i].Unattended = beat == nil
		if !s.Pattern {
			status.Migrator = beat
		}
		return nil
	})
}

func (m *Migrator) keyStatus(ctx context.Context, all primaries, key string) (KeyStatus, error) {
	a, controls, err := m.look(ctx, key)
	if is[bucket.UnreadableError](err) {
		return KeyStatus{alarm: err.Error()}, nil
	} else if a == nil {
		return KeyStatus{}, err
	}
	s, layout := Subject{Name: key}, cmp.Or(a.New, &a.Old)
	k := KeyStatus{Key: s.String(), Type: a.Type, Phase: a.Phase(), Lanes: a.Lanes, Placement: config.Together,
		Buckets: layout.Buckets, DualWrite: a.Moving(), ReadPercent: 100, LanesOnNew: a.Lanes, ExpireAtMs: a.ExpireAt, Groups: a.Groups}
	if layout.Spread {
		k.Placement = config.Spread
	}
	if a.Moving() {
		k.OldBuckets, k.ReadPercent, k.LanesOnNew = a.Old.Buckets, a.OnNew, a.LanesOnNew()
	}
	if err != nil { // the anchor still tells much
		k.alarm = fmt.Sprintf("a part of %s cannot be reached: %v", s, err)
		return k, ctx.Err()
	}
	if k.Elements, err = m.store.Raw(a, a.ReadSide()).Len(ctx); err != nil && !errors.Is(err, form.ErrChanged) && !errors.Is(err, bucket.ErrUnreachable) {
		k.alarm = fmt.Sprintf("a part of %s cannot be read: %v", s, err)
	}
	for _, side := range a.Sides() {
		if slices.ContainsFunc(controls[side], func(g bucket.Control) bool { return g.Lost }) {
			k.alarm = m.lostBucket(a, side).Error()
		}
	}
	// At rest, a lane that is given away means that a failover has lost the anchor of a resize.
	givenAway := !a.Moving() && slices.ContainsFunc(controls[bucket.Old], func(g bucket.Control) bool { return !g.Own && !g.Unreachable })
	if controls.Missing(a) > 0 || givenAway {
		if now, _ := m.store.Peek(ctx, key); a.SamePlan(now) && !now.Dying {
			k.alarm = m.damage(a, controls).Error()
		}
	}
	if !a.Moving() {
		return k, nil
	}
	k.LanesOnNew, k.JournalLag = 0, controls.Lag()
	for lane := range a.Lanes {
		if side, owned := controls.Owner(lane); side == bucket.New || !owned && controls[bucket.New][lane].Unreachable {
			k.LanesOnNew++
		}
	}
	d := all.doubt(a, controls)
	k.Verified = a.Ready && d.why == ""
	if lanes, _ := controls.Clashes(); d.why != "" && k.alarm == "" && (a.Keep == "" || lanes > 0) {
		k.alarm = m.needsVerify(s, d, s)
	}
	return k, nil
}

// formStatuses describes those of the keys that are chunked or segmented.
func (m *Migrator) formStatuses(ctx context.Context, keys []string) (all []FormStatus, err error) {
	for _, key := range keys {
		d, err := stored.Describe(ctx, m.conn, key)
		if err != nil {
			return nil, err
		}
		f := FormStatus{Key: keyname.Escape(key), Type: d.Type, Form: d.Form, Elements: d.Elements, Parts: d.Parts, Slots: 1, ExpireAtMs: d.ExpireAtMs}
		switch {
		case d.Manifest != nil:
			f.StoredBytes, f.Codec, f.Slots = int64(d.Manifest.Stored), d.Manifest.Codec, d.Manifest.Lanes
			if d.Manifest.Kind == chunk.Whole {
				f.Unfinished, f.Left, f.Parts = "run", f.Elements, 0
			}
		case d.List == nil:
			continue
		case d.List.Merging:
			f.Unfinished, f.Left = "merge", d.List.Left()
		case d.List.Left() > 0:
			f.Unfinished, f.Left = "run", d.List.Left()
		}
		all = append(all, f)
	}
	return all, nil
}

func (m *Migrator) addReports(ctx context.Context, s Subject, status *Status) error {
	reports, err := clients.List(ctx, m.conn)
	status.Clients = map[config.Mode]int{}
	for _, report := range reports {
		status.Traffic.add(s, report)
		// A pattern concerns the rule that covers it, and those that it covers.
		rules, mode := map[string]bool{}, config.Mode("")
		for _, scope := range report.Scope {
			pattern := keyname.ParseGlob(scope.Match)
			if scope.Mode != "" && (scope == report.ScopeFor(s.Name) || s.Pattern && s.Has(pattern)) {
				rules[scope.Match], mode = true, max(mode, scope.Mode) // observe outranks enforce
			}
		}
		if mode != "" {
			status.Clients[mode]++
			status.Unwatched = find.Union(status.Unwatched, report.Unwatched...)
		}
		for _, refusal := range report.Refusals {
			i := slices.IndexFunc(status.Refusals, func(r clients.Refusal) bool {
				return r.Rule == refusal.Rule && r.Command == refusal.Command && r.Reason == refusal.Reason
			})
			if i >= 0 {
				status.Refusals[i].Refused += refusal.Refused
				status.Refusals[i].Passed += refusal.Passed
				if refusal.LastAt.After(status.Refusals[i].LastAt) {
					status.Refusals[i].LastAt = refusal.LastAt
				}
			} else if rules[refusal.Rule] {
				status.Refusals = append(status.Refusals, refusal)
			}
		}
	}
	return err
}
