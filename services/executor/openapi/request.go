package openapi

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"
	"golang.org/x/net/http/httpguts"

	"writ/events/mcpwire"
	"writ/services/executor/upstream"
)

const idempotencyHeader = "Idempotency-Key"

// buildRequest returns the HTTP request for a call of t with the JSON object args. Its error may quote the arguments.
func (d *Description) buildRequest(t *tool, args []byte) (request upstream.HTTPRequest, err error) {
	arguments := map[string][]byte{}
	for _, member := range mcpwire.Split(args) {
		isParameter := slices.ContainsFunc(t.Parameters, func(p parameter) bool { return p.getArgumentName() == member.Name })
		if !isParameter && (member.Name != bodyArgument || t.Body == nil) {
			return request, fmt.Errorf("the operation has no argument %.60q", member.Name)
		}
		arguments[member.Name] = member.Value
	}
	path, err := t.buildPath(arguments)
	if err == nil && len(path) > maxURLBytes {
		err = fmt.Errorf("the path: %w", newEncodedSizeError(maxURLBytes))
	}
	if err == nil {
		err = d.routes.checkTarget(t, path)
	}
	if err != nil {
		return request, err
	}
	request = upstream.HTTPRequest{Method: t.Method, URL: new(*d.baseURL), Header: http.Header{"Accept": {jsonMediaType}}}
	for name, value := range t.Headers {
		request.Header.Set(name, value)
	}
	query := formWriter{text: []byte(d.baseURL.RawQuery), maxBytes: maxURLBytes - len(path), reservedNames: t.reservedQueryNames}
	for _, p := range t.Parameters {
		if err := p.writeValue(arguments[p.getArgumentName()], &query, request.Header); err != nil {
			return request, fmt.Errorf("argument %.60q: %w", p.getArgumentName(), err)
		}
	}
	request.URL.RawPath, request.URL.RawQuery = strings.TrimSuffix(d.baseURL.EscapedPath(), "/")+path, string(query.text)
	request.URL.Path = decodePath(request.URL.RawPath)
	if value := arguments[bodyArgument]; t.Body != nil && value != nil {
		var contentType string
		if request.Body, contentType, err = t.Body.encodeValue(value); err != nil {
			return request, fmt.Errorf("argument %q: %w", bodyArgument, err)
		}
		request.Header.Set("Content-Type", contentType)
	}
	return request, nil
}

// writeValue writes the value of a query or header parameter. It ignores a path parameter.
func (p *parameter) writeValue(value []byte, query *formWriter, header http.Header) error {
	if p.Location == openapi3.ParameterInQuery {
		return query.appendField(p.Name, value, p.serialization)
	}
	if p.Location != openapi3.ParameterInHeader || isUndefined(value) {
		return nil
	}
	if p.IsJSON {
		value = encodeAsJSONString(value)
	}
	text, err := p.formatHeaderValue(value)
	header.Set(p.Name, text)
	return err
}

// encodeValue returns the request body for the JSON value. A JSON body is sent unmodified.
func (b *body) encodeValue(value []byte) (encoded []byte, contentType string, err error) {
	switch mediaType := parseMediaType(b.ContentType); {
	case isJSONMediaType(mediaType):
		if encoded = value; mcpwire.Split(value).Get(methodOverrideName) != nil {
			err = fmt.Errorf("the key %q is reserved", methodOverrideName)
		}
	case mediaType == multipartMediaType:
		return b.encodeMultipart(value)
	case mediaType == formMediaType:
		encoded, err = b.encodeForm(value)
	case getKind(value) == '"':
		encoded = []byte(mcpwire.Unquote(value))
	default:
		err = errors.New("a text body must be a string")
	}
	return encoded, b.ContentType, err
}

// addCallHeaders adds the idempotency key, the precondition and the trace context of call to header.
func (t *tool) addCallHeaders(header http.Header, call *upstream.Request) error {
	if t.IdempotencyHeader != "" || call.IsDeduplicated {
		// A lookup or a reconciliation has no OperationID. With the effect's key, it would get a stored response.
		header.Set(cmp.Or(t.IdempotencyHeader, idempotencyHeader), cmp.Or(call.OperationID, rand.Text()))
	}
	if etag := call.ETag; etag != "" {
		if !strings.HasSuffix(etag, `"`) {
			etag = `"` + etag + `"`
		}
		if !httpguts.ValidHeaderFieldValue(etag) {
			return errors.New("the object's etag contains a control character, so it cannot be sent as If-Match")
		}
		header.Set("If-Match", etag)
	}
	call.SetTraceHeaders(header)
	return nil
}
