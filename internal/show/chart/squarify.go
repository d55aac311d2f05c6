package chart

import (
	"cmp"
	"slices"
)

// Rect is a rectangle, with Y growing downwards.
type Rect struct{ X, Y, W, H float64 }

// Squarify divides area into one rectangle for each value, in proportion, and keeps them close
// to squares (Bruls, Huizing and van Wijk, 2000). A value that is not above zero gets an empty one.
func Squarify(values []float64, area Rect) []Rect {
	rects := make([]Rect, len(values))
	var order []int
	for i, value := range values {
		if value > 0 {
			order = append(order, i)
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(values[b], values[a]) })
	// left[i] is the sum from order[i] on. Subtracting instead would lose small values to rounding.
	left := make([]float64, len(order)+1)
	for i, at := range slices.Backward(order) {
		left[i] = left[i+1] + values[at]
	}
	for first := 0; first < len(order) && area.W > 0 && area.H > 0; {
		// A strip along the shorter side takes values for as long as that improves its worst shape.
		side, length := min(area.W, area.H), max(area.W, area.H)
		worst := func(sum, smallest float64) float64 {
			depth := length * sum / left[first]
			return max(side*values[order[first]]/sum/depth, depth/(side*smallest/sum))
		}
		end, sum := first+1, values[order[first]]
		for ; end < len(order); end++ {
			next := values[order[end]]
			if worst(sum+next, next) > worst(sum, values[order[end-1]]) {
				break
			}
			sum += next
		}
		depth, offset, upright := length*sum/left[first], 0.0, area.W >= area.H
		for _, i := range order[first:end] {
			extent := side * values[i] / sum
			rects[i] = Rect{area.X + offset, area.Y, extent, depth}
			if upright {
				rects[i] = Rect{area.X, area.Y + offset, depth, extent}
			}
			offset += extent
		}
		if upright {
			area.X, area.W = area.X+depth, area.W-depth
		} else {
			area.Y, area.H = area.Y+depth, area.H-depth
		}
		first = end
	}
	return rects
}
