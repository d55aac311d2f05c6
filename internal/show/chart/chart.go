// Package chart draws treemaps, column and line charts as inline SVG. They need no script, and
// take their colours from classes, which CSS defines for light and dark pages.
package chart

import (
	_ "embed"
	"html/template"
	"strconv"
	"strings"

	"github.com/mattn/go-runewidth"
)

// CSS styles the charts. A page that shows any must include it.
//
//go:embed chart.css
var CSS string

//go:embed chart.tmpl
var source string

var templates = template.Must(template.New("").Funcs(template.FuncMap{
	"n":   func(value float64) string { return strconv.FormatFloat(value, 'f', 1, 64) },
	"add": func(a, b float64) float64 { return a + b },
}).Parse(source))

// Labels are set in a monospaced font, so that their width is known without a browser.
const (
	cellWidth  = 7.3
	lineHeight = 15.0
	padding    = 5.0
)

// fit cuts a label to a width, and drops it if too little would be left to read.
func fit(label string, width float64) string {
	cells := int(width / cellWidth)
	if cells < 5 && runewidth.StringWidth(label) > cells {
		return ""
	}
	return runewidth.Truncate(label, cells, "…")
}

func draw(name string, data any) (template.HTML, error) {
	var svg strings.Builder
	err := templates.ExecuteTemplate(&svg, name, data)
	return template.HTML(svg.String()), err
}
