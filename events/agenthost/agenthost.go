// Package agenthost identifies agent hosts, such as Claude Code or Codex, from the
// environment that they give their child processes and from their MCP client names.
//
// A host is identified by its kind, such as "claude-code". Hosts can be nested, so the functions
// of this package take and return a kind list: sorted, comma-separated, and empty for no host.
package agenthost

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
)

// Header is the HTTP request header in which a writ command sends the kind list of its environment.
const Header = "Writ-Host"

const (
	// The generic variables that any host may set. The value may contain the host's name.
	aiAgentVariable = "AI_AGENT"
	agentVariable   = "AGENT"
	// unknownKind is the kind of a host that sets only a generic variable, without a name in it.
	unknownKind = "unknown"
	// maxKindCount bounds a kind list, which is stored in tokens and records.
	maxKindCount = 6
)

// knownHost describes one kind of host.
type knownHost struct {
	kind string
	// variables lists the environment variables that the host sets for its child processes, and that are unset in a user's
	// terminal.
	variables []string
	// names lists the values of AI_AGENT, AGENT and clientInfo.name, other than kind, that identify this host.
	names []string
}

var knownHosts = []knownHost{
	{"claude-code", []string{"CLAUDECODE"}, []string{"claude"}},
	{"codex", []string{"CODEX_THREAD_ID", "CODEX_SANDBOX", "CODEX_SANDBOX_NETWORK_DISABLED", "CODEX_CI"}, []string{"codex-mcp-client", "codex-cli"}},
	{"gemini-cli", []string{"GEMINI_CLI"}, []string{"gemini", "gemini-cli-mcp-client"}},
	{"opencode", []string{"OPENCODE"}, nil},
	{"cursor", []string{"CURSOR_AGENT"}, []string{"cursor-cli", "cursor-vscode"}},
	{"amp", nil, []string{"amp-mcp-client"}},
	{"goose", nil, []string{"goose-cli"}},
}

// namePattern matches a host's name without the version that may follow it, as in claude-code_2-1-361_agent.
var namePattern = regexp.MustCompile(`^[a-z]{1,12}(-[a-z]{1,8}){0,3}`)

func parseName(value string) string {
	return namePattern.FindString(strings.ToLower(strings.TrimSpace(value)))
}

// FromClientName returns the kind of the known host that has this MCP clientInfo.name or User-Agent, or "".
func FromClientName(value string) string {
	name := parseName(value)
	for _, host := range knownHosts {
		if name == host.kind || slices.Contains(host.names, name) {
			return host.kind
		}
	}
	return ""
}

// MayNameHost is a prefilter for FromClientName that does not allocate: it reports whether text contains the first word of a known kind.
func MayNameHost(text []byte) bool {
	return slices.ContainsFunc(knownHosts, func(host knownHost) bool {
		firstWord, _, _ := strings.Cut(host.kind, "-")
		return bytes.Contains(text, []byte(firstWord))
	})
}

// FromEnvironment returns the kind list of the hosts whose variables are set in the environment that getenv reads.
func FromEnvironment(getenv func(name string) string) string {
	isSet := func(name string) bool { return !slices.Contains([]string{"", "0", "false"}, getenv(name)) }
	isTrue := func(name string) bool { return getenv(name) == "1" || getenv(name) == "true" }
	kinds := []string{FromClientName(getenv(agentVariable))} // unrelated programs also use AGENT, so only known names count
	for _, host := range knownHosts {
		if slices.ContainsFunc(host.variables, isSet) {
			kinds = append(kinds, host.kind)
		}
	}
	if kind := FromClientName(getenv(aiAgentVariable)); kind != "" {
		kinds = append(kinds, kind)
	} else if isSet(aiAgentVariable) && !isTrue(aiAgentVariable) {
		kinds = append(kinds, getenv(aiAgentVariable))
	}
	list := Merge(kinds...)
	if list == "" && (isSet(aiAgentVariable) || isTrue(agentVariable)) {
		return unknownKind
	}
	return list
}

// ListVariables returns the names of all environment variables that FromEnvironment reads.
func ListVariables() []string {
	names := []string{aiAgentVariable, agentVariable}
	for _, host := range knownHosts {
		names = append(names, host.variables...)
	}
	return names
}

// Merge returns the union of kind lists. It accepts untrusted input: it drops malformed kinds, and stops at maxKindCount, so
// earlier lists take precedence.
func Merge(lists ...string) string {
	var kinds []string
	for _, list := range lists {
		for item := range strings.SplitSeq(list, ",") {
			if kind := parseName(item); kind != "" && len(kinds) < maxKindCount && !slices.Contains(kinds, kind) {
				kinds = append(kinds, kind)
			}
		}
	}
	slices.Sort(kinds)
	return strings.Join(kinds, ",")
}

// FindCommonKind returns a kind that is in both kind lists, or "".
func FindCommonKind(first, second string) string {
	if first == "" || second == "" {
		return ""
	}
	for kind := range strings.SplitSeq(first, ",") {
		if slices.Contains(strings.Split(second, ","), kind) {
			return kind
		}
	}
	return ""
}
