package cold

import (
	"encoding/json"
	"strconv"
	"strings"
)

// Words joins byte strings into one. Each is its length in decimal, a colon, and itself.
func Words(words ...string) string {
	var text []byte
	for _, word := range words {
		text = append(append(strconv.AppendInt(text, int64(len(word)), 10), ':'), word...)
	}
	return string(text)
}

// SplitWords undoes Words, and reports whether the text is of that form.
func SplitWords(text string) (words []string, ok bool) {
	for text != "" {
		digits, rest, found := strings.Cut(text, ":")
		length, err := strconv.Atoi(digits)
		if !found || err != nil || length < 0 || length > len(rest) || digits != strconv.Itoa(length) {
			return nil, false
		}
		words, text = append(words, rest[:length]), rest[length:]
	}
	return words, true
}

// entryJSON returns the fields of a stream's entry as a JSON object. A value that is an object itself stays one.
func entryJSON(value string) string {
	words, _ := SplitWords(value) // it has just been read from the server
	object := map[string]any{}
	for i := 0; i+1 < len(words); i += 2 {
		object[words[i]] = words[i+1]
		if strings.HasPrefix(words[i+1], "{") && json.Valid([]byte(words[i+1])) {
			object[words[i]] = json.RawMessage(words[i+1])
		}
	}
	text, _ := json.Marshal(object) // all of it is valid
	return string(text)
}
