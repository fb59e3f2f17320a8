package config

import (
	"encoding"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"writ/events/canon"
)

// MaxProblems is the maximum number of problems reported for one file, so that a file of the wrong kind does not flood the
// terminal.
const MaxProblems = 100

// missingValueMessage reports a value that YAML silently reads as null: in `id: #7` the value is a comment, and {amount: 19,99}
// has a key 99 without a value.
const missingValueMessage = "the value is missing; add one, and quote a value that starts with # or that contains a comma between braces"

// decoder fills a struct from a node tree. It continues after an error, to report all problems at once.
type decoder struct {
	sourceMap
	// env is nil unless the file is a configuration.
	env      *Environment
	root     *node
	problems Problems
	// isSectionInvalid is set when a key of the struct being decoded has a problem.
	isSectionInvalid bool
}

// isConfiguration reports whether the file is a configuration rather than a plan or a policy test.
// Only a configuration has required keys and variables, and rejects empty values.
func (d *decoder) isConfiguration() bool {
	return d.env != nil
}

// keyPath is the path of a value in the file, such as rules[2].when, with the struct field that it is decoded into.
type keyPath struct {
	path string
	structField
}

func (p keyPath) appendKey(name string) keyPath {
	p.path = strings.TrimPrefix(p.path+"."+name, ".")
	return p
}

func (d *decoder) reportProblem(line int, location keyPath, format string, args ...any) {
	d.isSectionInvalid = true
	p := Problem{Line: line, Path: location.path, Message: fmt.Sprintf(format, args...)}
	if len(d.problems) < MaxProblems && !slices.Contains(d.problems, p) {
		d.problems = append(d.problems, p)
	}
}

func (d *decoder) decodeValue(n *node, v reflect.Value, location keyPath) {
	if d.isConfiguration() && d.env.SkipKey != nil && d.env.SkipKey(location.path) {
		return
	}
	switch target := v.Addr().Interface(); target.(type) {
	case *jsontext.Value, *any, json.Unmarshaler, json.UnmarshalerFrom:
		d.decodeRawJSON(n, target, location)
		return
	case encoding.TextUnmarshaler:
		d.decodeScalar(n, v, location)
		return
	}
	switch v.Kind() {
	case reflect.Pointer:
		if !n.isNull() || n.text == "" || d.isConfiguration() {
			v.Set(reflect.New(v.Type().Elem()))
			d.decodeValue(n, v.Elem(), location)
		}
	case reflect.Struct:
		d.decodeStruct(n, v, location)
	case reflect.Map:
		d.decodeMap(n, v, location)
	case reflect.Slice:
		d.decodeSlice(n, v, location)
	default:
		d.decodeScalar(n, v, location)
	}
}

func (d *decoder) decodeRawJSON(n *node, target any, location keyPath) {
	if emptyValue := n.findEmptyValue(); emptyValue != nil {
		d.reportProblem(emptyValue.line, location, missingValueMessage)
		return
	}
	encoded := n.appendJSON(nil)
	_, err := canon.Canonicalize(encoded)
	if err == nil {
		err = json.Unmarshal(encoded, target)
	}
	var semanticErr *json.SemanticError
	if errors.As(err, &semanticErr) && semanticErr.Err != nil {
		err = semanticErr.Err
	}
	if err != nil {
		d.reportProblem(n.line, location, "%v; correct the value", err)
	}
}

// visitEntries calls visit once for each distinct key of the map n and records the key's line. It reports duplicate keys.
func (d *decoder) visitEntries(n *node, location keyPath, visit func(key, value *node)) {
	if n.kind != mapNode && !n.isNull() {
		d.reportProblem(n.line, location, "expected a map, found %s; write name: value, with a space after each colon", n.describeKind())
	}
	linesByKey := map[string]int{}
	for i, key := range n.keys {
		if firstLine, isDuplicate := linesByKey[key.text]; isDuplicate {
			d.reportProblem(key.line, location, "duplicate key %q, first set on line %d; remove one", sanitizeKey(key.text), firstLine)
			continue
		}
		linesByKey[key.text], d.linesByPath[location.appendKey(key.text).path] = key.line, key.line
		visit(key, n.items[i])
	}
}

// sanitizeKey truncates key at its first separator. A missing space can merge a value, which may be a secret, into the key.
func sanitizeKey(key string) string {
	if i := strings.IndexAny(key, ":= "); i >= 0 {
		key = key[:i+1] + "…"
	}
	return canon.Truncate(key, 60)
}

