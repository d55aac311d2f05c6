package render

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"

	"github.com/keytamer-dev/keytamer/internal/find/report"
)

// Encoder returns an encoder that leaves <, > and & in names as they are. Unless it indents, each value takes one line.
func Encoder(out io.Writer, indent bool) *json.Encoder {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	if indent {
		encoder.SetIndent("", "  ")
	}
	return encoder
}

// jsonObject writes the report as one object. Streamed keys open it, as its "top".
type jsonObject struct {
	out      *bufio.Writer
	streamed bool
	started  bool
	line     []byte
}

const openTop = "{\n  \"top\": ["

func (j *jsonObject) row(row *report.Row) {
	before := ","
	if !j.started {
		before, j.started = openTop, true
	}
	j.line = row.AppendJSON(append(append(j.line[:0], before...), "\n    "...))
	_, _ = j.out.Write(j.line)
}

func (j *jsonObject) finish(r *report.Report) error {
	rest := *r
	if j.streamed {
		rest.Top = nil
	}
	var text bytes.Buffer
	if err := Encoder(&text, true).Encode(rest); err != nil {
		return err
	}
	if j.streamed {
		if !j.started {
			_, _ = j.out.WriteString(openTop)
		}
		_, _ = j.out.WriteString("\n  ],")
		text.Next(len("{"))
	}
	_, err := text.WriteTo(j.out)
	return err
}

// jsonLines writes one key a line. A partial report ends with a line that says so.
type jsonLines struct {
	out  *bufio.Writer
	line []byte
}

func (j *jsonLines) row(row *report.Row) {
	j.line = append(row.AppendJSON(j.line[:0]), '\n')
	_, _ = j.out.Write(j.line)
}

func (j *jsonLines) finish(r *report.Report) error {
	if r.Complete {
		return nil
	}
	return json.NewEncoder(j.out).Encode(struct {
		Complete bool     `json:"complete"`
		Partial  string   `json:"partial"`
		Coverage *float64 `json:"coverage,omitempty"`
	}{false, r.Partial, r.Coverage})
}
