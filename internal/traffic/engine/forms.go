package engine

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/chunk"
	"github.com/keytamer-dev/keytamer/internal/form/segment"
	"github.com/keytamer-dev/keytamer/internal/store/objstore"
)

// form is how a rule's keys are stored once they are big.
type form int

const (
	inBuckets form = iota
	inChunks
	inSegments
)

const mixedForms = "its keys are under rules of different types; send one command for each type"

func formOf(rule *config.Rule) form {
	switch rule.Type {
	case "string":
		return inChunks
	case "list":
		return inSegments
	}
	return inBuckets
}

// spec returns how a command is served in this form, or else why it cannot be.
func (f form) spec(name string) (*spec, string) {
	table, why := specs, objectionTo(name)
	switch f {
	case inChunks:
		table, why = stringSpecs, stringObjection(name)
	case inSegments:
		table, why = listSpecs, listObjection(name)
	}
	if spec := table[name]; spec != nil {
		return spec, ""
	}
	return nil, why
}

// prepareForms fills in the defaults of rules for strings and lists, and opens their object stores.
// From here on a rule with Chunk has Split too, which puts its keys in scope.
func (e *Engine) prepareForms(rules []config.Rule) error {
	for i := range rules {
		switch rule := &rules[i]; {
		case rule.Chunk != nil:
			c := rule.Chunk.WithDefaults()
			if !e.opts.Cluster {
				c.Placement = config.Together
			}
			rule.Chunk, rule.Split = &c, &config.Split{Mode: c.Mode, Placement: config.Together}
			if _, err := e.forms.objectsFor(&c); err != nil {
				return err
			}
		case rule.Split != nil && rule.Type == "list":
			rule.Split.Placement = config.Together
		}
	}
	return nil
}

// forms remembers which keys were last seen chunked or segmented. That only saves a
// round trip: the server turns away a command that is sent the wrong way.
type forms struct {
	sync.RWMutex
	byKey   map[string]*segment.Anchor // nil for a chunked string
	objects sync.Map                   // stores by URL
}

func (f *forms) get(key string) (list *segment.Anchor, known bool) {
	f.RLock()
	defer f.RUnlock()
	list, known = f.byKey[key]
	return list, known
}

func (f *forms) keys() []string {
	f.RLock()
	defer f.RUnlock()
	return slices.Collect(maps.Keys(f.byKey))
}

func (f *forms) set(key string, list *segment.Anchor, known bool) {
	f.Lock()
	defer f.Unlock()
	if !known {
		delete(f.byKey, key)
		return
	}
	if f.byKey == nil {
		f.byKey = map[string]*segment.Anchor{}
	}
	if len(f.byKey) >= maxRoutes {
		for victim := range f.byKey {
			delete(f.byKey, victim)
			break
		}
	}
	f.byKey[strings.Clone(key)] = list // a door may reuse the memory of key
}

func (f *forms) objectsFor(c *config.Chunk) (objstore.Store, error) {
	if c.Offload == nil {
		return nil, nil
	}
	if store, ok := f.objects.Load(c.Offload.Store); ok {
		return store.(objstore.Store), nil
	}
	store, err := chunk.OpenObjects(c)
	if err == nil {
		f.objects.Store(c.Offload.Store, store)
	}
	return store, err
}

// lookAt reads what stands at a key, in the form that its rule gives it. The type is empty if it is stored in parts.
func (s *session) lookAt(key string) (keyType string, err error) {
	switch rule := s.ruleFor(key); {
	case rule == nil || formOf(rule) == inBuckets:
		_, keyType, err = s.look(key)
	case formOf(rule) == inChunks:
		var found chunk.Found
		found, err = s.lookAtString(key)
		keyType = found.Type
	default:
		var a *segment.Anchor
		if a, keyType, err = s.lists().Look(s.ctx, strings.Clone(key)); err == nil {
			s.forms.set(key, a, a != nil)
		}
	}
	return keyType, err
}

// findParts sets what is known of the keys of a request.
func (s *session) findParts(r *request) {
	s.lookBeforeMoving(r)
	r.route, r.list, r.parted = nil, nil, false
	for _, i := range r.Keys {
		if r.form == inBuckets || r.objection != "" {
			r.route = s.route(r.Args[i])
		}
		if r.route == nil && (r.form != inBuckets || r.objection != "") {
			r.list, r.parted = s.forms.get(r.Args[i])
			r.parted = r.parted && (r.objection != "" || (r.list != nil) == (r.form == inSegments)) // the rules may have changed
		}
		if r.parted = r.parted || r.route != nil; r.parted {
			return
		}
	}
}

// stillParted looks again before a command is refused only because its key was seen chunked or segmented.
func (s *session) stillParted(r *request) bool {
	for _, i := range r.Keys {
		if _, known := s.forms.get(r.Args[i]); known {
			if keyType, err := s.lookAt(r.Args[i]); err != nil || keyType == "" {
				return true
			}
			s.forms.set(r.Args[i], nil, false)
		}
	}
	return false
}

// tableOf turns reasons, each with the commands that it is for, into a reason for each command.
func tableOf(reasons map[string]string) map[string]string {
	table := map[string]string{}
	for why, names := range reasons {
		for name := range strings.FieldsSeq(names) {
			table[name] = why
		}
	}
	return table
}
