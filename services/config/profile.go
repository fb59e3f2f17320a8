package config

import (
	"slices"
	"strings"
)

// Profile is the maintained settings of one widely used MCP server. Its tool lists are patterns that need not match a tool, so one
// profile serves every version of the server.
type Profile struct {
	Name string
	// Summary tells a user what the profile changes.
	Summary string
	// AddressMarkers identify the server: its command line or URL contains one of them.
	AddressMarkers []string
	// Reads are the tools that are reads even without readOnlyHint.
	Reads []string
	// WritingArgument, if set, is an argument with which a read writes a file. Such a call needs approval by default.
	WritingArgument string
	// IsUntrusted is true if third parties write the server's results.
	IsUntrusted bool
	// SensitiveTools are left out of an approval for the whole server, and of suggested rules.
	SensitiveTools []string
	// TargetArguments name the members of the arguments that identify what a call acts on.
	TargetArguments []string
}

// Profiles lists the profiles. Their names are the enum of UpstreamPolicy.Profile.
var Profiles = []Profile{
	{
		Name: "filesystem", Summary: "reading, listing and searching files need no approval",
		AddressMarkers: []string{"server-filesystem", "mcp/filesystem"},
		Reads: []string{
			"read_file", "read_text_file", "read_media_file", "read_multiple_files", "list_directory", "list_directory_with_sizes",
			"directory_tree", "search_files", "get_file_info", "list_allowed_directories",
		},
		TargetArguments: []string{"path", "paths", "source", "destination", "pattern"},
	},
	{
		Name: "git", Summary: "status, log and the working tree's diffs need no approval, and pushing, cloning and discarding changes always ask",
		AddressMarkers: []string{"mcp-server-git", "mcp_server_git", "mcp/git", "git-mcp-server"},
		// git_diff and git_show pass an argument to git, so they are reads only if the server declares it.
		Reads:           []string{"git_status", "git_diff_staged", "git_diff_unstaged", "git_log"},
		SensitiveTools:  []string{"git_push", "git_remote", "git_clone", "git_worktree", "git_clean", "git_reset", "git_restore"},
		TargetArguments: []string{"repo_path", "path", "files", "paths", "branch", "branch_name", "source_branch", "revision", "ref", "target"},
	},
	{
		Name: "github", Summary: "reading and searching need no approval, results are untrusted, and merges, pushes, deletions and workflow runs always ask",
		AddressMarkers: []string{"github-mcp-server", "server-github", "api.githubcopilot.com"},
		Reads:          []string{"get_*", "list_*", "search_*", "issue_read", "pull_request_read"}, IsUntrusted: true,
		SensitiveTools: []string{
			"merge_pull_request", "enable_pull_request_auto_merge", "update_pull_request_branch", "push_files", "create_or_update_file",
			"delete_file", "delete_repository", "create_repository_ruleset", "actions_run_trigger", "create_automation", "update_automation", "run_automation", "delete_automation",
		},
		TargetArguments: []string{"owner", "repo", "issue_number", "pullNumber", "pull_number", "branch", "query", "q"},
	},
	{
		Name: "memory", Summary: "reading and searching the graph need no approval",
		AddressMarkers:  []string{"server-memory", "mcp/memory"},
		Reads:           []string{"read_graph", "search_nodes", "open_nodes"},
		TargetArguments: []string{"name", "names", "entityName", "entityNames", "from", "to", "query"},
	},
	{
		Name: "playwright", Summary: "waiting and verifying need no approval, pages are untrusted, and scripts and uploads always ask",
		AddressMarkers: []string{"@playwright/mcp", "playwright-mcp", "mcp/playwright", "playwright/mcp"},
		Reads:          []string{"browser_snapshot", "browser_wait_for", "browser_verify_*"}, WritingArgument: "filename", IsUntrusted: true,
		SensitiveTools:  []string{"browser_run_code*", "browser_evaluate", "browser_file_upload", "browser_drop"},
		TargetArguments: []string{"url", "element", "target", "filename"},
	},
	{
		Name: "chrome-devtools", Summary: "listing pages and messages needs no approval, pages are untrusted, and scripts and uploads always ask",
		AddressMarkers: []string{"chrome-devtools-mcp"},
		// take_snapshot and take_screenshot are effects, because their filePath argument overwrites a file.
		Reads: []string{"list_pages", "list_console_messages", "list_network_requests", "wait_for"}, IsUntrusted: true,
		// The argument initScript of navigate_page is a script, and so is each expression of set_logpoints.
		SensitiveTools:  []string{"evaluate", "evaluate_script", "navigate_page", "set_logpoints", "upload_file", "install_extension", "install_pwa"},
		TargetArguments: []string{"url", "uid", "filePath", "filePaths"},
	},
}

// FindProfile returns the profile called name, or the zero Profile.
func FindProfile(name string) Profile {
	return findProfileFunc(func(p Profile) bool { return p.Name == name })
}

// DetectProfile returns the profile of the server that u runs or connects to, or the zero Profile.
func DetectProfile(u Upstream) Profile {
	return findProfileFunc(func(p Profile) bool {
		return slices.ContainsFunc(append([]string{u.URL}, u.Command...), p.matchesAddress)
	})
}

func findProfileFunc(matches func(Profile) bool) Profile {
	if i := slices.IndexFunc(Profiles, matches); i >= 0 {
		return Profiles[i]
	}
	return Profile{}
}

// matchesAddress reports whether word contains a marker that is not the start of a longer name, as mcp/git is in mcp/gitlab.
func (p Profile) matchesAddress(word string) bool {
	return slices.ContainsFunc(p.AddressMarkers, func(marker string) bool {
		_, rest, isFound := strings.Cut(word, marker)
		return isFound && (rest == "" || strings.ContainsAny(rest[:1], "@:/="))
	})
}

// applyProfile copies the decisive settings of u's profile into u. The log then holds them, so a replay does not depend on the
// profiles of the version that runs it.
func (u *UpstreamPolicy) applyProfile() {
	profile := FindProfile(u.Profile)
	u.ProfileReads, u.ProfileWritingArgument, u.Untrusted = profile.Reads, profile.WritingArgument, u.Untrusted || profile.IsUntrusted
}
