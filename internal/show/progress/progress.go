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
	logEvery      = 5 * time.Second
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

	mu      sync.Mutex
	label   string
	began   time.Time
	printed time.Time
	barUp   bool
}

// New returns a Printer for out, which is normally stderr.
func New(out io.Writer) *Printer {
	p := &Printer{out: out, printed: time.Now()}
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
	if state.Label != p.label {
		p.label, p.began = state.Label, now
	}
	if p.file != nil {
		every = terminalEvery
	}
	if now.Sub(p.printed) < every {
		return
	}
	p.printed = now
	line := state.line(now.Sub(p.began))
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

func (s State) line(elapsed time.Duration) string {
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
		if elapsed > time.Second && share > 0 && share < 1 && s.Note == "" {
			line += fmt.Sprintf("  %s left", time.Duration(float64(elapsed)*(1-share)/share).Round(time.Second))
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
