package find

import (
	"bytes"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/segment"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// AnchorBytes is how much of a string ReadAnchor needs.
const AnchorBytes = 64 << 10

// ReadAnchor takes the start of a string's value. If that is an anchor, the key gets the deadline
// of the split key, which is in the value: the anchor must outlive it, for the parts to be removed.
func (k *Key) ReadAnchor(value []byte, nowMs int64) {
	if k.Anchor = bytes.HasPrefix(value, []byte(keyname.AnchorMagic)); !k.Anchor {
		return
	}
	list, _ := segment.Parse("", string(value))
	if list != nil && list.HasTTL {
		return
	}
	k.ExpireAtMs, k.Expired = Unknown, false // if it is damaged, or of a later format
	if list != nil {
		k.ExpireAtMs = list.ExpireAt
	} else if split, _ := bucket.ParseAnchor("", string(value)); split != nil {
		k.ExpireAtMs, k.Expired = split.ExpireAt, split.Dying
	}
	k.Expired = k.Expired || k.ExpireAtMs > NoExpiry && k.ExpireAtMs < nowMs
}
