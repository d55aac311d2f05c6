// Package progress shows how far long work has come: as a bar on a terminal,
// and as an occasional plain line anywhere else.
package progress

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/mattn/go-runewidth"
	"golang.org/x/term"

	"github.com/keytamer-dev/keytamer/internal/config"
)

const (
	barWidth      = 24
	terminalEvery = 100 * time.Millisecond
	// A log gets a line every logEvery at first, and more rarely as the work goes on.
	logEvery, logAtLeastEvery = 5 * time.Second, time.Minute
)

// State is how far one piece of work has come.
type State struct {
	Label string
	Done  int64
	Total int64  // 0 if unknown
	Bytes bool   // whether Done and Total are bytes
	Note  string // such as why the work is paused
}

// Printer writes progress and messages to one stream without mixing them up.
// It is safe for concurrent use, and a nil Printer prints nothing.
type Printer struct {
	out  io.Writer
	file *os.File // nil unless out is a terminal

	born time.Time

	mu      sync.Mutex
	pace    pace
	printed time.Time
	noted   bool // whether the state last shown had a note
	barUp   bool
}

// pace measures how fast one piece of work goes. It leaves out pauses, and what was done before it looked.
type pace struct {
	last   State
	seen   time.Time
	done   int64
	worked time.Duration
}

func (p *pace) add(state State, now time.Time) {
	switch {
	case state.Label != p.last.Label || state.Done < p.last.Done:
		p.done, p.worked = 0, 0
	case state.Note == "" || state.Done > p.last.Done:
		p.done, p.worked = p.done+state.Done-p.last.Done, p.worked+now.Sub(p.seen)
	}
	p.last, p.seen = state, now
}

// left returns the time that the work still needs, or 0 if that cannot be told.
func (p *pace) left() time.Duration {
	if p.worked < time.Second || p.done == 0 {
		return 0
	}
	return time.Duration(float64(p.worked) * float64(p.last.Total-p.last.Done) / float64(p.done)).Round(time.Second)
}

// New returns a Printer for out, which is normally stderr.
func New(out io.Writer) *Printer {
	p := &Printer{out: out, born: time.Now(), printed: time.Now()}
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		p.file = file
	}
	return p
}

// Update shows state unless something was shown just now, so it may be called often.
// Work that ends quickly shows nothing.
func (p *Printer) Update(state State) {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	now, every := time.Now(), logEvery
	p.pace.add(state, now)
	if p.file != nil {
		every = terminalEvery
	} else if p.noted == (state.Note != "") {
		every = min(max(logEvery, now.Sub(p.born)/20), logAtLeastEvery)
	}
	if now.Sub(p.printed) < every {
		return
	}
	p.printed, p.noted = now, state.Note != ""
	line := state.line(p.pace.left())
	if p.file == nil {
		fmt.Fprintln(p.out, line)
		return
	}
	if width, _, err := term.GetSize(int(p.file.Fd())); err == nil && width > 1 {
		line = runewidth.Truncate(line, width-1, "…")
	}
	fmt.Fprint(p.out, "\r", line, "\x1b[K")
	p.barUp = true
}

func (s State) line(left time.Duration) string {
	amount := func(n int64) fmt.Stringer {
		if s.Bytes {
			return config.Size(n)
		}
		return config.Count(n)
	}
	line := fmt.Sprintf("%s  %s", s.Label, amount(s.Done))
	if s.Total > 0 {
		share := min(1, float64(s.Done)/float64(s.Total))
		filled := int(share * barWidth)
		line = fmt.Sprintf("%s  [%s%s] %3.0f%%  %s of %s", s.Label,
			strings.Repeat("#", filled), strings.Repeat(".", barWidth-filled), 100*share, amount(s.Done), amount(s.Total))
		if left > 0 && s.Note == "" {
			line += fmt.Sprintf("  %s left", left)
		}
	}
	return strings.TrimSpace(line + "  " + s.Note)
}

// Printf writes a line that stays, in place of the bar.
func (p *Printer) Printf(format string, args ...any) {
	p.write(fmt.Sprintf(format+"\n", args...))
}

// Clear removes the bar. Call it before writing results to the same terminal.
func (p *Printer) Clear() { p.write("") }

func (p *Printer) write(text string) {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.barUp {
		text, p.barUp = "\r\x1b[K"+text, false
	}
	fmt.Fprint(p.out, text)
}
