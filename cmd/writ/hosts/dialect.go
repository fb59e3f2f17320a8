package hosts

import (
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tailscale/hujson"

	"writ/events/agenthost"
)

// dialect describes how one agent host spells a server entry. An empty key means that the host has no such setting.
type dialect struct {
	hostName string
	// urlKey is the key that an undo writes. An import accepts all of urlKeys.
	urlKey, headersKey, envKey string
	// stdioType and remoteType are the values of "type".
	stdioType, remoteType string
	// hasCommandArray is true if "command" contains the arguments too.
	hasCommandArray bool

	// timeoutKey is the entry's call timeout, in timeoutUnit. If defaultTimeout is 0, an entry without that key has no timeout.
	timeoutKey                              string
	timeoutUnit, defaultTimeout, maxTimeout time.Duration
	// allowlistKey lists the only tools that the host shows to its model.
	allowlistKey string
	// Setting promptKey to promptOffValue disables the host's own confirmation prompt for the entry's tools.
	promptKey      string
	promptOffValue hujson.Literal
}

// urlKeys are the keys of a remote server's URL, in Gemini CLI's order of precedence.
var urlKeys = []string{"httpUrl", "serverUrl", "url"}

const codexServersKey = "mcp_servers"

var (
	// genericDialect is that of Claude Desktop, Cursor and VS Code.
	genericDialect    = dialect{urlKey: "url", headersKey: "headers", envKey: "env", stdioType: "stdio", remoteType: "http"}
	claudeCodeDialect = dialect{
		hostName: "Claude Code", urlKey: "url", headersKey: "headers", envKey: "env", stdioType: "stdio", remoteType: "http",
		timeoutKey: "timeout", timeoutUnit: time.Millisecond,
	}
	codexDialect = dialect{
		hostName: "Codex", urlKey: "url", headersKey: "http_headers", envKey: "env", stdioType: "stdio", remoteType: "http",
		timeoutKey: "tool_timeout_sec", timeoutUnit: time.Second, defaultTimeout: agenthost.GetCallTimeout("codex"),
		allowlistKey: "enabled_tools", promptKey: "default_tools_approval_mode", promptOffValue: hujson.String("approve"),
	}
	geminiDialect = dialect{
		hostName: "Gemini CLI", urlKey: "httpUrl", headersKey: "headers", envKey: "env", stdioType: "stdio", remoteType: "http",
		timeoutKey: "timeout", timeoutUnit: time.Millisecond, defaultTimeout: agenthost.GetCallTimeout("gemini-cli"),
		allowlistKey: "includeTools", promptKey: "trust", promptOffValue: hujson.Bool(true),
	}
	openCodeDialect = dialect{
		hostName: "OpenCode", urlKey: "url", headersKey: "headers", envKey: "environment", stdioType: "local", remoteType: "remote", hasCommandArray: true,
		timeoutKey: "timeout", timeoutUnit: time.Millisecond, defaultTimeout: agenthost.GetCallTimeout("opencode"),
	}
	windsurfDialect = dialect{hostName: "Windsurf", urlKey: "serverUrl", headersKey: "headers", envKey: "env", stdioType: "stdio", remoteType: "http"}
	zedDialect      = dialect{
		hostName: "Zed", urlKey: "url", headersKey: "headers", envKey: "env", stdioType: "stdio", remoteType: "http",
		timeoutKey: "timeout", timeoutUnit: time.Second, defaultTimeout: time.Minute, maxTimeout: 10 * time.Minute,
	}
)

// detectDialect returns the dialect of the entries under mcpServers, which several hosts use.
func (d *document) detectDialect() dialect {
	hasEntry := func(match func(serverEntry) bool) bool {
		return slices.ContainsFunc(listMembers(asObject(d.findPath("mcpServers"))), func(m hujson.ObjectMember) bool {
			return match(serverEntry{dialect: genericDialect, Object: asObject(&m.Value)})
		})
	}
	isGeminiEntry := func(e serverEntry) bool { // An import removes httpUrl, and adds the flag.
		return slices.ContainsFunc([]string{"httpUrl", "includeTools", "excludeTools", "trust"}, e.hasMember) || e.isImported() && e.hasFlag(HostTimeoutFlag)
	}
	switch {
	case d.matchesFileName(".claude.json"), d.matchesFileName(".mcp.json"):
		return claudeCodeDialect
	case d.matchesFileName("mcp_config.json"), hasEntry(func(e serverEntry) bool { return e.hasMember("serverUrl") }):
		return windsurfDialect
	case d.matchesFileName("settings.json"), hasEntry(isGeminiEntry):
		return geminiDialect
	}
	return genericDialect
}

func (d *document) matchesFileName(pattern string) bool {
	return slices.ContainsFunc(d.paths, func(path string) bool {
		isMatch, _ := filepath.Match(pattern, strings.ToLower(filepath.Base(path))) // The patterns are valid.
		return isMatch
	})
}

// maxEntryTimeout is the largest timeout that an import raises. A host with a longer one already waits long enough.
const maxEntryTimeout = 24 * time.Hour

// parseTimeout returns the timeout in v, or 0 if v is not a number between one second and maxEntryTimeout.
func (d dialect) parseTimeout(v *hujson.Value) time.Duration {
	count, err := strconv.ParseFloat(asString(v), 64)
	if nanoseconds := count * float64(d.timeoutUnit); err == nil && nanoseconds >= float64(time.Second) && nanoseconds <= float64(maxEntryTimeout) {
		return time.Duration(nanoseconds).Round(time.Millisecond)
	}
	return 0
}

// withDefaultTimeout returns a copy of d that uses the file's own default timeout, if setting contains one.
func (d dialect) withDefaultTimeout(setting *hujson.Value) dialect {
	if timeout := d.parseTimeout(setting); timeout > 0 {
		d.defaultTimeout = timeout
	}
	return d
}
