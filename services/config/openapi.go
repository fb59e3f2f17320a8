package config

import (
	"errors"
	"fmt"
	"strings"
)

// RESTSettings selects the tools of an upstream that is a REST API. Only executors read them, and they are not recorded in the log.
type RESTSettings struct {
	OpenAPI            string   `json:"openapi,omitempty" path:"file" doc:"The OpenAPI 3.0 or 3.1 description of the REST API at url, as a JSON or YAML file. Each operation becomes a tool."`
	Operations         []string `json:"operations,omitempty" empty:"refuse" doc:"Patterns for the operations that become tools. A pattern matches an operationId, a tool name, METHOD /path or tag:NAME. Default: all operations."`
	ExcludedOperations []string `json:"exclude_operations,omitempty" doc:"Patterns for the operations that do not become tools, even if operations matches them."`
	HeaderArguments    []string `json:"header_arguments,omitempty" doc:"The header parameters of the description that callers may set as arguments. Default: none."`
}

// reservedHeaders lists the headers that writ sets, or that select the route or the framing of a request.
var reservedHeaders = []string{
	"accept", "accept-encoding", "connection", "content-*", "expect", "forwarded", "host", "*idempotency-key", "keep-alive", "proxy-*", "te",
	"traceparent", "tracestate", "trailer", "transfer-encoding", "upgrade", "x-forwarded-*", "x-http-method*", "x-method-override",
	"x-original-url", "x-rewrite-url",
}

// IsReservedHeader reports whether the header name must never be an argument of a tool.
func IsReservedHeader(name string) bool {
	return IsSecretName(name) || Match(reservedHeaders, strings.ToLower(name))
}

// FindHeader returns the value of the header name in u.Headers, whose names are case-insensitive.
func (u *Upstream) FindHeader(name string) (value string, isSet bool) {
	for configuredName, value := range u.Headers {
		if strings.EqualFold(configuredName, name) {
			return value, true
		}
	}
	return "", false
}

// validateREST returns a Problem for each setting that conflicts with openapi, or that requires it.
func (u *Upstream) validateREST() error {
	var problems []error
	reportIf := func(isInvalid bool, path, message string) {
		if isInvalid {
			problems = append(problems, Problem{Path: path, Message: message})
		}
	}
	if u.OpenAPI == "" {
		reportIf(u.Operations != nil, "operations", "operations applies only with openapi; set openapi, or remove the key")
		reportIf(u.ExcludedOperations != nil, "exclude_operations", "exclude_operations applies only with openapi; set openapi, or remove the key")
		reportIf(u.HeaderArguments != nil, "header_arguments", "header_arguments applies only with openapi; set openapi, or remove the key")
		return errors.Join(problems...)
	}
	reportIf(u.URL == "", "openapi", "openapi requires url, the base URL of the API; writ does not use the description's servers")
	reportIf(strings.Contains(u.OpenAPI, "http:/") || strings.Contains(u.OpenAPI, "https:/"), "openapi", "the value is a URL, expected a file; download the description")
	reportIf(u.OwnerKit, "owner_kit", "owner_kit does not apply with openapi; remove the key")
	reportIf(u.Instance != "", "instance", "instance does not apply with openapi; remove the key")
	for _, name := range u.HeaderArguments {
		_, isConfigured := u.FindHeader(name)
		reportIf(!isIdentifierText(name, "-_."), "header_arguments", "invalid header name; use letters, digits and dashes")
		reportIf(IsReservedHeader(name), "header_arguments", fmt.Sprintf("callers must not set %.60q, which carries a credential or is controlled by writ; remove it", name))
		reportIf(isConfigured, "header_arguments", fmt.Sprintf("%.60q is also set under headers; remove one", name))
	}
	return errors.Join(problems...)
}
