package render

import (
	"unicode"

	"writ/events/canon"
)

// IsHarmlessAt reports whether the invisible character text[index] is ordinary in documents: white space, a line ending, or part of an
// emoji. The others can hide or reorder text.
func IsHarmlessAt(text []rune, index int) bool {
	const emojiSelector, zeroWidthJoiner = '\ufe0f', '\u200d'
	isSymbolAt := func(i int) bool {
		return i >= 0 && i < len(text) && text[i] > unicode.MaxASCII && unicode.IsSymbol(text[i])
	}
	switch r := text[index]; r {
	case '\t', '\n':
		return true
	case '\r':
		return index == len(text)-1 || text[index+1] == '\n'
	case emojiSelector:
		return isSymbolAt(index - 1)
	case zeroWidthJoiner:
		return index > 0 && (isSymbolAt(index-1) || text[index-1] == emojiSelector) && isSymbolAt(index+1)
	default:
		return unicode.Is(unicode.Zs, r)
	}
}

// hasHiddenCharacters reports whether text has an invisible character that is not harmless.
func hasHiddenCharacters(text string) bool {
	runes := []rune(text)
	for i, r := range runes {
		if character := string(r); canon.EscapeInvisible(character) != character && !IsHarmlessAt(runes, i) {
			return true
		}
	}
	return false
}
