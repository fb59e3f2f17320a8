package canon

import (
	"bytes"
	"encoding/json"
	"slices"
)

// The JSON Schema keywords that contain subschemas: as their value or its elements, and as the values of an object.
var (
	subschemaKeywords = []string{
		"additionalItems", "additionalProperties", "allOf", "anyOf", "contains", "else", "if", "items", "not", "oneOf", "prefixItems",
		"propertyNames", "then", "unevaluatedItems", "unevaluatedProperties",
	}
	subschemaMapKeywords = []string{"$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties"}
)

// VisitSchemas calls visit for each subschema of schema, a decoded JSON Schema, and then for schema itself. visit may modify its
// argument.
func VisitSchemas(schema any, visit func(map[string]any)) {
	switch schema := schema.(type) {
	case []any:
		for _, element := range schema {
			VisitSchemas(element, visit)
		}
	case map[string]any:
		for keyword, value := range schema {
			if slices.Contains(subschemaKeywords, keyword) {
				VisitSchemas(value, visit)
			} else if subschemas, ok := value.(map[string]any); ok && slices.Contains(subschemaMapKeywords, keyword) {
				for _, subschema := range subschemas {
					VisitSchemas(subschema, visit)
				}
			}
		}
		visit(schema)
	}
}

// setKeywords are the JSON Schema keywords whose array is a set.
var setKeywords = []string{"allOf", "anyOf", "enum", "oneOf", "required", "type"}

// AreToolsEquivalent reports whether two MCP tool definitions differ only in their names, their formatting, and the order of the
// sets in their schemas. A server that builds such a set from a hash table lists it in another order in each process.
func AreToolsEquivalent(a, b []byte) bool {
	normalized := normalizeTool(a)
	return normalized != nil && bytes.Equal(normalized, normalizeTool(b))
}

// normalizeTool returns nil if definition is not a JSON object.
func normalizeTool(definition []byte) []byte {
	canonical, err := Canonicalize(definition)
	var tool map[string]any
	decoder := json.NewDecoder(bytes.NewReader(canonical))
	if decoder.UseNumber(); err != nil || decoder.Decode(&tool) != nil {
		return nil
	}
	delete(tool, "name")
	VisitSchemas([]any{tool["inputSchema"], tool["outputSchema"]}, func(schema map[string]any) {
		for _, keyword := range setKeywords {
			if elements, ok := schema[keyword].([]any); ok {
				encoded := make([]json.RawMessage, len(elements))
				for i, element := range elements {
					encoded[i], _ = json.Marshal(element) // A decoded value can always be encoded.
				}
				slices.SortFunc(encoded, func(a, b json.RawMessage) int { return bytes.Compare(a, b) })
				schema[keyword] = encoded
			}
		}
	})
	normalized, _ := json.Marshal(tool) // A decoded value can always be encoded.
	return normalized
}
