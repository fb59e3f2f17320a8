package hosts

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/tailscale/hujson"
)

// A remote server's URL and headers are passed to `writ connect` in environment variables, because other users of the machine can
// read a command line.
const (
	variablePrefix       = "WRIT_UPSTREAM_"
	urlVariable          = variablePrefix + "URL"
	headerVariablePrefix = variablePrefix + "HEADER_"
	// sseVariable marks an entry of the HTTP+SSE transport for the undo. writ itself detects the transport.
	sseVariable = variablePrefix + "SSE"
	// These variables contain the name of another variable, which holds a bearer token or a header's value.
	bearerVariable                = variablePrefix + "BEARER_FROM"
	forwardedHeaderVariablePrefix = variablePrefix + "FORWARDED_HEADER_"
)

// Codex expands no variables. Instead, these keys name the variables that contain credentials.
const (
	codexBearerKey           = "bearer_token_env_var"
	codexForwardedHeadersKey = "env_http_headers"
	// codexForwardedVariablesKey lists the variables that Codex passes to a stdio server.
	codexForwardedVariablesKey = "env_vars"
)

// forwardedHeaders names the environment variables from which a remote server's headers are read.
type forwardedHeaders struct {
	bearerVariable    string
	variablesByHeader map[string]string
}

func (e serverEntry) getForwardedHeaders() forwardedHeaders {
	return forwardedHeaders{e.getString(codexBearerKey), e.getStringMap(codexForwardedHeadersKey)}
}

func parseForwardedHeaders(env map[string]string) forwardedHeaders {
	return forwardedHeaders{env[bearerVariable], parseHeaderLines(env, forwardedHeaderVariablePrefix)}
}

// resolveValues returns the headers whose variables are not empty.
func (f forwardedHeaders) resolveValues(getenv func(name string) string) map[string]string {
	headers := map[string]string{}
	for header, variable := range f.variablesByHeader {
		if value := getenv(variable); value != "" {
			headers[header] = value
		}
	}
	if f.bearerVariable != "" && getenv(f.bearerVariable) != "" {
		headers["Authorization"] = "Bearer " + getenv(f.bearerVariable)
	}
	return headers
}

func parseHeaderVariables(env map[string]string) map[string]string {
	return parseHeaderLines(env, headerVariablePrefix)
}

// parseHeaderLines parses the "Name: value" in each variable of env whose name starts with prefix.
func parseHeaderLines(env map[string]string, prefix string) map[string]string {
	headers := map[string]string{}
	for key, line := range env {
		if name, value, ok := strings.Cut(line, ":"); ok && strings.HasPrefix(key, prefix) {
			headers[name] = strings.TrimSpace(value)
		}
	}
	return headers
}

// addHeaderLines is the inverse of parseHeaderLines.
func addHeaderLines(env *hujson.Object, prefix string, headers map[string]string) {
	for i, name := range slices.Sorted(maps.Keys(headers)) {
		setMember(env, prefix+strconv.Itoa(i+1), hujson.String(name+": "+headers[name]))
	}
}

// convertToStdio replaces e's URL with an empty command line, and moves the URL and headers to e's environment.
func (e serverEntry) convertToStdio() {
	env, forwarded := asObject(findMember(e.Object, e.dialect.envKey)), e.getForwardedHeaders()
	if env == nil {
		env = new(hujson.Object)
	}
	setMember(env, urlVariable, hujson.String(e.getURL()))
	if transport := e.getString("type"); transport == "sse" || transport == "" && strings.HasSuffix(strings.TrimRight(e.getURL(), "/"), "/sse") {
		setMember(env, sseVariable, hujson.String("true"))
	}
	addHeaderLines(env, headerVariablePrefix, e.getStringMap(e.dialect.headersKey))
	addHeaderLines(env, forwardedHeaderVariablePrefix, forwarded.variablesByHeader)
	variables := slices.Sorted(maps.Values(forwarded.variablesByHeader))
	if forwarded.bearerVariable != "" {
		setMember(env, bearerVariable, hujson.String(forwarded.bearerVariable))
		variables = append(variables, forwarded.bearerVariable)
	}
	renameMember(e.Object, e.findURLKey(), "command")
	for _, key := range []string{e.dialect.headersKey, codexBearerKey, codexForwardedHeadersKey, "oauth"} {
		removeMember(e.Object, key)
	}
	setMember(e.Object, e.getArgsKey(), new(hujson.Array))
	setMember(e.Object, e.dialect.envKey, env)
	if len(variables) > 0 {
		prependStrings(ensureArray(e.Object, codexForwardedVariablesKey), variables)
	}
	if e.getString("type") != "" {
		setMember(e.Object, "type", hujson.String(e.dialect.stdioType))
	}
}

// convertToRemote reverts convertToStdio.
func (e serverEntry) convertToRemote() {
	env, urlKey := e.getStringMap(e.dialect.envKey), e.dialect.urlKey
	transport := e.dialect.remoteType
	if env[sseVariable] != "" {
		if transport = "sse"; urlKey == "httpUrl" { // Gemini CLI uses that key only for Streamable HTTP.
			urlKey = "url"
		}
	}
	if e.getString("type") != "" {
		setMember(e.Object, "type", hujson.String(transport))
	}
	renameMember(e.Object, "command", urlKey)
	setMember(e.Object, urlKey, hujson.String(env[urlVariable]))
	removeMember(e.Object, "args")
	removeMember(e.Object, codexForwardedVariablesKey)
	envObject := asObject(findMember(e.Object, e.dialect.envKey))
	envObject.Members = slices.DeleteFunc(envObject.Members, func(m hujson.ObjectMember) bool { return strings.HasPrefix(asString(&m.Name), variablePrefix) })
	if len(envObject.Members) == 0 {
		removeMember(e.Object, e.dialect.envKey)
	}
	forwarded := parseForwardedHeaders(env)
	e.setStringMap(e.dialect.headersKey, parseHeaderVariables(env))
	e.setStringMap(codexForwardedHeadersKey, forwarded.variablesByHeader)
	if forwarded.bearerVariable != "" {
		setMember(e.Object, codexBearerKey, hujson.String(forwarded.bearerVariable))
	}
}

// setStringMap sets the member called key, unless values is empty.
func (e serverEntry) setStringMap(key string, values map[string]string) {
	if len(values) == 0 {
		return
	}
	object := new(hujson.Object)
	for _, name := range slices.Sorted(maps.Keys(values)) {
		setMember(object, name, hujson.String(values[name]))
	}
	setMember(e.Object, key, object)
}
