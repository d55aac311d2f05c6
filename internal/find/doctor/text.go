package doctor

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/find/report/render"
	"github.com/keytamer-dev/keytamer/internal/find/slowlog"
)

// namesShown is how many nodes or callers are named in a line. JSON has them all.
const namesShown = 3

// WriteText writes the report for people.
func (r *Report) WriteText(out io.Writer) error {
	var text strings.Builder
	title := r.Nodes[0]
	if len(r.Nodes) > 1 {
		title = fmt.Sprint(len(r.Nodes), " nodes")
	}
	fmt.Fprintf(&text, "%s\n\n", strings.TrimSpace(title+"  "+strings.Join(r.Servers, ", ")))
	for _, c := range r.Checks {
		fmt.Fprintf(&text, "%-7s  %-12s  %s\n", c.Status, c.Name, c.Finding)
		where := ""
		if len(c.Nodes) > 0 && len(c.Nodes) < len(r.Nodes) && c.Status != OK {
			where = "On " + some(c.Nodes) + "."
		}
		indented(&text, 23, where, c.Advice, c.Command)
	}
	var log slowlog.Kind
	for _, c := range r.Commands {
		if c.Log != log {
			log = c.Log
			title := map[slowlog.Kind]string{slowlog.Slow: "SLOW COMMANDS", slowlog.LargeRequest: "LARGE REQUESTS", slowlog.LargeReply: "LARGE REPLIES"}[log]
			fmt.Fprintf(&text, "\n%s\n%9s  %5s  %8s  %s\n", title, "WORST", "CALLS", "LATEST", "COMMAND AND KEY")
		}
		r.writeCommand(&text, c)
	}
	_, err := io.WriteString(out, text.String())
	return err
}

func (r *Report) writeCommand(text *strings.Builder, c Command) {
	worst, what := config.Size(c.WorstBytes).String(), c.Command
	if c.Log == slowlog.Slow {
		worst = fmt.Sprintf("%.1f ms", float64(c.WorstMicros)/1000)
	}
	if c.Key != nil {
		what += " " + *c.Key
	}
	if c.KeyCut {
		what += "…"
	}
	fmt.Fprintf(text, "%9s  %5d  %8s  %s\n", worst, c.Count, render.Span(max(0, int64(time.Since(c.Latest).Seconds())))+" ago", what)

	var callers []string
	for _, caller := range c.Callers {
		if caller.Host == "?" { // the address of the client that runs scripts
			caller.Host = "a script"
		}
		if caller.Name != "" {
			caller.Host += " (" + caller.Name + ")"
		}
		callers = append(callers, caller.Host)
	}
	from, key := "From "+some(callers), ""
	if len(r.Nodes) > 1 {
		from += ", worst on " + c.Node
	}
	switch now := c.Now; {
	case c.Split:
		key = "The key is split. "
	case now != nil && now.Big:
		key = "The key is a big " + now.Type + ": "
		if now.Elements.Known() && now.Type != "string" {
			key += config.Count(now.Elements).String() + " elements, "
		}
		if now.MemoryBytes.Known() {
			key += config.Size(now.MemoryBytes).String()
		}
		key = strings.TrimRight(key, ":, ") + ". "
	}
	indented(text, 28, from+".", strings.TrimSpace(key+c.Advice), c.Next)
}

func indented(text *strings.Builder, by int, lines ...string) {
	for _, line := range lines {
		if line != "" {
			fmt.Fprintf(text, "%*s%s\n", by, "", line)
		}
	}
}

func some(names []string) string {
	if len(names) > namesShown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:namesShown], ", "), len(names)-namesShown)
	}
	return list(names, "and")
}
