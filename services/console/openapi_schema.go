package console

import (
	"encoding/json/jsontext"
	"fmt"
	"path"
	"reflect"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"writ/events"
	"writ/events/api"
	"writ/events/auditapi"
	"writ/services/ingress"
)

// schemaBuilder converts Go types to the schemas of an OpenAPI document.
type schemaBuilder struct {
	schemasByName map[string]*jsonschema.Schema
	schemasByType map[reflect.Type]*jsonschema.Schema
	err           error
}

func newSchemaBuilder() *schemaBuilder {
	s := &schemaBuilder{schemasByName: map[string]*jsonschema.Schema{}, schemasByType: map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[jsontext.Value]():    {Description: "Any JSON value. Numbers keep every digit."},
		reflect.TypeFor[events.Time]():       {Type: "string", Format: "date-time"},
		reflect.TypeFor[events.Hash]():       {Type: "string"},
		reflect.TypeFor[auditapi.RecordID](): {Type: "string"},
		reflect.TypeFor[[]byte]():            {Type: "string", ContentEncoding: "base64"},
	}}
	s.addSchema(reflect.TypeFor[events.State](), newEnumSchema(events.States...))
	s.addSchema(reflect.TypeFor[events.Reason](), newEnumSchema(append(slices.Clone(events.Reasons), auditapi.ReasonCorrupt, auditapi.ReasonUnavailable)...))
	s.addSchema(reflect.TypeFor[api.AccountState](), newEnumSchema(api.AccountNotConnected, api.AccountConnected, api.AccountExpired))
	s.addSchema(reflect.TypeFor[api.ToolStatus](), newEnumSchema(api.ToolPinned, api.ToolNew, api.ToolChanged, api.ToolRemoved, api.ToolUnlisted, api.ToolInvalid))
	return s
}

func newEnumSchema[T ~string](values ...T) *jsonschema.Schema {
	schema := &jsonschema.Schema{Type: "string"}
	for _, value := range values {
		schema.Enum = append(schema.Enum, string(value))
	}
	return schema
}

// buildSchemaName returns the name of t in components.schemas. It depends only on t, so generated code keeps its type names.
func buildSchemaName(t reflect.Type) string {
	name := strings.ToUpper(t.Name()[:1]) + t.Name()[1:]
	switch {
	case path.Base(t.PkgPath()) == "auditapi":
		return "Audit" + name
	case t == reflect.TypeFor[events.Grant]():
		return "RecordedGrant" // Grant is api.Grant.
	}
	return name
}

// addSchema adds schema to the named schemas, as the description of t.
func (s *schemaBuilder) addSchema(t reflect.Type, schema *jsonschema.Schema) {
	name := buildSchemaName(t)
	if s.schemasByName[name] != nil {
		s.err = fmt.Errorf("describe %s: another type has the schema name %s", t, name)
	}
	s.schemasByName[name], s.schemasByType[t] = schema, newSchemaReference(name)
}

func newSchemaReference(name string) *jsonschema.Schema {
	return &jsonschema.Schema{Ref: "#/components/schemas/" + name}
}

// buildSchema returns the schema of t, in which each named struct is a reference to a named schema.
func (s *schemaBuilder) buildSchema(t reflect.Type) *jsonschema.Schema {
	switch kind := t.Kind(); {
	case s.schemasByType[t] != nil:
		return s.schemasByType[t].CloneSchemas()
	case t == reflect.TypeFor[ingress.OperationView](), t == reflect.TypeFor[ingress.InspectionView]():
		return s.buildSchema(t.Field(0).Type) // a view has the JSON form of the public type that it embeds
	case kind == reflect.Pointer:
		return s.buildSchema(t.Elem())
	case kind == reflect.Slice:
		return &jsonschema.Schema{Type: "array", Items: s.buildSchema(t.Elem())}
	case kind == reflect.Map:
		return &jsonschema.Schema{Type: "object", AdditionalProperties: s.buildSchema(t.Elem())}
	case kind == reflect.Struct:
		return s.buildObjectSchema(t)
	}
	schema, err := jsonschema.ForType(t, nil)
	if err != nil {
		s.err = fmt.Errorf("describe %s: %w", t, err)
	}
	return schema
}

func (s *schemaBuilder) buildObjectSchema(t reflect.Type) *jsonschema.Schema {
	object := &jsonschema.Schema{Type: "object", Properties: map[string]*jsonschema.Schema{}}
	if t.Name() != "" {
		s.addSchema(t, object)
	}
	for member, field := range listJSONFields(t) {
		schema := s.buildSchema(field.Type)
		if !strings.Contains(field.Tag.Get("json"), ",omit") {
			object.Required = append(object.Required, member)
			if isEmptyEnumAllowed(t, field.Type) {
				schema = &jsonschema.Schema{AnyOf: []*jsonschema.Schema{schema, newEnumSchema("")}}
			}
		}
		object.Properties[member] = schema
	}
	if t.Name() == "" {
		return object
	}
	return s.buildSchema(t)
}

// isEmptyEnumAllowed reports whether a required field of structType is an enum that can also be "". Not every state has a reason, and
// not every audit record has a state.
func isEmptyEnumAllowed(structType, fieldType reflect.Type) bool {
	return fieldType == reflect.TypeFor[events.Reason]() && structType != reflect.TypeFor[events.Refusal]() ||
		fieldType == reflect.TypeFor[events.State]() && path.Base(structType.PkgPath()) == "auditapi"
}
