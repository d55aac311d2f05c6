// Package table lines up text in columns, by its width on a terminal.
//
// A name belongs in the last column. There its length disturbs no other column, and it can be shortened.
package table

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/mattn/go-runewidth"
)

// Gap is what stands between two columns.
const Gap = "  "

const (
	barCells  = 10
	nameCells = 26 // spare columns are dropped until a name has this much room
)

// Column describes one column.
type Column struct {
	Title  string
	Figure bool // aligned right
	Bar    bool // followed by a bar for the row's share
	// Least is the least width, by which the columns of several tables line up.
	Least int
	// Spare is 0 for a column that must stay. A narrow terminal drops the highest first.
	Spare int
}

// Figures is the title of a column of figures, for New.
type Figures string

// Table is rows of printable text, each with a cell in every column.
// The zero value is a table without a heading, such as a list of facts.
type Table struct {
	Columns []Column
	Rows    [][]string
	// Shares has a number from 0 to 1 for each row, if a column has a Bar.
	Shares []float64
}

// New returns a table with titles, which are strings or Figures.
func New(titles ...any) *Table {
	t := &Table{}
	for _, title := range titles {
		_, figure := title.(Figures)
		t.Columns = append(t.Columns, Column{Title: fmt.Sprint(title), Figure: figure})
	}
	return t
}

// Row adds a row.
func (t *Table) Row(cells ...any) {
	row := make([]string, len(cells))
	for i, cell := range cells {
		row[i] = fmt.Sprint(cell)
	}
	t.Rows = append(t.Rows, row)
}

// Fact adds a row of a name and a formatted text.
func (t *Table) Fact(name, format string, args ...any) { t.Row(name, fmt.Sprintf(format, args...)) }

// String returns the whole table, without a final newline.
func (t *Table) String() string { return strings.Join(t.Lines(0), "\n") }

// Lines returns the heading in upper case, if there are Columns, and then a line for each row.
// They are fitted to a terminal's width. A width of 0 leaves every column and name in.
func (t *Table) Lines(width int) (lines []string) {
	columns, rows, shares := t.Columns, t.Rows, t.Shares
	if len(columns) > 0 {
		var heading []string
		for _, c := range columns {
			heading = append(heading, strings.ToUpper(c.Title))
		}
		rows, shares = slices.Concat([][]string{heading}, rows), slices.Concat([]float64{0}, shares)
	} else if len(rows) > 0 {
		columns = make([]Column, len(rows[0]))
	}
	widths := fit(columns, rows, width)
	for r, row := range rows {
		var cells []string
		for i, c := range columns {
			cell := row[i]
			switch {
			case widths[i] == 0:
			case i == len(columns)-1:
				cells = append(cells, Shorten(cell, widths[i]))
			case c.Bar:
				cells = append(cells, runewidth.FillLeft(cell, widths[i])+" "+bar(shares[r]))
			case c.Figure:
				cells = append(cells, runewidth.FillLeft(cell, widths[i]))
			default:
				cells = append(cells, runewidth.FillRight(cell, widths[i]))
			}
		}
		lines = append(lines, strings.TrimRight(strings.Join(cells, Gap), " "))
	}
	return lines
}

// fit returns each column's width, which is 0 for those that have no room.
func fit(columns []Column, rows [][]string, width int) []int {
	widths, last := make([]int, len(columns)), len(columns)-1
	room, highest := width, 0
	for i, c := range columns {
		widths[i], highest = c.Least, max(highest, c.Spare)
		for _, row := range rows {
			widths[i] = max(widths[i], runewidth.StringWidth(row[i]))
		}
		if c.Bar {
			room -= barCells + 1
		}
		if i < last {
			room -= widths[i] + len(Gap)
		}
	}
	if width == 0 || last < 0 {
		return widths
	}
	for spare := highest; spare > 0; spare-- {
		for i, c := range columns {
			if c.Spare == spare && room < min(widths[last], nameCells) {
				room, widths[i] = room+widths[i]+len(Gap), 0
			}
		}
	}
	widths[last] = max(room, nameCells/2)
	return widths
}

func bar(share float64) string {
	eighths := int(math.Round(min(share, 1) * barCells * 8))
	cells := slices.Repeat([]rune{'█'}, eighths/8)
	if part := eighths % 8; part > 0 {
		cells = append(cells, []rune("▏▎▍▌▋▊▉")[part-1])
	}
	return string(cells) + strings.Repeat(" ", barCells-len(cells))
}

// Shorten cuts the middle out of a text that is wider than width: names differ at their ends.
func Shorten(text string, width int) string {
	full := runewidth.StringWidth(text)
	if full <= width {
		return text
	}
	tail := width / 3
	return runewidth.Truncate(text, width-tail, "…") + runewidth.TruncateLeft(text, full-tail, "")
}
