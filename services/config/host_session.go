package config

import "strings"

// HostSession holds the settings of an imported server that differ between the host sessions which share its upstream.
type HostSession struct {
	// Env replaces Upstream.Env.
	Env map[string]string
	// Capabilities is the agent host's JSON object of client capabilities, or nil if it is unknown.
	Capabilities []byte
	// Root is the directory that the server gets as its root, or "".
	Root string
}

// ParseEntryName returns the name of the host entry to which an imported upstream belongs: files for files.2.
func ParseEntryName(upstream string) string {
	entryName, _, _ := strings.Cut(upstream, ".")
	return entryName
}
