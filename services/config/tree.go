package config

import (
	"bytes"
	"encoding/json/jsontext"
	"fmt"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"writ/events/canon"
)

// MaxFileBytes is the maximum size of a file, both before and after its aliases are expanded.
const MaxFileBytes = 4 << 20

type nodeKind int

const (
	scalarNode nodeKind = iota
	listNode
	mapNode
)

// node is an untyped value in a YAML or JSON file. An alias shares the node of its anchor.
type node struct {
	kind nodeKind
	line int
	// text is the source text of a scalar. Unless quoted is set, it may denote a number, a boolean or null.
	text     string
	isQuoted bool
	// items holds the elements of a list or the values of a map. For a map, keys[i] is the key of items[i].
	items, keys []*node
	// size and depth are measured with aliases expanded.
	size, depth int
}

func (n *node) isNull() bool {
	return n.kind == scalarNode && !n.isQuoted && (n.text == "" || n.text == "~" || strings.EqualFold(n.text, "null"))
}

// findEmptyValue returns the first value in n that was omitted, as opposed to an explicit null, or nil.
func (n *node) findEmptyValue() *node {
	if n.isNull() && n.text == "" {
		return n
	}
	for _, item := range n.items {
		if empty := item.findEmptyValue(); empty != nil {
			return empty
		}
	}
	return nil
}

func (n *node) describeKind() string {
	return [...]string{"a single value", "a list", "a map"}[n.kind]
}

// appendItem appends item to n, with key if n is a map. It fails if n exceeds the size or depth limit.
func (n *node) appendItem(key, item *node) error {
	if key != nil {
		n.keys, n.size = append(n.keys, key), n.size+len(key.text)
	}
	n.items, n.size, n.depth = append(n.items, item), n.size+1+item.size+len(item.text), max(n.depth, item.depth+1)
	if n.size > MaxFileBytes {
		return Problem{Line: n.line, Message: fmt.Sprintf("the value exceeds %d bytes once its aliases are expanded; use fewer aliases", MaxFileBytes)}
	}
	if n.depth > canon.MaxDepth {
		return newDepthError(n.line)
	}
	return nil
}

func newDepthError(line int) error {
	return Problem{Line: line, Message: fmt.Sprintf("the value is nested deeper than %d levels; flatten it", canon.MaxDepth)}
}

// appendJSON appends n to dst as JSON. Numbers keep all their digits, and a scalar that is not a valid JSON number, such as 007,
// becomes a string.
func (n *node) appendJSON(dst []byte) []byte {
	switch lower := strings.ToLower(n.text); {
	case n.kind != scalarNode:
		dst = append(dst, " [{"[n.kind])
		for i, item := range n.items {
			if i > 0 {
				dst = append(dst, ',')
			}
			if n.kind == mapNode {
				dst = append(appendString(dst, n.keys[i].text), ':')
			}
			dst = item.appendJSON(dst)
		}
		return append(dst, " ]}"[n.kind])
	case n.isNull():
		return append(dst, "null"...)
	case !n.isQuoted && (lower == "true" || lower == "false"):
		return append(dst, lower...)
	case !n.isQuoted && jsontext.Value(n.text).Kind() == '0' && jsontext.Value(n.text).IsValid():
		return append(dst, n.text...)
	}
	return appendString(dst, n.text)
}

func appendString(dst []byte, s string) []byte {
	dst, _ = jsontext.AppendQuote(dst, s) // parseTree has rejected invalid UTF-8.
	return dst
}

// parseTree parses the single document in data. It accepts duplicate keys, which the decoder reports together with all other
// problems.
func parseTree(data []byte) (*node, error) {
	if len(data) > MaxFileBytes {
		return nil, fmt.Errorf("the file is larger than the limit of %d bytes; reduce the file's size", MaxFileBytes)
	}
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, fmt.Errorf("the file is not Unicode text (%w); save it as UTF-8", err)
	}
	data = bytes.ReplaceAll(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	line := 0
	for text := range bytes.Lines(data) {
		if line++; !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
			return nil, Problem{Line: line, Message: "the line is not valid UTF-8 text; save the file as UTF-8"}
		}
	}
	// JSON is valid YAML, but only a JSON parser is certain to handle all its escapes and white space.
	if allowDuplicates := jsontext.AllowDuplicateNames(true); jsontext.Value(data).IsValid(allowDuplicates) {
		return (&jsonReader{data: data, dec: jsontext.NewDecoder(bytes.NewBuffer(data), allowDuplicates), line: 1}).readNode()
	}
	return parseYAML(string(data))
}

type jsonReader struct {
	data         []byte
	dec          *jsontext.Decoder
	line, offset int
}

func (r *jsonReader) readNode() (*node, error) {
	token, err := r.dec.ReadToken()
	if err != nil {
		return nil, err
	}
	end := int(r.dec.InputOffset())
	r.line, r.offset = r.line+bytes.Count(r.data[r.offset:end], []byte("\n")), end
	n := &node{line: r.line}
	switch token.Kind() {
	case '{':
		n.kind = mapNode
	case '[':
		n.kind = listNode
	default:
		n.text, n.isQuoted = token.String(), token.Kind() == '"'
		return n, nil
	}
	for r.dec.PeekKind() != '}' && r.dec.PeekKind() != ']' {
		var key *node
		if n.kind == mapNode {
			if key, err = r.readNode(); err != nil {
				return nil, err
			}
		}
		item, err := r.readNode()
		if err == nil {
			err = n.appendItem(key, item)
		}
		if err != nil {
			return nil, err
		}
	}
	_, err = r.dec.ReadToken()
	return n, err
}
