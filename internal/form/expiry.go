package form

import (
	_ "embed" // the script
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// ExpirySource defines the Lua functions with which every form's scripts apply an Expiry.
//
//go:embed expiry.lua
var ExpirySource string

// Expiry is a change of a key's deadline, as the EXPIRE family and the options of SET ask for.
type Expiry struct {
	Kind       ExpiryKind
	Ms         int64
	Conditions string // any of NX, XX, GT and LT
}

// ExpiryKind says what the Ms of an Expiry means.
type ExpiryKind string

// The kinds, as in expiry.lua.
const (
	ExpireIn    ExpiryKind = "in"
	ExpireAt    ExpiryKind = "at"
	ExpireNever ExpiryKind = "never"
)

// Args returns the expiry as a script takes it.
func (e Expiry) Args() []string {
	return []string{string(e.Kind), strconv.FormatInt(e.Ms, 10), e.Conditions}
}

// Commands that change or tell a key's deadline, as names for ByCommand.
const (
	Expirers   = "expire pexpire expireat pexpireat persist"
	Describers = "type ttl pttl expiretime pexpiretime"
)

// ParseExpiry reads one of the Expirers.
func ParseExpiry(r *Request) (Expiry, error) {
	if r.Name == "persist" {
		return Expiry{Kind: ExpireNever}, nil
	}
	var conditions []string
	for _, arg := range r.Args[3:] {
		condition := strings.ToUpper(arg)
		if !slices.Contains([]string{"NX", "XX", "GT", "LT"}, condition) {
			return Expiry{}, resp.ReplyError("ERR Unsupported option " + keyname.Brief(arg))
		}
		if !slices.Contains(conditions, condition) {
			conditions = append(conditions, condition)
		}
	}
	switch {
	case slices.Contains(conditions, "NX") && len(conditions) > 1:
		return Expiry{}, resp.ReplyError("ERR NX and XX, GT or LT options at the same time are not compatible")
	case slices.Contains(conditions, "GT") && slices.Contains(conditions, "LT"):
		return Expiry{}, resp.ReplyError("ERR GT and LT options at the same time are not compatible")
	}
	e, err := ParseDeadline(r, r.Args[2], r.Name[0] == 'p', strings.HasSuffix(r.Name, "at"))
	e.Conditions = strings.Join(conditions, " ")
	return e, err
}

// ParseDeadline reads a number of seconds or milliseconds, which count from now or from 1970.
func ParseDeadline(r *Request, text string, inMs, absolute bool) (Expiry, error) {
	n, err := ParseInt(text)
	kind, unit, most := ExpireAt, int64(1000), int64(math.MaxInt64)
	if inMs {
		unit = 1
	}
	if !absolute {
		kind, most = ExpireIn, most-time.Now().UnixMilli()
	}
	if n > most/unit || n < math.MinInt64/unit {
		err = InvalidExpiry(r)
	}
	return Expiry{Kind: kind, Ms: n * unit}, err
}

// InvalidExpiry returns the server's reply to a deadline that is out of range.
func InvalidExpiry(r *Request) error {
	return resp.ReplyError("ERR invalid expire time in '" + r.Name + "' command")
}

// Describe returns the reply of one of the Describers. The type is "none" for a missing key. The deadline and
// the server's time are in Unix milliseconds, and a deadline of 0 is none.
func Describe(r *Request, keyType string, deadline, now int64) resp.Value {
	ms := deadline
	switch {
	case r.Name == "type":
		return resp.Value{Kind: resp.Simple, Str: keyType}
	case keyType == "none":
		return resp.NewInt(-2)
	case deadline == 0:
		return resp.NewInt(-1)
	case strings.HasSuffix(r.Name, "ttl"):
		ms = max(0, deadline-now)
	}
	if r.Name[0] != 'p' {
		return resp.NewInt((ms + 500) / 1000)
	}
	return resp.NewInt(ms)
}
