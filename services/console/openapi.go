package console

import (
	"net/http"
	"reflect"
	"regexp"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"writ/events"
	"writ/events/api"
)

// The subset of OpenAPI 3.1 that writ's document uses.
type (
	openAPIDocument struct {
		OpenAPI    string                                 `json:"openapi"`
		Info       map[string]string                      `json:"info"`
		Security   []map[string][]string                  `json:"security"`
		Paths      map[string]map[string]openAPIOperation `json:"paths"`
		Components struct {
			Schemas   map[string]*jsonschema.Schema `json:"schemas"`
			Responses map[string]openAPIContent     `json:"responses"`
			Security  map[string]map[string]string  `json:"securitySchemes"`
		} `json:"components"`
	}
	openAPIOperation struct {
		ID          string `json:"operationId"`
		Summary     string `json:"summary"`
		Description string `json:"description,omitempty"`
		// Security is empty but not nil for a public operation.
		Security   []map[string][]string     `json:"security,omitzero"`
		Parameters []openAPIParameter        `json:"parameters,omitempty"`
		Body       *openAPIContent           `json:"requestBody,omitzero"`
		Responses  map[string]openAPIContent `json:"responses"`
	}
	// openAPIParameter is a parameter or, without Name and In, a response header.
	openAPIParameter struct {
		Name     string             `json:"name,omitempty"`
		In       string             `json:"in,omitempty"`
		Required bool               `json:"required,omitzero"`
		Schema   *jsonschema.Schema `json:"schema"`
	}
	// openAPIContent is a request body, a response, or a reference to a response.
	openAPIContent struct {
		Ref         string                                   `json:"$ref,omitempty"`
		Description string                                   `json:"description,omitempty"`
		Required    bool                                     `json:"required,omitzero"`
		Headers     map[string]openAPIParameter              `json:"headers,omitempty"`
		Content     map[string]map[string]*jsonschema.Schema `json:"content,omitempty"`
	}
)

const (
	textMediaType        = "text/plain"
	eventStreamMediaType = "text/event-stream"
)

const apiDescription = "writ's HTTP API. A call that is denied is an operation with status 200: read its state and reason. " +
	"A request must not have unknown members or parameters. A response may gain members, and Reason may gain values. " +
	"To delegate, exchange a token at " + api.TokenPath + ". MCP is served at /mcp."

// responseDescriptions describes the successful response of each media type that is not a single value.
var responseDescriptions = map[string]string{
	"application/x-ndjson": "One value of this schema on each line.",
	eventStreamMediaType: "Server-sent events. The id of each message is a cursor, and its data is one value of this schema. " +
		"A message without data only advances the cursor; the first message is one. Last-Event-ID takes precedence over after.",
}

// errorResponseNames maps each error status of an authenticated route to its name in components.responses.
var errorResponseNames = map[string]string{"401": "Unauthorized", "429": "Overloaded", "503": "Unavailable", "default": "Refused"}

var pathParameterPattern = regexp.MustCompile(`\{(\w+)\}`)

// buildOpenAPIDocument generates the document from the routes and their Go types, so that it cannot diverge from them.
func (c *Console) buildOpenAPIDocument() (*openAPIDocument, error) {
	d := &openAPIDocument{
		OpenAPI: "3.1.0", Info: map[string]string{"title": "writ", "version": "1", "description": apiDescription},
		Security: []map[string][]string{{"bearer": {}}}, Paths: map[string]map[string]openAPIOperation{},
	}
	addOperation := func(method, path string, operation openAPIOperation) {
		if d.Paths[path] == nil {
			d.Paths[path] = map[string]openAPIOperation{}
		}
		d.Paths[path][strings.ToLower(method)] = operation
	}
	s := newSchemaBuilder()
	for _, r := range c.routes {
		addOperation(r.Method, r.Path, s.buildOperation(r))
	}
	for pattern, operation := range s.listPublicOperations() {
		method, path, _ := strings.Cut(pattern, " ")
		operation.Security = []map[string][]string{}
		addOperation(method, path, operation)
	}
	d.Components.Responses = s.buildErrorResponses()
	d.Components.Schemas = s.schemasByName
	d.Components.Security = map[string]map[string]string{"bearer": {"type": "http", "scheme": "bearer"}}
	return d, s.err
}

func newContent(description, mediaType string, schema *jsonschema.Schema) openAPIContent {
	return openAPIContent{Description: description, Content: map[string]map[string]*jsonschema.Schema{mediaType: {"schema": schema}}}
}

func newStringSchema(description string) *jsonschema.Schema {
	return &jsonschema.Schema{Type: "string", Description: description}
}

func (s *schemaBuilder) buildErrorResponses() map[string]openAPIContent {
	refusal := s.buildSchema(reflect.TypeFor[events.Refusal]())
	anyError := &jsonschema.Schema{AnyOf: []*jsonschema.Schema{refusal, s.buildSchema(reflect.TypeFor[api.OAuthError]())}}
	overloaded := newContent("Nothing was recorded. Send the same request again.", jsonMediaType, refusal)
	unavailable := newContent("Send the same request again. With the reason no_answer, it may have been recorded.", jsonMediaType, anyError)
	unavailable.Content[textMediaType] = map[string]*jsonschema.Schema{"schema": newStringSchema("writ is starting or stopping.")}
	overloaded.Headers = map[string]openAPIParameter{"Retry-After": {Schema: &jsonschema.Schema{Type: "integer", Description: "A delay in seconds."}}}
	unavailable.Headers = overloaded.Headers
	return map[string]openAPIContent{
		"Unauthorized": newContent("The token is missing, invalid, expired or revoked.", jsonMediaType, anyError),
		"Overloaded":   overloaded,
		"Unavailable":  unavailable,
		"Refused":      newContent("A refusal, with status 400, 403, 404, 409 or 413.", jsonMediaType, refusal),
	}
}

func (s *schemaBuilder) buildOperation(r *route) openAPIOperation {
	item := openAPIOperation{ID: r.Name, Summary: r.Summary, Responses: map[string]openAPIContent{}}
	for status, name := range errorResponseNames {
		item.Responses[status] = openAPIContent{Ref: "#/components/responses/" + name}
	}
	output, description := newStringSchema(""), "The response"
	if r.OutputType != nil {
		output = s.buildSchema(r.OutputType)
	}
	if text, isStream := responseDescriptions[r.MediaType]; isStream {
		description = text
	}
	item.Responses["200"] = newContent(description, r.MediaType, output)
	for _, name := range pathParameterPattern.FindAllStringSubmatch(r.Path, -1) {
		item.Parameters = append(item.Parameters, openAPIParameter{name[1], "path", true, newStringSchema("")})
	}
	queryType := r.QueryType
	if r.Method == http.MethodGet {
		queryType = r.InputType
	} else if r.InputType != reflect.TypeFor[emptyBody]() {
		item.Body = new(newContent("The request", jsonMediaType, s.buildSchema(r.InputType)))
		item.Body.Required = r.InputType == reflect.TypeFor[api.Intent]() || len(s.schemasByName[buildSchemaName(r.InputType)].Required) > 0
	}
	if queryType != nil {
		for name, field := range listJSONFields(queryType) {
			item.Parameters = append(item.Parameters, openAPIParameter{Name: name, In: "query", Schema: s.buildSchema(field.Type)})
		}
	}
	for _, name := range r.Headers {
		item.Parameters = append(item.Parameters, openAPIParameter{Name: name, In: "header", Schema: newStringSchema("")})
	}
	return item
}
