package hosts

import (
	"bytes"
	"slices"

	"github.com/tailscale/hujson"
)

func listMembers(object *hujson.Object) []hujson.ObjectMember {
	if object == nil {
		return nil
	}
	return object.Members
}

// findMember returns the value of the last member called name, as JavaScript does for duplicate names, or nil.
func findMember(object *hujson.Object, name string) *hujson.Value {
	for i, m := range slices.Backward(listMembers(object)) {
		if asString(&m.Name) == name {
			return &object.Members[i].Value
		}
	}
	return nil
}

func asObject(v *hujson.Value) *hujson.Object {
	if v == nil {
		return nil
	}
	object, _ := v.Value.(*hujson.Object)
	return object
}

// asString returns the value of a JSON string, the source text of a number or boolean, and "" for any other value.
func asString(v *hujson.Value) string {
	if v == nil {
		return ""
	}
	if literal, ok := v.Value.(hujson.Literal); ok && literal.Kind() != 'n' {
		return literal.String()
	}
	return ""
}

func asStrings(v *hujson.Value) (list []string) {
	if array := asArray(v); array != nil {
		for i := range array.Elements {
			list = append(list, asString(&array.Elements[i]))
		}
	}
	return list
}

// getIndent returns the whitespace that aligns a new value with v.
func getIndent(v hujson.Value) hujson.Extra {
	whitespace := v.BeforeExtra[len(bytes.TrimRight(v.BeforeExtra, " \t\r\n")):]
	if i := bytes.LastIndexByte(whitespace, '\n'); i > 0 && whitespace[i-1] == '\r' {
		return bytes.Clone(whitespace[i-1:])
	} else if i >= 0 {
		return bytes.Clone(whitespace[i:])
	}
	return hujson.Extra(" ")
}

// setMember sets the member called name to value, appending the member if it does not exist.
func setMember(object *hujson.Object, name string, value hujson.ValueTrimmed) {
	if v := findMember(object, name); v != nil {
		v.Value = value
		return
	}
	m := hujson.ObjectMember{Name: hujson.Value{Value: hujson.String(name)}, Value: hujson.Value{BeforeExtra: hujson.Extra(" "), Value: value}}
	if memberCount := len(object.Members); memberCount > 0 {
		last := object.Members[memberCount-1]
		m.Name.BeforeExtra = getIndent(last.Name)
		if last.Value.AfterExtra != nil { // This is how hujson represents a trailing comma.
			m.Value.AfterExtra = hujson.Extra{}
		}
		// A comment after the last member stays on that member's line.
		if line, _, found := bytes.Cut(object.AfterExtra, []byte("\n")); found && bytes.HasPrefix(bytes.TrimSpace(line), []byte("//")) && bytes.Contains(m.Name.BeforeExtra, []byte("\n")) {
			comment := bytes.TrimSuffix(line, []byte("\r"))
			m.Name.BeforeExtra, object.AfterExtra = slices.Concat(comment, m.Name.BeforeExtra), object.AfterExtra[len(comment):]
		}
	}
	object.Members = append(object.Members, m)
}

// removeMember removes the members called name, and keeps the comments that precede them.
func removeMember(object *hujson.Object, name string) {
	for i, m := range slices.Backward(object.Members) {
		if asString(&m.Name) != name {
			continue
		}
		object.Members = slices.Delete(object.Members, i, i+1)
		following := &object.AfterExtra
		if i < len(object.Members) {
			following = &object.Members[i].Name.BeforeExtra
		}
		if comments := bytes.TrimRight(m.Name.BeforeExtra, " \t\r\n"); len(comments) > 0 && bytes.HasPrefix(bytes.TrimLeft(*following, " \t\r"), []byte("\n")) {
			*following = slices.Concat(comments, *following)
		} else if len(comments) > 0 {
			*following = slices.Concat(m.Name.BeforeExtra, *following)
		}
	}
}

// renameMember renames a member, preserving its position and comments.
func renameMember(object *hujson.Object, oldName, newName string) {
	removeMember(object, newName)
	for i := range object.Members {
		if asString(&object.Members[i].Name) == oldName {
			object.Members[i].Name.Value = hujson.String(newName)
		}
	}
}

// asArray returns the array in v, or nil.
func asArray(v *hujson.Value) *hujson.Array {
	if v == nil {
		return nil
	}
	array, _ := v.Value.(*hujson.Array)
	return array
}

// ensureArray returns the array called name, adding an empty one if it is absent.
func ensureArray(object *hujson.Object, name string) *hujson.Array {
	array := asArray(findMember(object, name))
	if array == nil {
		array = new(hujson.Array)
		setMember(object, name, array)
	}
	return array
}

// removeFirstElements reverts prependStrings.
func removeFirstElements(array *hujson.Array, count int) {
	if array.Elements = array.Elements[count:]; len(array.Elements) > 0 && string(array.Elements[0].BeforeExtra) == " " {
		array.Elements[0].BeforeExtra = nil
	}
}

// prependStrings inserts words, on one line, at the start of array.
func prependStrings(array *hujson.Array, words []string) {
	added := make([]hujson.Value, len(words))
	for i, word := range words {
		added[i] = hujson.Value{BeforeExtra: hujson.Extra(" "), Value: hujson.String(word)}
	}
	added[0].BeforeExtra = nil
	if len(array.Elements) > 0 {
		if first := &array.Elements[0]; len(first.BeforeExtra) == 0 {
			first.BeforeExtra = hujson.Extra(" ")
		} else {
			added[0].BeforeExtra = getIndent(*first)
		}
	}
	array.Elements = append(added, array.Elements...)
}
