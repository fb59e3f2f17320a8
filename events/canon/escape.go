package canon

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// EscapeInvisible returns s with JSON escapes instead of the characters that are invisible or that reorder text: control
// characters (including line breaks and tabs), zero-width and bidirectional formatting characters, and every space other than
// U+0020. Compact JSON remains JSON with the same value. Invalid UTF-8 becomes \xNN.
func EscapeInvisible(s string) string {
	if !strings.ContainsFunc(s, isInvisible) {
		return s
	}
	escaped := make([]byte, 0, len(s)+16)
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		switch shortEscapeIndex := strings.IndexRune("\n\r\t", r); {
		case r == utf8.RuneError && size == 1:
			escaped = fmt.Appendf(escaped, `\x%02x`, s[0])
		case shortEscapeIndex >= 0:
			escaped = append(escaped, '\\', "nrt"[shortEscapeIndex])
		case isInvisible(r):
			for _, codeUnit := range utf16.AppendRune(nil, r) {
				escaped = fmt.Appendf(escaped, `\u%04x`, codeUnit)
			}
		default:
			escaped = append(escaped, s[:size]...)
		}
		s = s[size:]
	}
	return string(escaped)
}

func isInvisible(r rune) bool {
	if r < utf8.RuneSelf {
		return r < ' ' || r == 0x7f
	}
	const blankBraille = 0x2800
	return !unicode.IsPrint(r) || r == utf8.RuneError || r == blankBraille ||
		unicode.In(r, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)
}
