package chunk

import (
	"errors"
	"hash/crc32"
	"sync"

	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/keytamer-dev/keytamer/internal/config"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// codec is a zstd frame, or a raw snappy or LZ4 block.
type codec struct {
	// pack may return nil if the result would be no shorter.
	pack func(value []byte) []byte
	// unpack fails rather than produce more than length bytes.
	unpack func(stored []byte, length int) ([]byte, error)
}

var errLength = errors.New("it unpacks to another length")

// The options are constant, so neither constructor can fail.
var (
	zstdWriter = sync.OnceValue(func() *zstd.Encoder {
		w, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false))
		return w
	})
	zstdReader = sync.OnceValue(func() *zstd.Decoder {
		r, _ := zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true))
		return r
	})
)

var codecs = map[string]codec{
	"zstd": {
		func(value []byte) []byte { return zstdWriter().EncodeAll(value, nil) },
		func(stored []byte, length int) ([]byte, error) {
			return zstdReader().DecodeAll(stored, make([]byte, 0, length))
		},
	},
	"snappy": {
		func(value []byte) []byte { return snappy.Encode(nil, value) },
		func(stored []byte, length int) ([]byte, error) {
			if n, err := snappy.DecodedLen(stored); err != nil || n != length {
				return nil, errors.Join(errLength, err)
			}
			return snappy.Decode(nil, stored)
		},
	},
	"lz4": {
		func(value []byte) []byte {
			out := make([]byte, len(value))
			if n, err := lz4.CompressBlock(value, out, nil); err == nil && n > 0 {
				return out[:n]
			}
			return nil
		},
		func(stored []byte, length int) ([]byte, error) {
			out := make([]byte, length)
			n, err := lz4.UncompressBlock(stored, out)
			return out[:max(n, 0)], err
		},
	},
}

// compress returns a value as the named codec packs it, or nil unless that saves an eighth.
// Of a long value it first tries a piece from the middle, since images and archives do not shrink.
func compress(name string, value []byte) []byte {
	const sample = 64 << 10
	c, ok := codecs[name]
	if middle := len(value) / 2; !ok || len(value) > 8*sample && compress(name, value[middle:middle+sample]) == nil {
		return nil
	}
	if packed := c.pack(value); len(packed) <= len(value)-len(value)/8 {
		return packed
	}
	return nil
}

// StoredLength returns how many bytes a rule would store of a value.
func StoredLength(rule config.Chunk, value string) int {
	if packed := compress(rule.Compress, asBytes(value)); packed != nil {
		return len(packed)
	}
	return len(value)
}
