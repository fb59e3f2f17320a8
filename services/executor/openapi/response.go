package openapi

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json/jsontext"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"unicode/utf8"

	"writ/events/mcpwire"
	"writ/services/executor/upstream"
)

// exposedHeaders lists the response headers that a caller receives. Others may contain a session or a credential.
var exposedHeaders = []string{"etag", "last-modified", "link", "location", "retry-after"}

// classifyStatus returns what status proves about a request. isDeduplicated is set if an earlier attempt may still be running.
func classifyStatus(status int, isDeduplicated bool) upstream.Outcome {
	switch status {
	case http.StatusTemporaryRedirect, http.StatusPermanentRedirect, http.StatusUnauthorized, http.StatusForbidden,
		http.StatusMethodNotAllowed, http.StatusProxyAuthRequired, http.StatusLengthRequired, http.StatusRequestEntityTooLarge,
		http.StatusRequestURITooLong, http.StatusUnsupportedMediaType, http.StatusMisdirectedRequest, http.StatusTooManyRequests,
		http.StatusRequestHeaderFieldsTooLarge:
		return upstream.Refused
	case http.StatusRequestTimeout, 499: // Proxies send these when they stop waiting for the server.
		return upstream.Unknown
	case http.StatusConflict: // This is also the response to an idempotency key whose first request is in progress.
		if isDeduplicated {
			return upstream.Unknown
		}
	}
	if status/100 == 2 || status/100 == 4 || status == http.StatusNotModified {
		return upstream.Completed
	}
	return upstream.Unknown // A 5xx status may follow the effect, and so may a redirect such as 303.
}

// convertResponse returns the outcome and the MCP result or error that response represents.
func convertResponse(response *upstream.HTTPResponse, call *upstream.Request) upstream.Response {
	outcome, isError := classifyStatus(response.Status, call.IsDeduplicated), response.Status >= http.StatusBadRequest
	if outcome != upstream.Completed {
		return convertFailure(response, outcome)
	}
	maxBytes, err := cmp.Or(call.MaxBytes, upstream.DefaultMaxBytes), response.BodyErr
	if err == nil {
		if result := buildResult(response, isError); len(result) <= maxBytes {
			return upstream.Response{Outcome: upstream.Completed, Result: result}
		}
		err = upstream.NewSizeError(maxBytes)
	}
	return upstream.Response{Outcome: upstream.TooLarge, Result: fmt.Appendf(nil, `{"isError":%t}`, isError), Detail: err.Error()}
}

// convertFailure returns a response that is not a result as a JSON-RPC error.
func convertFailure(response *upstream.HTTPResponse, outcome upstream.Outcome) upstream.Response {
	const maxMessageBodyBytes = 8 << 10
	detail := strings.TrimSpace(fmt.Sprintf("the server responded with HTTP %d %s", response.Status, http.StatusText(response.Status)))
	if response.Status/100 == 3 {
		detail += "; writ does not follow redirects"
	}
	data := describeResponse(response)
	// A long body is omitted and not truncated, because the content filter might not recognize part of a secret.
	if value := encodeBodyValue(response); value != nil && len(value) <= maxMessageBodyBytes {
		data = data.With("body", value)
	}
	return upstream.Response{Outcome: outcome, Detail: detail, Error: mcpwire.EncodeError(mcpwire.CodeInternal, detail, data.Encode())}
}

// describeResponse returns the status and the exposed headers of response.
func describeResponse(response *upstream.HTTPResponse) mcpwire.Object {
	var headers mcpwire.Object
	for _, name := range exposedHeaders {
		if values := response.Header.Values(name); len(values) > 0 {
			headers = headers.With(name, mcpwire.Quote(strings.Join(values, ", ")))
		}
	}
	description := mcpwire.NewObject("status", []byte(strconv.Itoa(response.Status)))
	if headers != nil {
		description = description.With("headers", headers.Encode())
	}
	return description
}

// parseJSONBody returns the body without white space if it is declared as JSON and is valid, and otherwise nil.
func parseJSONBody(response *upstream.HTTPResponse) []byte {
	value := jsontext.Value(response.Body)
	if !isJSONMediaType(parseMediaType(response.Header.Get("Content-Type"))) || !value.IsValid() || value.Compact() != nil {
		return nil
	}
	response.Body = value // Compact works in place.
	return value
}

// isText reports whether body is UTF-8 without the control characters that only binary data has.
func isText(body []byte) bool {
	return utf8.Valid(body) && !bytes.ContainsFunc(body, func(r rune) bool { return r < ' ' && !strings.ContainsRune("\t\n\f\r\x1b", r) })
}

// encodeBodyValue returns the body as a JSON value, which is a string unless the body is JSON. It returns nil if the body is empty
// or binary.
func encodeBodyValue(response *upstream.HTTPResponse) []byte {
	if value := parseJSONBody(response); value != nil {
		return value
	} else if len(response.Body) > 0 && isText(response.Body) {
		return mcpwire.Quote(string(response.Body))
	}
	return nil
}

// buildResult returns the tool result for response. Its value is the body, except that an error or an empty response is an object
// with the status.
func buildResult(response *upstream.HTTPResponse, isError bool) []byte {
	var structured []byte
	if isError || len(response.Body) == 0 {
		description := describeResponse(response)
		if value := encodeBodyValue(response); value != nil {
			description = description.With("body", value)
		}
		structured = description.Encode()
	} else {
		structured = parseJSONBody(response)
	}
	result := []byte(`{"content":[`)
	switch {
	case structured != nil:
		result = append(append(appendTextBlock(result, structured), `],"structuredContent":`...), structured...)
	case isText(response.Body):
		result = append(appendTextBlock(result, response.Body), ']')
	default:
		result = append(appendBinaryBlock(result, response), ']')
	}
	if isError {
		result = append(result, `,"isError":true`...)
	}
	return append(describeResponse(response).Append(append(result, `,"_meta":{"http":`...)), "}}"...)
}

func appendTextBlock(dst, text []byte) []byte {
	dst, _ = jsontext.AppendQuote(append(dst, `{"type":"text","text":`...), text) // text is valid UTF-8.
	return append(dst, '}')
}

// appendBinaryBlock appends the body as an image, as audio or as an embedded resource.
func appendBinaryBlock(dst []byte, response *upstream.HTTPResponse) []byte {
	mediaType := cmp.Or(parseMediaType(response.Header.Get("Content-Type")), "application/octet-stream")
	suffix := `"}`
	if family, _, _ := strings.Cut(mediaType, "/"); family == "image" || family == "audio" {
		dst = fmt.Appendf(dst, `{"type":%q,"mimeType":%s,"data":"`, family, mcpwire.Quote(mediaType))
	} else {
		dst, suffix = fmt.Appendf(dst, `{"type":"resource","resource":{"uri":"writ:response-body","mimeType":%s,"blob":"`, mcpwire.Quote(mediaType)), `"}}`
	}
	return append(base64.StdEncoding.AppendEncode(dst, response.Body), suffix...)
}
