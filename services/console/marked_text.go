package console

import (
	"html/template"
	"strings"

	"writ/events/canon"
	"writ/services/console/render"
)

// markInvisible returns text as escaped HTML in which each invisible character is replaced by a visible one. Only a character that can
// hide or reorder text is highlighted as a warning.
func markInvisible(text string) template.HTML {
	var b strings.Builder
	b.WriteString(`<bdi dir="ltr">`)
	if canon.EscapeInvisible(text) == text {
		b.WriteString(template.HTMLEscapeString(text))
	} else {
		runes := []rune(text)
		for i, r := range runes {
			switch escaped := canon.EscapeInvisible(string(r)); {
			case escaped == string(r):
				b.WriteString(template.HTMLEscapeString(escaped))
			case r == '\t':
				b.WriteString(`<span class="tab">&#9;</span>`)
			case render.IsHarmlessAt(runes, i):
				b.WriteString(`<span class="escape">` + escaped + "</span>")
			default:
				b.WriteString("<mark>" + escaped + "</mark>")
			}
		}
	}
	b.WriteString("</bdi>")
	return template.HTML(b.String())
}

// escapeLines escapes the invisible characters in text, other than its line breaks.
func escapeLines(text string) string {
	lines := strings.Split(text, "\n")
	for i := range lines {
		lines[i] = canon.EscapeInvisible(lines[i])
	}
	return strings.Join(lines, "\n")
}
