package openapi

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"
	"golang.org/x/net/http/httpguts"

	"writ/services/config"
)

// serialization is how a value is written as text. The zero value writes an object or an array as JSON.
type serialization struct {
	Style          string `json:"style,omitempty"`
	Explode        bool   `json:"explode,omitzero"`
	AllowsReserved bool   `json:"allowReserved,omitzero"`
	// IsJSON is set if the value is written as JSON before Style applies.
	IsJSON bool `json:"json,omitzero"`
}

// parameter binds one argument to a path, query or header parameter.
type parameter struct {
	Name     string `json:"name"`
	Location string `json:"in"`
	// Argument is set if the argument's name differs from Name.
	Argument string `json:"argument,omitempty"`
	serialization
}

func (p *parameter) getArgumentName() string { return cmp.Or(p.Argument, p.Name) }

// parameterKey identifies a parameter by its location and its name in lower case.
type parameterKey struct{ location, name string }

func newParameterKey(location, name string) parameterKey {
	return parameterKey{location, strings.ToLower(name)}
}

// methodOverrideName is the field with which several web frameworks let a POST select another method.
const methodOverrideName = "_method"

// reservedQueryNames lists query parameters that servers commonly read as a credential or as the method, even if the description
// does not say so. config.IsSecretName would also match cursors, such as page_token.
var reservedQueryNames = []string{"access_token", "api-key", "api_key", "api_token", "apikey", "auth_token", "oauth_token", methodOverrideName}

// findCredentialNames returns the set of parameters that the document's security schemes declare as API keys.
func (d *document) findCredentialNames() map[parameterKey]bool {
	names := map[parameterKey]bool{}
	for _, entry := range d.root.getChild("components").getChild("securitySchemes").listChildren() {
		if scheme, _ := d.resolveObject(entry); scheme.getString("type") == "apiKey" {
			names[newParameterKey(scheme.getString("in"), scheme.getString("name"))] = true
		}
	}
	return names
}

// declaredParameter is a valid Parameter Object.
type declaredParameter struct {
	parameter
	argument
}

// decodeParameter validates a Parameter Object, except for its schema, and applies the defaults of its serialization.
func (b *toolBuilder) decodeParameter(entry *node) (*declaredParameter, error) {
	n, err := b.resolveObject(entry)
	if err != nil {
		return nil, err
	}
	var declared openapi3.Parameter
	if err := json.Unmarshal(n.encodeMembers("name", "in", "style", "explode", "allowReserved", "required"), &declared); err != nil {
		return nil, fmt.Errorf("parameter %.60q: %w", n.getString("name"), err)
	}
	declared.Required = declared.Required || declared.In == openapi3.ParameterInPath
	if declared.Schema = openapi3.NewSchema().NewRef(); declared.Style == openapi3.SerializationDeepObject {
		declared.Explode = nil // explode has no effect on this style.
	}
	if err := declared.Validate(context.Background()); err != nil {
		return nil, fmt.Errorf("parameter %.60q: %w", declared.Name, err)
	}
	method, _ := declared.SerializationMethod() // Validate has checked it.
	p := &declaredParameter{
		parameter{Name: declared.Name, Location: declared.In, Style: method.Style, Explode: method.Explode, AllowsReserved: declared.AllowReserved && declared.In == openapi3.ParameterInQuery},
		argument{description: n.getString("description"), schema: n.getChild("schema"), isRequired: declared.Required},
	}
	if content := n.getChild("content").listChildren(); len(content) > 0 {
		p.schema, p.IsJSON = content[0].getChild("schema"), isJSONMediaType(parseMediaType(content[0].name))
	}
	return p, nil
}

// listParameters returns the parameters of o with the path parameters first. Those of the operation override those of its path.
func (b *toolBuilder) listParameters(o *operation) ([]*declaredParameter, error) {
	var pathParameters, otherParameters []*declaredParameter
	isListed := map[parameterKey]bool{}
	for _, entry := range slices.Concat(o.node.getChild("parameters").listChildren(), o.pathItem.getChild("parameters").listChildren()) {
		p, err := b.decodeParameter(entry)
		if err != nil {
			return nil, err
		}
		key := parameterKey{p.Location, p.Name}
		if p.Location == openapi3.ParameterInHeader {
			key = newParameterKey(p.Location, p.Name)
		}
		switch {
		case isListed[key]:
		case p.Location != openapi3.ParameterInPath:
			otherParameters = append(otherParameters, p)
		case strings.Contains(o.path, "{"+p.Name+"}"):
			pathParameters = append(pathParameters, p)
		}
		isListed[key] = true
	}
	return append(pathParameters, otherParameters...), nil
}

