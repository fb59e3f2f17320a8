package contentfilter

import (
	"bytes"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
)

// personalDataRule matches one kind of personal data by its format.
type personalDataRule struct {
	kind      string
	prefilter func(line []byte) bool // cheap test before pattern runs
	pattern   *regexp.Regexp
	// hasValidChecksum is set for numbers that have a check digit and are written in groups.
	hasValidChecksum func(number []byte) bool
}

// spacedScripts are the scripts that separate words with spaces. In other scripts, an email match would include the surrounding
// sentence.
const spacedScripts = `\p{Latin}\p{Greek}\p{Cyrillic}`

// fileExtensions identify file names that look like email addresses, such as logo@2x.png.
var fileExtensions = []string{".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp", ".service"}

func compilePersonalDataRules(kinds []string) (rules []personalDataRule, err error) {
	for _, kind := range kinds {
		r := personalDataRule{kind: kind, prefilter: hasEnoughDigits}
		var expr string
		switch kind {
		case "email":
			r.prefilter = func(line []byte) bool { return bytes.IndexByte(line, '@') >= 0 && bytes.IndexByte(line, '.') >= 0 }
			expr = strings.ReplaceAll(`[L\d][L\d._%+'-]*@[L\d-]+(?:\.[L\d-]+)*\.[L]{2,}`, "L", spacedScripts)
		case "phone":
			expr = `\B\+[1-9](?:[\pZ.()-]{0,2}\d){7,14}\b|\(\d{3}\)[\pZ-]?\d{3}[\pZ.-]\d{4}\b|\b\d{3}[.-]\d{3}[.-]\d{4}\b`
		case "card":
			r.hasValidChecksum, expr = passesLuhn, `\b[2-6]\d{3}(?:(?:[\pZ-]?\d{4}){3}(?:\d{3})?|[\pZ-]?\d{6}[\pZ-]?\d{4,5})\b`
		case "iban":
			r.hasValidChecksum, expr = passesMod97, `\b[A-Z]{2}\d{2}(?:\pZ?[A-Z\d]{4}){2,7}(?:\pZ?[A-Z\d]{1,3})?\b`
		case "ssn":
			expr = `\b[0-8]\d{2}-\d{2}-\d{4}\b`
		default:
			return nil, fmt.Errorf("results.personal_data has %q: write email, phone, card, iban or ssn", kind)
		}
		r.pattern = regexp.MustCompile(expr)
		rules = append(rules, r)
	}
	return rules, nil
}

// hasEnoughDigits reports whether line has as many digits as the shortest number that a rule matches.
func hasEnoughDigits(line []byte) bool { return countDigits(line) >= 6 }

func countDigits(text []byte) (digitCount int) {
	for _, c := range text {
		if isDigit(c) {
			digitCount++
		}
	}
	return digitCount
}

// findMatches appends the matches in text to found. No match spans a control character, so it splits text into lines at each one.
func (r personalDataRule) findMatches(found []finding, text []byte) []finding {
	for start, end := 0, 0; start < len(text); start = end + 1 {
		for end = start; end < len(text) && text[end] >= ' '; {
			end++
		}
		if line, previousCount := text[start:end], len(found); r.prefilter(line) {
			found = r.findInLine(found, line)
			for i := previousCount; i < len(found); i++ {
				found[i].start, found[i].end = found[i].start+start, found[i].end+start
			}
		}
	}
	return found
}

func (r personalDataRule) findInLine(found []finding, text []byte) []finding {
	if r.hasValidChecksum != nil {
		return r.findChecksummedNumbers(found, text)
	}
	for _, m := range r.pattern.FindAllIndex(text, -1) {
		if !slices.Contains(fileExtensions, path.Ext(string(text[m[0]:m[1]]))) {
			found = append(found, finding{span{m[0], m[1]}, r.kind})
		}
	}
	return found
}

// findChecksummedNumbers tries every sequence of whole digit groups, because the pattern cannot distinguish a number's groups from
// an adjacent date or amount.
func (r personalDataRule) findChecksummedNumbers(found []finding, text []byte) []finding {
	for offset := 0; ; {
		m := r.pattern.FindIndex(text[offset:])
		if m == nil {
			return found
		}
		start, end := offset+m[0], offset+m[1]
		for offset = end; end > start; end-- {
			if end < len(text) && isAlphanumeric(text[end]) || !isAlphanumeric(text[end-1]) {
				continue
			}
			isFraction := start > 1 && text[start-1] == '.' && isDigit(text[start-2]) && countDigits(text[start:end]) == end-start
			if offset = end; !isFraction && r.hasValidChecksum(text[start:end]) {
				found = append(found, finding{span{start, end}, r.kind})
			}
		}
	}
}

// passesLuhn reports whether a card number has a valid check digit (ISO/IEC 7812).
func passesLuhn(number []byte) bool {
	sum, digitCount := 0, 0
	for _, c := range slices.Backward(number) {
		if isDigit(c) {
			d := int(c - '0')
			if digitCount%2 == 1 {
				d = d*2/10 + d*2%10
			}
			sum, digitCount = sum+d, digitCount+1
		}
	}
	return digitCount >= 14 && sum%10 == 0
}

// passesMod97 reports whether iban has valid check digits (ISO 13616).
func passesMod97(iban []byte) bool {
	remainder, length := 0, 0
	for _, c := range slices.Concat(iban[4:], iban[:4]) {
		if isDigit(c) {
			remainder, length = (remainder*10+int(c-'0'))%97, length+1
		} else if isLetter(c) {
			remainder, length = (remainder*100+int(c-'A')+10)%97, length+1
		}
	}
	return length >= 15 && remainder == 1
}
