package report

import (
	"bytes"
	"cmp"
	"slices"
)

// ranking keeps the largest of the rows that it is offered, largest first.
type ranking struct {
	limit int
	rows  []*Row
	floor int64 // once it is full, no lighter row can enter
}

// compareRows puts larger rows first, and breaks ties so that every run agrees.
func compareRows(a, b *Row) int {
	if order := cmp.Compare(weight(&b.Key), weight(&a.Key)); order != 0 {
		return order
	}
	return cmp.Or(bytes.Compare(a.Name, b.Name), cmp.Compare(a.DB, b.DB), cmp.Compare(a.Node, b.Node))
}

// wants reports whether a row of this weight may enter.
func (r *ranking) wants(weight int64) bool { return weight >= r.floor || len(r.rows) < r.limit }

// offer copies row if it ranks.
func (r *ranking) offer(row *Row) {
	var kept *Row
	switch last := len(r.rows) - 1; {
	case len(r.rows) < r.limit:
		kept = row.Clone()
	case compareRows(row, r.rows[last]) < 0: // the least row is reused, since a scan must not allocate for each key
		kept, r.rows = r.rows[last], r.rows[:last]
		name := kept.Name[:0]
		*kept = *row
		name = append(name, row.Name...)
		kept.Name = name
	default:
		return
	}
	at, _ := slices.BinarySearchFunc(r.rows, kept, compareRows)
	r.rows = slices.Insert(r.rows, at, kept)
	r.floor = weight(&r.rows[len(r.rows)-1].Key)
}

func (r *ranking) merge(other *ranking) {
	for _, row := range other.rows {
		r.offer(row)
	}
}

// sorted returns the rows, largest first. It is never nil.
func (r *ranking) sorted() []*Row { return append([]*Row{}, r.rows...) }
