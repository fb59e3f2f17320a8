package projections

import (
	"fmt"
	"iter"
	"math"
	"slices"
	"strings"

	"writ/events"
)

// State.grantTree lists each grant under its tree key, once among all grants and once among those of its subject. A tree key is the
// inverted expiry of the root, followed by the IDs from the root down. Key order is therefore depth-first, and the trees that have not
// expired precede all others.

const (
	allGrantsPrefix = "*"
	// maxSearchTextBytes limits the indexed text of a grant, which may list a thousand tools.
	maxSearchTextBytes = 1 << 10
)

// FormatExpiredTreeKey returns the lowest tree key of the trees that have expired at now.
func FormatExpiredTreeKey(now events.Time) string {
	return fmt.Sprintf("%016x", math.MaxInt64-int64(now))
}

// FormatTreeKey returns the tree key of chain[0], whose ancestors are the rest of chain.
func FormatTreeKey(chain []*events.Grant) string {
	expires := chain[len(chain)-1].Expires
	if expires == 0 {
		expires = math.MaxInt64
	}
	parts := []string{FormatExpiredTreeKey(expires)}
	for _, g := range slices.Backward(chain) {
		parts = append(parts, g.ID)
	}
	return strings.Join(parts, "!") + "!"
}

// GrantTreeEntry is a row of State.grantTree.
type GrantTreeEntry struct {
	GrantID string
	// SearchText holds the grant's names and the actors of its ancestors, in lower case.
	SearchText string
}

// BuildGrantTreeEntry returns the entry of chain[0], whose ancestors are the rest of chain.
func BuildGrantTreeEntry(chain []*events.Grant) GrantTreeEntry {
	grant := chain[0]
	names := []string{grant.Subject, grant.Tenant, grant.Workload}
	for _, g := range chain {
		names = append(names, g.Actor)
	}
	text := strings.ToLower(strings.Join(slices.Concat(names, []string{grant.Purpose}, grant.Tools), " "))
	return GrantTreeEntry{grant.ID, text[:min(len(text), maxSearchTextBytes)]}
}

func (s *State) indexGrantTree(chain []*events.Grant) {
	key, entry := FormatTreeKey(chain), BuildGrantTreeEntry(chain)
	row := entry.GrantID + "\x00" + entry.SearchText // A string decodes faster than a struct, and a search decodes many rows.
	s.grantTree.putEncoded(allGrantsPrefix+key, &row)
	s.grantTree.putEncoded(formatOwnerPrefix(chain[0].Tenant, chain[0].Subject)+key, &row)
}

// ScanGrantTree yields, in order, the tree keys that start with keyPrefix and are greater than after, with their entries. If subject is
// not empty, it yields only the grants of subject in tenant.
func (s *State) ScanGrantTree(tenant, subject, keyPrefix, after string) iter.Seq2[string, GrantTreeEntry] {
	indexPrefix := allGrantsPrefix
	if subject != "" {
		indexPrefix = formatOwnerPrefix(tenant, subject)
	}
	return func(yield func(string, GrantTreeEntry) bool) {
		from, to := indexPrefix+max(keyPrefix, after+"\x00"), indexPrefix+keyPrefix+"\xff"
		if from >= to {
			return
		}
		for key, row := range s.grantTree.scanRange(from, to) {
			id, text, _ := strings.Cut(*row, "\x00")
			if !yield(key[len(indexPrefix):], GrantTreeEntry{id, text}) {
				return
			}
		}
	}
}
