package render

import (
	"encoding/json/jsontext"
	"errors"
	"strings"
)

const (
	// maxEditorFields is the number of values above which a document is edited as JSON text.
	maxEditorFields = 100
	// maxSingleLineBytes is the length above which a value gets a text area, of at most maxEditorRows rows.
	maxSingleLineBytes, maxEditorRows = 80, 20
)

// Editor is an indented JSON document, split into editable values. The document is the Prefix and JSON of each field, followed by Suffix.
type Editor struct {
	Fields []EditorField
	Suffix string
}

// EditorField is one leaf of a document.
type EditorField struct {
	// Prefix is the document's text between the previous leaf and this one, and JSON is the leaf's own text.
	Path, Prefix, JSON string
	// IsText is set for a string that is edited without its quotes and escapes. UsesCRLF is set if all of its line breaks are CRLF.
	IsText, UsesCRLF, HasHiddenCharacters bool
	IsMultiline                           bool
	RowCount                              int
}

// BuildEditor splits document into its leaves. With more than maxEditorFields of them, all of it is in Suffix.
func BuildEditor(document jsontext.Value) (*Editor, error) {
	indented := document.Clone()
	if err := indented.Indent(jsontext.WithIndent("  ")); err != nil {
		return nil, errors.New("the arguments are not valid JSON") // err may quote them.
	}
	editor, previousEndOffset := new(Editor), 0
	err := walkLeavesWithOffsets(indented, func(path []byte, value jsontext.Value, endOffset int) {
		if len(editor.Fields) <= maxEditorFields {
			editor.Fields = append(editor.Fields, buildEditorField(string(path), string(indented[previousEndOffset:endOffset-len(value)]), value))
			previousEndOffset = endOffset
		}
	})
	if err != nil || len(editor.Fields) > maxEditorFields {
		editor.Fields, previousEndOffset = nil, 0
	}
	editor.Suffix = string(indented[previousEndOffset:])
	return editor, nil
}

func buildEditorField(path, prefix string, value jsontext.Value) EditorField {
	field := EditorField{Path: path, Prefix: prefix, JSON: string(value)}
	text, isString := unquote(value)
	lineBreakCount, carriageReturnCount := strings.Count(text, "\n"), strings.Count(text, "\r")
	field.UsesCRLF = carriageReturnCount > 0 && carriageReturnCount == lineBreakCount && strings.Count(text, "\r\n") == lineBreakCount
	// A text area converts every carriage return to a line feed, so it cannot preserve mixed line endings.
	field.IsText, field.HasHiddenCharacters = isString && (carriageReturnCount == 0 || field.UsesCRLF), hasHiddenCharacters(text)
	field.IsMultiline = lineBreakCount > 0 || len(value) > maxSingleLineBytes
	field.RowCount = min(max(lineBreakCount+1, len(value)/maxSingleLineBytes+1, 2), maxEditorRows)
	return field
}
