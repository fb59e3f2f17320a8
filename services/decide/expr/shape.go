package expr

import (
	"encoding/json/jsontext"
	"fmt"
	"maps"
	"slices"
	"strings"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"writ/events/canon"
	"writ/services/config"
)

// Shape is a union of JSON Schemas: a value matches at least one of them. Appending one Shape to another forms their union, and
// the nil Shape allows any value. Shapes only detect errors at compile time, and enforce nothing.
type Shape []schema

// schema is either the JSON Schema node within the document root, or a record of named fields.
type schema struct {
	node, root   ref.Val
	record       map[string]Shape
	indexedUnion Shape // the union that record is an index of, if any
}

// NewShape returns the shape that jsonSchema describes. A nil or invalid schema allows any value.
func NewShape(jsonSchema *Doc) Shape {
	root := jsonSchema.resolveValue()
	return Shape{{node: root, root: root}}
}

// NewRecordShape returns the shape of an object that has exactly these fields.
func NewRecordShape(fields map[string]Shape) Shape { return Shape{{record: fields}} }

// BuildIndex returns an equivalent shape with faster field lookup, for a union of many schemas.
func (s Shape) BuildIndex() Shape {
	fields := map[string]Shape{}
	for _, alternative := range s {
		for _, part := range alternative.listSubschemas() {
			for _, m := range getMembers(findMember(part, "properties")) {
				fields[m.name] = append(fields[m.name], schema{node: m.value, root: alternative.root})
			}
		}
	}
	if len(fields) == 0 {
		return s
	}
	return Shape{{record: fields, indexedUnion: s}}
}

// CheckField returns the error that Compile would return for the expression owner.name, where s is the shape of owner.
func (s Shape) CheckField(owner, name string) error {
	_, err := s.resolveField(owner, name, true)
	return err
}

