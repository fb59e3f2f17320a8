package main

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// rootHelp opens the output of `writ --help`.
const rootHelp = `writ sits between AI agents and their tools. It checks each tool call against your rules,
waits for approval where needed, runs the call at most once, and records it in a verifiable log.

Get started:
  See it work
    writ demo                                  a short tour that needs no setup

  If you use an agent host (Claude Code, Codex, Cursor, Gemini CLI, OpenCode, VS Code, Zed and others)
    writ import                                put writ in front of your hosts' MCP servers
    writ approvals --watch                     approve or deny calls as they arrive

  If you develop an agent runtime
    writ serve -- COMMAND                      run writ in front of one stdio MCP server
    writ token --subject me --actor my-agent   print a bearer token for your agent
    writ call TOOL '{"name": "value"}'         try a call from the shell

  If you operate writ for others
    writ config check                          check writ.yaml
    writ serve                                 run the server with writ.yaml
    writ doctor                                check the server's health`

// groupCommands assigns each top-level command to a heading in the root's help. Cobra lists any other command last.
func groupCommands(root *cobra.Command) {
	for _, heading := range [][2]string{
		{"Set up and run:", "demo import connect serve stop login config policy"},
		{"Review and approve calls:", "approvals approve deny withdraw standing inbox resolve console passkeys"},
		{"Make and manage calls:", "call run op cancel release repeat compensate"},
		{"Control access:", "token delegate grants revoke enable tools pause resume"},
		{"Monitor and audit:", "activity status doctor audit legal-hold"},
		{"Maintain the server:", "reload backup restore archive erase keys cluster"},
	} {
		root.AddGroup(&cobra.Group{ID: heading[0], Title: heading[0]})
		for _, cmd := range root.Commands() {
			if slices.Contains(strings.Fields(heading[1]), cmd.Name()) {
				cmd.GroupID = heading[0]
			}
		}
	}
}
