package main

import (
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/term"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/find/report/render"
)

// say prints a line of the result.
func (a *app) say(format string, args ...any) {
	a.progress.Clear()
	fmt.Fprintf(a.out, format+"\n", args...)
}

// note tells something on stderr, where it does not disturb a program that reads the result.
func (a *app) note(format string, args ...any) { a.progress.Printf("note: "+format, args...) }

// repeatNotes tells a result's notes on stderr, unless a table has shown them.
func (a *app) repeatNotes(format string, notes []string) {
	for i := 0; i < len(notes) && format != "table"; i++ {
		a.note("%s", notes[i])
	}
}

func (a *app) writeJSON(value any) error {
	a.progress.Clear()
	return render.Encoder(a.out, true).Encode(value)
}

// styleFor fits a format to the terminal, if out is one. Its height is 0 otherwise.
func styleFor(out io.Writer, format string) (style render.Options, height int) {
	style.Format = format
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		style.Width, height, _ = term.GetSize(int(file.Fd()))
		style.Colour = os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
	}
	return style, height
}

// unknown stands in a table for a figure that is not known.
const unknown = "-"

func counted[N int | int64](n N, noun string) string { return config.Count(n).Of(noun) }

func moment(t time.Time) string { return t.UTC().Format("2006-01-02 15:04 UTC") }
