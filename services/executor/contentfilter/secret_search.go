package contentfilter

import (
	"bytes"
	"math"
	"regexp"
	"slices"
	"strings"
)

// secretRule matches one kind of secret.
type secretRule struct {
	id                     string
	minEntropy             float64
	secretGroup            int
	maxMatchBytes          int // maximum number of bytes that a match extends past its keyword
	strictOnly, needsDigit bool
	// prefilter is a cheap test of the text around a keyword.
	prefilter func(surroundingText []byte) bool
	// postfilter, if set, must accept a match for it to be reported.
	postfilter func(secret []byte) bool
	compile    func() (*regexp.Regexp, []allowlist)
}

type allowlist struct {
	wholeMatch bool
	pattern    *regexp.Regexp
	stopWords  []string
}

type keyword struct {
	text string
	rule *secretRule
}

// ruleSet runs each regular expression only near that rule's keywords. It finds all keywords in one pass, using a case-insensitive
// table of their first three characters.
type ruleSet struct {
	bucketByTrigram [1 << 15]uint16 // index into buckets plus one, or zero for none
	buckets         [][]keyword
}

func hashTrigram(a, b, c byte) uint16 { return uint16(a&31)<<10 | uint16(b&31)<<5 | uint16(c&31) }

func (s *ruleSet) addRule(r *secretRule, keywords []string) {
	for _, k := range keywords {
		b := &s.bucketByTrigram[hashTrigram(k[0], k[1], k[2])]
		if *b == 0 {
			s.buckets = append(s.buckets, nil)
			*b = uint16(len(s.buckets))
		}
		s.buckets[*b-1] = append(s.buckets[*b-1], keyword{strings.ToLower(k), r})
	}
}

// findCandidates returns the first offset at or after from where a keyword may start, and the candidate keywords.
func (s *ruleSet) findCandidates(text []byte, from int) (int, []keyword) {
	if from+2 >= len(text) {
		return 0, nil
	}
	h := uint(hashTrigram(0, text[from], text[from+1]))
	for i, c := range text[from+2:] {
		h = h<<5 | uint(c&31)
		if b := s.bucketByTrigram[h&(1<<15-1)]; b != 0 {
			return from + i, s.buckets[b-1]
		}
	}
	return 0, nil
}

func (k keyword) isPrefixOf(text []byte) bool {
	if len(text) < len(k.text) {
		return false
	}
	for i := len(k.text) - 1; i >= 0; i-- {
		if text[i]|0x20 != k.text[i]|0x20 {
			return false
		}
	}
	return true
}

// searchRange is a range of text that rule has not searched yet.
type searchRange struct {
	span
	rule *secretRule
}

// findSecrets returns the secrets in text, and adds the number of bytes searched to searchedBytes.
func (s *ruleSet) findSecrets(text []byte, isStrict bool, searchedBytes *int) (found []finding) {
	var pendingRanges []searchRange
	for offset, candidates := s.findCandidates(text, 0); candidates != nil && *searchedBytes <= maxSearchedBytes; offset, candidates = s.findCandidates(text, offset+1) {
		for _, k := range candidates {
			r := k.rule
			if !k.isPrefixOf(text[offset:]) || r.strictOnly && !isStrict || !r.prefilter(text[max(offset-16, 0):min(offset+128, len(text))]) {
				continue
			}
			i := slices.IndexFunc(pendingRanges, func(w searchRange) bool { return w.rule == r })
			if i < 0 {
				i, pendingRanges = len(pendingRanges), append(pendingRanges, searchRange{rule: r})
			}
			w := &pendingRanges[i]
			// Extend the range to token boundaries, so that no secret is matched partially.
			start := max(offset-64, 0)
			for start > w.end && isTokenChar(text[start-1]) {
				start--
			}
			if start > w.end {
				found = r.searchText(found, text, w.span, searchedBytes)
				w.start = start
			}
			for w.end = max(w.end, min(offset+r.maxMatchBytes, len(text))); w.end < len(text) && isTokenChar(text[w.end]); {
				w.end++
			}
		}
	}
	for _, w := range pendingRanges {
		found = w.rule.searchText(found, text, w.span, searchedBytes)
	}
	return found
}

func (r *secretRule) searchText(found []finding, text []byte, bounds span, searchedBytes *int) []finding {
	if *searchedBytes += bounds.end - bounds.start; bounds.start == bounds.end || *searchedBytes > maxSearchedBytes {
		return found
	}
	pattern, allowlists := r.compile()
	text = text[bounds.start:bounds.end]
	for _, match := range pattern.FindAllSubmatchIndex(text, -1) {
		s := r.selectSecret(match)
		secret := text[s.start:s.end]
		if computeEntropy(secret) <= r.minEntropy || r.needsDigit && !slices.ContainsFunc(secret, isDigit) || r.postfilter != nil && !r.postfilter(secret) ||
			slices.ContainsFunc(allowlists, func(a allowlist) bool { return a.allows(text[match[0]:match[1]], secret) }) {
			continue
		}
		for s.end < len(text) && isAlphanumeric(text[s.end]) {
			s.end++ // Issuers lengthen their tokens before the rules are updated.
		}
		if !isPublishedSample(string(text[s.start:s.end])) {
			found = append(found, finding{span{bounds.start + s.start, bounds.start + s.end}, r.id})
		}
	}
	return found
}

// selectSecret returns the range of the secret in match: the rule's group, else the first group of at least 8 bytes, else the
// whole match.
func (r *secretRule) selectSecret(match []int) span {
	if r.secretGroup > 0 {
		return span{match[2*r.secretGroup], match[2*r.secretGroup+1]}
	}
	for i := 2; i < len(match); i += 2 {
		if match[i+1]-match[i] >= 8 && r.id != "jwt-base64" && r.id != "microsoft-teams-webhook" { // The groups of these rules capture only part of the secret.
			return span{match[i], match[i+1]}
		}
	}
	return span{match[0], match[1]}
}

func (a allowlist) allows(match, secret []byte) bool {
	if !a.wholeMatch {
		match = secret
	}
	lower := bytes.ToLower(secret)
	return a.pattern != nil && a.pattern.Match(match) ||
		slices.ContainsFunc(a.stopWords, func(s string) bool { return bytes.Contains(lower, []byte(s)) })
}

// computeEntropy returns the Shannon entropy of text in bits per byte.
func computeEntropy(text []byte) (bits float64) {
	var counts [256]int
	for _, c := range text {
		counts[c]++
	}
	for _, n := range counts {
		if n > 0 {
			p := float64(n) / float64(len(text))
			bits -= p * math.Log2(p)
		}
	}
	return bits
}
