package chunk

import (
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form"
)

// setOptions are those of SET or GETEX.
type setOptions struct {
	condition  string // NX, XX or empty
	expiry     form.Expiry
	expiryArgs []string // as they were sent
}

func parseSetOptions(r *form.Request, args []string) (o setOptions, err error) {
	o.expiry.Kind = form.ExpireNever
	isSet, timing := r.Name != "getex", ""
	for ; len(args) > 0; args = args[1:] {
		switch option := strings.ToUpper(args[0]); {
		case isSet && option == "GET":
		case isSet && (option == "NX" || option == "XX") && (o.condition == "" || o.condition == option):
			o.condition = option
		case timing != "" && timing != option:
			return o, form.ErrSyntax
		case isSet && option == "KEEPTTL":
			timing, o.expiry.Kind, o.expiryArgs = option, KeepTTL, args[:1]
		case !isSet && option == "PERSIST":
			timing = option
		case (option == "EX" || option == "PX" || option == "EXAT" || option == "PXAT") && len(args) > 1:
			timing, o.expiryArgs, args = option, args[:2], args[1:]
		default:
			return o, form.ErrSyntax
		}
	}
	if len(o.expiryArgs) < 2 {
		return o, nil
	}
	o.expiry, err = form.ParseDeadline(r, o.expiryArgs[1], timing[0] == 'P', strings.HasSuffix(timing, "AT"))
	if err == nil && o.expiry.Ms <= 0 {
		err = form.InvalidExpiry(r)
	}
	return o, err
}
