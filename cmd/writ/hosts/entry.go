package hosts

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"writ/services/config"
)

var (
	// bracedVariablePattern matches the start of ${NAME}, and of OpenCode's {env:NAME} and {file:PATH}.
	bracedVariablePattern = regexp.MustCompile(`\$\{|\{(env|file):`)
	// bareVariablePattern matches Gemini CLI's $NAME.
	bareVariablePattern = regexp.MustCompile(`\$[A-Z_]`)
)

// HasHostVariable reports whether text contains a variable that only the agent host can expand.
func HasHostVariable(text string) bool {
	return bracedVariablePattern.MatchString(text) || bareVariablePattern.MatchString(text)
}

// hasMember reports whether e has a member called name that is not null.
func (e serverEntry) hasMember(name string) bool {
	v := findMember(e.Object, name)
	return v != nil && v.Value.Kind() != 'n'
}

func (e serverEntry) getString(name string) string { return asString(findMember(e.Object, name)) }

func (e serverEntry) getStringMap(name string) map[string]string {
	values := map[string]string{}
	for _, m := range listMembers(asObject(findMember(e.Object, name))) {
		values[asString(&m.Name)] = asString(&m.Value)
	}
	return values
}

// getCommandLine returns the program and its arguments. The program is "" if e has none.
func (e serverEntry) getCommandLine() []string {
	if !e.dialect.hasCommandArray {
		return append([]string{e.getString("command")}, asStrings(findMember(e.Object, "args"))...)
	}
	if line := asStrings(findMember(e.Object, "command")); len(line) > 0 {
		return line
	}
	return []string{""}
}

// findURLKey returns the key of e's URL, or "".
func (e serverEntry) findURLKey() string {
	if i := slices.IndexFunc(urlKeys, func(key string) bool { return e.getString(key) != "" }); i >= 0 {
		return urlKeys[i]
	}
	return ""
}

func (e serverEntry) getURL() string {
	if key := e.findURLKey(); key != "" {
		return e.getString(key)
	}
	return ""
}

func (e serverEntry) toUpstream() config.Upstream {
	if url := e.getURL(); url != "" {
		headers := e.getStringMap(e.dialect.headersKey)
		maps.Copy(headers, e.getForwardedHeaders().resolveValues(func(name string) string { return "${" + name + "}" }))
		return config.Upstream{URL: url, Headers: headers}
	}
	return config.Upstream{Command: e.getCommandLine(), Env: e.getStringMap(e.dialect.envKey)}
}

// runsWritConnect reports whether e runs `writ connect`, even if the executable has been renamed.
func (e serverEntry) runsWritConnect() bool {
	line := e.getCommandLine()
	program := strings.TrimSuffix(path.Base(strings.ReplaceAll(line[0], `\`, "/")), ".exe")
	return len(line) > 1 && line[1] == "connect" && (program == "writ" || len(line) > 4 && line[3] == "--data")
}

// isImported reports whether rewriteEntry produced e. It is false for a hand-written `writ connect NAME` that refers to a configured
// upstream.
func (e serverEntry) isImported() bool {
	line := e.getCommandLine()
	return e.runsWritConnect() && len(line) > 2 && (slices.Contains(line[:len(line)-1], "--") || e.getStringMap(e.dialect.envKey)[urlVariable] != "")
}

// findImportBlocker returns the reason why e cannot be routed through writ, or "".
func (e serverEntry) findImportBlocker() string {
	transport, url, program := e.getString("type"), e.getURL(), e.getCommandLine()[0]
	switch {
	case e.getString("sandboxEnabled") == "true":
		return "the host runs this server in a sandbox, which would no longer apply if writ started it"
	case e.getString("remote") == "true" || !slices.Contains([]string{"", "local"}, e.getString("environment_id")):
		return "the host may run this server on another machine"
	case e.hasMember("headersHelper") || e.hasMember("http_headers_helper"):
		return "the entry obtains its headers from a program, which writ cannot run"
	case e.hasMember("oauth") && e.getString("oauth") != "false" || slices.ContainsFunc([]string{"auth", "oauth_resource", "scopes", "authProviderType"}, e.hasMember):
		return "the entry configures its own OAuth client; add the server under upstreams in writ.yaml, with auth.client_id"
	case !slices.Contains([]string{"", "stdio", "local", "remote", "http", "sse", "streamable-http", "streamableHttp"}, transport):
		return "type " + strconv.Quote(transport) + " is not a supported transport: expected stdio, http or sse"
	case e.hasMember("settings") && program == "" && url == "":
		return "an extension of the host provides this server; configure it with a command instead, and import again"
	case e.hasMember("command") && e.dialect.hasCommandArray && asArray(findMember(e.Object, "command")) == nil:
		return "command must be an array"
	case transport == "" && e.dialect.hasCommandArray:
		return "type is missing: expected local or remote"
	case (program == "") == (url == ""):
		return "the entry must have exactly one of command and url"
	case slices.ContainsFunc(urlKeys, func(key string) bool { return url != "" && key != e.findURLKey() && e.hasMember(key) }):
		return "the entry must have only one of " + strings.Join(urlKeys, ", ")
	case url != "" && !strings.HasPrefix(url, "http") && !HasHostVariable(url):
		return "url must start with http:// or https://"
	case url != "" && (e.getString("enabled") == "false" || e.getString("disabled") == "true"):
		return "the remote server is disabled, so writ did not connect to it; import again after you enable it"
	case e.hasMember("args") && asArray(findMember(e.Object, "args")) == nil:
		return "args must be an array"
	case e.hasMember(e.dialect.envKey) && asObject(findMember(e.Object, e.dialect.envKey)) == nil:
		return e.dialect.envKey + " must be a map from names to values"
	}
	return ""
}
