package pattern

// wild stands for any bytes. A name's own asterisks become part of one.
const wild = '*'

// maxShape is the length past which the rest of a name is left out of its pattern.
const maxShape = 160

// Classes of bytes. A word's class is the union of its bytes' classes.
const (
	digit     = 1 << iota
	hexLetter // a to f, in either case
	letter    // any other byte of a word, those of UTF-8 included
	opaque    // control bytes and wild, which only ids hold
	weak      // a separator that also occurs inside ids, such as the dash of a UUID
	slash
	strong

	separator = weak | slash | strong // in this order of strength
)

var classes = func() (table [256]uint8) {
	for c := range table {
		table[c] = letter
		if c < ' ' || c == 0x7f || c == wild {
			table[c] = opaque
		}
	}
	for class, members := range map[uint8]string{
		digit: "0123456789", hexLetter: "abcdefABCDEF", weak: "_-.@+ ,;=&?[]()\"\\", slash: "/", strong: ":|#{}",
	} {
		for _, c := range []byte(members) {
			table[c] = class
		}
	}
	return table
}()

// appendShape appends name with a wild in place of each word that looks like an id.
func appendShape(dst, name []byte) []byte { //nolint:unparam // it overlooks the generic caller that reuses dst
	cut := len(name) > 4*maxShape
	if cut {
		name = name[:4*maxShape]
	}
	copied := 0 // name[:copied] is in dst
	for i := 0; i < len(name); i++ {
		start, class := i, uint8(0)
		for ; i < len(name); i++ {
			c := classes[name[i]]
			if c >= weak {
				break
			}
			class |= c
		}
		if class == letter|hexLetter && i-start < 24 {
			continue // the commonest case
		}
		inID := start > 0 && copied == start-1 && copied > 0 && classes[name[copied]] == weak
		stem, isID := splitID(name[start:i], class, inID)
		if !isID {
			continue
		}
		if !inID || stem > 0 {
			dst = append(append(dst, name[copied:start+stem]...), wild)
		}
		copied = i
	}
	dst = append(dst, name[copied:]...)
	if cut || len(dst) > maxShape {
		dst = appendWild(dst[:min(len(dst), maxShape)])
	}
	return dst
}

// splitID reports whether a word is or ends in an id, and how many bytes come before
// that id. inID says that the word follows an id and a weak separator.
func splitID(word []byte, class uint8, inID bool) (stem int, isID bool) {
	switch {
	case class == digit || class&opaque != 0:
		return 0, true
	case class&letter == 0 && (len(word) >= 8 || inID && len(word) == 4):
		return 0, true // hexadecimal
	case class&digit == 0:
		return 0, len(word) >= 24 && word[0] < 0x80 && manyCapitals(word)
	}
	for classes[word[stem]] != digit {
		stem++
	}
	end := stem
	for end < len(word) && classes[word[end]] == digit {
		end++
	}
	if end == len(word) && len(word) < 20 {
		return stem, len(word) > 2 || word[0] != 'v' // user42, but not v2
	}
	return 0, len(word) > 5 || stem == 0 || end != len(word)-1 // not i18n or b2b
}

// manyCapitals tells random letters from a long name in camel case.
func manyCapitals(word []byte) bool {
	upper, lower := 0, 0
	for _, c := range word {
		if 'A' <= c && c <= 'Z' {
			upper++
		} else {
			lower++
		}
	}
	return 3*min(upper, lower) > len(word)
}

func appendWild(dst []byte) []byte {
	if len(dst) > 0 && dst[len(dst)-1] == wild {
		return dst
	}
	return append(dst, wild)
}

// fieldAt returns where the word that starts at shape[start] ends, and where its field
// does: at a separator as strong as the one before it. So after "user:", "ann.lee" is one field.
func fieldAt[S ~string | ~[]byte](shape S, start int) (wordEnd, fieldEnd int) {
	strength := uint8(strong)
	if start > 0 {
		strength = classes[shape[start-1]]
	}
	for wordEnd = start; wordEnd < len(shape) && classes[shape[wordEnd]]&separator == 0; {
		wordEnd++
	}
	for fieldEnd = wordEnd; fieldEnd < len(shape) && classes[shape[fieldEnd]] < strength; {
		fieldEnd++
	}
	return wordEnd, fieldEnd
}
