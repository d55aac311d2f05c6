package live

import (
	"cmp"
	"context"
	"hash/maphash"
	"slices"
	"strconv"
	"time"

	"github.com/keytamer-dev/keytamer/internal/find"
	"github.com/keytamer-dev/keytamer/internal/find/memory"
	"github.com/keytamer-dev/keytamer/internal/redis/throttle"
)

const (
	// A call asks for at most callElements, and for fewer if they would exceed callBytes.
	callElements = 250
	callBytes    = 256 << 10
	// sampleBytes ends a sample early, once the server has sent that much.
	sampleBytes = 64 << 20
	// listReach is how far from a list's ends a sample goes, as LRANGE walks there.
	listReach = 500_000
	// maxFieldBytes is the longest field name that is sent back to learn its value's length.
	maxFieldBytes = 64 << 10
	// ShownBytes is how much of an element's name a Sample keeps.
	ShownBytes   = 128
	largestShown = 10
)

// Element is the size of one element of a collection. No value is kept.
type Element struct {
	// Name is the start of a field's name or of a member, a list's index or a stream entry's id.
	Name       string
	NameBytes  int64 // of the field's name or the member; 0 in a list or a stream
	ValueBytes int64 // 0 in a set or a sorted set
}

// Bytes is the element's size without the server's overhead.
func (e Element) Bytes() int64 { return e.NameBytes + e.ValueBytes }

// Sample describes the elements that were looked at. In a hash, set or sorted set they are as good as random.
type Sample struct {
	Elements int64
	Complete bool // they are all that the key has

	NameBytes, ValueBytes       int64 // sums
	MaxNameBytes, MaxValueBytes int64
	Largest                     []Element // at most ten, the largest first

	// Widths counts the elements by the length of their name or value, whichever is longer.
	Widths map[int64]int64
	// Integers counts the members of a set or sorted set that a server stores as numbers.
	Integers int64
}

// MeanBytes returns the mean size of an element, name and value together, or 0 if none was sampled.
func (s Sample) MeanBytes() float64 {
	return float64(s.NameBytes+s.ValueBytes) / float64(max(1, s.Elements))
}

func (s *Sample) add(e Element) {
	s.Elements++
	s.NameBytes, s.MaxNameBytes = s.NameBytes+e.NameBytes, max(s.MaxNameBytes, e.NameBytes)
	s.ValueBytes, s.MaxValueBytes = s.ValueBytes+e.ValueBytes, max(s.MaxValueBytes, e.ValueBytes)
	s.countWidth(max(e.NameBytes, e.ValueBytes), 1)
	s.rank(e)
}

// Merge adds a sample of other elements, as of another bucket of a split key.
func (s *Sample) Merge(other Sample) {
	s.Elements, s.Integers, s.Complete = s.Elements+other.Elements, s.Integers+other.Integers, false
	s.NameBytes, s.MaxNameBytes = s.NameBytes+other.NameBytes, max(s.MaxNameBytes, other.MaxNameBytes)
	s.ValueBytes, s.MaxValueBytes = s.ValueBytes+other.ValueBytes, max(s.MaxValueBytes, other.MaxValueBytes)
	for width, n := range other.Widths {
		s.countWidth(width, n)
	}
	for _, e := range other.Largest {
		s.rank(e)
	}
}

func (s *Sample) countWidth(width, n int64) {
	if s.Widths == nil {
		s.Widths = map[int64]int64{}
	}
	s.Widths[width] += n
}

func (s *Sample) rank(e Element) {
	if len(s.Largest) < largestShown || e.Bytes() > s.Largest[largestShown-1].Bytes() {
		s.Largest = append(s.Largest, e)
		slices.SortStableFunc(s.Largest, func(a, b Element) int { return cmp.Compare(b.Bytes(), a.Bytes()) })
		s.Largest = s.Largest[:min(len(s.Largest), largestShown)]
	}
}

