// Package hosts puts writ between MCP agent hosts and their tool servers. It rewrites a host's configuration file so that the host
// runs `writ connect` followed by the server's original command, and it registers the servers that host sessions then launch as
// upstreams.
//
// The host still expands its own variables and prompts for its own inputs, so no secret is copied out of the host's configuration.
package hosts

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/tailscale/hujson"
)

// document is a parsed host configuration file that preserves comments and whitespace.
type document struct {
	bom []byte
	// paths are the names by which the file is known. They distinguish the hosts that use the same keys.
	paths []string
	// root is the content. For a TOML file it contains only the servers, and encode applies its changes to tomlSource.
	root       hujson.Value
	tomlSource *tomlSource
}

// serverEntry is the configuration of one tool server in a document.
type serverEntry struct {
	name    string
	project string // set only for Claude Code's per-project servers
	// upstreamName is the name that an import passes to `writ connect`.
	upstreamName string
	dialect      dialect
	*hujson.Object
}

func parseDocument(data []byte, paths ...string) (doc *document, err error) {
	if bytes.HasPrefix(data, []byte("\xff\xfe")) || bytes.HasPrefix(data, []byte("\xfe\xff")) {
		return nil, fmt.Errorf("the file is encoded as UTF-16 (byte order mark %#x), which agent hosts do not read: save it as UTF-8", data[:2])
	}
	text := bytes.TrimPrefix(data, []byte("\uFEFF"))
	doc = &document{bom: data[:len(data)-len(text)], paths: paths}
	if doc.matchesFileName("*.toml") {
		doc.tomlSource, doc.root, err = parseTOML(text)
		return doc, err
	}
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, fmt.Errorf("the file is empty, so it has %w", ErrNoServers)
	}
	// hujson requires a final line comment to end in a newline, which editors do not guarantee. encode removes the added newline.
	if doc.root, err = hujson.Parse(slices.Concat(text, []byte("\n"))); err != nil {
		return nil, fmt.Errorf("the file is not valid JSON (comments and trailing commas are allowed): %w", err)
	}
	return doc, nil
}

func (d *document) encode() ([]byte, error) {
	if d.tomlSource == nil {
		return slices.Concat(d.bom, bytes.TrimSuffix(d.root.Pack(), []byte("\n"))), nil
	}
	text, err := d.tomlSource.applyChanges(d.root)
	return slices.Concat(d.bom, text), err
}

// findPath returns the value at path below the document's root, or nil.
func (d *document) findPath(path ...string) *hujson.Value {
	value := &d.root
	for _, name := range path {
		value = findMember(asObject(value), name)
	}
	return value
}

// listEntries returns the servers under each key that a supported host uses.
func (d *document) listEntries() (entries []serverEntry) {
	addEntries := func(servers *hujson.Value, project string, hostDialect dialect) {
		start := len(entries)
		for _, m := range listMembers(asObject(servers)) {
			e := serverEntry{name: asString(&m.Name), project: project, dialect: hostDialect, Object: asObject(&m.Value)}
			// OpenCode's key also holds VS Code's settings, and entries that only disable a server of another file.
			if e.Object != nil && (!hostDialect.hasCommandArray || e.getCommandLine()[0] != "" || e.getString("type")+e.getURL() != "") {
				entries = append(entries, e)
			}
		}
		assignUpstreamNames(entries[start:])
	}
	if d.tomlSource != nil {
		addEntries(d.findPath(codexServersKey), "", codexDialect)
		return entries
	}
	addEntries(d.findPath("mcpServers"), "", d.detectDialect())
	for _, path := range [][]string{{"servers"}, {"mcp", "servers"}, {"mcp.servers"}, {"settings", "mcp", "servers"}} { // VS Code
		addEntries(d.findPath(path...), "", genericDialect)
	}
	addEntries(d.findPath("mcp"), "", openCodeDialect.withDefaultTimeout(d.findPath("experimental", "mcp_timeout")))
	addEntries(d.findPath("context_servers"), "", zedDialect.withDefaultTimeout(d.findPath("context_server_timeout")))
	for _, project := range listMembers(asObject(d.findPath("projects"))) {
		addEntries(findMember(asObject(&project.Value), "mcpServers"), asString(&project.Name), claudeCodeDialect)
	}
	return entries
}
