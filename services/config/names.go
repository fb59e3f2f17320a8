package config

import (
	"fmt"
	"strings"
)

// Match reports whether any of patterns matches name. In a pattern, * matches any sequence of characters, and every other
// character matches itself.
func Match(patterns []string, name string) bool {
	for _, pattern := range patterns {
		if matchPattern(pattern, name) {
			return true
		}
	}
	return false
}

func matchPattern(pattern, name string) bool {
	part, pattern, hasWildcard := strings.Cut(pattern, "*")
	if !hasWildcard {
		return part == name
	}
	name, ok := strings.CutPrefix(name, part)
	for ok {
		if part, pattern, hasWildcard = strings.Cut(pattern, "*"); !hasWildcard {
			return strings.HasSuffix(name, part)
		}
		_, name, ok = strings.Cut(name, part)
	}
	return false
}

// FindClosestName returns the element of known that name is most likely a misspelling of, or "" if none is similar. The result
// does not depend on the order of known.
func FindClosestName(name string, known []string) string {
	const maxNameLength = 128
	if len(name) > maxNameLength {
		return ""
	}
	lowerName := strings.ToLower(name)
	best, bestDistance := "", max(1, (len(name)+1)/3)+1
	for _, candidate := range known {
		if len(candidate) > maxNameLength {
			continue
		}
		lowerCandidate := strings.ToLower(candidate)
		d := computeEditDistance(lowerName, lowerCandidate)
		if min(len(lowerName), len(lowerCandidate)) >= 3 && (strings.Contains(lowerCandidate, lowerName) || strings.Contains(lowerName, lowerCandidate)) {
			d = min(d, max(1, (len(name)+1)/3))
		}
		if d < bestDistance || d == bestDistance && best != "" && candidate < best {
			best, bestDistance = candidate, d
		}
	}
	return best
}

// SuggestName returns a "did you mean" hint for the unknown name, or fallback if no element of known is similar.
func SuggestName(name string, known []string, fallback string) string {
	if closest := FindClosestName(name, known); closest != "" {
		return fmt.Sprintf("did you mean %q?", closest)
	}
	return fallback
}

// computeEditDistance returns the number of insertions, deletions, substitutions and transpositions that turn a into b.
func computeEditDistance(a, b string) int {
	secondLastRow, lastRow, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range lastRow {
		lastRow[j] = j
	}
	for i := 1; i <= len(a); i++ {
		row[0] = i
		for j := 1; j <= len(b); j++ {
			substitutionCost := lastRow[j-1]
			if a[i-1] != b[j-1] {
				substitutionCost++
			}
			row[j] = min(substitutionCost, lastRow[j]+1, row[j-1]+1)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				row[j] = min(row[j], secondLastRow[j-2]+1)
			}
		}
		secondLastRow, lastRow, row = lastRow, row, secondLastRow
	}
	return lastRow[len(b)]
}
