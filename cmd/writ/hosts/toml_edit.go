package hosts

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

// textEdit replaces a span of the source.
type textEdit struct {
	span
	replacement string
}

// applyChanges returns the source text, edited so that its servers equal those of root.
func (s *tomlSource) applyChanges(root hujson.Value) ([]byte, error) {
	var edits []textEdit
	originalServers := listMembers(asObject(findMember(asObject(&s.original), codexServersKey)))
	for i, server := range listMembers(asObject(findMember(asObject(&root), codexServersKey))) {
		if original := &originalServers[i].Value; !isEqualJSON(original, &server.Value) {
			edits = append(edits, s.editServer(s.fieldsByServer[asString(&server.Name)], asObject(original), asObject(&server.Value))...)
		}
	}
	slices.SortStableFunc(edits, func(a, b textEdit) int { return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.end, b.end)) })
	var text []byte
	offset := 0
	for _, edit := range edits {
		text = append(append(text, s.text[offset:max(offset, edit.start)]...), edit.replacement...)
		offset = max(offset, edit.end)
	}
	text = append(text, s.text[offset:]...)
	if edited, err := decodeTOMLServers(text); err != nil || !isEqualJSON(&edited, &root) {
		return nil, errors.New("writ cannot edit the layout of " + codexServersKey + ": write each server as a [" + codexServersKey + ".NAME] table")
	}
	return text, nil
}

// isEqualJSON reports whether a and b both exist and are equal, regardless of their formatting and member order.
func isEqualJSON(a, b *hujson.Value) bool {
	canonicalize := func(v *hujson.Value) jsontext.Value {
		standard := v.Clone()
		standard.Standardize()
		text := jsontext.Value(standard.Pack())
		_ = text.Canonicalize() // Text that cannot be canonicalized is compared as it is.
		return text
	}
	return a != nil && b != nil && bytes.Equal(canonicalize(a), canonicalize(b))
}

// editServer returns the edits that change one server's fields from original to edited. The field that holds the command or URL is
// the anchor: it is never removed, and new fields are inserted after it.
func (s *tomlSource) editServer(fields []tomlField, original, edited *hujson.Object) (edits []textEdit) {
	anchorKeys := append([]string{"command"}, urlKeys...)
	anchorIndex := slices.IndexFunc(fields, func(f tomlField) bool { return len(f.path) == 1 && slices.Contains(anchorKeys, f.path[0]) })
	editedIndex := slices.IndexFunc(edited.Members, func(m hujson.ObjectMember) bool { return slices.Contains(anchorKeys, asString(&m.Name)) })
	if anchorIndex < 0 || editedIndex < 0 {
		return nil
	}
	anchor, isWritten := fields[anchorIndex], map[string]bool{}
	for i, field := range fields {
		key := field.path[0]
		oldValue, newValue := findMember(original, key), findMember(edited, key)
		switch {
		case i == anchorIndex && newValue == nil:
			member := edited.Members[editedIndex]
			key = asString(&member.Name)
			edits = append(edits, textEdit{span{field.keyStart, field.end}, formatTOMLMember(member)})
		case isEqualJSON(oldValue, newValue):
		case newValue != nil && len(field.path) == 1 && !field.isHeader:
			edits = append(edits, s.replaceValue(field, oldValue, newValue))
		default:
			edits = append(edits, s.removeField(field, i < anchorIndex)...)
			continue
		}
		isWritten[key] = true
	}
	offset, separator := s.locateInsertion(anchor)
	for _, member := range edited.Members {
		if !isWritten[asString(&member.Name)] {
			edits = append(edits, textEdit{span{offset, offset}, separator + formatTOMLMember(member)})
		}
	}
	return edits
}

// locateInsertion returns the offset at which a field can follow anchor, and the text that must precede its key.
func (s *tomlSource) locateInsertion(anchor tomlField) (offset int, separator string) {
	if anchor.isInline {
		return anchor.end, ", " + string(s.text[anchor.start:anchor.keyStart])
	}
	line, lineBreak := s.findLine(anchor.span), "\n"
	if bytes.HasPrefix(s.text[line.end:], []byte("\r")) || bytes.HasSuffix(s.text[:line.start], []byte("\r\n")) {
		lineBreak = "\r\n"
	}
	return line.end, lineBreak + string(s.text[line.start:anchor.keyStart])
}

