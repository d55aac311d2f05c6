// Package render writes a report as a table, JSON, JSON Lines, CSV or one HTML page.
package render

import (
	"bufio"
	"fmt"
	"io"

	"github.com/keytamer-dev/keytamer/internal/find/report"
)

// Formats lists what Options.Format may be.
var Formats = []string{"table", "json", "jsonl", "csv", "html"}

// Options say how a report is written.
type Options struct {
	Format string
	// Streamed says that the keys come through Writer.Row, in place of the report's top keys.
	// HTML cannot do that.
	Streamed bool
	// Brief makes a table of a report with big keys list only a few of the others.
	Brief bool
	// Width is the terminal's, which a table is fitted to. Zero leaves every column and name in.
	Width int
	// Colour allows ANSI colours in a table.
	Colour bool
}

// format is one way of writing. Its output remembers the first error, so writes need no checks.
type format interface {
	row(row *report.Row)
	finish(r *report.Report) error
}

// Writer writes one report. It writes nothing before the first call, and is not safe for concurrent use.
type Writer struct {
	out    *bufio.Writer
	format format
	// listsTop says that the format has only rows, and that Finish must give it the top keys.
	listsTop bool
}

// New returns a Writer for out.
func New(out io.Writer, opts Options) (*Writer, error) {
	w := &Writer{out: bufio.NewWriterSize(out, 64<<10)}
	switch {
	case opts.Format == "table":
		w.format = &terminal{out: w.out, Options: opts}
	case opts.Format == "json":
		w.format = &jsonObject{out: w.out, streamed: opts.Streamed}
	case opts.Format == "jsonl":
		w.format, w.listsTop = &jsonLines{out: w.out}, !opts.Streamed
	case opts.Format == "csv":
		w.format, w.listsTop = newSheet(w.out), !opts.Streamed
	case opts.Format == "html" && !opts.Streamed:
		w.format = page{w.out}
	case opts.Format == "html":
		return nil, fmt.Errorf("a page cannot list any number of keys; list up to %d with --top, or choose csv, jsonl, json or table", report.MaxTop)
	default:
		return nil, fmt.Errorf("there is no format %q", opts.Format)
	}
	return w, nil
}

// Row writes one key of a streamed report.
func (w *Writer) Row(row *report.Row) error {
	w.format.row(row)
	_, err := w.out.Write(nil) // returns the first error so far
	return err
}

// Finish writes the rest of the report.
func (w *Writer) Finish(r *report.Report) error {
	if w.listsTop {
		for _, row := range r.Top {
			w.format.row(row)
		}
	}
	if err := w.format.finish(r); err != nil {
		return err
	}
	return w.out.Flush()
}
