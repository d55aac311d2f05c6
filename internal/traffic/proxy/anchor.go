package proxy

import (
	"bytes"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// showsAnchor is engine.Options.ShowsAnchor. An anchor is too short to be streamed.
func showsAnchor(origin any) bool {
	call := &origin.(*request).call
	if call.Streamed() || len(call.Reply) == 0 {
		return false
	}
	if call.Reply[0] == '*' {
		return slices.ContainsFunc(resp.Elements(call.Reply), isAnchor)
	}
	return isAnchor(call.Reply)
}

func isAnchor(bulk []byte) bool {
	_, value, _ := bytes.Cut(bulk, []byte("\n"))
	return bytes.HasPrefix(value, []byte(keyname.AnchorMagic))
}
