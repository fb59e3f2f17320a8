package console

import (
	"reflect"

	"github.com/google/jsonschema-go/jsonschema"

	"writ/events/api"
	"writ/events/credential"
)

// listPublicOperations describes the endpoints that take no bearer token, by http.ServeMux pattern. Other services serve most of them.
func (s *schemaBuilder) listPublicOperations() map[string]openAPIOperation {
	newOperation := func(id, summary, mediaType string, schema *jsonschema.Schema) openAPIOperation {
		return openAPIOperation{ID: id, Summary: summary, Responses: map[string]openAPIContent{
			"200": newContent("The response", mediaType, schema), "503": {Ref: "#/components/responses/Unavailable"},
		}}
	}
	anyObject := &jsonschema.Schema{Type: "object", AdditionalProperties: &jsonschema.Schema{Description: "Any JSON value."}}
	exchange := newOperation("exchangeToken", "Delegate: exchange a token for one with less authority (RFC 8693).", jsonMediaType, s.buildSchema(reflect.TypeFor[api.TokenResponse]()))
	exchange.Description = "This is the HTTP form of the bus verb delegate. The body is a form, and the delegator's token is subject_token, not a header. " +
		"An unknown or empty parameter is refused. To revoke the new token, pass the response's grant to revokeGrant."
	s.schemasByName["TokenExchangeRequest"] = buildTokenExchangeSchema()
	exchange.Body = new(newContent("The request", "application/x-www-form-urlencoded", newSchemaReference("TokenExchangeRequest")))
	exchange.Body.Required = true
	exchange.Responses["400"] = newContent("A refusal", jsonMediaType, s.buildSchema(reflect.TypeFor[api.OAuthError]()))
	return map[string]openAPIOperation{
		"POST " + api.TokenPath:      exchange,
		"GET " + api.BusPath:         newOperation("getBus", "Get the NATS URL of the bus.", jsonMediaType, s.buildSchema(reflect.TypeFor[api.BusInfo]())),
		"GET /v1/openapi.json":       newOperation("getOpenAPIDocument", "Get the OpenAPI description.", jsonMediaType, anyObject),
		"GET /healthz":               newOperation("checkHealth", "Check that the process runs.", textMediaType, newStringSchema("")),
		"GET /readyz":                newOperation("checkReadiness", "Check that the node can serve requests.", textMediaType, newStringSchema("")),
		"GET " + credential.KeysPath: newOperation("getSigningKeys", "Get the public keys of the tokens that writ sends to tool servers (RFC 7517).", jsonMediaType, anyObject),

		"GET /.well-known/oauth-authorization-server":   newOperation("getServerMetadata", "Get the authorization server's metadata (RFC 8414).", jsonMediaType, anyObject),
		"GET /.well-known/oauth-protected-resource":     newOperation("getResourceMetadata", "Get the resource metadata of the HTTP API (RFC 9728).", jsonMediaType, anyObject),
		"GET /.well-known/oauth-protected-resource/mcp": newOperation("getMCPResourceMetadata", "Get the resource metadata of /mcp (RFC 9728).", jsonMediaType, anyObject),
	}
}

func buildTokenExchangeSchema() *jsonschema.Schema {
	newListSchema := func(description string) *jsonschema.Schema {
		return &jsonschema.Schema{Type: "array", Items: newStringSchema(""), Description: description + " Repeat the parameter for each item."}
	}
	tokenType := newEnumSchema(api.TokenTypeAccess, api.TokenTypeJWT)
	return &jsonschema.Schema{Type: "object", Required: []string{"grant_type", "subject_token", "subject_token_type"}, Properties: map[string]*jsonschema.Schema{
		"grant_type":           newEnumSchema(api.GrantTypeExchange),
		"subject_token":        newStringSchema("The delegator's token."),
		"subject_token_type":   tokenType,
		"actor":                newStringSchema("The name of the agent that will use the new token. Required without actor_token."),
		"actor_token":          newStringSchema("An agent's token, whose actor is used as actor."),
		"actor_token_type":     tokenType,
		"requested_token_type": tokenType,
		"subject":              newStringSchema("The subject on whose behalf a workload requests the token."),
		"scope":                newStringSchema("The scopes, separated by spaces."),
		"tools":                newStringSchema("The tool names or patterns, separated by spaces or commas."),
		"object":               newListSchema("The allowed objects, each written type:id."),
		"budget":               newListSchema("The budgets, each written NAME=AMOUNT."),
		"when":                 newStringSchema("A CEL expression that each call must satisfy."),
		"purpose":              newStringSchema("The purpose, for the audit."),
		"ttl":                  newStringSchema("The token's lifetime, such as 10m."),
		"depth":                {Type: "integer", Description: "The number of further delegation levels."},
		"max_calls":            {Type: "integer", Description: "The maximum number of calls."},
		"key":                  newStringSchema("An idempotency key. The same key and terms get the same grant and budgets."),
		"resource":             newListSchema("writ's URL."),
		"audience":             newListSchema("writ's URL."),
		"client_id":            newStringSchema("Ignored."),
	}}
}