// correct brings the sample to bear on a key's memory, where the server's figure is missing or sampled.
func (s Sample) correct(key *find.Key) {
	const keyOverhead, elementOverhead = 56, 48 // roughly, on any server
	content := int64(s.MeanBytes() * float64(key.Elements))
	overhead := int64(len(key.Name)) + keyOverhead
	if key.Encoding == "hashtable" || key.Encoding == "skiplist" {
		overhead += elementOverhead * key.Elements
	}
	var few int64
	for _, e := range s.Largest {
		few += e.Bytes()
	}
	switch {
	case key.Elements == find.Unknown:
	case key.MemoryBytes == find.Unknown && key.Type == "string":
		key.MemoryBytes, key.Estimated = key.Elements+overhead, true
	case key.MemoryBytes == find.Unknown && s.Elements > 0:
		key.MemoryBytes, key.Estimated, key.Uncertain = content+overhead, true, !s.Complete
	case key.Estimated && key.Type == "hash" && 4*s.Elements > 3*key.Elements && 5*few > content+overhead:
		// The server has either missed the few huge fields or multiplied them.
		key.MemoryBytes, key.Uncertain = content+overhead, !s.Complete
	case key.Estimated && content > key.MemoryBytes && key.Type != "list" && key.Type != "stream": // those may be stored smaller
		key.MemoryBytes, key.Uncertain = content+overhead, true
	}
	// If a few elements make up most of the sample, another sample would give another figure.
	key.Uncertain = key.Estimated && (key.Uncertain || !s.Complete && s.Elements > 4*largestShown && 2*few > s.NameBytes+s.ValueBytes)
}

// sampler reads the sizes of a key's elements, in small paced calls.
type sampler struct {
	*prober
	item  *item
	limit int

	sample   Sample
	seen     map[uint64]bool
	received int64 // bytes
	cursor   string
	random   bool  // the server lacks HSCAN NOVALUES
	drawn    int64 // fields asked for at random, repeats included
}

func (s *sampler) run(ctx context.Context) (Sample, error) {
	step := map[string]func(n int64) (command string, more bool, err error){
		"hash": s.fields, "set": s.members, "zset": s.members, "list": s.listItems, "stream": s.entries,
	}[s.item.Type]
	s.seen, s.cursor = map[uint64]bool{}, "0"
	pacer := throttle.NewPacer(0)
	more := step != nil && s.item.Elements > 0 && s.item.fate == present
	// Calls start small, in case the elements are much larger than they seem.
	for n, calls := int64(8), 0; more && s.sample.Elements < int64(s.limit) && s.received < sampleBytes && calls < s.limit; n, calls = min(2*n, callElements), calls+1 {
		if err := pacer.Wait(ctx, 0); err != nil {
			return Sample{}, err
		}
		mean := max(1, int64(s.sample.MeanBytes()), s.item.MemoryBytes/s.item.Elements)
		if s.item.Type == "hash" { // only the names travel
			mean = max(1, s.sample.NameBytes/max(1, s.sample.Elements))
		}
		began := time.Now()
		command, goOn, err := step(max(1, min(n, callBytes/mean)))
		pacer.Observe(time.Since(began))
		if more = goOn; s.err != nil {
			return Sample{}, s.err
		} else if err != nil {
			return Sample{}, s.objection(command, s.item, err)
		}
	}
	s.sample.Complete = s.sample.Elements > 0 && s.sample.Elements >= s.item.Elements
	return s.sample, nil
}

func (s *sampler) call(command string, args ...string) {
	s.sendKeyed(append([]string{command, string(s.item.Name)}, args...)...)
	s.flush()
	s.skipAsking()
}

// element reads a name or a member, and reports whether it is new.
func (s *sampler) element(keep int64) (text []byte, e Element, fresh bool) {
	r := s.next(keep)
	s.received += r.n
	hash := maphash.Bytes(seed, r.text) + uint64(r.n)
	fresh, s.seen[hash] = !s.seen[hash] && s.err == nil, true
	return r.text, Element{Name: string(r.text[:min(len(r.text), ShownBytes)]), NameBytes: r.n}, fresh
}

