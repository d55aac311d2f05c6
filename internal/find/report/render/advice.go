package render

import (
	"fmt"
	"slices"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/find/framework"
	"github.com/keytamer-dev/keytamer/internal/find/report"
	"github.com/keytamer-dev/keytamer/internal/show/table"
)

const urlHint = "A dump does not name its server. For these commands, set URL=redis://HOST:PORT"

// advice is what to do about a key or a pattern. Its texts are printable.
type advice struct {
	Name  string
	About string
	Steps []framework.Step
}

// adviceSection is a titled list of advice, which the terminal and the page each show in their way.
type adviceSection struct {
	Title, Intro string
	Items        []advice
}

// frameworksSection advises on the largest finding of each kind that the table knows, since the others would read the same.
func frameworksSection(r *report.Report) adviceSection {
	s := adviceSection{Title: "What they are, and what cures them"}
	type likeness struct {
		id        string
		certainty framework.Certainty
	}
	var firsts []*report.Row
	alike := map[likeness]int{}
	for _, row := range r.Findings {
		known := row.Framework()
		if known == nil {
			continue
		}
		like := likeness{known.ID, known.Certainty}
		if alike[like] == 0 {
			firsts = append(firsts, row)
		}
		alike[like]++
	}
	for _, row := range firsts {
		known := row.Framework()
		a := advice{Name: name(row), About: known.Headline() + " " + known.Cause, Steps: known.Steps()}
		if others := alike[likeness{known.ID, known.Certainty}] - 1; others > 0 {
			a.Steps = append(a.Steps, framework.Step{Text: fmt.Sprintf("The list has %s more like it. keytamer inspect gives the commands for each.", count(others))})
		}
		s.Items = append(s.Items, a)
	}
	return s
}

func lastingSection(r *report.Report) adviceSection {
	s := adviceSection{Title: "Many small keys without a TTL"}
	if slices.ContainsFunc(r.PatternFindings, report.PatternFinding.NeedsURL) {
		s.Intro = urlHint
	}
	for _, f := range r.PatternFindings {
		about := []string{f.Summary()}
		if f.Framework != nil {
			about = append(about, f.Framework.Headline(), f.Framework.Cause)
		}
		s.Items = append(s.Items, advice{Name: f.Pattern, About: strings.Join(about, " "), Steps: f.Advice})
	}
	return s
}

func (t *terminal) advice(s adviceSection) {
	if len(s.Items) == 0 {
		return
	}
	fmt.Fprintln(t.out, "\n"+t.paint(bold, strings.ToUpper(s.Title)))
	if s.Intro != "" {
		t.wrap("", "", s.Intro)
	}
	for i, a := range s.Items {
		if i > 0 {
			fmt.Fprintln(t.out)
		}
		if t.Width > 0 {
			a.Name = table.Shorten(a.Name, t.Width)
		}
		fmt.Fprintln(t.out, t.paint(bold, a.Name))
		t.wrap("", "  ", a.About)
		for _, step := range a.Steps {
			t.wrap("", "  - ", step.Words())
			if step.Command != "" {
				fmt.Fprintln(t.out, "      "+t.paint(cyan, step.Command))
			}
		}
	}
}
