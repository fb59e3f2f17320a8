package openapi

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"writ/events"
	"writ/events/canon"
	"writ/events/mcpwire"
	"writ/services/config"
	"writ/services/decide/catalog"
)

const (
	// maxTextBytes limits the description of a tool or of a schema.
	maxTextBytes = 2048
	// bodyArgument is the name of the argument that holds the request body.
	bodyArgument = "body"
)

// binding determines the HTTP request for given arguments. It is part of the tool's definition, so the pinned contract covers it.
type binding struct {
	Method     string      `json:"method"`
	Path       string      `json:"path"`
	Parameters []parameter `json:"parameters,omitempty"`
	// Headers has the constant headers that the description determines.
	Headers map[string]string `json:"headers,omitempty"`
	// IdempotencyHeader is the declared header that receives the operation ID, or "".
	IdempotencyHeader string `json:"idempotencyHeader,omitempty"`
	Body              *body  `json:"body,omitempty"`
}

// tool is an operation that callers can execute.
type tool struct {
	binding
	contract events.Contract
	// reservedQueryNames has the lower-case query parameters that a member of an exploded object must not set.
	reservedQueryNames map[string]bool
}

// argument is one top-level property of a tool's input schema.
type argument struct {
	name, description string
	schema            *node
	isRequired        bool
}

// toolBuilder builds the tools of one document.
type toolBuilder struct {
	schemaConverter
	cfg *config.Upstream
	// configuredQuery is the query of the upstream's URL.
	configuredQuery url.Values
	// credentialNames has the key of each parameter that a security scheme declares.
	credentialNames map[parameterKey]bool
}

func newToolBuilder(d *document, cfg *config.Upstream, baseURL *url.URL) *toolBuilder {
	return &toolBuilder{schemaConverter{d, map[*node]convertedSchema{}}, cfg, baseURL.Query(), d.findCredentialNames()}
}

func (b *toolBuilder) buildTool(o *operation) (*tool, error) {
	if o.node.getKind() != '{' || o.node.getChild("$ref") != nil {
		return nil, fmt.Errorf("the operation is %.60s, expected an Operation Object", o.node.raw)
	}
	t := &tool{Method: o.method, Path: o.path, Headers: map[string]string{}}
	bodyArguments, err := b.bindBody(t, o)
	if err != nil {
		return nil, err
	}
	arguments, err := b.bindParameters(t, o)
	if err != nil {
		return nil, err
	}
	if err := t.checkPath(); err != nil {
		return nil, err
	}
	if accept := b.buildAcceptHeader(o); accept != jsonMediaType {
		t.Headers["Accept"] = accept
	}
	inputSchema, err := b.buildInputSchema(append(arguments, bodyArguments...))
	if err != nil {
		return nil, err
	}
	definition, err := t.encodeDefinition(o, inputSchema)
	if err == nil {
		t.contract, err = catalog.ParseContract(definition)
	}
	return t, err
}

func (t *tool) isRead() bool { return t.Method == http.MethodGet || t.Method == http.MethodHead }

// encodeDefinition returns the MCP definition of t. It declares no output schema, because writ would withhold the result of an
// effect whenever the API deviated from its description.
func (t *tool) encodeDefinition(o *operation, inputSchema []byte) ([]byte, error) {
	type annotations struct {
		IsReadOnly bool `json:"readOnlyHint"`
	}
	summary, details := strings.TrimSpace(o.node.getString("summary")), strings.TrimSpace(o.node.getString("description"))
	if !strings.HasPrefix(details, summary) {
		details = strings.TrimSpace(summary + "\n\n" + details)
	}
	if details = cmp.Or(details, o.formatRoute()); o.node.isTrue("deprecated") {
		details = "Deprecated. " + details
	}
	return json.Marshal(struct {
		Name        string             `json:"name"`
		Description string             `json:"description"`
		InputSchema jsontext.Value     `json:"inputSchema"`
		Annotations annotations        `json:"annotations"`
		Meta        map[string]binding `json:"_meta"`
	}{o.toolName, canon.Truncate(details, maxTextBytes), inputSchema, annotations{t.isRead()}, map[string]binding{"writ/http": t.binding}}, json.Deterministic(true))
}

func (b *toolBuilder) buildInputSchema(arguments []argument) ([]byte, error) {
	root := &fragment{text: []byte(`{"type":"object","properties":{`)}
	var requiredNames [][]byte
	for _, a := range arguments {
		root.appendMemberName(a.name)
		schema, err := b.resolveSchema(a.schema)
		if err == nil {
			err = b.appendSchema(root, schema, schemaPosition{}, a.description)
		}
		if err != nil {
			return nil, fmt.Errorf("argument %.60q: %w", a.name, err)
		}
		if a.isRequired {
			requiredNames = append(requiredNames, mcpwire.Quote(a.name))
		}
	}
	if root.appendText("}"); requiredNames != nil {
		root.appendText(`,"required":` + string(mcpwire.EncodeArray(requiredNames...)))
	}
	root.appendText(`,"additionalProperties":false}`)
	return b.bundleSchema(root)
}

// buildAcceptHeader returns the JSON media types of the operation's successful responses, or else all their media types.
func (b *toolBuilder) buildAcceptHeader(o *operation) string {
	var jsonTypes, otherTypes []string
	for _, entry := range o.node.getChild("responses").listChildren() {
		if !strings.HasPrefix(entry.name, "2") {
			continue
		}
		response, _ := b.resolveObject(entry) // A request does not need a valid response object.
		for _, content := range response.getChild("content").listChildren() {
			if mediaType := parseMediaType(content.name); isJSONMediaType(mediaType) {
				jsonTypes = append(jsonTypes, mediaType)
			} else if mediaType != "" {
				otherTypes = append(otherTypes, mediaType)
			}
		}
	}
	if slices.Contains(jsonTypes, jsonMediaType) || jsonTypes == nil && otherTypes == nil {
		return jsonMediaType
	} else if jsonTypes == nil {
		jsonTypes = otherTypes
	}
	slices.Sort(jsonTypes)
	return strings.Join(slices.Compact(jsonTypes), ", ")
}