// listFieldNames returns the sorted names of the fields that s declares.
func (s Shape) listFieldNames() []string {
	var names []string
	for _, alternative := range s {
		names = slices.AppendSeq(names, maps.Keys(alternative.record))
		for _, part := range alternative.listSubschemas() {
			for _, m := range getMembers(findMember(part, "properties")) {
				names = append(names, m.name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// resolveRef returns the target of the $ref of node if it is a JSON pointer into the same document, and nil otherwise.
func (s schema) resolveRef(node ref.Val) ref.Val {
	reference, _ := findMember(node, "$ref").(types.String)
	pointer, isLocal := strings.CutPrefix(string(reference), "#")
	if !isLocal || !jsontext.Pointer(pointer).IsValid() {
		return nil
	}
	current := s.root
	for name := range jsontext.Pointer(pointer).Tokens() {
		current = findMember(current, name)
	}
	return current
}

// listSubschemas returns s.node and the subschemas that apply to the same value, such as those of allOf and $ref.
func (s schema) listSubschemas() []ref.Val {
	const maxSubschemas = 1000
	parts := []ref.Val{s.node}
	for i := 0; i < len(parts) && len(parts) < maxSubschemas; i++ {
		node := parts[i]
		next := []ref.Val{s.resolveRef(node), findMember(node, "then"), findMember(node, "else")}
		for _, keyword := range [...]string{"allOf", "anyOf", "oneOf"} {
			next = append(next, getItems(findMember(node, keyword))...)
		}
		for _, m := range getMembers(findMember(node, "dependentSchemas")) {
			next = append(next, m.value)
		}
		for _, part := range next {
			if _, ok := part.(*object); ok && len(parts) < maxSubschemas && !slices.Contains(parts, part) {
				parts = append(parts, part)
			}
		}
	}
	return parts
}

// resolveField returns the shape of the field name of the value called owner. With usesDot, the field must be declared if the
// schema declares any fields. Otherwise it is enough that the schema does not forbid it.
func (s Shape) resolveField(owner, name string, usesDot bool) (Shape, error) {
	if len(s) == 1 && s[0].indexedUnion != nil {
		if found, ok := s[0].record[name]; ok {
			return found, nil
		}
		s = s[0].indexedUnion
	}
	var found Shape
	isPossible := len(s) == 0
	for _, alternative := range s {
		if shape, ok := alternative.record[name]; ok {
			found = append(found, shape...)
		}
		if alternative.record != nil {
			continue
		}
		declares, closed, open := false, false, false
		for _, part := range alternative.listSubschemas() {
			properties, additional := findMember(part, "properties"), findMember(part, "additionalProperties")
			if node := findMember(properties, name); node != nil {
				found = append(found, schema{node: node, root: alternative.root})
			}
			declares, closed = declares || properties != nil, closed || additional == types.False
			open = open || additional != nil && additional != types.False || findMember(part, "patternProperties") != nil
		}
		isPossible = isPossible || (open || !closed && (!usesDot || !declares)) && alternative.allowsValue(alternative.node, &object{}, false, new(int))
	}
	if found != nil {
		return found, nil
	}
	names := s.listFieldNames()
	if isPossible && (!usesDot || config.FindClosestName(name, names) == "") {
		return nil, nil
	}
	hint := "its fields are " + canon.EscapeInvisible(canon.Truncate(strings.Join(names, ", "), 200))
	if len(names) == 0 {
		hint = "its schema declares none"
	}
	return nil, fmt.Errorf("%s has no field %q; %s", owner, name, config.SuggestName(name, names, hint))
}

// resolveItems returns the shape of the items of a list, or of the values of a map.
func (s Shape) resolveItems() Shape {
	var found Shape
	for _, alternative := range s {
		previousCount := len(found)
		for _, part := range alternative.listSubschemas() {
			if findMember(part, "prefixItems") != nil || len(getMembers(findMember(part, "properties"))) > 0 {
				return nil
			}
			for _, keyword := range [...]string{"items", "additionalProperties"} {
				if node, ok := findMember(part, keyword).(*object); ok {
					found = append(found, schema{node: node, root: alternative.root})
				}
			}
		}
		if len(found) == previousCount {
			return nil
		}
	}
	return found
}

func (s Shape) listEnumValues() []string {
	var choices []string
	for _, alternative := range s {
		for _, part := range alternative.listSubschemas() {
			for _, choice := range getItems(findMember(part, "enum")) {
				if text, err := formatID(choice); err == nil {
					choices = append(choices, text)
				}
			}
		}
	}
	return choices
}

// allowsValue returns false only if s excludes the type of v or, when exact is set, v itself.
func (s Shape) allowsValue(v ref.Val, exact bool) bool {
	return len(s) == 0 || slices.ContainsFunc(s, func(alternative schema) bool { return alternative.allowsValue(alternative.node, v, exact, new(int)) })
}

func (s schema) allowsValue(node, v ref.Val, exact bool, visitCount *int) bool {
	if *visitCount++; *visitCount > 1000 || len(getMembers(node)) == 0 {
		return true
	}
	matchesSchema := func(part ref.Val) bool { return s.allowsValue(part, v, exact, visitCount) }
	matchesAny := func(keyword string, ok func(ref.Val) bool) bool {
		listed := getItems(findMember(node, keyword))
		return listed == nil || slices.ContainsFunc(listed, ok)
	}
	matchesType := func(name ref.Val) bool { return hasType(v, name) }
	matchesValue := func(choice ref.Val) bool { return !exact || types.Equal(choice, v) == types.True }
	if name, ok := findMember(node, "type").(types.String); ok && !matchesType(name) {
		return false
	}
	if constant := findMember(node, "const"); constant != nil && !matchesValue(constant) {
		return false
	}
	return matchesAny("type", matchesType) && matchesAny("enum", matchesValue) && matchesAny("anyOf", matchesSchema) && matchesAny("oneOf", matchesSchema) && matchesSchema(s.resolveRef(node)) &&
		!slices.ContainsFunc(getItems(findMember(node, "allOf")), func(part ref.Val) bool { return !matchesSchema(part) })
}

func hasType(v, name ref.Val) bool {
	switch name {
	case types.String("string"):
		return v.Type() == types.StringType
	case types.String("boolean"):
		return v.Type() == types.BoolType
	case types.String("object"):
		return v.Type() == types.MapType
	case types.String("number"), types.String("integer"):
		return isNumber(v) || v.Type() == types.UintType
	}
	return name != types.String("array") && name != types.String("null")
}
