package contentfilter

import (
	"encoding/binary"
	"slices"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
)

const (
	// maxIndexedTokens limits the tokens that one Filter retains. The least recently added or used one is dropped.
	maxIndexedTokens = 1 << 15
	anchorBytes      = 8
	bucketBits       = 18
)

// tokenIndex finds which of many tokens may occur in a text, in time that does not depend on their number.
type tokenIndex struct {
	mu             sync.RWMutex
	tokens         *lru.Cache[string, struct{}]
	tokensByAnchor map[uint64][]string
	// bucketSizes counts the tokens by the hash of their anchor, which avoids most map lookups.
	bucketSizes [1 << bucketBits]uint16
}

func newTokenIndex() *tokenIndex {
	index := &tokenIndex{tokensByAnchor: map[uint64][]string{}}
	index.tokens, _ = lru.NewWithEvict(maxIndexedTokens, func(token string, _ struct{}) { // It fails only for a size below 1.
		anchor := selectAnchor(token)
		index.bucketSizes[hashAnchor(anchor)]--
		if index.tokensByAnchor[anchor] = slices.DeleteFunc(index.tokensByAnchor[anchor], func(other string) bool { return other == token }); len(index.tokensByAnchor[anchor]) == 0 {
			delete(index.tokensByAnchor, anchor)
		}
	})
	return index
}

// selectAnchor returns the last anchorBytes consecutive bytes of token that JSON encoders do not escape, or else its first bytes.
func selectAnchor(token string) uint64 {
	start := len(token)
	for runLength := 0; start > 0 && runLength < anchorBytes; {
		if start--; isLetter(token[start]) || isDigit(token[start]) || token[start] == '-' || token[start] == '_' {
			runLength++
		} else {
			runLength = 0
		}
	}
	return binary.LittleEndian.Uint64([]byte(token[start : start+anchorBytes]))
}

func hashAnchor(anchor uint64) uint64 { return anchor * 0x9e3779b97f4a7c15 >> (64 - bucketBits) }

// AddTokens makes f also redact tokens, the credentials of one of the upstream's many accounts. It ignores one that is shorter than
// 8 bytes.
func (f *Filter) AddTokens(tokens ...string) {
	if f.accountTokens.Load() == nil {
		f.accountTokens.CompareAndSwap(nil, newTokenIndex())
	}
	index := f.accountTokens.Load()
	for _, token := range tokens {
		if _, isKnown := index.tokens.Get(token); !isKnown && len(token) >= anchorBytes {
			index.addToken(token)
		}
	}
}

func (index *tokenIndex) addToken(token string) {
	index.mu.Lock()
	defer index.mu.Unlock()
	if isKnown, _ := index.tokens.ContainsOrAdd(token, struct{}{}); !isKnown {
		anchor := selectAnchor(token)
		index.bucketSizes[hashAnchor(anchor)]++
		index.tokensByAnchor[anchor] = append(index.tokensByAnchor[anchor], token)
	}
}

// findAccountTokens returns the tokens of AddTokens whose anchor occurs in text.
func (f *Filter) findAccountTokens(text []byte) (tokens []string) {
	index := f.accountTokens.Load()
	if index == nil {
		return nil
	}
	index.mu.RLock()
	defer index.mu.RUnlock()
	isFound := map[uint64]bool{}
	for ; len(text) >= anchorBytes; text = text[1:] {
		if anchor := binary.LittleEndian.Uint64(text); index.bucketSizes[hashAnchor(anchor)] > 0 && index.tokensByAnchor[anchor] != nil && !isFound[anchor] {
			isFound[anchor] = true
			tokens = append(tokens, index.tokensByAnchor[anchor]...)
		}
	}
	return tokens
}
