package contentfilter

import (
	"cmp"
	"slices"
	"strings"

	"writ/events"
)

// maxContextLines limits how many preceding lines are compared to distinguish identical redacted lines.
const maxContextLines = 32

// redactedLine is a line of a text as callers see it, without its indentation and line ending.
type redactedLine struct {
	visible string
	// original is the unredacted form of visible. It spans several lines if a secret does.
	original string
	// secrets are the redacted ranges of original.
	secrets []span
}

// Restore returns edited, the new text of a file, with its redaction markers replaced by the values from current, the file's
// present text. A marker is restored only on an unchanged line, only once, and only if a later read would redact the value again,
// so an edit cannot expose a value. The error quotes neither text.
func (f *Filter) Restore(current, edited string) (string, error) {
	found, err := f.findRedactions(current)
	if err != nil {
		return "", err
	}
	currentLines, editedLines := splitRedacted(current, found), strings.Split(edited, "\n")
	candidates := map[string][]int{}
	for index, line := range currentLines {
		if strings.Contains(line.visible, markerStart) {
			candidates[line.visible] = append(candidates[line.visible], index)
		}
	}
	var restored, unmatched strings.Builder
	var secrets []span
	used := map[int]bool{}
	for index, line := range editedLines {
		if index > 0 {
			restored.WriteByte('\n')
		}
		visible := strings.TrimSpace(line)
		if len(candidates[visible]) == 0 {
			if events.HasRedactionMarker([]byte(line)) {
				return "", newRefusal("line %d differs from every redacted line of the file at that path; keep such a line exactly as it was read", index+1)
			}
			restored.WriteString(line)
			unmatched.WriteString(line + "\n")
			continue
		}
		source := selectSourceLine(currentLines, candidates[visible], editedLines[:index], used)
		if source < 0 {
			return "", newRefusal("line %d is repeated, or cannot be distinguished from an identical redacted line; keep the lines before it as they were read", index+1)
		}
		used[source] = true
		indentation, ending, _ := strings.Cut(line, visible)
		restored.WriteString(indentation)
		for _, s := range currentLines[source].secrets {
			secrets = append(secrets, span{restored.Len() + s.start, restored.Len() + s.end})
		}
		restored.WriteString(currentLines[source].original + ending)
	}
	if events.HasRedactionMarker([]byte(unmatched.String())) {
		return "", refusal("a marker is split across lines; keep its line exactly as it was read")
	}
	return restored.String(), f.checkRedacted(restored.String(), secrets)
}

// findRedactions returns the ranges of text that FilterResult would redact, sorted and merged.
func (f *Filter) findRedactions(text string) ([]finding, error) {
	w := f.newWalker(nil)
	defer w.releaseToPool()
	found, err := w.findSensitiveText(nil, []byte(text))
	slices.SortStableFunc(found, func(a, b finding) int { return cmp.Compare(a.start, b.start) })
	var merged []finding
	for _, f := range found {
		if last := len(merged) - 1; last >= 0 && f.start < merged[last].end {
			merged[last].end = max(merged[last].end, f.end)
		} else {
			merged = append(merged, f)
		}
	}
	return merged, err
}

// splitRedacted splits text at the line breaks outside found.
func splitRedacted(text string, found []finding) (lines []redactedLine) {
	for start := 0; start <= len(text); {
		end, findingCount := findLineEnd(text, start), 0
		for ; findingCount < len(found) && found[findingCount].start <= end; findingCount++ {
			if found[findingCount].end > end {
				end = findLineEnd(text, found[findingCount].end)
			}
		}
		line := redactedLine{original: strings.TrimSpace(text[start:end])}
		first := start + strings.Index(text[start:end], line.original)
		last := first + len(line.original)
		if findingCount > 0 { // A secret may begin or end with a space.
			first, last = min(first, found[0].start), max(last, found[findingCount-1].end)
		}
		var visible strings.Builder
		offset := first
		for _, f := range found[:findingCount] {
			visible.WriteString(text[offset:f.start] + markerStart + f.kind + "]")
			line.secrets, offset = append(line.secrets, span{f.start - first, f.end - first}), f.end
		}
		line.original, line.visible = text[first:last], visible.String()+text[offset:last]
		lines, found, start = append(lines, line), found[findingCount:], end+1
	}
	return lines
}

func findLineEnd(text string, offset int) int {
	if index := strings.IndexByte(text[offset:], '\n'); index >= 0 {
		return offset + index
	}
	return len(text)
}

// selectSourceLine returns the index in candidates, a set of identical redacted lines, whose preceding lines match preceding. It
// stops comparing once the remaining candidates have the same original. It returns -1 if no unused candidate matches.
func selectSourceLine(lines []redactedLine, candidates []int, preceding []string, used map[int]bool) int {
	remaining := slices.Clone(candidates)
	for distance := 1; slices.ContainsFunc(remaining, func(index int) bool { return lines[index].original != lines[remaining[0]].original }); distance++ {
		if distance > maxContextLines {
			return -1
		}
		remaining = slices.DeleteFunc(remaining, func(index int) bool {
			if index < distance || len(preceding) < distance {
				return index != len(preceding)
			}
			return lines[index-distance].visible != strings.TrimSpace(preceding[len(preceding)-distance])
		})
	}
	for _, index := range remaining {
		if !used[index] {
			return index
		}
	}
	return -1
}

// checkRedacted returns an error unless a read of text would redact each of secrets, which must be sorted.
func (f *Filter) checkRedacted(text string, secrets []span) error {
	found, err := f.findRedactions(text)
	if err != nil {
		return err
	}
	for _, s := range secrets {
		for len(found) > 0 && found[0].end < s.end {
			found = found[1:]
		}
		if len(found) == 0 || found[0].start > s.start {
			return newRefusal("the edit would make a redacted value readable: a read would not redact the value on line %d", strings.Count(text[:s.start], "\n")+1)
		}
	}
	// A file that is detected as an image or an archive is not searched as text.
	if len(secrets) > 0 && !slices.Contains(detectMediaTypes([]byte(text)), "text/plain") {
		return refusal("the edit would make a redacted value readable: the file's detected media type would not be text/plain")
	}
	return nil
}
