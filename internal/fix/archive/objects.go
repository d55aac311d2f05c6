package archive

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"strconv"
	"strings"

	"github.com/klauspost/compress/gzip"

	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/store/objstore"
)

// objects keeps a batch in two objects, neither of which is ever changed:
//
//	archive/DB/KEY-ID/SEQ.gz     a line of JSON, then a line "NAME TAB VALUE" for each element, escaped as key names are
//	archive/DB/KEY-ID/SEQ.json   once it is settled: the same JSON, with the receipt unless all elements left
type objects struct{ objstore.Store }

type heading struct {
	Format int    `json:"format"`
	Key    string `json:"key"`
	Batch
	Receipt string `json:"receipt,omitempty"`
}

const dataSuffix, settledSuffix = ".gz", ".json"

func folderOf(key Key) string { return fmt.Sprintf("archive/%d/%x/", key.DB, key.id()) }

func nameOf(key Key, seq int64) string { return fmt.Sprintf("%s%019d", folderOf(key), seq) }

func (o objects) Close() error { return nil }

func (o objects) Put(ctx context.Context, key Key, b Batch, elements []cold.Element) error {
	var body bytes.Buffer
	zip, _ := gzip.NewWriterLevel(&body, gzip.BestSpeed) // the level is valid, and a Buffer takes every write
	_ = json.NewEncoder(zip).Encode(heading{Format: Format, Key: keyname.Escape(key.Name), Batch: b})
	var line []byte
	for _, e := range elements {
		line = append(keyname.AppendEscaped(append(keyname.AppendEscaped(line[:0], e.Name), '\t'), e.Value), '\n')
		_, _ = zip.Write(line)
	}
	if err := zip.Close(); err != nil {
		return err
	}
	return o.Store.Put(ctx, nameOf(key, b.Seq)+dataSuffix, bytes.NewReader(body.Bytes()), int64(body.Len()))
}

func (o objects) Settle(ctx context.Context, key Key, b Batch, receipt string) error {
	h := heading{Format: Format, Key: keyname.Escape(key.Name), Batch: b}
	if h.Count = strings.Count(receipt, "1"); h.Count < b.Count {
		h.Receipt = receipt + "0"
	}
	text, err := json.Marshal(h)
	if err != nil {
		return err
	}
	return o.Store.Put(ctx, nameOf(key, b.Seq)+settledSuffix, bytes.NewReader(text), int64(len(text)))
}

// read returns the heading of an object, and gives rest the lines after it unless rest is nil.
func (o objects) read(ctx context.Context, name string, rest func(*bufio.Reader) error) (h heading, err error) {
	body, err := o.Get(ctx, name)
	if err != nil {
		return h, err
	}
	defer body.Close()
	damaged := func(err error) error { return fmt.Errorf("read %s of %s, which may be damaged: %w", name, o, err) }
	var content io.Reader = body
	if strings.HasSuffix(name, dataSuffix) {
		if content, err = gzip.NewReader(body); err != nil {
			return h, damaged(err)
		}
	}
	lines := bufio.NewReader(content)
	first, err := lines.ReadBytes('\n')
	if err == nil || errors.Is(err, io.EOF) {
		err = json.Unmarshal(first, &h)
	}
	if err == nil && h.Format != Format {
		return h, newerFormat(o, h.Format)
	}
	if err == nil && rest != nil {
		err = rest(lines)
	}
	if err != nil {
		return h, damaged(err)
	}
	return h, nil
}

func (o objects) Batches(ctx context.Context, key Key) ([]Batch, error) {
	var names []string // for each batch, the object with its latest heading
	for object, err := range o.List(ctx, folderOf(key)) {
		if err != nil {
			return nil, err
		}
		if base, settled := strings.CutSuffix(object.Name, settledSuffix); settled && len(names) > 0 && names[len(names)-1] == base+dataSuffix {
			names[len(names)-1] = object.Name
		} else if strings.HasSuffix(object.Name, dataSuffix) {
			names = append(names, object.Name)
		}
	}
	batches := make([]Batch, len(names))
	for i, name := range names {
		h, err := o.read(ctx, name, nil)
		if err != nil {
			return nil, err
		}
		batches[i] = h.Batch
		batches[i].Pending = strings.HasSuffix(name, dataSuffix)
	}
	return batches, nil
}

func (o objects) Read(ctx context.Context, key Key, b Batch) (elements []cold.Element, err error) {
	var settled heading
	if !b.Pending {
		if settled, err = o.read(ctx, nameOf(key, b.Seq)+settledSuffix, nil); err != nil {
			return nil, err
		}
	}
	_, err = o.read(ctx, nameOf(key, b.Seq)+dataSuffix, func(lines *bufio.Reader) error {
		for place := 0; ; place++ {
			line, err := lines.ReadString('\n')
			if err == io.EOF && line == "" { // gzip has checked the sum
				return nil
			} else if err != nil {
				return err
			}
			name, value, _ := strings.Cut(line[:len(line)-1], "\t")
			name, nameErr := keyname.Parse(name)
			value, valueErr := keyname.Parse(value)
			if nameErr != nil || valueErr != nil {
				return fmt.Errorf("line %d has a stray backslash", place+2)
			}
			if settled.Receipt == "" || left(settled.Receipt, place) {
				elements = append(elements, cold.Element{Name: name, Value: value})
			}
		}
	})
	return elements, err
}

func (o objects) Drop(ctx context.Context, key Key, seq int64) error {
	if err := o.Delete(ctx, nameOf(key, seq)+dataSuffix); err != nil { // first, or the batch would be pending again
		return err
	}
	return o.Delete(ctx, nameOf(key, seq)+settledSuffix)
}

func (o objects) Keys(ctx context.Context, db int, visit func(key string) error) error {
	last := ""
	for object, err := range o.List(ctx, "archive/"+strconv.Itoa(db)+"/") {
		if err != nil {
			return err
		}
		if path.Dir(object.Name) == last || !strings.HasSuffix(object.Name, dataSuffix) {
			continue
		}
		last = path.Dir(object.Name)
		h, err := o.read(ctx, object.Name, nil)
		key, parseErr := keyname.Parse(h.Key)
		if err = errors.Join(err, parseErr); err == nil {
			err = visit(key)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
