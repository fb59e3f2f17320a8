//go:build hosts && linux

package hosts

import (
	"fmt"
	"path/filepath"
	"runtime"

	"writ/simulation/testutil"
)

// agentHost describes how to configure and run one host.
type agentHost struct {
	name     string
	protocol modelProtocol
	// configPath is relative to the home directory. configFormat takes the tool server's program and its two arguments.
	configPath, configFormat string
	// buildCommand returns the command line and environment of one non-interactive run.
	buildCommand func(modelURL, prompt string) (argv, env []string)
}

func resolvePackagePath(elem ...string) string {
	return filepath.Join(append([]string{testutil.ResolvePath("simulation", "tests", "hosts", "node_modules")}, elem...)...)
}

// platform is the suffix of the npm packages that contain a host's executable. They are run directly, because the hosts' launchers
// are set up by install scripts.
var platform = "linux-" + map[string]string{"amd64": "x64", "arm64": "arm64"}[runtime.GOARCH]

var agentHosts = []agentHost{
	{
		name: "claude-code", protocol: messagesProtocol, configPath: ".claude.json",
		configFormat: `{"mcpServers": {"notes": {"type": "stdio", "command": %q, "args": [%q, %q]}}}`,
		buildCommand: func(modelURL, prompt string) (argv, env []string) {
			return []string{resolvePackagePath("@anthropic-ai", "claude-code-"+platform, "claude"), "-p", prompt, "--allowedTools", "mcp__notes"},
				[]string{
					"ANTHROPIC_BASE_URL=" + modelURL, "ANTHROPIC_API_KEY=unused", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1", "DISABLE_AUTOUPDATER=1",
					// These make the first model request wait for the server's tools, and include their definitions.
					"MCP_CONNECTION_NONBLOCKING=0", "MCP_TIMEOUT=300000", "MCP_CONNECT_TIMEOUT_MS=300000", "CLAUDE_CODE_MCP_STARTUP_WAIT_MS=300000", "ENABLE_TOOL_SEARCH=false",
				}
		},
	},
	{
		name: "codex", protocol: responsesProtocol, configPath: ".codex/config.toml",
		configFormat: `model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false

[mcp_servers.notes]
command = %q
args = [%q, %q]
required = true
startup_timeout_sec = 300
tool_timeout_sec = 60 # shorter than the approval's delay
`,
		buildCommand: func(modelURL, prompt string) (argv, env []string) {
			provider := fmt.Sprintf(`model_providers.scripted={name="scripted",base_url=%q,wire_api="responses"}`, modelURL)
			return []string{resolvePackagePath(".bin", "codex"), "exec", "--skip-git-repo-check", "-c", provider, prompt}, nil
		},
	},
	{
		name: "gemini-cli", protocol: geminiProtocol, configPath: ".gemini/settings.json",
		configFormat: `{
  "general": {"enableAutoUpdate": false}, "privacy": {"usageStatisticsEnabled": false}, "security": {"auth": {"selectedType": "gemini-api-key"}},
  "mcpServers": {"notes": {"command": %q, "args": [%q, %q], "timeout": 60000}}
}`,
		buildCommand: func(modelURL, prompt string) (argv, env []string) {
			return []string{resolvePackagePath(".bin", "gemini"), "-m", "gemini-2.5-flash", "-p", prompt},
				[]string{"GOOGLE_GEMINI_BASE_URL=" + modelURL, "GEMINI_API_KEY=unused", "GEMINI_CLI_TRUST_WORKSPACE=true", "GEMINI_CLI_NO_RELAUNCH=true"}
		},
	},
	{
		name: "opencode", protocol: chatCompletionsProtocol, configPath: ".config/opencode/opencode.json",
		configFormat: `{
  "$schema": "https://opencode.ai/config.json", "model": "scripted/scripted", "snapshot": false,
  "provider": {"scripted": {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": "{env:MODEL_URL}"}, "models": {"scripted": {}}}},
  "mcp": {"notes": {"type": "local", "command": [%q, %q, %q]}}
}`,
		buildCommand: func(modelURL, prompt string) (argv, env []string) {
			return []string{resolvePackagePath("opencode-"+platform, "bin", "opencode"), "run", "--title", "notes", prompt}, []string{
				"MODEL_URL=" + modelURL, "OPENCODE_DISABLE_AUTOUPDATE=1", "OPENCODE_DISABLE_MODELS_FETCH=1",
				"OPENCODE_DISABLE_DEFAULT_PLUGINS=1", "OPENCODE_DISABLE_LSP_DOWNLOAD=1", "npm_config_offline=true",
			}
		},
	},
}
