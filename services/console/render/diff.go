package render

import (
	"encoding/json/jsontext"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"writ/events/api"
)

const (
	// maxDiffBytes limits the size of the documents that PredictChanges compares.
	maxDiffBytes     = 1 << 20
	diffContextLines = 2
)

// DiffLine is one line of a diff.
type DiffLine struct {
	// Sign is "-" for a removed line, "+" for an added one, " " for context, or "…" for omitted lines.
	Sign string `json:"sign"`
	Text string `json:"text"`
}

// Change is the diff of one field.
type Change struct {
	Path  string     `json:"path"`
	Lines []DiffLine `json:"lines"`
}

type jsonLeaf struct {
	path  string
	value jsontext.Value
}

func listLeaves(raw []byte) (list []jsonLeaf, byPath map[string]jsontext.Value) {
	byPath = map[string]jsontext.Value{}
	err := WalkLeaves(raw, func(path []byte, value jsontext.Value) {
		l := jsonLeaf{string(path), value.Clone()}
		list, byPath[l.path] = append(list, l), l.value
	})
	if err != nil { // compare the document as a single value
		return []jsonLeaf{{"", raw}}, map[string]jsontext.Value{"": raw}
	}
	return list, byPath
}

// ListExpectedChanges returns what op would change in its object, or else in the previous content of its file.
func ListExpectedChanges(op *api.Inspection, limits DisplayLimits) []Change {
	if op.PreviousContent != nil {
		return PredictChanges(op.Args, []byte(quote(op.PreviousContent.Text)), limits)
	}
	return PredictChanges(op.Args, op.Object, limits)
}

// PredictChanges heuristically derives what a call would change, for display next to its arguments. It compares each pair of
// arguments named old* and new*, and each argument with the field of object that has the same path.
func PredictChanges(arguments, object []byte, limits DisplayLimits) []Change {
	if len(arguments) > maxDiffBytes || len(object) > maxDiffBytes {
		return nil
	}
	args, argsByPath := listLeaves(arguments)
	_, currentByPath := listLeaves(object)
	var changes []Change
	for _, l := range args {
		nameOffset := strings.LastIndexByte(l.path, '.') + 1
		if rest, isNew := strings.CutPrefix(l.path[nameOffset:], "new"); isNew && argsByPath[l.path[:nameOffset]+"old"+rest] != nil {
			changes = appendChange(changes, l.path, argsByPath[l.path[:nameOffset]+"old"+rest], l.value, limits)
		} else if oldValue := currentByPath[l.path]; oldValue != nil && l.path != "" {
			changes = appendChange(changes, l.path, oldValue, l.value, limits)
		} else if oldValue := currentByPath[""]; l.path == "content" && oldValue.Kind() == '"' {
			changes = appendChange(changes, l.path, oldValue, l.value, limits)
		}
	}
	return truncateChanges(changes, limits)
}

func truncateChanges(changes []Change, limits DisplayLimits) []Change {
	if omittedCount := len(changes) - limits.MaxFields; omittedCount > 0 {
		return append(changes[:limits.MaxFields], Change{Lines: []DiffLine{{"…", FormatCount(omittedCount, "more field") + " not shown"}}})
	}
	return changes
}

func appendChange(changes []Change, path string, before, after jsontext.Value, limits DisplayLimits) []Change {
	a, aIsText := unquote(before)
	b, bIsText := unquote(after)
	var lines []DiffLine
	if aIsText && bIsText && strings.Contains(a+b, "\n") {
		if !strings.HasSuffix(a, "\n") || !strings.HasSuffix(b, "\n") { // A missing final line break then shows as an empty line.
			a, b = a+"\n", b+"\n"
		}
		lines = diffLines(a, b)
	} else if a, b = formatValue(before), formatValue(after); a != b {
		for _, l := range []DiffLine{{"-", a}, {"+", b}} {
			if l.Text != "" {
				lines = append(lines, l)
			}
		}
	}
	if len(lines) == 0 {
		return changes
	}
	for i := range lines {
		if truncated, omittedBytes := truncateString(lines[i].Text, limits.MaxBytes); omittedBytes > 0 {
			lines[i].Text = truncated + " … " + FormatCount(omittedBytes, "more byte") + " not shown"
		}
	}
	if omittedCount := len(lines) - limits.MaxLines; omittedCount > 0 {
		lines = append(lines[:limits.MaxLines], DiffLine{"…", FormatCount(omittedCount, "more line") + " not shown"})
	}
	return append(changes, Change{Path: path, Lines: lines})
}

func formatValue(value jsontext.Value) string {
	if text, ok := unquote(value); ok {
		return quote(text)
	}
	return string(value)
}

func diffLines(before, after string) []DiffLine {
	diff, err := udiff.ToUnifiedDiff("", "", before, udiff.Lines(before, after), diffContextLines)
	if err != nil {
		return []DiffLine{{"-", before}, {"+", after}}
	}
	signs := map[udiff.OpKind]string{udiff.Delete: "-", udiff.Insert: "+", udiff.Equal: " "}
	var lines []DiffLine
	for _, hunk := range diff.Hunks {
		if hunk.FromLine > 1 {
			lines = append(lines, DiffLine{"…", "from line " + FormatNumber(hunk.FromLine)})
		}
		for _, l := range hunk.Lines {
			lines = append(lines, DiffLine{signs[l.Kind], strings.TrimSuffix(l.Content, "\n")})
		}
	}
	return lines
}
