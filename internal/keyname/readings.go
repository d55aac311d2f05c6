package keyname

import (
	"encoding/binary"
	"encoding/json"
	"strings"
)

// javaString opens a String in Java's serialization: the stream's magic and version, and TC_STRING. Two bytes of length follow.
const javaString = "\xac\xed\x00\x05\x74"

// Readings returns an id, and the text inside it if a serializer has wrapped it. Spring writes members
// in Java's serialization or as JSON, while the keys that they name have the bare text.
func Readings(id string) []string {
	var inner string
	if rest, ok := strings.CutPrefix(id, javaString); ok && len(rest) >= 2 && int(binary.BigEndian.Uint16([]byte(rest[:2]))) == len(rest)-2 {
		inner = rest[2:]
	} else if strings.HasPrefix(id, `"`) {
		_ = json.Unmarshal([]byte(id), &inner) // anything but a string leaves it empty
	}
	if inner == "" {
		return []string{id}
	}
	return []string{id, inner}
}
