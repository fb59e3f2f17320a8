// Package render formats operations, grants and JSON documents for the console and the terminal. Whenever it truncates a document,
// it reports how much was omitted. It does not escape text from agents and tools: pass the output through canon.EscapeInvisible
// before display.
package render

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"

	"writ/events/canon"
)

// DisplayLimits limits how much of one document is displayed. Each value is truncated separately, so a long value never hides the
// next.
type DisplayLimits struct {
	MaxFields int
	// MaxBytes and MaxLines apply to each value.
	MaxBytes, MaxLines int
}

// Limits for an item in a list, for a detail page, and for untruncated output.
var (
	ListLimits   = DisplayLimits{MaxFields: 40, MaxBytes: 1200, MaxLines: 16}
	DetailLimits = DisplayLimits{MaxFields: 500, MaxBytes: 20_000, MaxLines: 400}
	NoLimits     = DisplayLimits{MaxFields: 1 << 30, MaxBytes: 1 << 30, MaxLines: 1 << 30}
)

// Field is one leaf of a JSON document.
type Field struct {
	// Path uses JavaScript syntax, such as items[0].id. It is empty if the document is a scalar.
	Path string
	// Value is JSON with exact numbers, so "5" and 5 differ. It is empty if Lines is set.
	Value string
	// Lines holds a string that contains line breaks.
	Lines []string
	// OmittedBytes is the number of bytes that were truncated.
	OmittedBytes int
}

// Document is a JSON value flattened to its leaves, in source order.
type Document struct {
	Fields []Field
	// OmittedFieldCount is the number of fields beyond DisplayLimits.MaxFields.
	OmittedFieldCount int
}

// IsTruncated reports whether any field or byte was omitted.
func (d Document) IsTruncated() bool {
	for _, f := range d.Fields {
		if f.OmittedBytes > 0 {
			return true
		}
	}
	return d.OmittedFieldCount > 0
}

// FlattenJSON lists the leaves of raw. An empty object has none. Invalid JSON, or JSON that exceeds maxListingBytes, becomes a
// single field.
func FlattenJSON(raw []byte, limits DisplayLimits) Document {
	var d Document
	err := WalkLeaves(raw, func(path []byte, value jsontext.Value) {
		if len(d.Fields) == limits.MaxFields {
			d.OmittedFieldCount++
		} else if len(path) > 0 || value.Kind() != '{' {
			d.Fields = append(d.Fields, buildField(string(path), value, limits))
		}
	})
	if err != nil {
		text, omittedBytes := truncateString(string(raw), limits.MaxBytes)
		return Document{Fields: []Field{{Value: strings.Clone(text), OmittedBytes: omittedBytes}}}
	}
	return d
}

func buildField(path string, value jsontext.Value, limits DisplayLimits) Field {
	var f Field
	if f.Path, f.OmittedBytes = truncateString(path, limits.MaxBytes); f.OmittedBytes > 0 {
		f.Path += "…"
	}
	text, isText := unquote(value)
	if !isText {
		text = string(value)
	}
	truncated, omittedBytes := truncateString(text, limits.MaxBytes)
	switch {
	case isText && strings.Contains(truncated, "\n"):
		if f.Lines = strings.SplitN(strings.Clone(truncated), "\n", limits.MaxLines+1); len(f.Lines) > limits.MaxLines {
			f.Lines = f.Lines[:limits.MaxLines]
			omittedBytes = len(text) - len(strings.Join(f.Lines, "\n"))
		}
	case isText:
		f.Value = quote(truncated)
	default:
		f.Value = truncated
	}
	f.OmittedBytes += omittedBytes
	return f
}

// A listing repeats the parent's path for every leaf, so it can be much larger than its document. maxListingBytes limits the total
// length of its paths, plus leafOverheadBytes for each leaf.
const maxListingBytes, leafOverheadBytes = 8 << 20, 400

// WalkLeaves calls visit for each scalar, empty object and empty array of raw. visit must not retain its arguments.
func WalkLeaves(raw []byte, visit func(path []byte, value jsontext.Value)) error {
	return walkLeavesWithOffsets(raw, func(path []byte, value jsontext.Value, _ int) { visit(path, value) })
}

