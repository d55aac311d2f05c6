package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// Status is where a subject stands. Names in it are escaped.
type Status struct {
	Keys []KeyStatus `json:"keys"`
	// Forms has the lists, and a string that is asked for by name.
	Forms   []FormStatus `json:"forms,omitempty"`
	Control Control      `json:"control"`
	// Migrator is nil unless a standing migrator was at work within the last seconds.
	Migrator *Beat `json:"migrator,omitempty"`
	// Traffic is from the clients' last reports, which cover about two seconds.
	Traffic Traffic `json:"traffic"`
	// Clients counts the running clients by their mode for the subject.
	Clients map[config.Mode]int `json:"clients"`
	// Refusals are the commands that cannot be right on a split key, over all clients.
	Refusals []clients.Refusal `json:"refusals,omitempty"`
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

	alarm string
}

// Status returns where a subject stands.
func (m *Migrator) Status(ctx context.Context, s Subject) (*Status, error) {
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
		if k.Phase == "" {
			others = append(others, names[i])
		}
	}
	if status.Forms, err = m.formStatuses(ctx, others); err != nil {
		return nil, err
	}
	status.Keys = slices.DeleteFunc(status.Keys, func(k KeyStatus) bool { return k.Phase == "" })
	if err := all.evicting(); err != nil && len(status.Keys) > 0 {
		status.Alarms = append(status.Alarms, err.Error())
	}
	for _, k := range status.Keys {
		if k.alarm != "" {
			status.Alarms = append(status.Alarms, k.alarm)
		}
	}
	var controlErr, beatErr error
	status.Control, controlErr = m.Control(ctx, s)
	status.Migrator, beatErr = m.lastBeat(ctx, s)
	return status, errors.Join(controlErr, beatErr, m.addReports(ctx, s, status))
}

func (m *Migrator) keyStatus(ctx context.Context, all primaries, key string) (KeyStatus, error) {
	a, guards, err := m.look(ctx, key)
	if a == nil {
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
	if k.Elements, err = m.store.Raw(a, a.ReadSide()).Len(ctx); err != nil && !errors.Is(err, bucket.ErrChanged) {
		return k, err
	}
	// At rest, a lane that is given away means that a failover has lost the anchor of a resize.
	forsaken := !a.Moving() && slices.ContainsFunc(guards[bucket.Old], func(g bucket.Guard) bool { return !g.Own })
	if guards.Missing(a) > 0 || forsaken {
		if now, _ := m.store.Peek(ctx, key); a.SamePlan(now) && !now.Dying {
			k.alarm = m.damage(a, guards).Error()
		}
	}
	if !a.Moving() {
		return k, nil
	}
	k.LanesOnNew, k.JournalLag = 0, guards.Lag()
	for lane := range a.Lanes {
		side, _ := guards.Owner(lane)
		k.LanesOnNew += int(side)
	}
	doubt := all.doubt(a, guards)
	if k.Verified = a.Ready && doubt == ""; doubt != "" && k.alarm == "" {
		k.alarm = m.needsVerify(s, doubt, s)
	}
	return k, nil
}

func (m *Migrator) addReports(ctx context.Context, s Subject, status *Status) error {
	reports, err := clients.List(ctx, m.conn)
	status.Clients = map[config.Mode]int{}
	for _, report := range reports {
		status.Traffic.add(s, report)
		// A pattern concerns the rule that covers it, and those that it covers.
		rules, mode := map[string]bool{}, config.Mode("")
		for _, scope := range report.Scope {
			pattern, _ := keyname.Parse(scope.Match)
			if scope.Mode != "" && (scope == report.ScopeFor(s.Name) || s.Pattern && s.Has(pattern)) {
				rules[scope.Match], mode = true, max(mode, scope.Mode) // observe outranks enforce
			}
		}
		if mode != "" {
			status.Clients[mode]++
		}
		for _, refusal := range report.Refusals {
			i := slices.IndexFunc(status.Refusals, func(r clients.Refusal) bool {
				return r.Rule == refusal.Rule && r.Command == refusal.Command && r.Reason == refusal.Reason
			})
			if i >= 0 {
				status.Refusals[i].Refused += refusal.Refused
				status.Refusals[i].Passed += refusal.Passed
			} else if rules[refusal.Rule] {
				status.Refusals = append(status.Refusals, refusal)
			}
		}
	}
	return err
}
