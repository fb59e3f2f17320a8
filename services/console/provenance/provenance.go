// Package provenance finds the values of a call's arguments in the text of a tool's result. A match shows only that the text occurs in
// both, so it informs an approver and never a decision.
package provenance

import (
	"bytes"
	"encoding/json/jsontext"
	"strings"
	"unicode"
	"unicode/utf8"

	"writ/services/console/render"
)

const (
	// MaxTerms limits the terms of one call.
	MaxTerms = 64
	// A value shorter than minValueBytes occurs in a result by chance. Of a longer one than maxValueBytes, only the start is a term.
	minValueBytes, maxValueBytes = 6, 256
	// minWordBytes is the minimum length of an identifier or address within a longer value.
	minWordBytes = 8
	// minUngroupedBytes is the length from which a term matches regardless of spaces and hyphens, as in a printed account number.
	minUngroupedBytes = 12
	// maxOccurrences limits the occurrences of a short term that are checked for word boundaries.
	maxOccurrences = 100
)

// Term is an argument's value, or a part of it.
type Term struct {
	Path, Text string
	// IsWholeValue is false for a part of the value.
	IsWholeValue bool
}

// ListTerms returns at most MaxTerms terms of args: first its strings and numbers, then the identifiers and addresses within its strings.
func ListTerms(args jsontext.Value) []Term {
	var values, words []Term
	isListed := map[Term]bool{}
	// After an error, the terms that were found before it are still valid.
	_ = render.WalkLeaves(args, func(path []byte, value jsontext.Value) {
		if len(values) == MaxTerms {
			return
		}
		text := strings.TrimSpace(decodeScalar(value))
		if len(text) < minValueBytes {
			return
		}
		start := strings.ToValidUTF8(text[:min(len(text), maxValueBytes)], "")
		term := Term{Path: string(path), Text: strings.Clone(start), IsWholeValue: start == text}
		values = append(values, term)
		for word := range strings.FieldsFuncSeq(text, isWordSeparator) {
			if len(words) == MaxTerms {
				break
			}
			if part := (Term{Path: term.Path, Text: strings.TrimRight(word, ".:!?")}); part.Text != text && isDistinctive(part.Text) && !isListed[part] {
				part.Text = strings.Clone(part.Text)
				words, isListed[part] = append(words, part), true
			}
		}
	})
	return append(values, words[:min(len(words), MaxTerms-len(values))]...)
}

// decodeScalar returns the text of a string or a number, and "" for any other value.
func decodeScalar(value jsontext.Value) string {
	if value.Kind() == '0' {
		return string(value)
	}
	text, _ := jsontext.AppendUnquote(nil, value) // It fails for a value that is not a string.
	return string(text)
}

func isWordSeparator(r rune) bool {
	return unicode.IsSpace(r) || strings.ContainsRune("\"'`<>()[]{},;|", r)
}

// isDistinctive reports whether word looks like an identifier, a mail address or a URL.
func isDistinctive(word string) bool {
	return len(word) >= minWordBytes && len(word) <= maxValueBytes && (strings.ContainsAny(word, "0123456789@") || strings.Contains(word, "://"))
}

// Document is the searchable text of a result.
type Document struct {
	// text is in lower case. ungroupedText also lacks white space and hyphens.
	text, ungroupedText string
}

// NewDocument returns the text of the strings and numbers in the JSON document result.
func NewDocument(result []byte) *Document {
	var b strings.Builder
	appendScalars(&b, result, true)
	text := strings.ToLower(b.String())
	return &Document{text: text, ungroupedText: removeGrouping(text)}
}

// appendScalars writes the strings and numbers of document to b, separated by NUL. If expandsStrings is set, it decodes a string that
// holds JSON, as the text block of a result often does.
func appendScalars(b *strings.Builder, document []byte, expandsStrings bool) {
	dec := jsontext.NewDecoder(bytes.NewBuffer(document), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	for {
		token, err := dec.ReadToken()
		if err != nil {
			return
		}
		if token.Kind() != '"' && token.Kind() != '0' {
			continue
		}
		text := token.String()
		b.WriteString(text)
		b.WriteByte(0)
		if expandsStrings && strings.Contains(text, `\`) && jsontext.Value(text).IsValid() {
			appendScalars(b, []byte(text), false)
		}
	}
}

func removeGrouping(text string) string {
	return strings.Map(func(r rune) rune {
		if r == '-' || unicode.IsSpace(r) {
			return -1
		}
		return r
	}, text)
}

// Contains reports whether term occurs in d, in any case. A short term must not be part of a longer word or number.
func (d *Document) Contains(term string) bool {
	term = strings.ToLower(term)
	if ungrouped := removeGrouping(term); len(ungrouped) >= minUngroupedBytes {
		return strings.Contains(d.ungroupedText, ungrouped)
	}
	offset := 0
	for range maxOccurrences {
		index := strings.Index(d.text[offset:], term)
		if index < 0 {
			break
		}
		previous, _ := utf8.DecodeLastRuneInString(d.text[:offset+index])
		offset += index + len(term)
		if next, _ := utf8.DecodeRuneInString(d.text[offset:]); !isASCIIAlphanumeric(previous) && !isASCIIAlphanumeric(next) {
			return true
		}
	}
	return false
}

// isASCIIAlphanumeric is limited to ASCII, because scripts such as Chinese do not separate a number from the adjacent words.
func isASCIIAlphanumeric(r rune) bool {
	return r <= unicode.MaxASCII && (unicode.IsLetter(r) || unicode.IsDigit(r))
}

// MatchTerms returns those of terms that occur in d, and those that remain to be searched for. Once a whole value has matched, its parts
// are in neither list.
func (d *Document) MatchTerms(terms []Term) (matches, remaining []Term) {
	isMatchedPath := map[string]bool{}
	for _, term := range terms { // ListTerms returns a value before its parts.
		switch {
		case isMatchedPath[term.Path]:
		case d.Contains(term.Text):
			matches, isMatchedPath[term.Path] = append(matches, term), term.IsWholeValue
		default:
			remaining = append(remaining, term)
		}
	}
	return matches, remaining
}
