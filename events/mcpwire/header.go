package mcpwire

import (
	"bytes"
	"encoding/base64"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// The headers of the Streamable HTTP transport, in net/http's canonical form.
const (
	HeaderRevision = "Mcp-Protocol-Version"
	HeaderSession  = "Mcp-Session-Id"
	HeaderMethod   = "Mcp-Method"
	HeaderName     = "Mcp-Name"
)

// ExtractName returns the required value of a request's Mcp-Name header. ok is false if method has no such header.
func ExtractName(method string, params Object) (name string, ok bool) {
	switch method {
	case CallTool, GetPrompt:
		return params.GetString("name"), true
	case ReadResource:
		return params.GetString("uri"), true
	case "tasks/get", "tasks/update", "tasks/cancel":
		return params.GetString("taskId"), true
	}
	return "", false
}

const base64Prefix, base64Suffix = "=?base64?", "?="

// EncodeHeader returns s if it is safe as a header value, and otherwise its wrapped base64 form.
func EncodeHeader(s string) string {
	isSafeASCII := !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' }) && strings.TrimSpace(s) == s
	if isSafeASCII && !isBase64Wrapped(s) {
		return s
	}
	return base64Prefix + base64.StdEncoding.EncodeToString([]byte(s)) + base64Suffix
}

// DecodeHeader is the inverse of EncodeHeader. ok is false if value is not a valid encoding.
func DecodeHeader(value string) (s string, ok bool) {
	if !isBase64Wrapped(value) {
		return value, !strings.ContainsFunc(value, func(r rune) bool { return r > '~' })
	}
	decoded, err := base64.StdEncoding.DecodeString(value[len(base64Prefix) : len(value)-len(base64Suffix)])
	return string(decoded), err == nil
}

func isBase64Wrapped(s string) bool {
	rest, ok := strings.CutPrefix(s, base64Prefix)
	return ok && strings.HasSuffix(rest, base64Suffix)
}

// ParamHeader is an HTTP header that must repeat a tool argument, according to the tool's input schema.
type ParamHeader struct {
	Name string
	path []string
}

// ListParamHeaders returns the headers that the x-mcp-header annotations in a tool's definition require.
func ListParamHeaders(definition []byte) []ParamHeader {
	if !bytes.Contains(definition, []byte(`"x-mcp-header"`)) {
		return nil
	}
	return collectParamHeaders(Split(definition).GetObject("inputSchema"), nil)
}

func collectParamHeaders(schema Object, path []string) (headers []ParamHeader) {
	const maxDepth = 32
	if len(path) == maxDepth {
		return nil
	}
	for _, member := range schema.GetObject("properties") {
		property, propertyPath := Split(member.Value), append(slices.Clip(path), member.Name)
		if suffix := property.GetString("x-mcp-header"); suffix != "" {
			headers = append(headers, ParamHeader{"Mcp-Param-" + suffix, propertyPath})
		}
		headers = append(headers, collectParamHeaders(property, propertyPath)...)
	}
	return headers
}

// ExtractValue returns the header's unencoded value for args. ok is false unless the argument is a string, a boolean or an
// integer.
func (p ParamHeader) ExtractValue(args []byte) (text string, ok bool) {
	for _, name := range p.path {
		args = Split(args).Get(name)
	}
	text = string(args)
	switch {
	case text == "true" || text == "false":
		return text, true
	case strings.HasPrefix(text, `"`):
		return Unquote(args), true
	}
	const maxSafeInteger = 1<<53 - 1 // MCP excludes integers that JavaScript would round
	if f, err := strconv.ParseFloat(text, 64); err == nil && -maxSafeInteger <= f && f <= maxSafeInteger && f == float64(int64(f)) {
		return strconv.FormatInt(int64(f), 10), true
	}
	return "", false
}

// SetParamHeaders sets each of paramHeaders in header to its encoded value in args.
func SetParamHeaders(header http.Header, paramHeaders []ParamHeader, args []byte) {
	for _, paramHeader := range paramHeaders {
		if value, ok := paramHeader.ExtractValue(args); ok {
			header.Set(paramHeader.Name, EncodeHeader(value))
		}
	}
}