func itoa(n int64) string { return strconv.FormatInt(n, 10) }

// fields samples a hash without fetching a value, any one of which may be huge.
func (s *sampler) fields(n int64) (command string, more bool, err error) {
	var count int64
	if command = "HSCAN"; !s.random {
		s.call(command, s.cursor, "COUNT", itoa(n), "NOVALUES")
		s.cursor, count, err = s.conn.cursor()
		more, s.random = s.cursor != "0", hasCode(err, "ERR", "NOPERM")
	}
	if s.random {
		// Random picks never add up to all fields, so a hash that is not big gives them in one call.
		s.drawn += n
		command, more = "HRANDFIELD", s.drawn < 3*min(s.item.Elements, int64(s.limit))
		if s.item.Elements <= int64(min(s.limit, deepSamples)) {
			n, more = s.item.Elements, false
		}
		s.call(command, itoa(n))
		count, err = s.array()
	}
	if err != nil {
		return command, false, err
	}
	var names []string
	var elements []Element
	for ; count > 0 && s.err == nil; count-- {
		if name, e, fresh := s.element(maxFieldBytes); fresh {
			names, elements = append(names, string(name)), append(elements, e)
		}
	}
	for from := 0; from < len(names); from += callElements {
		to := min(from+callElements, len(names))
		for _, name := range names[from:to] {
			s.sendKeyed("HSTRLEN", string(s.item.Name), name)
		}
		s.flush()
		for _, e := range elements[from:to] {
			s.skipAsking()
			r := s.next(0)
			err, e.ValueBytes = cmp.Or(err, r.err()), r.n
			s.sample.add(e)
		}
	}
	return "HSTRLEN", more, err
}

func (s *sampler) members(n int64) (command string, more bool, err error) {
	command = "SSCAN"
	if s.item.Type == "zset" {
		command = "ZSCAN"
	}
	s.call(command, s.cursor, "COUNT", itoa(n))
	var count int64
	for s.cursor, count, err = s.conn.cursor(); count > 0 && s.err == nil; count-- {
		if member, e, fresh := s.element(maxFieldBytes); fresh {
			if s.sample.add(e); memory.Text(member).IsInt {
				s.sample.Integers++
			}
		}
		if command == "ZSCAN" {
			s.next(0)
			count--
		}
	}
	return command, s.cursor != "0", err
}

// listItems reads a short list whole, and of a long one stretches at even distances.
func (s *sampler) listItems(n int64) (command string, more bool, err error) {
	length, limit := s.item.Elements, int64(s.limit)
	first := s.sample.Elements
	if reach := min(length, 2*listReach); length > limit {
		if first = first * reach / limit; first > listReach {
			first += length - reach
		}
	}
	s.call("LRANGE", itoa(first), itoa(first+n-1))
	count, err := s.array()
	for i := int64(0); i < count && s.err == nil; i++ {
		size := s.next(0).n
		s.received += size
		s.sample.add(Element{Name: itoa(first + i), ValueBytes: size})
	}
	return "LRANGE", count == n, err
}

// entries reads a stream from its oldest entry on.
func (s *sampler) entries(n int64) (command string, more bool, err error) {
	from := "-"
	if s.sample.Elements > 0 {
		from = "(" + s.cursor
	}
	s.call("XRANGE", from, "+", "COUNT", itoa(n))
	count, err := s.array()
	for i := int64(0); i < count && s.err == nil; i++ {
		s.next(0) // the pair of id and fields
		e := Element{Name: string(s.next(ShownBytes).text)}
		for words := s.next(0).n; words > 0 && s.err == nil; words-- {
			e.ValueBytes += s.next(0).n
		}
		s.cursor, s.received = e.Name, s.received+e.ValueBytes
		s.sample.add(e)
	}
	return "XRANGE", count == n, err
}
