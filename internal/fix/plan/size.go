package plan

import (
	"fmt"
	"math"
	"sort"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/find/memory"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
)

const (
	// overflowRisk is the chance that some bucket of a layout is larger than LargestBucket says.
	overflowRisk = 0.01
	// leastSaving is the share of memory that makes more buckets worth it.
	leastSaving = 0.1
	// quickListpack is the most elements that a compact bucket is planned for. The server searches a listpack from its start, so in a longer one a read costs twice as much.
	quickListpack = 256

	// What a move costs: a copy and two verifies, roughly, on an idle server.
	secondsPerElement  = 30e-6
	secondsPerByte     = 25e-9
	roundTripsPerBatch = 3
)

// LargestBucket returns how many elements the fullest bucket has at most, in 99 layouts of 100.
// A hash deals elements by chance, so a bucket's count follows Poisson's law.
func LargestBucket(elements int64, buckets int) int64 {
	if buckets <= 1 || elements <= 0 {
		return max(elements, 0)
	}
	mean := float64(elements) / float64(buckets)
	from := int64(mean)
	return from + int64(sort.Search(int(elements-from), func(above int) bool {
		// The terms from k on fall faster than a geometric series.
		k := float64(from) + float64(above) + 1
		logFactorial, _ := math.Lgamma(k + 1)
		tail := math.Exp(k*math.Log(mean)-mean-logFactorial) / (1 - mean/(k+1))
		return tail*float64(buckets) <= overflowRisk
	}))
}

// PackedBuckets returns the fewest buckets, a power of two, of which the fullest has at most limit
// elements. It returns bucket.MaxBuckets if even those are too few.
func PackedBuckets(elements, limit int64) int {
	buckets := 1
	for buckets < bucket.MaxBuckets && LargestBucket(elements, buckets) > limit {
		buckets *= 2
	}
	return buckets
}

// size returns how many buckets the key needs, and why.
func (f *facts) size() (buckets int, why string) {
	if f.opts.Buckets > 0 {
		return f.opts.Buckets, "as --buckets says"
	}
	buckets, why = f.sizeByContent()
	if buckets > bucket.MaxBucketsInTransaction && f.asksBucketsInTransactions() {
		return bucket.MaxBucketsInTransaction, "the most on which a transaction can hold a pop or a random pick"
	}
	return buckets, why
}

// asksBucketsInTransactions reports whether the key has transactions, and commands that need all of its buckets in one.
func (f *facts) asksBucketsInTransactions() bool {
	return f.answers.Atomic.Value == Yes && (f.usage.priced.has(pick) || f.ordered())
}

func (f *facts) sizeByContent() (buckets int, why string) {
	growth := fmt.Sprintf("at %g times today's size", f.opts.Headroom)
	buckets = max(2, Buckets(f.Elements, f.MemoryBytes, f.opts.Headroom))
	why = fmt.Sprintf("for %s elements and %s each %s", config.Count(bucketElements), config.Size(bucketBytes), growth)
	if f.ordered() {
		if few := max(bucket.OrderedBuckets, Lanes(buckets, f.primaries)); buckets > few {
			return few, "few and large at any size, since every range and rank asks every bucket"
		}
		return buckets, why
	}
	if f.Sample.Elements == 0 {
		return buckets, why
	}
	limit, width := f.model.PackedLimits(memory.Kind(f.Type), f.integers())
	if !f.integers() {
		limit = min(limit, quickListpack)
	}
	grown := int64(float64(f.Elements) * f.opts.Headroom)
	packed := PackedBuckets(grown, limit)
	plain, compact := f.forecast(buckets), f.forecast(max(packed, buckets))
	saving := 1 - float64(compact.MemoryBytes)/float64(max(plain.MemoryBytes, 1))
	switch {
	case limit == 0:
		return buckets, why + "; this server has no compact encoding for them"
	case packed <= buckets:
		return buckets, why
	case compact.LargestBucket > limit:
		return buckets, why + fmt.Sprintf("; even %s would be too full for a compact encoding", config.Count(packed))
	case !isPacked(compact.Encoding):
		return buckets, why + fmt.Sprintf("; elements of over %s rule out a compact encoding", config.Size(width))
	case !isPacked(plain.Encoding) && saving < leastSaving:
		return buckets, why + "; a compact encoding would save little"
	case LargestBucket(grown, packed) > limit:
		growth = "today, with the most buckets that a key can have"
	}
	return packed, fmt.Sprintf("so that the largest stays a %s of at most %s elements %s", compact.Encoding, config.Count(limit), growth)
}

