package contentfilter

import (
	"bytes"
	"cmp"
	"iter"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// escaping is an escape syntax. It is decoded wherever a valid sequence occurs, because any part of a result may contain JSON or a
// URL, or a fragment of one.
type escaping struct {
	leadByte byte
	// readEscape decodes the escape sequence at the start of text. length is zero if there is none.
	readEscape func(text []byte) (decoded rune, length int)
	// appendDecoded appends a rune that readEscape returned.
	appendDecoded func(text []byte, decoded rune) []byte
}

var (
	backslashEscaping = escaping{'\\', readBackslash, utf8.AppendRune}
	percentEscaping   = escaping{'%', func(text []byte) (rune, int) { return readHex(text, 1, 3) }, func(text []byte, c rune) []byte { return append(text, byte(c)) }}
	ansiEscaping      = escaping{0x1b, readANSISequence, appendNothing}
	// Removing the NUL bytes from UTF-16 reveals its ASCII characters.
	nulPadding = escaping{0, readNULs, appendNothing}
	// escapings are decoded in this order: JSON in text, JSON nested in that, then the other syntaxes.
	escapings = [...]escaping{backslashEscaping, backslashEscaping, percentEscaping, nulPadding, ansiEscaping}
)

func appendNothing(text []byte, _ rune) []byte { return text }

func readNULs(text []byte) (rune, int) { return 0, len(text) - len(bytes.TrimLeft(text, "\x00")) }

// readANSISequence reads a terminal control sequence.
func readANSISequence(text []byte) (rune, int) {
	parameters, ok := bytes.CutPrefix(text, []byte("\x1b["))
	if rest := bytes.TrimLeft(parameters, "0123456789;"); ok && len(rest) > 0 && isLetter(rest[0]) {
		return 0, len(text) - len(rest) + 1
	}
	return 0, 0
}

func readBackslash(text []byte) (rune, int) {
	if len(text) > 1 && text[1] == 'u' {
		return readHex(text, 2, 6)
	} else if len(text) > 1 {
		if i := strings.IndexByte(`nrtbf"'/\`, text[1]); i >= 0 {
			return rune("\n\r\t\b\f\"'/\\"[i]), 2
		}
	}
	return 0, 0
}

func readHex(text []byte, from, to int) (rune, int) {
	if len(text) >= to {
		if code, err := strconv.ParseUint(string(text[from:to]), 16, 16); err == nil {
			return rune(code), to
		}
	}
	return 0, 0
}

// findEscapes yields the range and decoded value of each escape sequence in text.
func (e escaping) findEscapes(text []byte) iter.Seq2[span, rune] {
	return func(yield func(span, rune) bool) {
		for offset := 0; ; {
			i := bytes.IndexByte(text[offset:], e.leadByte)
			if i < 0 {
				return
			}
			decoded, length := e.readEscape(text[offset+i:])
			if length > 0 && !yield(span{offset + i, offset + i + length}, decoded) {
				return
			}
			offset += i + max(length, 1)
		}
	}
}

// unescape returns text with its escape sequences decoded, or nil if it has none.
func (e escaping) unescape(text []byte) (decoded []byte) {
	offset := 0
	for s, c := range e.findEscapes(text) {
		if decoded == nil {
			decoded = make([]byte, 0, len(text))
		}
		decoded, offset = e.appendDecoded(append(decoded, text[offset:s.start]...), c), s.end
	}
	if decoded == nil {
		return nil
	}
	return append(decoded, text[offset:]...)
}

// mapToSource converts the offsets in found from unescape(text) to text.
func (e escaping) mapToSource(text []byte, found []finding) {
	var offsets []*int
	for i := range found {
		offsets = append(offsets, &found[i].start, &found[i].end)
	}
	slices.SortFunc(offsets, func(a, b *int) int { return cmp.Compare(*a, *b) })
	removedBytes, runeBuffer := 0, make([]byte, 0, utf8.UTFMax)
	for s, c := range e.findEscapes(text) {
		for ; len(offsets) > 0 && *offsets[0]+removedBytes <= s.start; offsets = offsets[1:] {
			*offsets[0] += removedBytes
		}
		if len(offsets) == 0 {
			break
		}
		removedBytes += s.end - s.start - len(e.appendDecoded(runeBuffer, c))
	}
	for _, offset := range offsets {
		*offset += removedBytes
	}
}
