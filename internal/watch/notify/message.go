// Package notify delivers alerts and digests to webhooks, Alertmanager and chat services.
// It keeps to each service's limits; what to send, and when to try again, is up to its caller.
package notify

import (
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// Status says what a message is.
type Status string

// The kinds of message.
const (
	Firing   Status = "firing"
	Resolved Status = "resolved"
	Digest   Status = "digest"
)

// Message is a group of alerts that fire or are resolved, or a digest. It survives a round trip through JSON.
type Message struct {
	// ID is the same in every attempt to deliver the message, so that a receiver can drop repeats.
	ID     string `json:"id"`
	Status Status `json:"status"`
	// Title heads the message. Alertmanager has no use for it.
	Title string `json:"title"`
	// Link is the dashboard's address, or empty.
	Link string `json:"link,omitempty"`
	// Alerts come worst first, since a chat message that is too long loses its end.
	Alerts []Alert `json:"alerts"`
}

// Alert is one finding, or one line of a digest.
type Alert struct {
	// ID tells this alert from all others, and is the same when it is resolved.
	ID string `json:"id"`
	// Kind is a name such as big_key.
	Kind string `json:"kind"`
	// Severity is "warning" (the default) or "critical".
	Severity string `json:"severity,omitempty"`
	Target   string `json:"target,omitempty"`
	// Key is the key that the alert is about, as keyname.Escape shows it, or empty.
	Key   string `json:"key,omitempty"`
	Owner string `json:"owner,omitempty"`
	// Summary says what is wrong. It need not repeat Target, Key or Owner.
	Summary string `json:"summary"`
	// Link is the alert's page in the dashboard, or empty.
	Link  string    `json:"link,omitempty"`
	Since time.Time `json:"since,omitzero"`
	// Until is when a resolved alert ended.
	Until time.Time `json:"until,omitzero"`
}

// heading always has the word keytamer, so that a robot's keyword filter can be set to it.
func (m Message) heading() string {
	return oneLine(fmt.Sprintf("[keytamer %s] %s", m.Status, m.Title), 200)
}

func (a Alert) line() string {
	subject := strings.TrimSpace(a.Target + " " + oneLine(a.Key, 200))
	text := strings.Join(slices.DeleteFunc([]string{subject, a.Summary}, func(s string) bool { return s == "" }), ": ")
	if a.Owner != "" {
		text += " (owner " + a.Owner + ")"
	}
	return "• " + oneLine(text, 400)
}

// oneLine cuts text to about most bytes, and escapes what could break or reorder a line.
func oneLine(text string, most int) string {
	var line strings.Builder
	for _, r := range text {
		switch {
		case line.Len() >= most:
			return line.String() + "..."
		case unicode.IsPrint(r):
			line.WriteRune(r)
		default:
			line.WriteString(keyname.Escape(string(r)))
		}
	}
	return line.String()
}

// mostPages is how many chat posts one message may become.
const mostPages = 5

// pages returns the message as plain texts whose size is at most limit. Each starts with the
// heading, and the last counts the alerts that found no room.
func (m Message) pages(limit int, quote func(string) string, size func(string) int) []string {
	const longestCount = 40
	heading, link := quote(m.heading()), ""
	if m.Link != "" {
		link = "\n" + oneLine(m.Link, 300)
	}
	pages := []string{heading}
	for i, alert := range m.Alerts {
		line, last := "\n"+quote(alert.line()), &pages[len(pages)-1]
		if len(m.Alerts) == 1 && alert.Link != "" {
			link = "\n" + oneLine(alert.Link, 300)
		}
		if size(*last+line+link)+longestCount <= limit {
			*last += line
			continue
		}
		if len(pages) == mostPages || size(heading+line+link)+longestCount > limit {
			*last += fmt.Sprintf("\n... and %d more", len(m.Alerts)-i)
			break
		}
		pages = append(pages, heading+" (continued)"+line)
	}
	pages[len(pages)-1] += link
	return pages
}
