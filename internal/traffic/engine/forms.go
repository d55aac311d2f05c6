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

func formOf(rule *config.Rule) form { return formOfType(rule.Type) }

func formOfType(keyType string) form {
	switch keyType {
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

// lookAt reads what stands at a key, in whichever form. The type is empty if it is stored in parts.
func (s *session) lookAt(key string) (keyType string, err error) {
	expected := inBuckets
	if rule := s.ruleFor(key); rule != nil {
		expected = formOf(rule)
	}
	keyType, err = s.lookAs(key, expected)
	if keyType != "string" && keyType != "hash" && keyType != "list" { // which is how another form looks
		return keyType, err
	}
	switch parted, err := s.discover([]string{key}); {
	case err != nil || s.partedType(key) != "":
		return "", err
	case len(parted) > 0: // it has just gone
		return s.lookAs(key, expected)
	}
	return keyType, nil
}

// lookAs is lookAt for one form. It forgets that the key was in another.
func (s *session) lookAs(key string, f form) (keyType string, err error) {
	switch f {
	case inBuckets:
		_, keyType, err = s.look(key)
	case inChunks:
		var found chunk.Found
		found, err = s.lookAtString(key)
		keyType = found.Type
	case inSegments:
		var a *segment.Anchor
		if a, keyType, err = s.lists().Look(s.ctx, strings.Clone(key)); err == nil {
			s.forms.set(key, a, a != nil)
		}
	}
	if err == nil && f == inBuckets {
		s.forms.set(key, nil, false)
	} else if err == nil {
		s.routes.set(key, nil)
	}
	return keyType, err
}

// findParts sets what is known of the keys of a request. It drops a rule that was made up for a key which is ordinary by now.
func (s *session) findParts(r *request) {
	s.matchParts(r)
	if r.madeUp && !r.parted {
		s.reclassify(r)
	}
}

func (s *session) matchParts(r *request) {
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
