package chunk

import (
	"cmp"
	"context"
	"errors"
	"regexp"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/store/objstore"
)

// Form keeps a string in chunks, or in an object store. The contract of each method is in form.Marked.
var Form form.Marked = inChunks{}

type inChunks struct{ form.Defaults }

func (inChunks) String() string { return "chunked" }

func (inChunks) Takes(rule *config.Rule) bool { return rule.Chunk != nil }

func (inChunks) Open(host *form.Host, rule *config.Rule) error {
	_, err := objectsOf(host, rule)
	return err
}

func objectsOf(host *form.Host, rule *config.Rule) (objstore.Store, error) {
	if rule == nil || rule.Chunk == nil || rule.Chunk.Offload == nil {
		return nil, nil
	}
	return form.Store(host, rule.Chunk.Offload.Store, func(string) (objstore.Store, error) { return OpenObjects(rule.Chunk) })
}

// StoreFor returns the store for a string, with the object store that its rule names.
func StoreFor(conn upstream.Conn, rules []config.Rule, key string) (store Store, err error) {
	store.Conn = conn
	if rule := config.RuleFor(rules, key); rule != nil {
		store.Objects, err = OpenObjects(rule.Chunk)
	}
	return store, err
}

func storeFor(c *form.Client, key string) Store {
	objects, _ := objectsOf(c.Host, c.Rule(key)) // without it, a value that needs it fails with ErrNoObjects
	return Store{Conn: c.Conn, Objects: objects}
}

var chunked form.Route = form.Known{In: inChunks{}, As: "string"}

func remember(c *form.Client, key string, isChunked bool) {
	if !isChunked {
		c.Remember(key, nil)
	} else if c.Route(key) != chunked {
		c.Remember(key, chunked)
	}
}

func look(c *form.Client, key string) (Found, error) {
	found, err := Store{Conn: c.Conn}.Look(c.Ctx, key)
	if err == nil {
		remember(c, key, found.Manifest != nil)
	}
	return found, err
}

func (inChunks) Marks(start string) bool { return start == keyname.ManifestField }

func (inChunks) Look(c *form.Client, key string) (string, error) {
	found, err := look(c, key)
	return found.Type, err
}

func (inChunks) Describe(ctx context.Context, conn upstream.Conn, key string) (form.Description, error) {
	found, err := Store{Conn: conn}.Look(ctx, key)
	m := found.Manifest
	if m == nil {
		return form.Description{}, cmp.Or(err, form.ErrChanged)
	}
	d := form.Description{Form: form.Chunks, Type: "string", Elements: int64(m.Length), Parts: int64(m.Count()), ExpireAtMs: found.ExpireAt, Mark: m}
	if m.Kind == Object {
		d.Form, d.Parts = form.Object, 1
	}
	return d, nil
}

var markHead = regexp.MustCompile(`^\d+ [[:alnum:]]+ \d+ \d+ `)

func (inChunks) Check(_ context.Context, _ upstream.Conn, mark form.Mark) (form.Health, error) {
	_, err := Parse(mark.Key, mark.Text)
	return mark.Health("", Version, markHead, err), nil
}

func (inChunks) Remove(c *form.Client, key string, d form.Description) error {
	store := storeFor(c, key)
	if d.Form == form.Object && store.Objects == nil {
		return ErrNoObjects
	}
	return store.Replace(c.Ctx, d.Mark.(*Manifest), "UNLINK", key)
}

// RemoveMark also collects the key's listed generations, since those may be objects.
func (f inChunks) RemoveMark(c *form.Client, key string) error {
	if err := f.Defaults.RemoveMark(c, key); err != nil {
		return err
	}
	switch err := storeFor(c, key).Collect(c.Ctx, key); {
	case errors.Is(err, form.ErrBroken):
		return f.Defaults.RemoveMark(c, Generations(key))
	case errors.Is(err, ErrNoObjects): // the generation list keeps them for a gc that has the rule
		return nil
	default:
		return err
	}
}
