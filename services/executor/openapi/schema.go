package openapi

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"writ/events/canon"
	"writ/events/mcpwire"
)

// keywordClass determines how the value of a JSON Schema keyword is converted.
type keywordClass uint8

const (
	// keywordOmitted covers examples, extensions and the other keywords that do not describe a valid argument.
	keywordOmitted keywordClass = iota
	keywordLiteral
	keywordSchema
	keywordSchemaList
	keywordSchemaMap
	keywordUnsupported
)

func classifyKeyword(name string) keywordClass {
	switch name {
	case "type", "enum", "const", "format", "pattern", "minLength", "maxLength", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum",
		"multipleOf", "minItems", "maxItems", "uniqueItems", "minContains", "maxContains", "required", "dependentRequired", "minProperties",
		"maxProperties", "contentEncoding", "contentMediaType", "description", "default", "deprecated", "readOnly":
		return keywordLiteral
	case "items", "contains", "additionalProperties", "propertyNames", "unevaluatedItems", "unevaluatedProperties", "not", "if", "then", "else":
		return keywordSchema
	case "allOf", "anyOf", "oneOf", "prefixItems":
		return keywordSchemaList
	case "properties", "patternProperties", "dependentSchemas":
		return keywordSchemaMap
	case "$dynamicRef", "$recursiveRef":
		return keywordUnsupported
	}
	return keywordOmitted
}

// inPlaceKeywords lists the keywords whose subschemas apply to the same value as their parent.
var inPlaceKeywords = []string{"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas"}

// fragment is one schema converted to JSON Schema 2020-12, with a gap in its text for each reference to another schema.
type fragment struct {
	text       []byte
	references []schemaReference
}

type schemaReference struct {
	// offset is the position of the gap in fragment.text.
	offset int
	target *node
	// isInPlace is set if target applies to the same value as the fragment, and not to a part of it.
	isInPlace bool
}

func (f *fragment) appendText(text string) { f.text = append(f.text, text...) }

// appendSeparator appends a comma, unless the text ends at the start of an object or an array.
func (f *fragment) appendSeparator() {
	endsWithGap := len(f.references) > 0 && f.references[len(f.references)-1].offset == len(f.text)
	if last := f.text[len(f.text)-1]; endsWithGap || last != '{' && last != '[' {
		f.appendText(",")
	}
}

func (f *fragment) appendMemberName(name string) {
	f.appendSeparator()
	f.text = append(mcpwire.AppendQuote(f.text, name), ':')
}

// schemaConverter converts the schemas of one document.
type schemaConverter struct {
	*document
	// fragmentsByTarget caches the conversion of each referenced schema.
	fragmentsByTarget map[*node]convertedSchema
}

type convertedSchema struct {
	*fragment
	err error
}

func (c *schemaConverter) convertTarget(target *node) (*fragment, error) {
	converted, isCached := c.fragmentsByTarget[target]
	if !isCached {
		converted.fragment = new(fragment)
		converted.err = c.appendSchema(converted.fragment, target, schemaPosition{isInPlace: true}, "")
		c.fragmentsByTarget[target] = converted
	}
	return converted.fragment, converted.err
}

// schemaPosition is the position of a subschema within its fragment.
type schemaPosition struct {
	depth     int
	isInPlace bool
}

// appendSchema appends the conversion of schema to f. If description is not empty, it replaces the schema's own.
func (c *schemaConverter) appendSchema(f *fragment, schema *node, position schemaPosition, description string) error {
	switch kind := schema.getKind(); {
	case position.depth > canon.MaxDepth:
		return fmt.Errorf("a schema is nested deeper than %d levels", canon.MaxDepth)
	case kind == 't' || kind == 'f':
		f.text = append(f.text, schema.raw...)
		return nil
	case schema != nil && kind != '{':
		return fmt.Errorf("the schema of %.60q is %.60s, expected an object", schema.name, schema.raw)
	case c.isPlainReference(schema):
		return c.appendReference(f, schema, position)
	}
	// Other keywords of a nullable schema may reject null, so it is enough to extend the type only if there are none.
	isNullable := c.isVersion30 && schema.isTrue("nullable")
	isWrapped := isNullable && slices.ContainsFunc(schema.listChildren(), func(keyword *node) bool {
		return keyword.name == "enum" || slices.Contains(inPlaceKeywords, keyword.name)
	})
	f.appendText("{")
	if description = cmp.Or(description, schema.getString("description")); description != "" {
		f.appendMemberName("description")
		f.text = mcpwire.AppendQuote(f.text, canon.Truncate(description, maxTextBytes))
	}
	if isWrapped {
		f.appendMemberName("anyOf")
		f.appendText("[{")
	}
	for _, keyword := range schema.listChildren() {
		if err := c.appendKeyword(f, schema, keyword, position, isNullable && !isWrapped); err != nil {
			return err
		}
	}
	if isWrapped {
		f.appendText(`},{"type":"null"}]`)
	}
	f.appendText("}")
	return nil
}

