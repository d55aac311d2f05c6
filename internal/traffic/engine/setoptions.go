package engine

import (
	"math"
	"strings"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/chunk"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// setOptions are those of SET or GETEX.
type setOptions struct {
	condition  string // NX, XX or empty
	expiry     bucket.Expiry
	expiryArgs []string // as they were sent
}

func parseSetOptions(name string, args []string) (o setOptions, err error) {
	o.expiry.Kind = bucket.ExpireNever
	isSet, timing := name != "getex", ""
	for ; len(args) > 0; args = args[1:] {
		switch option := strings.ToUpper(args[0]); {
		case isSet && option == "GET":
		case isSet && (option == "NX" || option == "XX") && (o.condition == "" || o.condition == option):
			o.condition = option
		case timing != "" && timing != option:
			return o, errSyntax
		case isSet && option == "KEEPTTL":
			timing, o.expiry.Kind, o.expiryArgs = option, chunk.KeepTTL, args[:1]
		case !isSet && option == "PERSIST":
			timing = option
		case (option == "EX" || option == "PX" || option == "EXAT" || option == "PXAT") && len(args) > 1:
			timing, o.expiryArgs, args = option, args[:2], args[1:]
		default:
			return o, errSyntax
		}
	}
	if len(o.expiryArgs) < 2 {
		return o, nil
	}
	n, err := parseInt(o.expiryArgs[1])
	if err != nil {
		return o, err
	}
	kind, unit, most := bucket.ExpireAt, int64(1), int64(math.MaxInt64)
	if timing[0] == 'E' {
		unit = 1000
	}
	if len(timing) == 2 {
		kind, most = bucket.ExpireIn, most-time.Now().UnixMilli()
	}
	if n <= 0 || n > most/unit {
		return o, resp.ReplyError("ERR invalid expire time in '" + name + "' command")
	}
	o.expiry = bucket.Expiry{Kind: kind, Ms: n * unit}
	return o, nil
}
