package config

import (
	"reflect"
	"slices"
	"strings"
)

// structField describes a key that a file may set. It is built from these struct tags:
//
//	json   the key; without omitempty or omitzero, a configuration must set it
//	doc    the description; "-" means that files cannot set the key
//	enum   the allowed values, separated by commas
//	path   "file" resolves the value against the file's directory
//	empty  "refuse" rejects an empty list, which is the default in the policy
type structField struct {
	name     string
	index    []int
	typ      reflect.Type
	tag      reflect.StructTag
	required bool
	// recorded is true for a field of the policy, which is written to the log.
	recorded bool
}

func (f structField) listEnumValues() []string {
	return strings.FieldsFunc(f.tag.Get("enum"), func(r rune) bool { return r == ',' })
}

// allowsShorthand reports whether `name: EXPR` is accepted for `name: {name: EXPR}`.
func (f structField) allowsShorthand() bool {
	return f.name == "cost" && f.typ == reflect.TypeFor[map[string]Expr]()
}

// listFields returns the keys of the struct type t, including those of its embedded structs.
func listFields(t reflect.Type) []structField {
	var fields []structField
	for f := range t.Fields() {
		name, options, _ := strings.Cut(f.Tag.Get("json"), ",")
		switch {
		case name == "-" || f.Tag.Get("doc") == "-":
		case f.Anonymous && name == "" && f.Type.Kind() == reflect.Struct:
			for _, inner := range listFields(f.Type) {
				inner.index = slices.Concat(f.Index, inner.index)
				fields = append(fields, inner)
			}
		case f.IsExported():
			if name == "" {
				name = f.Name
			}
			recorded := t == reflect.TypeFor[Policy]() || t == reflect.TypeFor[UpstreamPolicy]()
			fields = append(fields, structField{name, f.Index, f.Type, f.Tag, !strings.Contains(options, "omit"), recorded})
		}
	}
	return fields
}

func listFieldNames(fields []structField) []string {
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = f.name
	}
	return names
}
