package events

import "bytes"

const (
	// RedactionMarker is the prefix of the text that replaces a redacted value in a result.
	RedactionMarker = "[REDACTED by writ: "
	// RedactionAdvice completes the error message for an argument that contains a redaction marker.
	RedactionAdvice = "holds a REDACTED marker from an earlier result. It is not the real value, and would replace it; leave that part as it is and change only the rest"
)

// markerLetters are the letters of RedactionMarker, in lower case.
const markerLetters = "redactedbywrit"

// encodedMarkers are the base64 forms of RedactionMarker at each of the three byte alignments.
var encodedMarkers = [...][]byte{[]byte("UkVEQUNURUQgYnkgd3Jp"), []byte("RURBQ1RFRCBieSB3cml0"), []byte("REFDVEVEIGJ5IHdyaXQ6")}

// markerSeparators are the escapes and tags that contain letters, and that a formatter may put between the letters of a marker.
var markerSeparators = [...]string{`\n`, `\r`, `\t`, `\u00a0`, `\u000a`, `\u0020`, "%0A", "%0D", "&nbsp;", "&#x20;", "<br"}

// HasRedactionMarker reports whether text, which may be JSON, contains a redaction marker. It also detects a marker that was
// line-wrapped, commented out, split into string literals, escaped, changed in case or base64-encoded. The lower-case phrase
// "redacted by writ" without the bracket is treated as ordinary text.
func HasRedactionMarker(text []byte) bool {
	for _, encoded := range &encodedMarkers {
		if bytes.Contains(text, encoded) {
			return true
		}
	}
	for _, first := range [...]byte{'R', '['} {
		for rest := text; ; rest = rest[1:] {
			index := bytes.IndexByte(rest, first)
			if index < 0 {
				break
			}
			rest = rest[index:]
			if first == 'R' && matchMarkerLetters(rest, true) || first == '[' && matchMarkerLetters(bytes.TrimLeft(rest[1:], " "), false) {
				return true
			}
		}
	}
	return false
}

// matchMarkerLetters reports whether text starts with markerLetters, with any separators between
// them. If upperCase is set, the first word must be in upper case.
func matchMarkerLetters(text []byte, upperCase bool) bool {
	for index := range len(markerLetters) {
		if index > 0 {
			text = trimSeparators(text)
		}
		if len(text) == 0 || text[0]|0x20 != markerLetters[index] || upperCase && index < len("redacted") && text[0] >= 'a' {
			return false
		}
		text = text[1:]
	}
	return len(text) == 0 || !isASCIILetter(text[0])
}

// trimSeparators removes leading markerSeparators and bytes that are not letters.
func trimSeparators(text []byte) []byte {
	for len(text) > 0 && !isASCIILetter(text[0]) {
		length := 1
		for _, separator := range &markerSeparators {
			if text[0] == separator[0] && len(text) >= len(separator) && bytes.EqualFold(text[:len(separator)], []byte(separator)) {
				length = len(separator)
			}
		}
		text = text[length:]
	}
	return text
}

func isASCIILetter(c byte) bool { return (c|0x20)-'a' < 26 }
