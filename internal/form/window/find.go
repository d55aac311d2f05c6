package window

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// ErrNoWindows says that a name has no windows.
var ErrNoWindows = errors.New("it has no windows")

// Find returns the windows that Redis has of a name. Their layout lacks what only the application
// knows: it keeps them forever, and has just the name of its zone.
func Find(ctx context.Context, conn upstream.Conn, name string) (w Windows, err error) {
	w = Windows{Layout{Name: name, Keep: Forever}, conn}
	reply, err := upstream.Ask(ctx, conn, upstream.Keyed("zrangebyscore", w.Index(), "-inf", "-inf", "limit", 0, 1))
	if err != nil {
		return w, err
	}
	signature := strings.Join(reply.Strings(), "")
	parts := strings.SplitN(signature, " ", 4)
	if len(parts) != 4 || !slices.Contains([]Kind{Feed, Timeline, Board}, Kind(parts[1])) {
		return w, ErrNoWindows
	}
	if parts[0] != strconv.Itoa(Version) {
		return w, fmt.Errorf("its windows are kept as %.80q, and this keytamer reads format %d; upgrade it", signature, Version)
	}
	w.Kind = Kind(parts[1])
	if parts[2] == "ids" {
		w.IDs, err = strconv.ParseInt(parts[3], 10, 64)
	} else {
		w.Period, w.Zone = Period(parts[2]), time.FixedZone(parts[3], 0)
	}
	return w, err
}

// labels returns those of all windows, oldest first.
func (w Windows) labels(ctx context.Context) (labels []string, err error) {
	for after := "(-inf"; ; {
		call := upstream.Keyed("zrangebyscore", w.Index(), after, "+inf", "withscores", "limit", "0", "256")
		if err := upstream.RunAll(ctx, w.Conn, call); err != nil || len(call.Reply.Elems) == 0 {
			return labels, err
		}
		for pair := range slices.Chunk(call.Reply.Strings(), 2) {
			labels, after = append(labels, pair[0]), "("+pair[1]
		}
	}
}

// Parts returns the names of the keys that may hold elements, but for the original.
func (w Windows) Parts(ctx context.Context) (keys []string, err error) {
	labels, err := w.labels(ctx)
	for _, label := range labels {
		keys = append(keys, w.Key(label))
	}
	if w.Kind == Board {
		keys = append(keys, w.pending())
	}
	return keys, err
}
