package hosts

import (
	"cmp"
	"os"
	"path/filepath"
	"runtime"
	"slices"
)

// ConfigFile is a file in which an agent host may list MCP servers.
type ConfigFile struct{ Host, Path string }

// projectFiles have paths relative to a project's directory.
var projectFiles = []ConfigFile{
	{"Claude Code", ".mcp.json"},
	{"Codex", ".codex/config.toml"},
	{"Cursor", ".cursor/mcp.json"},
	{"Gemini CLI", ".gemini/settings.json"},
	{"OpenCode", "opencode.json"},
	{"OpenCode", "opencode.jsonc"},
	{"OpenCode", ".opencode/opencode.json"},
	{"OpenCode", ".opencode/opencode.jsonc"},
	{"VS Code", ".vscode/mcp.json"},
	{"Zed", ".zed/settings.json"},
}

// listUserFiles returns the locations of the hosts' per-user files. configDir is the result of os.UserConfigDir.
func listUserFiles(home, configDir string) []ConfigFile {
	xdgConfigDir := cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config")) // OpenCode uses it on every system.
	zedDir := filepath.Join(xdgConfigDir, "zed")
	if runtime.GOOS == "windows" {
		zedDir = filepath.Join(configDir, "Zed")
	}
	return []ConfigFile{
		{"Claude Code", filepath.Join(cmp.Or(os.Getenv("CLAUDE_CONFIG_DIR"), home), ".claude.json")},
		{"Claude Desktop", filepath.Join(configDir, "Claude", "claude_desktop_config.json")},
		{"Codex", filepath.Join(cmp.Or(os.Getenv("CODEX_HOME"), filepath.Join(home, ".codex")), "config.toml")},
		{"Cursor", filepath.Join(home, ".cursor", "mcp.json")},
		{"Gemini CLI", filepath.Join(cmp.Or(os.Getenv("GEMINI_CLI_HOME"), home), ".gemini", "settings.json")},
		{"OpenCode", filepath.Join(xdgConfigDir, "opencode", "config.json")},
		{"OpenCode", filepath.Join(xdgConfigDir, "opencode", "opencode.json")},
		{"OpenCode", filepath.Join(xdgConfigDir, "opencode", "opencode.jsonc")},
		{"VS Code", filepath.Join(configDir, "Code", "User", "mcp.json")},
		{"VS Code", filepath.Join(configDir, "Code", "User", "settings.json")},
		{"Windsurf", filepath.Join(home, ".codeium", "windsurf", "mcp_config.json")},
		{"Zed", filepath.Join(zedDir, "settings.json")},
	}
}

// listProjectDirs returns workingDir and, if it is in a Git repository, its ancestors up to the repository's root.
func listProjectDirs(workingDir string) []string {
	var dirs []string
	for dir := workingDir; !slices.Contains(dirs, dir); dir = filepath.Dir(dir) {
		dirs = append(dirs, dir)
		if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil {
			return dirs
		}
	}
	return dirs[:1]
}

// FindConfigFiles returns the existing host configuration files of the current user and project, followed by those in extraPaths.
// Each file is returned once.
func FindConfigFiles(extraPaths ...string) (found []ConfigFile, err error) {
	home, err := os.UserHomeDir()
	if err != nil {
		return nil, err
	}
	configDir, err := os.UserConfigDir()
	if err != nil {
		return nil, err
	}
	workingDir, err := os.Getwd()
	if err != nil {
		return nil, err
	}
	candidates := listUserFiles(home, configDir)
	for _, dir := range listProjectDirs(workingDir) {
		for _, file := range projectFiles {
			candidates = append(candidates, ConfigFile{file.Host, filepath.Join(dir, file.Path)})
		}
	}
	for _, path := range extraPaths {
		candidates = append(candidates, ConfigFile{Path: path})
	}
	isFound := map[string]bool{}
	for _, file := range candidates {
		if resolved, err := filepath.EvalSymlinks(file.Path); err == nil && !isFound[resolved] {
			isFound[resolved], found = true, append(found, file)
		}
	}
	return found, nil
}
