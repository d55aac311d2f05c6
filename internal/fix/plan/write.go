package plan

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/show/table"
)

// Text returns the sheet for a terminal.
func (s *Sheet) Text() string {
	var out strings.Builder
	fmt.Fprintf(&out, "Plan for %s\n", s.subject)
	for _, section := range s.sections {
		fmt.Fprintln(&out)
		rows := table.Table{Rows: section.rows}
		for _, title := range section.header {
			rows.Columns = append(rows.Columns, table.Column{Title: title})
		}
		if len(section.rows) > 0 {
			fmt.Fprintln(&out, &rows)
		} else {
			fmt.Fprintln(&out, strings.ToUpper(section.title))
		}
		for _, item := range section.items {
			fmt.Fprintln(&out, "-", item)
		}
		for i, action := range section.actions {
			fmt.Fprintf(&out, "%d. %s\n", i+1, action.Words())
			if action.Command != "" {
				fmt.Fprintf(&out, "       %s\n", action.Command)
			}
		}
	}
	if len(s.next) > 0 {
		fmt.Fprintf(&out, "\nNEXT\n    %s\n", strings.Join(s.next, "\n    "))
	}
	return out.String()
}

const signOff = `
## Sign-off

- [ ] The answers under "Use" also hold for jobs that run rarely.
- [ ] Every client goes through keytamer's hook or proxy, with ` + "`mode: enforce`" + `.
- [ ] Every primary and replica has the room, and an eviction policy of ` + "`noeviction` or `volatile-*`" + `.
- [ ] Whoever is on call knows ` + "`keytamer split rollback`" + `, which works until cleanup.
`

// Markdown returns the sheet for a review. No key name in it can be taken for markup.
func (s *Sheet) Markdown() string {
	var out strings.Builder
	line := func(cells []string) { fmt.Fprintf(&out, "| %s |\n", strings.Join(cells, " | ")) }
	fmt.Fprintf(&out, "# Plan for %s\n", codeSpan(s.subject))
	for _, section := range s.sections {
		fmt.Fprintf(&out, "\n## %s\n\n", cmp.Or(section.title, "Summary"))
		if len(section.rows) > 0 {
			header := section.header
			if header == nil {
				header = []string{"Item", "Plan"}
			}
			line(header)
			line(slices.Repeat([]string{"---"}, len(header)))
		}
		for _, row := range section.rows {
			cells := make([]string, len(row))
			for i, cell := range row {
				cells[i] = prose(cell)
				if section.named && i == len(row)-1 {
					cells[i] = codeSpan(cell)
				}
			}
			line(cells)
		}
		for _, item := range section.items {
			if section.title == obstacleTitle { // it has key names in its sentences
				fmt.Fprintf(&out, "    %s\n", item)
			} else {
				fmt.Fprintf(&out, "- %s\n", prose(item))
			}
		}
		for i, action := range section.actions {
			fmt.Fprintf(&out, "%d. %s\n", i+1, prose(action.Words()))
			if action.Command != "" {
				fmt.Fprintf(&out, "\n       %s\n\n", action.Command)
			}
		}
	}
	if s.moves {
		out.WriteString(signOff)
	}
	if len(s.next) > 0 {
		fmt.Fprintf(&out, "\n## Next\n\n    %s\n", strings.Join(s.next, "\n    "))
	}
	return out.String()
}

var (
	markup = regexp.MustCompile("[\\\\`*_\\[\\]<>|&~$]")
	// unspannable is what would end a code span or its cell, or be trimmed from it.
	unspannable = regexp.MustCompile("[`|]|^ | $")
)

func prose(text string) string { return markup.ReplaceAllString(text, `\$0`) }

// codeSpan returns an escaped name as code, still in a form that keytamer reads back.
func codeSpan(name string) string {
	if name == "" {
		return "(the empty name)"
	}
	return "`" + unspannable.ReplaceAllStringFunc(name, func(c string) string { return fmt.Sprintf(`\x%02x`, c) }) + "`"
}
