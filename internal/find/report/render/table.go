package render

import (
	"bufio"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/mattn/go-runewidth"

	"github.com/keytamer-dev/keytamer/internal/find/report"
)

const (
	groupsInTable = 20
	briefKeys     = 5
	barCells      = 10
	nameCells     = 26 // spare columns give way until a name has this much room
	gap           = "  "

	bold, faint, red, cyan = "1", "2", "1;31", "36"
)

// table writes for a terminal. Names come last in a line, so that figures line up
// whatever the names hold. A name may be shortened, but a command never is.
type table struct {
	Options
	out     *bufio.Writer
	started bool
}

func (t *table) row(row *report.Row) {
	const layout = "%9s  %11s  %-6s  %7s  %2v  %-3s  %s\n"
	if !t.started {
		fmt.Fprintf(t.out, layout, "MEMORY", "LENGTH", "TYPE", "TTL", "DB", "BIG", "KEY")
		t.started = true
	}
	big := "no"
	if row.Big {
		big = "yes"
	}
	fmt.Fprintf(t.out, layout, memory(row), elements(row), typeOf(row), ttl(row), row.DB, big, name(row))
}

func (t *table) finish(r *report.Report) error {
	if t.started {
		fmt.Fprintln(t.out)
	}
	title, detail := sources(r)
	fmt.Fprintln(t.out, strings.TrimSpace(t.paint(bold, title)+gap+detail))
	t.partial(r)
	t.facts(r)

	sections := []section{findingsSection(r)}
	if !t.Streamed {
		others := otherKeysSection(r)
		if t.Brief && r.BigKeys > 0 && len(others.Lines) > briefKeys {
			others.Lines, others.Footer = others.Lines[:briefKeys], append(others.Footer, "… --top N lists more.")
		}
		sections = append(sections, others)
	}
	sections = slices.Concat(sections, []section{patternsSection(r, groupsInTable)}, totalsSections(r, groupsInTable),
		[]section{rangesSection(r, "Sizes", "Memory of a key", r.Sizes), rangesSection(r, "TTLs", "Time to live", r.TTLs)}, skewSections(r))
	for _, s := range sections {
		t.section(s)
	}
	t.notes(r.Notes)
	// The head has scrolled away by now.
	if t.Width > 0 && r.BigKeys > 0 {
		fmt.Fprintln(t.out)
		t.wrap(red, "", fmt.Sprintf("%s, led by %s. BIG KEYS above says what to run next.", plural(r.BigKeys, "big key"), shorten(name(r.Findings[0]), t.Width/2)))
	}
	if r.KeysTotal > 0 {
		t.partial(r)
	}
	return nil
}

func (t *table) notes(notes []string) {
	if len(notes) > 0 {
		fmt.Fprintln(t.out, "\n"+t.paint(bold, "NOTES"))
	}
	for _, note := range notes {
		t.wrap("", "- ", note)
	}
}

func (t *table) paint(style, text string) string {
	if !t.Colour || style == "" {
		return text
	}
	return "\x1b[" + style + "m" + text + "\x1b[0m"
}

func (t *table) partial(r *report.Report) {
	if !r.Complete {
		fmt.Fprintln(t.out)
		t.wrap(red, "!! ", r.Partial)
	}
}

func (t *table) facts(r *report.Report) {
	all, width := facts(r), 0
	for _, f := range all {
		width = max(width, runewidth.StringWidth(f.Value))
	}
	fmt.Fprintln(t.out)
	for _, f := range all {
		style := bold
		if f.Alert {
			style = red
		}
		fmt.Fprintln(t.out, strings.TrimSpace(fmt.Sprintf("%-8s  %s  %s", f.Label, t.paint(style, runewidth.FillLeft(f.Value, width)), f.Detail)))
	}
}

