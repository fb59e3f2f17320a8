// Package mcpwire implements MCP's wire format for the gateway and the upstream client: JSON-RPC messages with raw payloads, their
// framing as lines and server-sent events, and the HTTP headers that repeat their fields.
package mcpwire

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
)

// Member is one name and value of a JSON object.
type Member struct {
	Name  string
	Value []byte
}

// Object is a JSON object whose member values are unparsed. The values alias the text from which it was split.
type Object []Member

// ErrNotObject indicates a JSON value that is not an object.
var ErrNotObject = errors.New("not a JSON object")

type splitter struct {
	dec jsontext.Decoder
	buf bytes.Buffer
}

var splitterPool = sync.Pool{New: func() any { return new(splitter) }}

var lenientOptions = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

// SplitUnique parses text as an Object, and returns an error if a top-level member name is repeated.
func SplitUnique(text []byte) (Object, error) {
	o, err := splitObject(text)
	names := make([]string, 0, 8)
	for _, m := range o {
		names = append(names, m.Name)
	}
	slices.Sort(names)
	for i := 1; i < len(names); i++ {
		if names[i] == names[i-1] {
			return nil, fmt.Errorf("duplicate name %.80q", names[i])
		}
	}
	return o, err
}

// Split parses text as an Object, and allows duplicate names and invalid UTF-8. It returns nil if text is not a JSON object.
func Split(text []byte) Object {
	if len(text) == 0 {
		return nil
	}
	o, _ := splitObject(text)
	return o
}

func splitObject(text []byte) (Object, error) {
	s := splitterPool.Get().(*splitter)
	defer func() {
		s.buf = bytes.Buffer{}
		s.dec.Reset(&s.buf)
		splitterPool.Put(s)
	}()
	s.buf = *bytes.NewBuffer(text) // the decoder reads a Buffer in place
	d := &s.dec
	d.Reset(&s.buf, lenientOptions...)
	if tok, err := d.ReadToken(); err != nil {
		return nil, err
	} else if tok.Kind() != '{' {
		return nil, ErrNotObject
	}
	o := make(Object, 0, 5)
	for d.PeekKind() != '}' {
		tok, err := d.ReadToken()
		if err != nil {
			return nil, err
		}
		name := tok.String()
		v, err := d.ReadValue()
		if err != nil {
			return nil, err
		}
		end := int(d.InputOffset())
		o = append(o, Member{name, text[end-len(v) : end : end]})
	}
	if _, err := d.ReadToken(); err != nil {
		return nil, err
	}
	objectEnd := d.InputOffset()
	if _, err := d.ReadToken(); !errors.Is(err, io.EOF) {
		// err is not wrapped: it is nil for a valid token, and otherwise quotes the input.
		return nil, fmt.Errorf("unexpected data after the JSON object, which ends at byte %d", objectEnd)
	}
	return o, nil
}

// Get returns the value of the member name, or nil. If name is repeated it returns the last value, as most parsers do.
func (o Object) Get(name string) []byte {
	for _, v := range slices.Backward(o) {
		if v.Name == name {
			return v.Value
		}
	}
	return nil
}

// GetString returns the value of name if that is a string, and otherwise "".
func (o Object) GetString(name string) string { return Unquote(o.Get(name)) }

// GetObject returns the value of name if that is an object, and otherwise nil.
func (o Object) GetObject(name string) Object { return Split(o.Get(name)) }

// IsTrue reports whether the value of name is true.
func (o Object) IsTrue(name string) bool { return string(o.Get(name)) == "true" }

// Without returns o without the members in names. It modifies o in place.
func (o Object) Without(names ...string) Object {
	return slices.DeleteFunc(o, func(m Member) bool { return slices.Contains(names, m.Name) })
}

// With returns o with the member name set to value. It modifies o in place.
func (o Object) With(name string, value []byte) Object {
	return append(o.Without(name), Member{name, value})
}

// estimateSize returns the length of o's JSON text, assuming that no name needs escapes.
func (o Object) estimateSize() int {
	size := 2
	for _, m := range o {
		size += len(m.Name) + len(m.Value) + 4
	}
	return size
}

// Append appends o's JSON text to dst.
func (o Object) Append(dst []byte) []byte {
	dst = append(slices.Grow(dst, o.estimateSize()), '{')
	for i, m := range o {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = append(append(AppendQuote(dst, m.Name), ':'), m.Value...)
	}
	return append(dst, '}')
}

// Encode returns o's JSON text.
func (o Object) Encode() []byte { return o.Append(nil) }

// AppendQuote appends s as a JSON string. Invalid UTF-8 becomes U+FFFD.
func AppendQuote(dst []byte, s string) []byte {
	dst, _ = jsontext.AppendQuote(dst, s)
	return dst
}

// Quote returns s as a JSON string.
func Quote(s string) []byte { return AppendQuote(make([]byte, 0, len(s)+2), s) }

// Unquote returns the text of a JSON string, and "" for any other value.
func Unquote(value []byte) string {
	if len(value) < 2 || value[0] != '"' {
		return ""
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return string(value[1 : len(value)-1])
	}
	s, _ := jsontext.AppendUnquote(nil, value)
	return string(s)
}

// EncodeArray returns the JSON array of the given values.
func EncodeArray(values ...[]byte) []byte {
	return slices.Concat([]byte("["), bytes.Join(values, []byte(",")), []byte("]"))
}

// SplitArray returns the unparsed elements of a JSON array, or nil if text is not an array.
func SplitArray(text []byte) [][]byte {
	d := jsontext.NewDecoder(bytes.NewBuffer(text), lenientOptions...)
	if tok, err := d.ReadToken(); err != nil || tok.Kind() != '[' {
		return nil
	}
	var values [][]byte
	for d.PeekKind() != ']' {
		v, err := d.ReadValue()
		if err != nil {
			return nil
		}
		end := int(d.InputOffset())
		values = append(values, text[end-len(v):end:end])
	}
	return values
}
