package stored

import (
	"context"
	"errors"
	"regexp"
	"strconv"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/chunk"
	"github.com/keytamer-dev/keytamer/internal/form/segment"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// Mark is the text of an anchor or a manifest, whether or not it can be read. The zero value says that a key has none.
type Mark struct {
	Key, Text string
	manifest  bool
}

// ReadMark returns what marks a key as kept in parts. It needs no script.
func ReadMark(ctx context.Context, conn upstream.Conn, key, keyType string) (Mark, error) {
	call := upstream.Keyed("getrange", key, "0", "131071") // no sound anchor is as long
	if keyType == "hash" {
		call = upstream.Keyed("hget", key, keyname.ManifestField)
	} else if keyType != "string" {
		return Mark{}, nil
	}
	switch err := upstream.RunAll(ctx, conn, call); {
	case err != nil && !call.Reply.Is("WRONGTYPE"):
		return Mark{}, err
	case keyType == "hash" && call.Reply.Kind == resp.Bulk:
		return Mark{key, call.Reply.Str, true}, nil
	case strings.HasPrefix(call.Reply.Str, keyname.AnchorMagic):
		return Mark{key, call.Reply.Str, false}, nil
	}
	return Mark{}, nil
}

// Stands reports whether the key still has this mark.
func (m Mark) Stands(ctx context.Context, conn upstream.Conn) (bool, error) {
	keyType := "string"
	if m.manifest {
		keyType = "hash"
	}
	now, err := ReadMark(ctx, conn, m.Key, keyType)
	return now == m, err
}

// formatName starts every mark: the kind, unless that is buckets or chunks, and a version.
var formatName = regexp.MustCompile(`^([a-z]*)([1-9]\d{0,8})( |$)`)

// Later reports whether the mark is of a format that a later keytamer has written. That is no damage.
func (m Mark) Later() bool {
	name := formatName.FindStringSubmatch(strings.TrimPrefix(m.Text, keyname.AnchorMagic))
	if name == nil {
		return false
	}
	known := map[string]int{"": bucket.Version, "list": segment.Version}
	if m.manifest {
		known = map[string]int{"": chunk.Version}
	}
	version, _ := strconv.Atoi(name[2]) // the expression has checked it
	return version > known[name[1]]
}

// The scripts are stricter about the start of a mark than Go is, and turn every call away from one that does not fit.
var (
	bucketHead   = regexp.MustCompile(`^\d+ \d+ \d+ \d+ [01] [[:alnum:]]+ `)
	listHead     = regexp.MustCompile(`^list\d+ [[:alnum:]]+ \d+ \S+ \S+ \S+ \d+ `)
	manifestHead = regexp.MustCompile(`^\d+ [[:alnum:]]+ \d+ \d+ `)
)

// Damaged reports whether the mark is beyond reading, by this keytamer and by any later one.
func (m Mark) Damaged() bool {
	var err error
	head := bucketHead
	switch {
	case m == Mark{} || m.Later():
		return false
	case m.manifest:
		head = manifestHead
		_, err = chunk.Parse(m.Key, m.Text)
	case strings.HasPrefix(m.Text, keyname.ListMagic):
		head = listHead
		_, err = segment.Parse(m.Key, m.Text)
	default:
		_, err = bucket.ParseAnchor(m.Key, m.Text)
	}
	return err != nil || !head.MatchString(strings.TrimPrefix(m.Text, keyname.AnchorMagic))
}

// Broken reports whether err says that a key's parts are not as its mark has them.
func Broken(err error) bool { return errors.Is(err, bucket.CodeBroken) }

// Misleads reports whether the mark can be read, but its numbers say that a list has segments which it lacks.
// Damage can make those billions, and a regular delete would go through all their names.
func (m Mark) Misleads(ctx context.Context, conn upstream.Conn) (bool, error) {
	list, err := segment.Parse(m.Key, m.Text)
	const few = 10_000
	if m.manifest || list == nil || list.Segments() <= few {
		return false, err
	}
	for _, index := range []int64{list.Cut - list.Head, -1} {
		_, _, err := segment.Store{Conn: conn}.Do(ctx, list, segment.Step{Verb: "LINDEX", Indexes: []int64{index}})
		if Broken(err) {
			return true, nil
		} else if err != nil && !errors.Is(err, segment.ErrGone) {
			return false, err
		}
	}
	return false, nil
}

// Unlink removes the key, and has the generations collected that its ledger lists, since those may be objects.
// It comes after the key's other parts are gone, so that a killed delete can be run again.
func (m Mark) Unlink(ctx context.Context, conn upstream.Conn, rules []config.Rule) error {
	if err := upstream.RunAll(ctx, conn, upstream.Keyed("unlink", m.Key)); err != nil || !m.manifest {
		return err
	}
	store, err := ChunkStore(conn, rules, m.Key)
	if err == nil {
		err = store.Collect(ctx, m.Key)
	}
	switch {
	case Broken(err):
		return upstream.RunAll(ctx, conn, upstream.Keyed("unlink", chunk.Ledger(m.Key)))
	case errors.Is(err, chunk.ErrNoObjects): // the ledger keeps them for a gc that has the rule
		return nil
	}
	return err
}
