package script

import (
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxKnownBytes bounds the texts that are remembered, each counted with entryBytes more.
	maxKnownBytes = 32 << 20
	entryBytes    = 8 << 10
	// tellEvery is how long a script that has told of its keys is not asked to again.
	tellEvery = time.Minute
)

// Script is an application's script. It is safe for concurrent use.
type Script struct {
	*Reach
	Digest string
	// Text is empty if it is not known or could not be read, and then the script cannot be wrapped.
	Text string
	// Halted says that it has been stopped halfway once.
	Halted atomic.Bool
	// Loaded says that the server has been sent its own text.
	Loaded atomic.Bool
	// Shared says that its text has been left in Redis for other doors.
	Shared atomic.Bool

	source  string // as it was learned
	toldAt  atomic.Int64
	wrapped atomic.Pointer[Wrapped]
}

// Wrapped is a script as a Watcher has wrapped it.
type Wrapped struct {
	Text, Digest string
	by           *Watcher
}

// WrappedBy returns the script's stand-in.
func (s *Script) WrappedBy(w *Watcher) *Wrapped {
	wrapped := s.wrapped.Load()
	if wrapped == nil || wrapped.by != w {
		text := w.Wrap(s.Text)
		wrapped = &Wrapped{text, Digest(text), w}
		s.wrapped.Store(wrapped)
	}
	return wrapped
}

// ShouldTell reports whether a call is to tell of the keys that it reaches. Under setresp, booleans would not survive that.
func (s *Script) ShouldTell() bool {
	return time.Since(time.Unix(s.toldAt.Load(), 0)) > tellEvery && !strings.Contains(s.Text, "setresp")
}

// HasTold takes note that a call has.
func (s *Script) HasTold() { s.toldAt.Store(time.Now().Unix()) }

// Known holds the scripts that applications have sent lately. The zero value is ready, and safe for concurrent use.
type Known struct {
	mu       sync.RWMutex
	byDigest map[string]*Script
	byText   map[string]*Script
	bytes    int
}

// ByDigest returns a script whose text has been seen, or nil.
func (k *Known) ByDigest(digest string) *Script {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return k.byDigest[strings.ToLower(digest)]
}

// Learn returns the script with this text.
func (k *Known) Learn(text string) *Script {
	k.mu.RLock()
	s := k.byText[text]
	k.mu.RUnlock()
	if s != nil {
		return s
	}
	reach, readable := OfScript(text)
	s = &Script{Reach: reach, Digest: Digest(text)}
	if len(text) > MaxText {
		return s
	}
	s.source = strings.Clone(text)
	if readable {
		s.Text = s.source
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.byText == nil {
		k.byText, k.byDigest = map[string]*Script{}, map[string]*Script{}
	}
	k.remove(k.byText[text])
	for _, victim := range k.byText {
		if k.bytes < maxKnownBytes {
			break
		}
		k.remove(victim)
	}
	k.byText[s.source], k.byDigest[s.Digest], k.bytes = s, s, k.bytes+s.size()
	return s
}

// size counts the text twice, for its stand-in.
func (s *Script) size() int { return 2*len(s.source) + entryBytes }

func (k *Known) remove(s *Script) {
	if s != nil {
		delete(k.byText, s.source)
		delete(k.byDigest, s.Digest)
		k.bytes -= s.size()
	}
}

// Forget drops every script, as the server does on SCRIPT FLUSH.
func (k *Known) Forget() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.byText, k.byDigest, k.bytes = nil, nil, 0
}
