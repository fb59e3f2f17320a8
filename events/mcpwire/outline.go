package mcpwire

import (
	"bytes"
	"slices"
)

// outline incrementally summarizes a JSON text of any size: it retains the two outer levels, with deeper containers and long
// strings emptied. That is sufficient to read the id and isError of an oversized response. A JSON decoder cannot do this, because
// it buffers a whole string even to skip it.
type outline struct {
	text            []byte
	closingBrackets []byte // the closing brackets of the retained open containers
	byteCount       int
	depth           int
	stringStart     int // the offset in text of the current string's content
	inString        bool
	escaped         bool
	discarding      bool // the current string's content is discarded
}

const (
	maxOutlineDepth       = 2
	maxOutlineStringBytes = 128
	maxOutlineBytes       = 64 << 10
)

func (o *outline) consumeChunk(chunk []byte) {
	o.byteCount += len(chunk)
	for ; len(chunk) > 0; chunk = chunk[1:] {
		if o.inString && o.discarding && !o.escaped {
			if chunk = chunk[countLiteralBytes(chunk):]; len(chunk) == 0 {
				return
			}
		}
		c := chunk[0]
		if o.inString {
			o.consumeStringByte(c)
			continue
		}
		switch c {
		case ' ', '\t', '\r', '\n':
		case '"':
			o.retainByte(c)
			o.inString, o.discarding, o.stringStart = true, o.depth > maxOutlineDepth, len(o.text)
		case '{', '[':
			o.retainByte(c)
			if o.depth++; o.depth <= maxOutlineDepth+1 {
				o.closingBrackets = append(o.closingBrackets, c+2) // in ASCII, each closing bracket is its opening bracket + 2
			}
		case '}', ']':
			o.depth = max(o.depth-1, 0)
			o.closingBrackets = o.closingBrackets[:min(o.depth, len(o.closingBrackets))]
			o.retainByte(c)
		default:
			o.retainByte(c)
		}
	}
}

// countLiteralBytes returns the number of leading bytes of chunk, up to 512, that are neither a quote nor a backslash.
func countLiteralBytes(chunk []byte) int {
	chunk = chunk[:min(len(chunk), 512)] // bounds the search for a quote, which is repeated after each escape
	for _, c := range []byte(`"\`) {
		if i := bytes.IndexByte(chunk, c); i >= 0 {
			chunk = chunk[:i]
		}
	}
	return len(chunk)
}

func (o *outline) consumeStringByte(c byte) {
	if c == '"' && !o.escaped {
		o.inString = false
		o.retainByte(c)
		return
	}
	o.escaped = c == '\\' && !o.escaped
	if o.discarding {
		return
	}
	o.retainByte(c)
	if len(o.text)-o.stringStart > maxOutlineStringBytes {
		o.text, o.discarding = o.text[:o.stringStart], true
	}
}

func (o *outline) retainByte(c byte) {
	if o.depth <= maxOutlineDepth && len(o.text) < maxOutlineBytes {
		o.text = append(o.text, c)
	}
}

// closeContainers returns the outline of a truncated text, with its open string and containers closed.
func (o *outline) closeContainers() []byte {
	text := o.text
	if o.inString && o.depth <= maxOutlineDepth {
		text = append(text[:o.stringStart], '"')
	}
	slices.Reverse(o.closingBrackets)
	return append(text, o.closingBrackets...)
}