func (c *schemaConverter) appendReference(f *fragment, schema *node, position schemaPosition) error {
	target, err := c.findTarget(schema)
	if err == nil {
		target, err = c.resolveSchema(target)
	}
	f.references = append(f.references, schemaReference{len(f.text), target, position.isInPlace})
	return err
}

// appendKeyword appends the conversion of one member of schema. With addsNullType, it adds null to the type keyword.
func (c *schemaConverter) appendKeyword(f *fragment, schema, keyword *node, position schemaPosition, addsNullType bool) error {
	name := keyword.name
	if name == "$ref" && schema.getChild("allOf") == nil {
		name, keyword = "allOf", nil
	} else if name == "oneOf" && schema.getChild("discriminator") != nil && schema.getChild("anyOf") == nil {
		name = "anyOf" // The discriminator selects the alternative, so several may match.
	}
	class := classifyKeyword(name)
	position = schemaPosition{position.depth + 1, position.isInPlace && slices.Contains(inPlaceKeywords, name)}
	switch class {
	case keywordUnsupported:
		return errors.New("the schema keyword " + name + " is not supported")
	case keywordLiteral:
		if value := c.convertLiteral(schema, keyword, addsNullType); value != nil {
			f.appendMemberName(name)
			f.text = append(f.text, value...)
		}
	case keywordSchema:
		f.appendMemberName(name)
		return c.appendSchema(f, keyword, position, "")
	case keywordSchemaList, keywordSchemaMap:
		delimiters := "[]"
		if class == keywordSchemaMap {
			delimiters = "{}"
		}
		if keyword != nil && keyword.raw[0] != delimiters[0] {
			return fmt.Errorf("the schema keyword %s is %.60s, expected %s", name, keyword.raw, delimiters[:1]+"…"+delimiters[1:])
		}
		f.appendMemberName(name)
		f.appendText(delimiters[:1])
		// A $ref that has siblings becomes an element of allOf, so that its target can be inlined.
		if name == "allOf" && schema.getChild("$ref") != nil {
			if err := c.appendReference(f, schema, position); err != nil {
				return err
			}
		}
		for _, subschema := range keyword.listChildren() {
			if class == keywordSchemaMap {
				f.appendMemberName(subschema.name)
			} else {
				f.appendSeparator()
			}
			if err := c.appendSchema(f, subschema, position, ""); err != nil {
				return err
			}
		}
		f.appendText(delimiters[1:])
	}
	return nil
}

// convertLiteral returns the value of a keyword that has no subschemas, or nil to omit it.
func (c *schemaConverter) convertLiteral(schema, keyword *node, addsNullType bool) []byte {
	switch kind := keyword.getKind(); keyword.name {
	case "description":
		return nil // appendSchema has written it.
	case "type":
		if addsNullType && kind == '"' {
			return mcpwire.EncodeArray(keyword.raw, mcpwire.Quote("null"))
		}
	case "exclusiveMinimum", "exclusiveMaximum":
		// In OpenAPI 3.0 these are flags of minimum and maximum.
		switch kind {
		case 't':
			return schema.getChild(strings.ToLower(strings.TrimPrefix(keyword.name, "exclusive"))).getRaw()
		case 'f':
			return nil
		}
	case "required":
		return c.listRequiredInRequest(schema)
	}
	return keyword.raw
}

// listRequiredInRequest returns the JSON array of the required properties of schema without the read-only ones, which are required
// only in a response. It returns nil if there are none.
func (c *schemaConverter) listRequiredInRequest(schema *node) []byte {
	var names [][]byte
	for _, name := range schema.getChild("required").listChildren() {
		property := schema.getChild("properties").getChild(mcpwire.Unquote(name.raw))
		target, _ := c.resolveObject(property) // The conversion of the property reports the error.
		if !property.isTrue("readOnly") && !target.isTrue("readOnly") {
			names = append(names, name.raw)
		}
	}
	if names == nil {
		return nil
	}
	return mcpwire.EncodeArray(names...)
}
