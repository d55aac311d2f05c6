package migrate

import (
	"strings"
	"time"
	"unique"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
)

// outline is what a job keeps of a quiet key's anchor between two visits, in a twentieth of the memory. It is
// enough to judge the key and to name its parts. Whatever acts on the key reads the anchor again.
type outline struct {
	state unique.Handle[sharedState]
	names string // the ids of the split and of both layouts, and their tag; empty if there is no outline
}

// sharedState is the part of an anchor in which most keys of a pattern are alike.
type sharedState struct {
	keyType                       string
	lanes, oldBuckets, newBuckets int
	moving, ready                 bool
	plan                          int64
	onNew                         int
	keep, verified                string
}

// outlineOf takes the anchor of a key that is Together and has no groups.
func outlineOf(a *bucket.Anchor) outline {
	state := sharedState{keyType: a.Type, lanes: a.Lanes, oldBuckets: a.Old.Buckets, moving: a.Moving(), ready: a.Ready,
		plan: a.Plan, onNew: a.OnNew, keep: a.Keep, verified: strings.Join(a.Verified, " ")}
	var newID string
	if a.Moving() {
		state.newBuckets, newID = a.New.Buckets, a.New.ID
	}
	return outline{unique.Make(state), a.ID + " " + a.Old.ID + " " + newID + " " + a.Old.Tags[0]}
}

// anchor returns an anchor that is only good for reading, since it lacks its deadline and its stored text.
func (o outline) anchor(key string) *bucket.Anchor {
	state, names := o.state.Value(), strings.SplitN(o.names, " ", 4)
	a := &bucket.Anchor{Key: key, ID: names[0], Type: state.keyType, Lanes: state.lanes, Plan: state.plan, Ready: state.ready,
		Old: bucket.Layout{ID: names[1], Buckets: state.oldBuckets, Tags: names[3:]}, OnNew: state.onNew, Keep: state.keep, Verified: strings.Fields(state.verified)}
	if state.moving {
		a.New = &bucket.Layout{ID: names[2], Buckets: state.newBuckets, Tags: names[3:]}
	}
	return a
}

// shelved reports whether the job has only an outline of the key.
func (k *key) shelved() bool { return k.outline.names != "" }

// seen returns the key's anchor as it was last seen, for reading only, or nil if it is not split.
func (k *key) seen() *bucket.Anchor {
	if k.shelved() {
		return k.outline.anchor(k.name)
	}
	return k.anchor
}

// shelve cuts what the job keeps of a pattern's key down to an outline, unless
// something is under way on it, or its control keys have something to tell.
func (j *job) shelve(k *key) {
	a := k.anchor
	if !j.subject.Pattern || a == nil || !a.Together() || len(a.Groups) > 0 || k.pass != nil {
		return
	}
	troubled := func(g bucket.Control) bool { return g.Unreachable || g.Clash > 0 || outdated(g) }
	if k.controls.Any(troubled) || !k.waits.estrangedSince.IsZero() || time.Now().Before(k.waits.restUntil) {
		return
	}
	k.outline, k.anchor, k.controls, k.waits = outlineOf(a), nil, bucket.Controls{}, nil
}
