// Package conformance runs the official MCP conformance suite through the built
// binary, with authorization on. Run it with make conformance.
package conformance
