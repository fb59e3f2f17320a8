// Package canon canonicalizes untrusted JSON, so that equal values have equal bytes, and escapes text for display so that no
// character is invisible.
package canon

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"unicode/utf8"
)

// The limits of a document.
const (
	// MaxDepth is the maximum nesting depth of objects and arrays.
	MaxDepth = 100
	// MaxBytes is the maximum size of a document.
	MaxBytes = 16 << 20
)

// Canonicalize returns the RFC 8785 form of raw, except that numbers are not rounded: two numbers have the same form only if they
// are equal. It rejects malformed JSON, duplicate keys, invalid Unicode, trailing data and documents that exceed MaxDepth or
// MaxBytes, with an error that states the cause and the location.
func Canonicalize(raw []byte) ([]byte, error) {
	if len(raw) > MaxBytes {
		return nil, fmt.Errorf("the JSON has %d bytes, and the limit is %d", len(raw), MaxBytes)
	}
	w := writerPool.Get().(*writer)
	w.input = *bytes.NewBuffer(raw)
	w.dec.Reset(&w.input)
	w.output, w.firstMember, w.firstName = make([]byte, 0, len(raw)), w.firstMember[:0], w.firstName[:0]
	err := w.writeValue(0)
	if err == nil && len(bytes.TrimLeft(raw[w.dec.InputOffset():], " \t\r\n")) > 0 {
		err = fmt.Errorf("more data follows the JSON value, after byte %d", w.dec.InputOffset())
	}
	out := w.output
	if w.output = nil; len(raw) <= 64<<10 {
		writerPool.Put(w)
	}
	if err != nil {
		return nil, describeError(err)
	}
	return out, nil
}

var writerPool = sync.Pool{New: func() any { return new(writer) }}

type writer struct {
	input       bytes.Buffer
	dec         jsontext.Decoder
	output      []byte
	firstMember []member // the members of every open object
	firstName   []byte   // the unquoted names of members, concatenated
	scratch     []byte
}

// member holds the offsets of one "name":value pair in writer.output, and of its name in writer.names.
type member struct{ start, end, nameStart, nameEnd int }

func (w *writer) writeValue(depth int) error {
	kind := w.dec.PeekKind()
	if kind == '{' || kind == '[' {
		if depth == MaxDepth {
			return fmt.Errorf("the JSON nests deeper than %d levels%s", MaxDepth, formatLocation(w.dec.StackPointer()))
		}
		if _, err := w.dec.ReadToken(); err != nil {
			return err
		}
		if kind == '{' {
			return w.writeObject(depth + 1)
		}
		return w.writeArray(depth + 1)
	}
	v, err := w.dec.ReadValue()
	switch {
	case err != nil:
	case kind == '"':
		_, err = w.writeString(v)
	case kind == '0':
		if w.output, err = AppendNumber(w.output, v); err != nil {
			err = fmt.Errorf("%w%s", err, formatLocation(w.dec.StackPointer()))
		}
	default:
		w.output = append(w.output, v...)
	}
	return err
}

// writeString writes the canonical form of the JSON string quoted. It returns the unquoted content, which is valid until the next
// call.
func (w *writer) writeString(quoted []byte) (content []byte, err error) {
	if bytes.IndexByte(quoted, '\\') < 0 {
		w.output = append(w.output, quoted...)
		return quoted[1 : len(quoted)-1], nil
	}
	if w.scratch, err = jsontext.AppendUnquote(w.scratch[:0], quoted); err == nil {
		w.output, err = jsontext.AppendQuote(w.output, w.scratch)
	}
	return w.scratch, err
}

func (w *writer) writeArray(depth int) error {
	w.output = append(w.output, '[')
	for first := true; w.dec.PeekKind() != ']'; first = false {
		if !first {
			w.output = append(w.output, ',')
		}
		if err := w.writeValue(depth); err != nil {
			return err
		}
	}
	w.output = append(w.output, ']')
	_, err := w.dec.ReadToken()
	return err
}

func (w *writer) writeObject(depth int) error {
	w.output = append(w.output, '{')
	firstMember, firstName := len(w.firstMember), len(w.firstName)
	for w.dec.PeekKind() != '}' {
		if len(w.firstMember) > firstMember {
			w.output = append(w.output, ',')
		}
		m := member{start: len(w.output), nameStart: len(w.firstName)}
		name, err := w.dec.ReadValue()
		if err == nil {
			name, err = w.writeString(name)
		}
		if err != nil {
			return err
		}
		w.firstName, w.output = append(w.firstName, name...), append(w.output, ':')
		m.nameEnd = len(w.firstName)
		if err := w.writeValue(depth); err != nil {
			return err
		}
		m.end = len(w.output)
		w.firstMember = append(w.firstMember, m)
	}
	w.sortMembers(w.firstMember[firstMember:])
	w.output, w.firstMember, w.firstName = append(w.output, '}'), w.firstMember[:firstMember], w.firstName[:firstName]
	_, err := w.dec.ReadToken()
	return err
}

// sortMembers sorts members by name, and rewrites their text at the end of w.output in that order.
func (w *writer) sortMembers(members []member) {
	compareNames := func(a, b member) int {
		return compareUTF16(w.firstName[a.nameStart:a.nameEnd], w.firstName[b.nameStart:b.nameEnd])
	}
	if slices.IsSortedFunc(members, compareNames) {
		return
	}
	base := members[0].start
	slices.SortFunc(members, compareNames)
	w.scratch, w.output = append(w.scratch[:0], w.output[base:]...), w.output[:base]
	for i, m := range members {
		if i > 0 {
			w.output = append(w.output, ',')
		}
		w.output = append(w.output, w.scratch[m.start-base:m.end-base]...)
	}
}

// compareUTF16 compares valid UTF-8 strings by their UTF-16 code units, as RFC 8785 requires. That differs from byte order in one
// case: U+E000 to U+FFFF, whose first byte is 0xEE or 0xEF, sort after the characters that need surrogate pairs.
func compareUTF16(a, b []byte) int {
	rank := func(c byte) int {
		if c == 0xEE || c == 0xEF {
			return int(c) + 0x100
		}
		return int(c)
	}
	for i := range min(len(a), len(b)) {
		if a[i] != b[i] {
			return cmp.Compare(rank(a[i]), rank(b[i]))
		}
	}
	return cmp.Compare(len(a), len(b))
}

func describeError(err error) error {
	var syntaxErr *jsontext.SyntacticError
	switch {
	case errors.Is(err, io.EOF):
		return errors.New("the JSON is empty")
	case !errors.As(err, &syntaxErr):
		return err
	case errors.Is(err, jsontext.ErrDuplicateName):
		return fmt.Errorf("the JSON has a duplicate key%s", formatLocation(syntaxErr.JSONPointer))
	}
	return fmt.Errorf("malformed JSON%s (byte %d): %w", formatLocation(syntaxErr.JSONPointer), syntaxErr.ByteOffset, syntaxErr.Err)
}

func formatLocation(pointer jsontext.Pointer) string {
	if pointer == "" {
		return ""
	}
	return " at " + EscapeInvisible(Truncate(string(pointer), 200))
}

// Truncate returns s if it has at most maxBytes bytes. Otherwise it cuts s at a character boundary, and appends an ellipsis.
func Truncate(s string, maxBytes int) string {
	if len(s) <= maxBytes {
		return s
	}
	for maxBytes > 0 && !utf8.RuneStart(s[maxBytes]) {
		maxBytes--
	}
	return s[:maxBytes] + "…"
}
