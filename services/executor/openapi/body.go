package openapi

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"fmt"
	"mime"
	"slices"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"
)

const (
	jsonMediaType      = "application/json"
	formMediaType      = "application/x-www-form-urlencoded"
	multipartMediaType = "multipart/form-data"
)

// parseMediaType returns the media type in contentType in lower case and without parameters, or "" if it is malformed.
func parseMediaType(contentType string) string {
	mediaType, _, _ := mime.ParseMediaType(contentType)
	return mediaType
}

func isJSONMediaType(mediaType string) bool {
	return mediaType == jsonMediaType || mediaType == "text/json" || strings.HasSuffix(mediaType, "+json")
}

// body binds the argument body to the request body.
type body struct {
	ContentType string `json:"contentType"`
	// Fields has the serialization of each form field that does not use the default.
	Fields map[string]serialization `json:"fields,omitempty"`
	// Files lists the multipart fields that are sent as files.
	Files []string `json:"files,omitempty"`
	// declaredNames has the lower-case properties of a form's schema.
	declaredNames map[string]bool
}

// rankMediaType returns the preference for a request body's media type, where 0 is the highest, or -1 if it is not supported.
func rankMediaType(mediaType string) int {
	return slices.Index([]bool{
		mediaType == jsonMediaType, isJSONMediaType(mediaType), mediaType == "*/*" || mediaType == "application/*",
		mediaType == formMediaType, mediaType == multipartMediaType, strings.HasPrefix(mediaType, "text/"),
	}, true)
}

// bindBody sets t.Body, and returns its argument. It returns none if the operation has no request body.
func (b *toolBuilder) bindBody(t *tool, o *operation) ([]argument, error) {
	requestBody, err := b.resolveObject(o.node.getChild("requestBody"))
	if err != nil {
		return nil, fmt.Errorf("requestBody: %w", err)
	}
	contents, isRequired := requestBody.getChild("content").listChildren(), requestBody.isTrue("required")
	if len(contents) == 0 || t.isRead() && !isRequired {
		return nil, nil
	} else if t.isRead() {
		return nil, fmt.Errorf("it requires a request body, which is undefined for %s", t.Method)
	}
	rankContent := func(content *node) int { return rankMediaType(parseMediaType(content.name)) }
	supported := slices.DeleteFunc(slices.Clone(contents), func(content *node) bool { return rankContent(content) < 0 })
	if len(supported) == 0 {
		return nil, fmt.Errorf("its request body has the media type %.60q, expected JSON, a form or text", contents[0].name)
	}
	content := slices.MinFunc(supported, func(x, y *node) int { return cmp.Compare(rankContent(x), rankContent(y)) })
	mediaType, mediaParameters, _ := mime.ParseMediaType(content.name)
	schema := content.getChild("schema")
	switch {
	case mediaType == formMediaType || mediaType == multipartMediaType:
		t.Body = &body{ContentType: mediaType}
		err = b.bindFormFields(t.Body, content)
	case isJSONMediaType(mediaType) && !strings.Contains(mediaType, "*"):
		t.Body = &body{ContentType: mime.FormatMediaType(mediaType, mediaParameters)}
	case strings.HasPrefix(mediaType, "text/"):
		t.Body = &body{ContentType: strings.Replace(mediaType, "*", "plain", 1) + "; charset=utf-8"}
		if resolved, _ := b.resolveObject(schema); resolved.getString("type") != "string" {
			schema = &node{raw: []byte(`{"type":"string"}`)}
		}
	default:
		t.Body = &body{ContentType: jsonMediaType}
	}
	return []argument{{name: bodyArgument, description: requestBody.getString("description"), schema: schema, isRequired: isRequired}}, err
}

// bindFormFields fills form from its Media Type Object, content.
func (b *toolBuilder) bindFormFields(form *body, content *node) error {
	form.Fields, form.declaredNames = map[string]serialization{}, map[string]bool{}
	for _, property := range b.listProperties(content.getChild("schema"), map[*node]bool{}) {
		form.declaredNames[strings.ToLower(property.name)] = true
		if form.ContentType == multipartMediaType && b.isFileSchema(property) {
			form.Files = append(form.Files, property.name)
		}
	}
	for _, entry := range content.getChild("encoding").listChildren() {
		form.declaredNames[strings.ToLower(entry.name)] = true
		members := entry.encodeMembers("style", "explode", "allowReserved")
		if form.ContentType == multipartMediaType || string(members) == "{}" {
			if isJSONMediaType(parseMediaType(entry.getString("contentType"))) {
				form.Fields[entry.name] = serialization{IsJSON: true}
			}
			continue
		}
		var encoding openapi3.Encoding
		err := json.Unmarshal(members, &encoding)
		if encoding.Style == openapi3.SerializationDeepObject {
			encoding.Explode = nil // explode has no effect on this style.
		}
		if err = cmp.Or(err, encoding.Validate(context.Background())); err != nil {
			return fmt.Errorf("the encoding of %.60q: %w", entry.name, err)
		}
		method := encoding.SerializationMethod()
		form.Fields[entry.name] = serialization{Style: method.Style, Explode: method.Explode, AllowsReserved: encoding.AllowReserved}
	}
	return nil
}

// listProperties returns the property schemas of schema and of the schemas that it combines. It skips the schemas in visited.
func (b *toolBuilder) listProperties(schema *node, visited map[*node]bool) []*node {
	if schema == nil || visited[schema] {
		return nil
	}
	visited[schema] = true
	properties := slices.Clone(schema.getChild("properties").listChildren())
	subschemas := slices.Concat(schema.getChild("allOf").listChildren(), schema.getChild("anyOf").listChildren(), schema.getChild("oneOf").listChildren())
	if schema.getChild("$ref") != nil {
		target, _ := b.findTarget(schema) // The conversion of the schema reports the error.
		subschemas = append(subschemas, target)
	}
	for _, subschema := range subschemas {
		properties = append(properties, b.listProperties(subschema, visited)...)
	}
	return properties
}

// isFileSchema reports whether schema describes a file, or an array of files.
func (b *toolBuilder) isFileSchema(schema *node) bool {
	if schema, _ = b.resolveObject(schema); schema.getChild("items") != nil {
		schema, _ = b.resolveObject(schema.getChild("items"))
	}
	return schema.getString("format") == "binary" || schema.getChild("contentMediaType") != nil
}