// ordered reports whether the key is a sorted set that is read by rank or range.
func (f *facts) ordered() bool { return f.Type == "zset" && f.answers.Ordered.Value == Yes }

func isPacked(encoding string) bool {
	return encoding == "listpack" || encoding == "ziplist" || encoding == "intset"
}

func (f *facts) integers() bool {
	return f.Type == "set" && f.Sample.Elements > 0 && f.Sample.Integers == f.Sample.Elements
}

// wider returns the share of the sampled elements that are wider than width, and their share of its bytes.
func (f *facts) wider(width int64) (elements, bytes float64) {
	for w, n := range f.Sample.Widths {
		if w > width {
			elements, bytes = elements+float64(n), bytes+float64(n*w)
		}
	}
	return elements / float64(max(f.Sample.Elements, 1)), bytes / float64(max(f.Sample.NameBytes+f.Sample.ValueBytes, 1))
}

// modelled returns the memory of the key in so many buckets, by the server's model, and the encoding of most.
func (f *facts) modelled(buckets int) (bytes float64, encoding string) {
	const partNameBytes = 26 // what a bucket's name adds to the key's
	mean, sampled := max(1, float64(f.Elements)/float64(buckets)), float64(max(f.Sample.Elements, 1))
	shape := memory.Shape{
		Kind: memory.Kind(f.Type), KeyBytes: int64(len(f.key)) + partNameBytes, Elements: int64(math.Round(mean)), Integers: f.integers(),
		NameBytes: int64(math.Round(float64(f.Sample.NameBytes) / sampled)), ValueBytes: int64(math.Round(float64(f.Sample.ValueBytes) / sampled)),
	}
	perElement := func(model *memory.Model) (float64, string) {
		bytes, encoding := model.Estimate(shape)
		return float64(bytes) / float64(shape.Elements), encoding
	}
	table, encoding := perElement(f.unpacked)

	// A bucket is compact if it has few enough elements, and none of them is too wide.
	limit, width := f.model.PackedLimits(shape.Kind, shape.Integers)
	if limit == 0 {
		return float64(f.Elements) * table, encoding
	}
	tooWide, _ := f.wider(width)
	share := math.Erfc((mean-float64(limit)-0.5)/math.Sqrt(2*mean)) / 2 * math.Pow(1-tooWide, mean)
	shape.Elements = min(shape.Elements, limit)
	packed, packedEncoding := perElement(f.model)
	if share > 0.5 {
		encoding = packedEncoding
	}
	return float64(f.Elements) * (share*packed + (1-share)*table), encoding
}

// forecast predicts a move into so many buckets; 1 stands for an ordinary key.
func (f *facts) forecast(buckets int) *Forecast {
	bytes, encoding := f.modelled(buckets)
	now := 1
	if f.anchor != nil {
		now = max(1, f.anchor.Old.Buckets)
	}
	// Where the encoding stays, so does the model's error, and the measurement tells it.
	if modelledNow, _ := f.modelled(now); f.Sample.Elements == 0 {
		bytes, encoding = float64(f.MemoryBytes), f.Encoding
	} else if encoding == f.Encoding && modelledNow > 0 {
		bytes *= float64(f.MemoryBytes) / modelledNow
	}
	seconds := float64(f.Elements) * (secondsPerElement + secondsPerByte*f.Sample.MeanBytes() + f.roundTrip.Seconds()*roundTripsPerBatch/bucket.Batch)
	return &Forecast{Encoding: encoding, MeanBucket: int64(math.Round(float64(f.Elements) / float64(buckets))),
		LargestBucket: LargestBucket(f.Elements, buckets), MemoryBytes: int64(bytes), Seconds: math.Ceil(seconds*10) / 10}
}
