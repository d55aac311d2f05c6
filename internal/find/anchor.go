package find

import (
	"bytes"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/segment"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// AnchorBytes is how much of a string ReadAnchor needs.
const AnchorBytes = 64 << 10

// ReadAnchor takes the start of a string's value. If that is an anchor whose deadline is only in its text, the key gets that deadline.
func (k *Key) ReadAnchor(value []byte, nowMs int64) {
	k.Anchor = bytes.HasPrefix(value, []byte(keyname.AnchorMagic))
	if !k.Anchor {
		return
	}
	var inText int64
	var hasTTL, dying bool
	if list, _ := segment.Parse("", string(value)); list != nil {
		inText, hasTTL = list.ExpireAt, list.HasTTL
	} else if split, _ := bucket.ParseAnchor("", string(value)); split != nil {
		inText, hasTTL, dying = split.ExpireAt, split.HasTTL, split.Dying
	} else { // it is damaged, or of a later format
		inText = Unknown
	}
	if !hasTTL && k.ExpireAtMs <= NoExpiry {
		k.ExpireAtMs, k.Expired = inText, inText > NoExpiry && inText < nowMs
	}
	k.Expired = k.Expired || dying
}
