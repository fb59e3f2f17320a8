package render

import (
	"bytes"
	"encoding/json/jsontext"
	"fmt"
	"strconv"
	"strings"

	"github.com/aymanbagabas/go-udiff"
)

// maxDiffDepth is the depth below which values are compared as a whole. Each level parses its values again.
const maxDiffDepth = 32

// DiffDocuments returns a Change for each field in which the JSON documents before and after differ. It aligns the elements of arrays,
// so an insertion does not change the elements that follow it.
func DiffDocuments(before, after []byte, limits DisplayLimits) []Change {
	differ, ignoreLeaf := documentDiffer{limits: limits}, func([]byte, jsontext.Value) {}
	if WalkLeaves(before, ignoreLeaf) != nil || WalkLeaves(after, ignoreLeaf) != nil {
		return appendChange(nil, "", before, after, limits)
	}
	differ.compareValues(nil, bytes.TrimSpace(before), bytes.TrimSpace(after), 0)
	return truncateChanges(differ.changes, limits)
}

type documentDiffer struct {
	limits  DisplayLimits
	changes []Change
}

// jsonChild is a member of an object, or an element of an array.
type jsonChild struct {
	name  string
	value jsontext.Value
}

// listChildren returns the children of value, which is valid JSON or empty.
func listChildren(value jsontext.Value) (children []jsonChild) {
	kind, dec := value.Kind(), jsontext.NewDecoder(bytes.NewBuffer(value))
	if _, err := dec.ReadToken(); err != nil || kind != '{' && kind != '[' {
		return nil
	}
	for {
		var child jsonChild
		if kind == '{' && dec.PeekKind() == '"' {
			name, _ := dec.ReadToken() // An error recurs in ReadValue.
			child.name = name.String()
		}
		childValue, err := dec.ReadValue()
		if err != nil { // The decoder is at the closing bracket.
			return children
		}
		child.value = childValue.Clone()
		children = append(children, child)
	}
}

// compareValues adds the changes from before to after at path. An absent value is empty.
func (d *documentDiffer) compareValues(path []byte, before, after jsontext.Value, depth int) {
	if bytes.Equal(before, after) {
		return
	}
	oldChildren, newChildren := listChildren(before), listChildren(after)
	switch {
	case depth == maxDiffDepth || len(oldChildren)+len(newChildren) == 0:
		d.changes = appendChange(d.changes, string(path), compactValue(before), compactValue(after), d.limits)
	case len(before) > 0 && len(after) > 0 && before.Kind() != after.Kind():
		d.compareValues(path, before, nil, depth)
		d.compareValues(path, nil, after, depth)
	case before.Kind() == '{' || after.Kind() == '{':
		d.compareMembers(path, oldChildren, newChildren, depth+1)
	default:
		d.compareElements(path, oldChildren, newChildren, depth+1)
	}
}

func compactValue(value jsontext.Value) jsontext.Value {
	compacted := value.Clone()
	if compacted.Compact() != nil {
		return value
	}
	return compacted
}

func (d *documentDiffer) compareMembers(path []byte, before, after []jsonChild, depth int) {
	unmatchedByName := map[string]jsontext.Value{}
	for _, member := range before {
		unmatchedByName[member.name] = member.value
	}
	for _, member := range after {
		d.compareValues(appendMemberName(path, member.name), unmatchedByName[member.name], member.value, depth)
		delete(unmatchedByName, member.name)
	}
	for _, member := range before {
		d.compareValues(appendMemberName(path, member.name), unmatchedByName[member.name], nil, depth)
	}
}

// compareElements aligns before and after by a line diff, in which each distinct element is one line of a fixed length. It compares the
// elements that replace each other in pairs.
func (d *documentDiffer) compareElements(path []byte, before, after []jsonChild, depth int) {
	const lineLength = 9
	linesByElement := map[string]string{}
	encodeLines := func(elements []jsonChild) string {
		var lines strings.Builder
		for _, element := range elements {
			key := string(compactValue(element.value))
			if linesByElement[key] == "" {
				linesByElement[key] = fmt.Sprintf("%08x\n", len(linesByElement))
			}
			lines.WriteString(linesByElement[key])
		}
		return lines.String()
	}
	indexShift := 0
	for _, edit := range udiff.Lines(encodeLines(before), encodeLines(after)) {
		oldStart, oldCount, newCount := edit.Start/lineLength, (edit.End-edit.Start)/lineLength, len(edit.New)/lineLength
		for i := range max(oldCount, newCount) {
			var oldValue, newValue jsontext.Value
			index := oldStart + i
			if i < oldCount {
				oldValue = before[index].value
			}
			if i < newCount {
				index += indexShift
				newValue = after[index].value
			}
			d.compareValues(append(strconv.AppendInt(append(path, '['), int64(index), 10), ']'), oldValue, newValue, depth)
		}
		indexShift += newCount - oldCount
	}
}
