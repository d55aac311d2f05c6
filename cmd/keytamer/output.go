package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"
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
	encoder := jsonEncoder(a.out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

func jsonEncoder(out io.Writer) *json.Encoder {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	return encoder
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

// textTable lines up cells as scan's tables do. A key goes in the last column, where its length disturbs no other.
type textTable struct{ writer table.Writer }

// figures is the heading of a column of figures, which are set flush right.
type figures string

// newTable returns a table with headings, which are strings or figures. Without any it is a list of facts.
func newTable(headings ...any) textTable {
	writer := table.NewWriter()
	writer.SetStyle(table.Style{Box: table.BoxStyle{PaddingRight: "  "}})
	writer.SuppressTrailingSpaces()
	columns := make([]table.ColumnConfig, len(headings))
	for i, heading := range headings {
		columns[i] = table.ColumnConfig{Number: i + 1, Align: text.AlignLeft}
		if _, ok := heading.(figures); ok {
			columns[i].Align = text.AlignRight
		}
	}
	writer.SetColumnConfigs(columns)
	if len(headings) > 0 {
		writer.AppendRow(headings)
	}
	return textTable{writer}
}

func (t textTable) row(cells ...any) { t.writer.AppendRow(cells) }

// fact adds a row to a list of facts.
func (t textTable) fact(name, format string, args ...any) { t.row(name, fmt.Sprintf(format, args...)) }

func (t textTable) String() string { return t.writer.Render() }

// unknown stands in a table for a figure that is not known.
const unknown = "-"

func counted[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return config.Count(n).String() + " " + noun + "s"
}

func moment(t time.Time) string { return t.UTC().Format("2006-01-02 15:04 UTC") }
