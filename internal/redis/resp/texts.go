package resp

// Texts are the elements of a reply that has only strings. They take a quarter of the memory of Values, and of the time to make and collect.
type Texts struct {
	Items []string // several callers may share them
	bytes int64
}

// NewTexts returns an Array, a Set, a Map or Pairs of strings. It keeps items.
func NewTexts(kind Kind, items []string) Value {
	texts := &Texts{Items: items}
	for _, item := range items {
		texts.bytes += int64(len(item))
	}
	return Value{Kind: kind, Texts: texts}
}

// Expanded returns v with Elems in place of any Texts.
func (v Value) Expanded() Value {
	if v.Texts == nil {
		return v
	}
	elems := make([]Value, len(v.Texts.Items))
	for i, item := range v.Texts.Items {
		elems[i] = NewBulk(item)
		if v.Kind == Pairs && i%2 == 1 {
			elems[i].Kind = Double
		}
	}
	return Value{Kind: v.Kind, Elems: elems}
}

// encode appends what follows the header, as Value.encode does. With nested, each member and its score are an array, as in RESP3.
func (t *Texts) encode(dst []byte, nested bool, sink func([]byte)) []byte {
	for i, item := range t.Items {
		if nested && i%2 == 0 {
			dst = append(dst, "*2\r\n"...)
		}
		switch {
		case nested && i%2 == 1:
			dst = append(append(append(dst, ','), item...), '\r', '\n')
		case sink != nil && len(dst)+len(item) > streamPiece:
			dst = streamBulk(dst, item, sink)
		default:
			dst = AppendBulk(dst, item)
		}
	}
	return dst
}
