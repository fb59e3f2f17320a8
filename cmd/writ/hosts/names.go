package hosts

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"unicode/utf8"
)

const (
	maxUpstreamNameLength = 48
	// nameHashLength is the length of the suffix that distinguishes similar names, including its hyphen.
	nameHashLength = 7
)

// sanitizeUpstreamName converts a host's server name to one that is safe in a command line and in a log.
func sanitizeUpstreamName(name string) string {
	words := strings.FieldsFunc(name, func(r rune) bool {
		return r != '_' && (r < '0' || r > '9') && (r|0x20 < 'a' || r|0x20 > 'z')
	})
	if name = strings.TrimLeft(strings.Join(words, "-"), "_-"); name == "" {
		return "server"
	}
	return name[:min(len(name), maxUpstreamNameLength)]
}

// assignUpstreamNames gives each of the sibling entries a distinct upstreamName. A name gets a hash suffix if sanitizing it loses
// non-ASCII text, or makes it equal to another entry's.
func assignUpstreamNames(entries []serverEntry) {
	countsByName := map[string]int{}
	for _, e := range entries {
		countsByName[sanitizeUpstreamName(e.name)]++
	}
	for i, e := range entries {
		name := sanitizeUpstreamName(e.name)
		if name != e.name && (countsByName[name] > 1 || utf8.RuneCountInString(e.name) != len(e.name)) {
			name = fmt.Sprintf("%s-%.3x", strings.TrimRight(name[:min(len(name), maxUpstreamNameLength-nameHashLength)], "-"), sha256.Sum256([]byte(e.name)))
		}
		entries[i].upstreamName = name
	}
}
