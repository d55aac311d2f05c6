package report

import (
	"encoding/json"
	"strconv"

	"github.com/keytamer-dev/keytamer/internal/find"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// MarshalJSON implements json.Marshaler.
func (r *Row) MarshalJSON() ([]byte, error) { return r.AppendJSON(nil), nil }

// AppendJSON appends the row as one JSON object, in which what is unknown is absent.
// It does not allocate for an ordinary key that is not big, as a scan may list a billion.
func (r *Row) AppendJSON(dst []byte) []byte {
	dst = strconv.AppendInt(append(dst, `{"db":`...), int64(r.DB), 10)
	dst = appendText(append(dst, `,"key":`...), r.Name)
	text := func(name, value string) {
		if value != "" {
			dst = appendText(append(dst, name...), value)
		}
	}
	number := func(name string, value int64) {
		if value != find.Unknown {
			dst = strconv.AppendInt(append(dst, name...), value, 10)
		}
	}
	flag := func(name string, value bool) { dst = strconv.AppendBool(append(dst, name...), value) }
	nested := func(name string, value any) {
		encoded, _ := json.Marshal(value) // numbers and strings, which cannot fail
		dst = append(append(dst, name...), encoded...)
	}

	text(`,"type":`, r.Type)
	text(`,"encoding":`, r.Encoding)
	number(`,"elements":`, r.Elements)
	number(`,"memory_bytes":`, r.MemoryBytes)
	flag(`,"estimated":`, r.Estimated)
	flag(`,"expired":`, r.Expired)
	flag(`,"big":`, r.Big)
	if r.Uncertain {
		flag(`,"uncertain":`, true)
	}
	if r.ExpireAtMs != find.NoExpiry {
		number(`,"expire_at_ms":`, r.ExpireAtMs)
	}
	if r.Type == "hash" {
		number(`,"expiring_fields":`, r.ExpiringFields)
	}
	number(`,"idle_seconds":`, r.IdleSeconds)
	number(`,"frequency":`, r.Frequency)
	number(`,"file_bytes":`, r.FileBytes)
	text(`,"node":`, r.Node)
	number(`,"slot":`, int64(r.Slot))
	text(`,"owner":`, r.Owner)
	if r.Pattern != "" {
		nested(`,"pattern":`, r.Pattern)
	}
	if r.Split != nil {
		nested(`,"split":`, r.Split)
	}
	if r.Big {
		nested(`,"over":`, r.Crossings())
		nested(`,"next":`, r.Next())
	}
	if known := r.Framework(); known != nil {
		nested(`,"framework":`, known)
	}
	return append(dst, '}')
}

// appendText appends the escaped form of text as a JSON string. That form is printable
// UTF-8, so only quotes and backslashes need quoting.
func appendText[S ~string | ~[]byte](dst []byte, text S) []byte {
	dst = append(dst, '"')
	start := len(dst)
	dst = keyname.AppendEscaped(dst, text)
	end := len(dst)
	for _, c := range dst[start:] {
		if c == '"' || c == '\\' {
			dst = append(dst, 0)
		}
	}
	for to := len(dst); to > end; { // spread the text out, from its end
		end, to = end-1, to-1
		if dst[to] = dst[end]; dst[to] == '"' || dst[to] == '\\' {
			to--
			dst[to] = '\\'
		}
	}
	return append(dst, '"')
}