// wrap writes text after a prefix, in lines that fit and are indented as far.
func (t *table) wrap(style, prefix, text string) {
	current, empty := prefix, true
	for word := range strings.SplitSeq(text, " ") {
		switch {
		case empty:
			current += word
		case t.Width > 0 && runewidth.StringWidth(current+" "+word) > t.Width:
			fmt.Fprintln(t.out, t.paint(style, current))
			current = strings.Repeat(" ", len(prefix)) + word
		default:
			current += " " + word
		}
		empty = false
	}
	fmt.Fprintln(t.out, t.paint(style, current))
}

func (t *table) section(s section) {
	if len(s.Lines) == 0 {
		return
	}
	fmt.Fprintln(t.out, "\n"+t.paint(bold, strings.ToUpper(s.Title)))
	if s.Intro != "" {
		t.wrap("", "", s.Intro)
	}
	heading := line{}
	for _, c := range s.Columns {
		heading.Cells = append(heading.Cells, strings.ToUpper(c.Title))
	}
	widths := t.fit(s)
	fmt.Fprintln(t.out, t.paint(faint, t.line(s, widths, heading)))
	for _, l := range s.Lines {
		fmt.Fprintln(t.out, t.line(s, widths, l))
		if l.Remark != "" {
			t.wrap(faint, "    ", l.Remark)
		}
		if l.Command != "" {
			fmt.Fprintln(t.out, "    "+t.paint(cyan, l.Command))
		}
	}
	for _, footer := range s.Footer {
		t.wrap("", "", footer)
	}
}

// fit returns each column's width, which is 0 for those that have no room.
func (t *table) fit(s section) []int {
	widths, last := make([]int, len(s.Columns)), len(s.Columns)-1
	room := t.Width
	for i, c := range s.Columns {
		widths[i] = len(c.Title)
		if c.Title == "Keys" || c.Title == "No TTL" {
			widths[i] = len("9,999,999") // so that the sections line up
		}
		for _, l := range s.Lines {
			widths[i] = max(widths[i], runewidth.StringWidth(l.Cells[i]))
		}
		if i == 0 {
			widths[i] = max(widths[i], len("1023 KB"))
		}
		if c.Bar {
			room -= barCells + 1
		}
		if i < last {
			room -= widths[i] + len(gap)
		}
	}
	if t.Width == 0 {
		return widths
	}
	for spare := 7; spare > 0; spare-- {
		for i, c := range s.Columns {
			if c.spare == spare && room < min(widths[last], nameCells) {
				room, widths[i] = room+widths[i]+len(gap), 0
			}
		}
	}
	widths[last] = max(room, nameCells/2)
	return widths
}

func (t *table) line(s section, widths []int, l line) string {
	var cells []string
	for i, c := range s.Columns {
		cell := l.Cells[i]
		switch {
		case widths[i] == 0:
		case i == len(s.Columns)-1:
			cells = append(cells, shorten(cell, widths[i]))
		case c.Bar:
			cells = append(cells, runewidth.FillLeft(cell, widths[i])+" "+bar(l.Share))
		case c.Figure:
			cells = append(cells, runewidth.FillLeft(cell, widths[i]))
		default:
			cells = append(cells, runewidth.FillRight(cell, widths[i]))
		}
	}
	return strings.Join(cells, gap)
}

func bar(share float64) string {
	eighths := int(math.Round(min(share, 1) * barCells * 8))
	cells := slices.Repeat([]rune{'█'}, eighths/8)
	if part := eighths % 8; part > 0 {
		cells = append(cells, []rune("▏▎▍▌▋▊▉")[part-1])
	}
	return string(cells) + strings.Repeat(" ", barCells-len(cells))
}

// shorten cuts the middle out of a text that is wider than width: names differ at their ends.
func shorten(text string, width int) string {
	full := runewidth.StringWidth(text)
	if full <= width {
		return text
	}
	tail := width / 3
	return runewidth.Truncate(text, width-tail, "…") + runewidth.TruncateLeft(text, full-tail, "")
}