// findLine extends field to whole lines, excluding the last line break.
func (s *tomlSource) findLine(field span) span {
	line := span{bytes.LastIndexByte(s.text[:field.start], '\n') + 1, len(s.text)}
	if i := bytes.IndexAny(s.text[field.end:], "\r\n"); i >= 0 {
		line.end = field.end + i
	}
	return line
}

// removeField removes field and its separator. A comment on its line remains.
func (s *tomlSource) removeField(field tomlField, precedesAnchor bool) []textEdit {
	if field.isInline {
		comma := field.commaBefore
		if precedesAnchor {
			comma = field.commaAfter
		}
		start := len(bytes.TrimRight(s.text[:field.start], " \t"))
		return []textEdit{{span: span{start, field.end}}, {span: span{comma, comma + 1}}}
	}
	line := s.findLine(field.span)
	if comment := bytes.TrimLeft(s.text[field.end:line.end], " \t"); len(comment) > 0 {
		return []textEdit{{span: span{field.start, line.end - len(comment)}}}
	}
	if line.start > 0 {
		line.start = len(bytes.TrimSuffix(s.text[:line.start-1], []byte("\r")))
	}
	return []textEdit{{span: line}}
}

// replaceValue changes the value of field. If only an array's first elements are added or removed, the others keep their text.
func (s *tomlSource) replaceValue(field tomlField, oldValue, newValue *hujson.Value) textEdit {
	oldWords, newWords := asStrings(oldValue), asStrings(newValue)
	addedCount := len(newWords) - len(oldWords)
	switch {
	case len(oldWords) == 0 || len(newWords) == 0 || len(field.elementStarts) != len(oldWords):
	case addedCount > 0 && slices.Equal(newWords[addedCount:], oldWords):
		added := hujson.Value{Value: &hujson.Array{Elements: asArray(newValue).Elements[:addedCount]}}
		words := strings.TrimSuffix(formatTOMLValue(added), "]") + ","
		if field.elementStarts[0] == field.valueStart+1 {
			words += " "
		}
		return textEdit{span{field.valueStart, field.valueStart + 1}, words}
	case addedCount < 0 && slices.Equal(oldWords[-addedCount:], newWords):
		// The removed text ends at the separator of the last removed element, so that a following comment remains.
		last := field.elementStarts[-addedCount-1]
		removed := span{field.elementStarts[0], last + len(tomlStringElementPattern.Find(s.text[last:]))}
		if removed.end > last {
			return textEdit{span: removed}
		}
	}
	return textEdit{span{field.valueStart, field.end}, formatTOMLValue(*newValue)}
}

var (
	// tomlStringElementPattern matches a basic string, its comma and the space before another element on the same line.
	tomlStringElementPattern = regexp.MustCompile(`^"([^"\\]|\\.)*", ?`)
	bareKeyPattern           = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)
)

func formatTOMLMember(member hujson.ObjectMember) string {
	key := asString(&member.Name)
	if !bareKeyPattern.MatchString(key) {
		key = formatTOMLValue(member.Name)
	}
	return key + " = " + formatTOMLValue(member.Value)
}

// formatTOMLValue returns v on one line.
func formatTOMLValue(v hujson.Value) string {
	var parts []string
	if array := asArray(&v); array != nil {
		for _, element := range array.Elements {
			parts = append(parts, formatTOMLValue(element))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	}
	if object := asObject(&v); object != nil {
		for _, member := range object.Members {
			parts = append(parts, formatTOMLMember(member))
		}
		return "{ " + strings.Join(parts, ", ") + " }"
	}
	// A JSON literal is a TOML literal, except that TOML requires an escape for DEL.
	return strings.ReplaceAll(string(hujson.Value{Value: v.Value}.Pack()), "\x7f", `\u007f`)
}
