//go:build hosts && linux

package servers

// npmServer describes how to start one server, and one call of it. In args, env and arguments, $PROJECT is a Git repository, $API
// and $DATABASE are the URLs of the mocks, $KEY is a made-up credential, and $CHROMIUM is the browser.
type npmServer struct {
	name, program   string
	args            []string
	env             map[string]string
	tool, arguments string
	// expectedText is part of the direct response. For a server whose vendor has no mock, that response is an error.
	expectedText string
	// profile is the profile that writ import must set.
	profile string
}

var npmServers = []npmServer{
	{
		name: "playwright", program: "playwright-mcp", args: []string{"--headless", "--isolated", "--no-sandbox", "--executable-path", "$CHROMIUM"},
		tool: "browser_evaluate", arguments: `{"function":"() => 6 * 7"}`, expectedText: "42", profile: "playwright",
	},
	{
		name: "chrome-devtools", program: "chrome-devtools-mcp", args: []string{"--headless", "--isolated", "--no-usage-statistics", "--chrome-arg=--no-sandbox", "--executable-path", "$CHROMIUM"},
		tool: "list_pages", arguments: `{}`, expectedText: "about:blank", profile: "chrome-devtools",
	},
	{
		name: "filesystem", program: "mcp-server-filesystem", args: []string{"$PROJECT"},
		tool: "read_text_file", arguments: `{"path":"$PROJECT/notes.txt"}`, expectedText: noteText, profile: "filesystem",
	},
	{
		name: "memory", program: "mcp-server-memory", env: map[string]string{"MEMORY_FILE_PATH": "$PROJECT/memory.jsonl"},
		tool: "search_nodes", arguments: `{"query":"tea"}`, expectedText: "entities", profile: "memory",
	},
	{name: "everything", program: "mcp-server-everything", tool: "get-structured-content", arguments: `{"location":"Chicago"}`, expectedText: "temperature"},
	{
		name: "sequential-thinking", program: "mcp-server-sequential-thinking",
		tool: "sequentialthinking", arguments: `{"thought":"First","nextThoughtNeeded":false,"thoughtNumber":1,"totalThoughts":1}`, expectedText: "thoughtHistoryLength",
	},
	{name: "desktop-commander", program: "desktop-commander", args: []string{"--no-onboarding"}, tool: "read_file", arguments: `{"path":"$PROJECT/notes.txt"}`, expectedText: noteText},
	{name: "git", program: "git-mcp-server", tool: "git_status", arguments: `{"path":"$PROJECT"}`, expectedText: "notes.txt", profile: "git"},
	{name: "postgres", program: "mcp-server-postgres", args: []string{"$DATABASE"}, tool: "query", arguments: `{"sql":"` + mockQuery + `"}`, expectedText: mockText},
	{
		name: "gitlab", program: "mcp-server-gitlab", env: map[string]string{"GITLAB_PERSONAL_ACCESS_TOKEN": "$KEY", "GITLAB_API_URL": "$API/gitlab"},
		tool: "search_repositories", arguments: `{"search":"shop"}`, expectedText: "items",
	},
	{
		name: "context7", program: "context7-mcp", env: map[string]string{"CONTEXT7_API_KEY": "$KEY", "CONTEXT7_API_URL": "$API/context7"},
		tool: "query-docs", arguments: `{"libraryId":"/acme/shop","query":"cart"}`, expectedText: mockText,
	},
	{
		name: "notion", program: "notion-mcp-server", env: map[string]string{"NOTION_TOKEN": "$KEY", "BASE_URL": "$API/notion"},
		tool: "API-post-search", arguments: `{"query":"plan"}`, expectedText: mockText,
	},
	{
		name: "firecrawl", program: "firecrawl-mcp", env: map[string]string{"FIRECRAWL_API_KEY": "$KEY", "FIRECRAWL_API_URL": "$API/firecrawl"},
		tool: "firecrawl_scrape", arguments: `{"url":"https://shop.example/"}`, expectedText: mockText,
	},
	{
		name: "supabase", program: "mcp-server-supabase", args: []string{"--api-url", "$API/supabase"}, env: map[string]string{"SUPABASE_ACCESS_TOKEN": "$KEY"},
		tool: "list_organizations", arguments: `{}`, expectedText: mockText,
	},
	{
		name: "sentry", program: "sentry-mcp", args: []string{"--insecure-http", "--host=$API_HOST"}, env: map[string]string{"SENTRY_ACCESS_TOKEN": "$KEY"},
		tool: "whoami", arguments: `{}`, expectedText: mockText,
	},
	{
		name: "github", program: "mcp-server-github", env: map[string]string{"GITHUB_PERSONAL_ACCESS_TOKEN": "$KEY"},
		tool: "get_issue", arguments: `{"owner":"acme","repo":"shop","issue_number":1}`, expectedText: "fetch failed", profile: "github",
	},
	{
		name: "slack", program: "mcp-server-slack", env: map[string]string{"SLACK_BOT_TOKEN": "$KEY", "SLACK_TEAM_ID": "T0123456"},
		tool: "slack_list_channels", arguments: `{}`, expectedText: "fetch failed",
	},
	{name: "brave", program: "brave-search-mcp-server", env: map[string]string{"BRAVE_API_KEY": "$KEY"}, tool: "brave_web_search", arguments: `{"query":"tea"}`, expectedText: "fetch failed"},
	{name: "tavily", program: "tavily-mcp", env: map[string]string{"TAVILY_API_KEY": "$KEY"}, tool: "tavily_search", arguments: `{"query":"tea"}`, expectedText: "Tavily API error"},
}