// walkLeavesWithOffsets is WalkLeaves, with the offset in raw at which each leaf ends.
func walkLeavesWithOffsets(raw []byte, visit func(path []byte, value jsontext.Value, endOffset int)) error {
	if len(raw) == 0 {
		return nil
	}
	dec, remainingBytes := jsontext.NewDecoder(bytes.NewBuffer(raw)), maxListingBytes
	err := walkValue(dec, nil, func(path []byte, value jsontext.Value) error {
		if remainingBytes -= len(path) + leafOverheadBytes; remainingBytes < 0 {
			return fmt.Errorf("the field listing exceeds %d bytes", maxListingBytes)
		}
		visit(path, value, int(dec.InputOffset()))
		return nil
	})
	if err != nil {
		return err
	}
	valueEndOffset := dec.InputOffset()
	if _, err := dec.ReadToken(); !errors.Is(err, io.EOF) {
		// The message omits err, which may quote a call's arguments.
		return fmt.Errorf("unexpected data after the top-level JSON value, which ends at byte %d of %d", valueEndOffset, len(raw))
	}
	return nil
}

func walkValue(dec *jsontext.Decoder, path []byte, visit func([]byte, jsontext.Value) error) error {
	kind := dec.PeekKind()
	if kind != '{' && kind != '[' {
		value, err := dec.ReadValue()
		if err != nil {
			return err
		}
		return visit(path, value)
	}
	if _, err := dec.ReadToken(); err != nil {
		return err
	}
	childCount := 0
	for ; dec.PeekKind() != '}' && dec.PeekKind() != ']'; childCount++ {
		var childPath []byte
		if kind == '[' {
			childPath = append(strconv.AppendInt(append(path, '['), int64(childCount), 10), ']')
		} else if name, err := dec.ReadToken(); err != nil {
			return err
		} else {
			childPath = appendMemberName(path, name.String())
		}
		if err := walkValue(dec, childPath, visit); err != nil {
			return err
		}
	}
	end, err := dec.ReadToken()
	if err != nil || childCount > 0 {
		return err
	}
	return visit(path, jsontext.Value{byte(kind), byte(end.Kind())})
}

// appendMemberName appends name to path. It quotes a name that could be mistaken for a path.
func appendMemberName(path []byte, name string) []byte {
	const identifierChars = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-$"
	if name == "" || strings.Trim(name, identifierChars) != "" {
		return append(path, "["+quote(name)+"]"...)
	}
	if len(path) > 0 {
		path = append(path, '.')
	}
	return append(path, name...)
}

func quote(s string) string {
	quoted, _ := jsontext.AppendQuote(nil, s) // invalid UTF-8 is replaced, and decoded JSON contains none
	return string(quoted)
}

func unquote(value jsontext.Value) (string, bool) {
	if value.Kind() != '"' {
		return "", false
	}
	text, err := jsontext.AppendUnquote(nil, value)
	return string(text), err == nil
}

// truncateString truncates s to at most maxBytes at a rune boundary, and returns the number of bytes removed.
func truncateString(s string, maxBytes int) (string, int) {
	if len(s) <= maxBytes {
		return s, 0
	}
	for maxBytes > 0 && !utf8.RuneStart(s[maxBytes]) {
		maxBytes--
	}
	return s[:maxBytes], len(s) - maxBytes
}

// maxInvisibleFields limits the paths that FindInvisibleText returns.
const maxInvisibleFields = 10

// FindInvisibleText returns the paths of the first fields of raw that contain an invisible character other than a line break or
// tab.
func FindInvisibleText(raw []byte) (paths []string) {
	err := WalkLeaves(raw, func(path []byte, value jsontext.Value) {
		text, _ := unquote(value)
		text = whitespaceReplacer.Replace(string(path) + text)
		if len(paths) < maxInvisibleFields && canon.EscapeInvisible(text) != text {
			paths = append(paths, canon.Truncate(string(path), 200))
		}
	})
	if err != nil {
		paths = append(paths, "(possibly more: the document is too large to check)")
	}
	return paths
}

var whitespaceReplacer = strings.NewReplacer("\n", " ", "\r", " ", "\t", " ")
