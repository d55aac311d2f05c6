package memory

// An array keeps its elements in slices of 4,096 indexes. A slice lists up to ten of
// them, and beyond that is a range of pointers. A directory points to the slices;
// past the first block of slices it has two levels.
const (
	arrayBytes     = 80
	sliceBytes     = 32
	sliceIndexes   = 4096
	sparseElements = 10
	blockSlices    = 2048
	blockEntry     = 24
	inlineText     = 7 // the longest string that fits in a pointer
)

type arraySum struct {
	bytes, blocks int64
	first, last   uint64 // indexes in the current slice
	count         int64  // of elements in it
}

// Slot adds an element of an array; one that is stored as a number has no Size. Indexes ascend.
func (m *Meter) Slot(index uint64, size int64) {
	a := &m.array
	if a.blocks == 0 || index/(sliceIndexes*blockSlices) != a.last/(sliceIndexes*blockSlices) {
		a.blocks++
	}
	if a.count == 0 || index/sliceIndexes != a.last/sliceIndexes {
		m.endSlice()
		a.first = index
	}
	a.last, a.count = index, a.count+1
	if size >= 1<<15 {
		a.bytes += m.alloc(8 + size)
	} else if size > inlineText {
		a.bytes += m.alloc(2 + size)
	}
}

func (m *Meter) endSlice() {
	a := &m.array
	if a.count > sparseElements {
		a.bytes += m.alloc(sliceBytes + pointerBytes*powerOfTwo(int64((a.last-a.first)%sliceIndexes)+1))
	} else if a.count > 0 {
		room := min(powerOfTwo(max(a.count, 4)), sparseElements)
		a.bytes += m.alloc(sliceBytes + (2*room+7)&^7 + pointerBytes*room)
	}
	a.count = 0
}

func (m *Meter) endArray() int64 {
	m.endSlice()
	a := &m.array
	if slice := a.last / sliceIndexes; slice < blockSlices {
		return arrayBytes + a.bytes + m.alloc(pointerBytes*powerOfTwo(int64(slice)+1))
	}
	return arrayBytes + a.bytes + a.blocks*blockSlices*pointerBytes + m.alloc(blockEntry*powerOfTwo(max(a.blocks, 4)))
}
