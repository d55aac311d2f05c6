package render

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/keytamer-dev/keytamer/internal/find"
	"github.com/keytamer-dev/keytamer/internal/find/framework"
	"github.com/keytamer-dev/keytamer/internal/find/report"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

var sheetHeader = []string{
	"db", "key", "type", "encoding", "elements", "memory_bytes", "estimated", "expired", "big", "uncertain", "expire_at_ms",
	"expiring_fields", "idle_seconds", "frequency", "file_bytes", "node", "slot", "owner", "buckets", "over", "next", "note",
	"what", "kind", "certainty", "cause", "cure", "preview", "loses",
}

// sheet writes one key a row, with an empty cell for what is unknown. A partial report
// ends with a row whose type is "partial".
type sheet struct {
	out     *csv.Writer
	cells   []string
	escaped []byte
}

func newSheet(out io.Writer) *sheet {
	s := &sheet{out: csv.NewWriter(out)}
	_ = s.out.Write(sheetHeader) // it is buffered, like the rows
	return s
}

func (s *sheet) row(row *report.Row) {
	number := func(n int64) string {
		if n == find.Unknown {
			return ""
		}
		return strconv.FormatInt(n, 10)
	}
	text := func(value string) string {
		if s.escaped = keyname.AppendEscaped(s.escaped[:0], value); len(s.escaped) > len(value) {
			value = string(s.escaped)
		}
		return Cell(value)
	}
	var expireAt, expiringFields, buckets string
	if row.ExpireAtMs != find.NoExpiry {
		expireAt = number(row.ExpireAtMs)
	}
	if row.Type == "hash" {
		expiringFields = number(row.ExpiringFields)
	}
	if row.Split != nil {
		buckets = strconv.Itoa(row.Split.Buckets)
	}
	s.cells = append(s.cells[:0],
		strconv.Itoa(row.DB), text(string(row.Name)), text(row.Type), text(row.Encoding), number(row.Elements), number(row.MemoryBytes),
		strconv.FormatBool(row.Estimated), strconv.FormatBool(row.Expired), strconv.FormatBool(row.Big), strconv.FormatBool(row.Uncertain),
		expireAt, expiringFields, number(row.IdleSeconds), number(row.Frequency), number(row.FileBytes),
		text(row.Node), number(int64(row.Slot)), text(row.Owner), buckets, linesCrossed(row), Cell(row.Next()), "")
	s.cells = appendFramework(s.cells, row.Framework())
	_ = s.out.Write(s.cells)
}

// appendFramework appends the cells from "what" on. A framework's own snippet is left out, as Cell would break it.
func appendFramework(cells []string, known *framework.Match) []string {
	if known == nil {
		return append(cells, "", "", "", "", "", "", "")
	}
	prose := func(text string) string { return Cell(strings.ReplaceAll(text, "; ", ", ")) }
	preview := cmp.Or(known.Keytamer, &framework.Step{})
	return append(cells, Cell(known.What), string(known.Kind), string(known.Certainty), prose(known.Cause), prose(known.Cure), Cell(preview.Command), prose(preview.Loses))
}

func (s *sheet) finish(r *report.Report) error {
	if !r.Complete {
		cells := make([]string, len(sheetHeader))
		cells[slices.Index(sheetHeader, "type")], cells[slices.Index(sheetHeader, "note")] = "partial", Cell(r.Partial)
		_ = s.out.Write(cells)
	}
	s.out.Flush()
	return s.out.Error()
}

// Cell makes an escaped name safe in a spreadsheet. A first character that would start a
// formula or be trimmed is written as \xNN, and so is every semicolon, at which spreadsheets
// in many countries begin a new cell. The result still reads back as the same name.
func Cell(escaped string) string {
	if first, size := utf8.DecodeRuneInString(escaped); strings.ContainsRune(`=+-@"' ＝＋－＠`, first) {
		var hex []byte
		for _, c := range []byte(escaped[:size]) {
			hex = fmt.Appendf(hex, `\x%02x`, c)
		}
		escaped = string(hex) + escaped[size:]
	}
	return strings.ReplaceAll(escaped, ";", `\x3b`)
}
