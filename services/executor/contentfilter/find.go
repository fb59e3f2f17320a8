package contentfilter

import (
	"bytes"
	"slices"
)

// finding is a range of text that must be redacted.
type finding struct {
	span
	kind string
}

const (
	// minSecretLength is the length of the shortest text that a secret rule matches.
	minSecretLength = 16
	// minNumberLength is the length of the shortest all-digit value that any rule matches.
	minNumberLength = 10
	// maxSearchedBytes limits the regular expression work for a result that is dense with rule keywords.
	maxSearchedBytes = 48 << 20
)

// findSensitiveText returns the ranges to redact in text, which is the value of the member name, or of no member if name is empty.
func (w *walker) findSensitiveText(name, text []byte) ([]finding, error) {
	return w.findInEscapedText(escapings[:], name, text)
}

// findInEscapedText searches text verbatim, and again after decoding each of layers. An escape sequence hides a secret that
// contains it, and also one that follows it: in `\nAKIA…` the key is not at a word boundary.
func (w *walker) findInEscapedText(layers []escaping, name, text []byte) ([]finding, error) {
	found, err := w.findInPlainText(name, text, &w.searchedBytes[len(layers)])
	if err != nil {
		return nil, err
	}
	for i, layer := range layers {
		decoded := layer.unescape(text)
		if decoded == nil {
			continue
		}
		decodedFindings, err := w.findInEscapedText(layers[i+1:], name, decoded)
		if err != nil || len(decodedFindings) == 0 {
			return found, err
		}
		layer.mapToSource(text, decodedFindings)
		// Drop a duplicate finding that starts inside an escape sequence, or redaction would split the sequence.
		endOffsets := map[int]bool{}
		for _, f := range decodedFindings {
			endOffsets[f.end] = true
		}
		return append(slices.DeleteFunc(found, func(f finding) bool { return endOffsets[f.end] && f.start > 0 && text[f.start-1] == layer.leadByte }), decodedFindings...), nil
	}
	return found, nil
}

// prependMemberName returns value prefixed with its member name, and the offset of value in that text. Many rules match a secret
// by the preceding name, and must do so in structured content as well as in text.
func prependMemberName(name, value []byte) (text []byte, valueOffset int) {
	if len(name) == 0 || len(value) < 8 || len(value) > 512 || !hasRandomRun(value, 8) && !mayContainSecretVariable(name) {
		return value, 0
	}
	return slices.Concat(name, []byte(`":"`), value, []byte(`"`)), len(name) + 3
}

func (w *walker) findInPlainText(name, value []byte, searchedBytes *int) (found []finding, err error) {
	for _, s := range w.secrets {
		for offset := 0; len(value)-offset >= len(s); {
			i := bytes.Index(value[offset:], []byte(s))
			if i < 0 {
				break
			}
			offset += i + len(s)
			found = append(found, finding{span{offset - len(s), offset}, upstreamCredentialKind})
		}
	}
	found = w.findAssignedCredentials(found, name, value)
	if text, valueOffset := prependMemberName(name, value); len(text) >= minSecretLength && w.cfg.Secrets != "keep" {
		for _, f := range loadSecretRules().findSecrets(text, w.cfg.Secrets == "strict", searchedBytes) {
			if f.span = (span{max(f.start-valueOffset, 0), min(f.end-valueOffset, len(value))}); f.start < f.end {
				found = append(found, f)
			}
		}
		if *searchedBytes > maxSearchedBytes {
			return nil, newRefusal("the result exceeds the limit of %d bytes searched for secrets; request less data", maxSearchedBytes)
		}
	}
	if w.isLookup || w.inBinary {
		return found, nil
	}
	for _, p := range w.personalDataRules {
		found = p.findMatches(found, value)
	}
	if w.egress.isExplicit {
		for s := range findURLs(value) {
			if w.egress.checkLink(string(value[s.start:s.end])) != "" {
				found = append(found, finding{s, "link"})
			}
		}
	}
	return found, nil
}

func (w *walker) containsCredential(text []byte) bool {
	return slices.ContainsFunc(w.secrets, func(s string) bool { return len(text) >= len(s) && bytes.Contains(text, []byte(s)) })
}

func isDigit(c byte) bool  { return c-'0' < 10 }
func isLetter(c byte) bool { return (c|0x20)-'a' < 26 }

func isAlphanumeric(c byte) bool { return isLetter(c) || isDigit(c) }

// isTokenChar reports whether c can be part of a key or token.
func isTokenChar(c byte) bool {
	return isAlphanumeric(c) || c == '-' || c == '_' || c == '+' || c == '/' || c == '=' || c == '.' || c == '~'
}

// hasRandomRun reports whether text has minLength consecutive token characters that include a digit, or twice as many without one.
// Prose and most source code have neither.
func hasRandomRun(text []byte, minLength int) bool {
	runLength, hasDigit := 0, false
	for _, c := range text {
		if !isTokenChar(c) {
			runLength, hasDigit = 0, false
			continue
		}
		runLength++
		hasDigit = hasDigit || isDigit(c)
		if runLength >= minLength && hasDigit || runLength >= 2*minLength {
			return true
		}
	}
	return false
}
