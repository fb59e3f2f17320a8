// Package hostsession implements both ends of a host session: one running
// `writ connect` process, registered with the server on the same machine.
//
// A [Client] opens a session with an HTTP request that stays open until either
// process exits. While it is open, the [Server] runs the session's tool server as
// an upstream, and serves MCP at a path that belongs to the session.
package hostsession

import (
	"encoding/hex"

	"writ/cmd/writ/hosts"
	"writ/events/keyring"
)

// OpenPath is the HTTP path at which a Client opens a session.
const OpenPath = "/windows"

// openRequest is the body of a request to OpenPath.
type openRequest struct {
	Subject  string `json:"subject"`
	ClientID string `json:"client"`
	// UpstreamName is the requested upstream, or empty for all configured upstreams.
	UpstreamName string `json:"name,omitempty"`
	// Launch describes an imported server. It is nil for a configured upstream.
	Launch *hosts.Launch `json:"launch,omitempty"`
}

// openResponse is sent once the session is ready. The response body then stays open.
type openResponse struct {
	// Upstream is the upstream name that was assigned to the session's server.
	Upstream string `json:"upstream,omitempty"`
	// Actor identifies the host entry and project. It is the same for all their launches.
	Actor string `json:"actor,omitempty"`
	// MCPPath serves MCP while the session is open, and returns 401 afterwards. After
	// a server restart, the client therefore reopens the session before it calls a tool.
	MCPPath string `json:"path"`
}

// deriveKey returns the bearer credential for OpenPath. A session names a program for writ to run,
// so no token is accepted, not even an operator token: the client must be able to read the keyring.
func deriveKey(keys *keyring.Keyring) string { return hex.EncodeToString(keys.Derive("windows")) }