func (d *decoder) decodeStruct(n *node, v reflect.Value, location keyPath) {
	fields, isOuterInvalid := listFields(v.Type()), d.isSectionInvalid
	names, presentKeys := listFieldNames(fields), map[string]bool{}
	d.isSectionInvalid = false
	d.visitEntries(n, location, func(key, value *node) {
		i := slices.Index(names, key.text)
		if i < 0 {
			if (location.path != "" || !strings.HasPrefix(key.text, "x-") && key.text != "$schema") && len(d.problems) < MaxProblems {
				d.reportProblem(key.line, location, "unknown key %q; %s", sanitizeKey(key.text), SuggestName(key.text, names, "valid keys are "+strings.Join(names, ", ")))
			}
			return
		}
		fieldPath := keyPath{location.appendKey(key.text).path, fields[i]}
		fieldPath.recorded, presentKeys[key.text] = fieldPath.recorded || location.recorded, true
		// An empty `when`, `tools` or `approvers` would silently mean always, all tools or any approver.
		if d.isConfiguration() && value.isNull() && location.path != "" && fieldPath.typ.Kind() != reflect.Map {
			d.reportProblem(key.line, fieldPath, "the key has no value; add a value, or remove the key")
			return
		}
		d.decodeValue(value, v.FieldByIndex(fieldPath.index), fieldPath)
	})
	if !d.isSectionInvalid {
		for _, f := range fields {
			if d.isConfiguration() && f.required && !presentKeys[f.name] {
				d.reportProblem(0, location, "the key %q is missing; add it", f.name)
			}
		}
	}
	if !d.isSectionInvalid {
		d.validateStruct(v, location)
	}
	d.isSectionInvalid = isOuterInvalid
}

// validateStruct calls the Validate methods of v and of the structs that v embeds.
func (d *decoder) validateStruct(v reflect.Value, location keyPath) {
	for f, embedded := range v.Fields() {
		if f.Anonymous && f.IsExported() && embedded.Kind() == reflect.Struct {
			d.validateStruct(embedded, location)
		}
	}
	if section, ok := v.Addr().Interface().(interface{ Validate() error }); ok {
		d.reportValidationError(section.Validate(), location)
	}
}

func (d *decoder) reportValidationError(err error, location keyPath) {
	var joined interface{ Unwrap() []error }
	var p Problem
	switch {
	case err == nil:
	case errors.As(err, &joined):
		for _, wrapped := range joined.Unwrap() {
			d.reportValidationError(wrapped, location)
		}
	case errors.As(err, &p) && p.Path != "":
		d.reportProblem(0, location.appendKey(p.Path), "%s", p.Message)
	default:
		d.reportProblem(0, location, "%v", err)
	}
}

func (d *decoder) decodeMap(n *node, v reflect.Value, location keyPath) {
	if location.allowsShorthand() && n.kind == scalarNode {
		n = &node{kind: mapNode, keys: []*node{{text: location.name, line: n.line}}, items: []*node{n}}
	}
	v.Set(reflect.MakeMap(v.Type()))
	d.visitEntries(n, location, func(key, value *node) {
		if key.text == "" || d.isConfiguration() && v.Type().Elem() == reflect.TypeFor[string]() && strings.ContainsAny(key.text, ":= ") {
			d.reportProblem(key.line, location, "invalid key %q; write name: value, with a space after the colon", sanitizeKey(key.text))
			return
		}
		item := reflect.New(v.Type().Elem()).Elem()
		d.decodeValue(value, item, location.appendKey(key.text))
		v.SetMapIndex(reflect.ValueOf(key.text).Convert(v.Type().Key()), item)
	})
}

func (d *decoder) decodeSlice(n *node, v reflect.Value, location keyPath) {
	items, isStringList := n.items, v.Type().Elem().Kind() == reflect.String
	switch {
	case n.isNull():
		return
	case n.kind == scalarNode && isStringList && (v.Type().Elem() == reflect.TypeFor[Expr]() || !strings.ContainsAny(n.text, ", \t\n")):
		items = []*node{n}
	case n.kind != listNode:
		d.reportProblem(n.line, location, "expected a list, found %s; write [a, b], or start each item with a dash", n.describeKind())
		return
	case len(items) == 0 && isStringList && d.isConfiguration() && (location.recorded || location.tag.Get("empty") == "refuse"):
		d.reportProblem(n.line, location, "an empty list would select the default instead of nothing; add an item, or remove the key")
	}
	v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
	for i, item := range items {
		itemPath := keyPath{fmt.Sprintf("%s[%d]", location.path, i), location.structField}
		if d.linesByPath[itemPath.path] = item.line; item.kind == mapNode && len(item.keys) > 0 {
			d.linesByPath[itemPath.path] = item.keys[0].line
		}
		d.decodeValue(item, v.Index(i), itemPath)
	}
}
