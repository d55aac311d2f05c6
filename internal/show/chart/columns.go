package chart

import "html/template"

// Column is one bar of a column chart. Its texts are plain text.
type Column struct {
	Label   []string // below the bar, in up to two lines
	Text    string   // above the bar: the value for people
	Tooltip string
	Value   float64
	Alert   bool // draws it in the colour of trouble
	Muted   bool // draws it in grey
}

type bar struct {
	box
	Centre float64
	Lines  []string
}

// Columns draws bars from a baseline of zero. It scales to the width of its container;
// width and height are its natural size in pixels.
func Columns(title string, columns []Column, width, height float64) (template.HTML, error) {
	const top, widest = lineHeight + padding, 64
	base, step, most := height-2*lineHeight-padding, width/float64(max(1, len(columns))), 0.0
	for _, column := range columns {
		most = max(most, column.Value)
	}
	room := 1.22 * step // these labels are in a smaller font than fit expects
	bars := make([]bar, len(columns))
	for i, column := range columns {
		b := &bars[i]
		b.Centre, b.W = step*(float64(i)+0.5), min(0.72*step, widest)
		if column.Value > 0 {
			b.H = max(1.5, (base-top)*column.Value/most) // a small value still shows
		}
		b.X, b.Y = b.Centre-b.W/2, base-b.H
		b.Class, b.Tooltip, b.Label = classOf(column.Alert, column.Muted, "bar"), column.Tooltip, fit(column.Text, room)
		for _, line := range column.Label[:min(2, len(column.Label))] {
			b.Lines = append(b.Lines, fit(line, room))
		}
	}
	return draw("columns", map[string]any{"Title": title, "Width": width, "Height": height, "Base": base, "Bars": bars})
}

func classOf(alert, muted bool, otherwise string) string {
	switch {
	case alert:
		return "alert"
	case muted:
		return "muted"
	}
	return otherwise
}
