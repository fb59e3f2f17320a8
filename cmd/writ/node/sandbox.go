package node

import (
	"maps"
	"slices"

	"writ/services/config"
	"writ/services/executor/sandbox"
)

// SandboxHealth describes how a node's stdio tool servers are isolated from its data directory.
type SandboxHealth struct {
	// Mode is the strongest mechanism that the kernel allows, and Reason explains why no stronger one is available.
	Mode   sandbox.Mode `json:"mode"`
	Reason string       `json:"reason,omitempty"`
	// OptedOut lists the upstreams that are configured with "sandbox: off".
	OptedOut []string `json:"opted_out,omitempty"`
}

// checkSandbox returns the sandbox status of file's stdio upstreams, or nil if this node serves none.
func (n *Node) checkSandbox(file *config.File) *SandboxHealth {
	var health *SandboxHealth
	for _, name := range slices.Sorted(maps.Keys(file.Upstreams)) {
		upstream := file.Upstreams[name]
		if len(upstream.Command) == 0 || !n.servesUpstream(name) {
			continue
		}
		if health == nil {
			mode, err := sandbox.DetectMode()
			if health = (&SandboxHealth{Mode: mode}); err != nil {
				health.Reason = err.Error()
			}
		}
		if sandbox.Mode(upstream.Sandbox) == sandbox.Off {
			health.OptedOut = append(health.OptedOut, name)
		}
	}
	return health
}