// bindParameters adds the parameters of o to t, whose Body must already be set, and returns their arguments.
func (b *toolBuilder) bindParameters(t *tool, o *operation) (arguments []argument, err error) {
	parameters, err := b.listParameters(o)
	if err != nil {
		return nil, err
	}
	t.reservedQueryNames = b.buildReservedQueryNames()
	parameters = slices.DeleteFunc(parameters, func(p *declaredParameter) bool {
		isArgument, bindErr := b.bindParameter(t, p)
		err = cmp.Or(err, bindErr)
		return !isArgument
	})
	if err != nil {
		return nil, err
	}
	isUsedName := map[string]bool{bodyArgument: t.Body != nil}
	for _, p := range parameters {
		if p.Location == openapi3.ParameterInQuery {
			t.reservedQueryNames[strings.ToLower(p.Name)] = true
		}
		for p.name = p.Name; isUsedName[p.name]; p.Argument = p.name {
			p.name = p.Location + "_" + p.name
		}
		isUsedName[p.name] = true
		t.Parameters, arguments = append(t.Parameters, p.parameter), append(arguments, p.argument)
	}
	return arguments, nil
}

// buildReservedQueryNames returns the set of query parameters that callers must not set, in lower case.
func (b *toolBuilder) buildReservedQueryNames() map[string]bool {
	names := map[string]bool{}
	for _, name := range reservedQueryNames {
		names[name] = true
	}
	for name := range b.configuredQuery {
		names[strings.ToLower(name)] = true
	}
	for key := range b.credentialNames {
		if key.location == openapi3.ParameterInQuery {
			names[key.name] = true
		}
	}
	return names
}

// bindParameter reports whether callers set p. It returns an error if p is required and has no source.
func (b *toolBuilder) bindParameter(t *tool, p *declaredParameter) (isArgument bool, err error) {
	switch p.Location {
	case openapi3.ParameterInQuery:
		isArgument = !t.reservedQueryNames[strings.ToLower(p.Name)]
		if !isArgument && p.isRequired && !b.configuredQuery.Has(p.Name) {
			return false, fmt.Errorf("it requires the query parameter %.60q, which callers must not set; add it to the upstream's url", p.Name)
		}
		return isArgument, nil
	case openapi3.ParameterInHeader:
		return b.bindHeader(t, p)
	case openapi3.ParameterInCookie:
		if _, isConfigured := b.cfg.FindHeader("Cookie"); p.isRequired && !isConfigured {
			return false, fmt.Errorf("it requires the cookie %.60q; set Cookie under the upstream's headers", p.Name)
		}
		return false, nil
	}
	return true, nil
}

// implicitHeaders lists the header parameters that are ignored: those for which OpenAPI specifies it, and those that writ or
// net/http sets.
var implicitHeaders = []string{"Accept", "Authorization", "Content-Length", "Content-Type", "Host", "Traceparent", "User-Agent"}

// bindHeader is bindParameter for a header. A header can select the account or the credential, so it is an argument only if the
// operator has listed it.
func (b *toolBuilder) bindHeader(t *tool, p *declaredParameter) (isArgument bool, err error) {
	name := http.CanonicalHeaderKey(p.Name)
	_, isConfigured := b.cfg.FindHeader(name)
	isReserved := config.IsReservedHeader(name) || b.credentialNames[newParameterKey(p.Location, name)]
	switch {
	case !httpguts.ValidHeaderFieldName(name):
		return false, fmt.Errorf("the header parameter %.60q has an invalid name", p.Name)
	case strings.HasSuffix(name, idempotencyHeader):
		t.IdempotencyHeader = name
		return false, nil
	case !isReserved && slices.ContainsFunc(b.cfg.HeaderArguments, func(listed string) bool { return strings.EqualFold(listed, name) }):
		return true, nil
	case !p.isRequired || isConfigured || slices.Contains(implicitHeaders, name):
		return false, nil
	case isReserved:
		return false, fmt.Errorf("it requires the header %.60q; set it under the upstream's headers", p.Name)
	}
	value, err := formatScalar(b.findConstant(p.schema))
	if err != nil || !httpguts.ValidHeaderFieldValue(value) {
		return false, fmt.Errorf("it requires the header %.60q; set it under the upstream's headers, or list it in header_arguments", p.Name)
	}
	t.Headers[name] = value
	return false, nil
}

// findConstant returns the only value that schema allows, or else its default, or nil.
func (b *toolBuilder) findConstant(schema *node) []byte {
	schema, _ = b.resolveObject(schema)
	if values := schema.getChild("enum").listChildren(); len(values) == 1 {
		return values[0].raw
	}
	return cmp.Or(schema.getChild("const"), schema.getChild("default")).getRaw()
}
