package config

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"reflect"
)

// schema is the subset of JSON Schema that is needed to describe a configuration.
type schema struct {
	Dialect              string             `json:"$schema,omitzero"`
	Title                string             `json:"title,omitzero"`
	Description          string             `json:"description,omitzero"`
	Type                 []string           `json:"type,omitzero"`
	Enum                 []string           `json:"enum,omitempty"`
	Minimum              int                `json:"minimum,omitzero"`
	Pattern              string             `json:"pattern,omitzero"`
	Items                *schema            `json:"items,omitzero"`
	Required             []string           `json:"required,omitzero"`
	Properties           map[string]*schema `json:"properties,omitzero"`
	PatternProperties    map[string]bool    `json:"patternProperties,omitzero"`
	AdditionalProperties jsontext.Value     `json:"additionalProperties,omitzero"`
}

// BuildSchema returns the JSON Schema of a configuration file, for editors.
func BuildSchema() []byte {
	root := buildTypeSchema(reflect.TypeFor[File](), structField{})
	root.Dialect, root.Title = "http://json-schema.org/draft-07/schema#", "writ.yaml"
	root.PatternProperties = map[string]bool{`^(x-|\$schema$)`: true}
	return append(root.encodeJSON(), '\n')
}

func (s *schema) encodeJSON() []byte {
	out, _ := json.Marshal(s, json.Deterministic(true), jsontext.WithIndent("  ")) // Cannot fail: s is built from this package's struct tags.
	return out
}

func buildTypeSchema(t reflect.Type, f structField) *schema {
	switch t.Kind() {
	case reflect.Pointer:
		return buildTypeSchema(t.Elem(), f)
	case reflect.Struct:
		s := &schema{Type: []string{"object", "null"}, Properties: map[string]*schema{}, AdditionalProperties: jsontext.Value("false")}
		for _, inner := range listFields(t) {
			s.Properties[inner.name] = buildTypeSchema(inner.typ, inner)
			s.Properties[inner.name].Description = inner.tag.Get("doc")
			if inner.required {
				s.Required = append(s.Required, inner.name)
			}
		}
		return s
	case reflect.Map:
		s := &schema{Type: []string{"object", "null"}, AdditionalProperties: buildTypeSchema(t.Elem(), f).encodeJSON()}
		if f.allowsShorthand() {
			s.Type = append(s.Type, "string", "number")
		}
		return s
	case reflect.Slice:
		if t.Elem().Kind() == reflect.String {
			return &schema{Type: []string{"array", "string"}, Items: buildTypeSchema(t.Elem(), f)}
		}
		return &schema{Type: []string{"array", "null"}, Items: buildTypeSchema(t.Elem(), f)}
	case reflect.Bool:
		return &schema{Type: []string{"boolean"}}
	case reflect.String:
		return &schema{Type: []string{"string", "number", "boolean"}, Enum: f.listEnumValues()}
	case reflect.Float64:
		return &schema{Type: []string{"number"}}
	}
	if t == reflect.TypeFor[Duration]() || t == reflect.TypeFor[NonNegativeDuration]() {
		return &schema{Type: []string{"string"}, Pattern: `^(([0-9.]+(ns|us|µs|ms|s|m|h))+|[0-9.]+d)$`}
	}
	return &schema{Type: []string{"integer"}, Minimum: 1}
}
