// Package slab lends slices to code that needs some for the length of one call. On the path of every command, collecting them would cost as much as the work itself.
package slab

import (
	"slices"
	"sync"
)

// maxKept is the longest slice that is lent again.
const maxKept = 1024

// Pool lends slices of T. The zero value is ready, and it is safe for concurrent use.
type Pool[T any] struct{ free sync.Pool }

// Slab is a slice on loan.
type Slab[T any] struct {
	Items []T
	pool  *Pool[T]
}

// Get lends n zero values. A slab that is never given back is simply collected.
func (p *Pool[T]) Get(n int) *Slab[T] {
	s, _ := p.free.Get().(*Slab[T])
	if s == nil {
		s = &Slab[T]{pool: p}
	}
	s.Items = slices.Grow(s.Items, n)[:n]
	return s
}

// Free gives the slab back. Nothing may refer to its items any more. It does nothing to a nil slab.
func (s *Slab[T]) Free() {
	if s != nil && len(s.Items) <= maxKept {
		clear(s.Items)
		s.Items = s.Items[:0]
		s.pool.free.Put(s)
	}
}
