// Package mcp tests MCP end to end, with real clients, the built binary and real servers.
package mcp
