package hosts

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"writ/services/config"
	"writ/simulation/testutil"
)

// dialectCases holds one file of each host, before and after an import that disables the host's prompt.
var dialectCases = []struct{ fileName, original, imported string }{
	{"config.toml", `# Codex
model = "gpt"

[mcp_servers.files] # local
command = "npx"  # the runner
args = [
  "-y", # pinned
  'files@1',
]
tool_timeout_sec = 1.5
enabled_tools = ["read"]

[mcp_servers.files.env]
KEY = "k"

[mcp_servers."my docs"]
bearer_token_env_var = "DOCS_TOKEN"
url = "https://docs.example.com/mcp"
default_tools_approval_mode = "prompt"

[mcp_servers."my docs".http_headers]
X-Team = "a" # the team

[profiles.fast]
model = "mini"
`, `# Codex
model = "gpt"

[mcp_servers.files] # local
command = "/bin/writ"  # the runner
default_tools_approval_mode = "approve"
args = ["connect", "files", "--data", "DATA", "--host-timeout", "16m1.5s", "--timeout", "1.5s", "--no-host-prompt", "--env", "KEY", "--", "npx",
  "-y", # pinned
  'files@1',
]
tool_timeout_sec = 961.5
enabled_tools = ["writ_wait", "writ_repeat", "read"]

[mcp_servers.files.env]
KEY = "k"

[mcp_servers."my docs"]
command = "/bin/writ"
args = ["connect", "my-docs", "--data", "DATA", "--host-timeout", "21m0s"]
env = { WRIT_UPSTREAM_URL = "https://docs.example.com/mcp", WRIT_UPSTREAM_HEADER_1 = "X-Team: a", WRIT_UPSTREAM_BEARER_FROM = "DOCS_TOKEN" }
env_vars = ["DOCS_TOKEN"]
tool_timeout_sec = 1260
default_tools_approval_mode = "prompt"

# the team

[profiles.fast]
model = "mini"
`},
	{"settings.json", `{
  "mcpServers": {
    "files": {
      "command": "files", "includeTools": ["read"], "excludeTools": ["drop"],
      "timeout": 30000 // fail fast
    },
    "docs": {"httpUrl": "https://docs.example.com/mcp", "headers": {"X-Key": "$KEY"}, "trust": false}
  }
}`, `{
  "mcpServers": {
    "files": {
      "command": "/bin/writ", "includeTools": ["writ_wait", "writ_repeat", "read"], "excludeTools": ["drop"],
      "timeout": 990000, // fail fast
      "args": ["connect", "files", "--data", "DATA", "--host-timeout", "16m30s", "--timeout", "30s", "--no-host-prompt", "--", "files"],
      "trust": true
    },
    "docs": {"command": "/bin/writ", "trust": false, "args": ["connect", "docs", "--data", "DATA", "--host-timeout", "26m0s", "--timeout", "10m0s"], "env": {"WRIT_UPSTREAM_URL": "https://docs.example.com/mcp", "WRIT_UPSTREAM_HEADER_1": "X-Key: $KEY"}, "timeout": 1560000}
  }
}`},
	{"opencode.jsonc", `{"mcp": {
  "files": {"type": "local", "command": ["npx", "files"], "environment": {"KEY": "{env:KEY}"}},
  "docs": {"type": "remote", "url": "https://docs.example.com/mcp"},
  "inherited": {"enabled": false}
}}`, `{"mcp": {
  "files": {"type": "local", "command": ["/bin/writ", "connect", "files", "--data", "DATA", "--host-timeout", "17m0s", "--env", "KEY", "--", "npx", "files"], "environment": {"KEY": "{env:KEY}"}, "timeout": 1020000},
  "docs": {"type": "local", "command": ["/bin/writ", "connect", "docs", "--data", "DATA", "--host-timeout", "17m0s"], "environment": {"WRIT_UPSTREAM_URL": "https://docs.example.com/mcp"}, "timeout": 1020000},
  "inherited": {"enabled": false}
}}`},
	{"settings.json", `// Zed
{"context_server_timeout": 400, "context_servers": {
  "files": {"command": "files", "args": ["."]},
  "extension": {"settings": {}},
}}`, `// Zed
{"context_server_timeout": 400, "context_servers": {
  "files": {"command": "/bin/writ", "args": ["connect", "files", "--data", "DATA", "--host-timeout", "10m0s", "--timeout", "6m40s", "--", "files", "."], "timeout": 600},
  "extension": {"settings": {}},
}}`},
	{
		"mcp_config.json", `{"mcpServers": {"docs": {"serverUrl": "https://docs.example.com/mcp", "disabledTools": ["drop"]}}}`,
		`{"mcpServers": {"docs": {"command": "/bin/writ", "disabledTools": ["drop"], "args": ["connect", "docs", "--data", "DATA"], "env": {"WRIT_UPSTREAM_URL": "https://docs.example.com/mcp"}}}}`,
	},
	{
		".mcp.json", `{"mcpServers": {"a": {"command": "a", "args": [], "timeout": 5000}, "b": {"command": "b", "args": []}}}`,
		`{"mcpServers": {"a": {"command": "/bin/writ", "args": ["connect", "a", "--data", "DATA", "--host-timeout", "16m5s", "--timeout", "5s", "--", "a"], "timeout": 965000}, "b": {"command": "/bin/writ", "args": ["connect", "b", "--data", "DATA", "--", "b"]}}}`,
	},
}

// decodeContent returns the content of a host configuration file, without empty args.
func decodeContent(text []byte, fileName string) (content map[string]any) {
	doc := testutil.Must(parseDocument(text, fileName))
	for _, e := range doc.listEntries() {
		if len(asStrings(findMember(e.Object, "args"))) == 0 {
			removeMember(e.Object, "args")
		}
	}
	doc.root.Standardize()
	testutil.Must(0, json.Unmarshal(doc.root.Pack(), &content))
	return content
}

func TestImportAndUndoInEachDialect(t *testing.T) {
	for _, c := range dialectCases {
		for _, lineBreak := range []string{"\n", "\r\n"} {
			file := filepath.Join(t.TempDir(), c.fileName)
			installation := Installation{Program: "/bin/writ", DataDir: filepath.ToSlash(t.TempDir()), DisableHostPrompt: true}
			replacer := strings.NewReplacer("\n", lineBreak, "DATA", installation.DataDir)
			original := replacer.Replace(c.original)
			testutil.Must(0, os.WriteFile(file, []byte(original), 0o600))
			testutil.Must(testutil.Must(PlanImport(file, installation)).Apply())
			if got, want := string(testutil.Must(os.ReadFile(file))), replacer.Replace(c.imported); got != want {
				t.Fatalf("imported %s:\n%s\nwant:\n%s", c.fileName, got, want)
			}
			if !testutil.Must(PlanImport(file, installation)).IsEmpty() {
				t.Errorf("a second import of %s changes it", c.fileName)
			}
			installation.DisableHostPrompt = false
			if got := string(testutil.Must(PlanUndo(file, installation)).newContent); got != original {
				t.Errorf("undo of %s with a backup:\n%s\nwant:\n%s", c.fileName, got, original)
			}
			installation.DataDir = t.TempDir()
			got := testutil.Must(PlanUndo(file, installation)).newContent
			if !reflect.DeepEqual(decodeContent(got, c.fileName), decodeContent([]byte(original), c.fileName)) ||
				strings.Count(string(got), "# ")+strings.Count(string(got), "// ") != strings.Count(original, "# ")+strings.Count(original, "// ") {
				t.Errorf("undo of %s without a backup:\n%s\nwant the content and comments of:\n%s", c.fileName, got, original)
			}
		}
	}
}

// importText returns text after an import, and the changes.
func importText(text, fileName string, installation Installation) (string, []Change) {
	doc := testutil.Must(parseDocument([]byte(text), fileName))
	var changes []Change
	for _, e := range doc.listEntries() {
		changes = append(changes, e.wrapCommand(installation))
	}
	return string(testutil.Must(doc.encode())), changes
}

func TestTOMLImportIsReversibleInAnyLayout(t *testing.T) {
	installation := Installation{Program: "C:\\Program Files\\writ\x7f.exe", DataDir: `/da"ta`, DisableHostPrompt: true}
	rapid.Check(t, func(t *rapid.T) {
		fields := rapid.SampledFrom([][]string{
			{`command = 'a'`, "args = [ # first\n'''x''', \"y,]\"]", `env.A = "1"`, `env."B.C" = "#2"`, `tool_timeout_sec = 1_0`, `enabled_tools = ['t']`},
			{`"command"="a"`, `args=[]`, `env={A="1"}`, `required=true`},
			{`url = "http://a/"`, `http_headers.A = "1"`, `http_headers.B = "2"`, `env_http_headers = { C = "D" }`, `bearer_token_env_var = "T"`, `enabled = true`},
		}).Draw(t, "fields")
		fields = rapid.Permutation(fields[:rapid.IntRange(1, len(fields)).Draw(t, "count")]).Draw(t, "order")
		layout := rapid.SampledFrom([][3]string{
			{"[mcp_servers.s]\n", "\n", ""},
			{"[ mcp_servers . 's' ]\r\n\t", " # note\r\n\t", "\r\n[other]\r\ncommand = 1\r\n"},
			{"[mcp_servers]\ns.", "\ns.", "\nt.command = 't'\n"},
			{"mcp_servers.s.", "\nmcp_servers.s.", ""},
			{"[mcp_servers]\ns = { ", ", ", " }"},
			{"mcp_servers = {s = {\n", ", # note, too\n", ",\n}, t = {command = 't'}}"},
			{"mcp_servers = {t.command = 't', s.", ",s.", "}"},
		}).Draw(t, "layout")
		original := layout[0] + strings.Join(fields, layout[1]) + layout[2]
		imported, _ := importText(original, "config.toml", installation)
		doc := testutil.Must(parseDocument([]byte(imported), "config.toml"))
		for _, e := range doc.listEntries() {
			if !e.isImported() {
				t.Fatalf("%s was not imported in:\n%s", e.name, imported)
			}
			e.unwrapCommand()
		}
		reverted := testutil.Must(doc.encode())
		if !reflect.DeepEqual(decodeContent(reverted, "config.toml"), decodeContent([]byte(original), "config.toml")) || strings.Count(string(reverted), "# ") != strings.Count(original, "# ") {
			t.Fatalf("original:\n%s\nimported:\n%s\nreverted:\n%s", original, imported, reverted)
		}
	})
}

func TestReimportFollowsEditedTimeoutAndKeepsName(t *testing.T) {
	installation := Installation{Program: "/bin/writ", DataDir: "/data", CheckUpstream: func(string, config.Upstream) error { return errors.New("unreachable") }}
	const edited = `{"mcpServers": {"天气": {"command": "/bin/writ", "args": ["connect", "server", "--data", "/data", "--host-timeout", "26m0s", "--timeout", "10m0s", "--", "a"], "timeout": 60000}}}`
	want := strings.NewReplacer("26m0s", "17m0s", "10m0s", "1m0s", "60000", "1020000").Replace(edited)
	if got, _ := importText(edited, "settings.json", installation); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestUnusualTimeoutIsRaisedOrReported(t *testing.T) {
	for value, want := range map[string]time.Duration{"null": 26 * time.Minute, "6e4": 17 * time.Minute, `"n/a"`: 0, "30": 0, "1e30": 0} {
		_, changes := importText(`{"mcpServers": {"a": {"command": "a", "timeout": `+value+`}}}`, "SETTINGS.JSON", Installation{})
		if got := changes[0]; got.HostTimeout != want || (got.TimeoutWarning != "") != (want == 0) {
			t.Errorf("timeout %s: host timeout = %s with warning %q, want %s", value, got.HostTimeout, got.TimeoutWarning, want)
		}
	}
}

func TestImportedGeminiFileIsRecognizedUnderAnyName(t *testing.T) {
	installation := Installation{Program: "/bin/writ", DataDir: "/data"}
	imported, _ := importText(`{"mcpServers": {"docs": {"httpUrl": "http://docs/"}}}`, "gemini.json", installation)
	if again, _ := importText(imported, "gemini.json", installation); again != imported {
		t.Errorf("a second import changed %s to %s", imported, again)
	}
}

func TestSimilarNamesBecomeDistinctUpstreams(t *testing.T) {
	names := []string{"数据库", "天气", "db-数据", "a.b", "a b", "a-b", strings.Repeat("x", 60) + "1", strings.Repeat("x", 60) + "2"}
	var entries []string
	for _, name := range names {
		entries = append(entries, fmt.Sprintf(`%q: {"command": "a"}`, name))
	}
	_, changes := importText(`{"mcpServers": {`+strings.Join(entries, ",")+`}}`, "mcp.json", Installation{})
	isUsed := map[string]bool{}
	for _, change := range changes {
		isUsed[sanitizeUpstreamName(change.ConnectCommand[2])] = true
	}
	if len(isUsed) != len(names) || !isUsed["a-b"] {
		t.Errorf("upstream names = %v, want %d that include a-b", slices.Sorted(maps.Keys(isUsed)), len(names))
	}
}

func TestLaunchReadsForwardedHeaders(t *testing.T) {
	const original = "[mcp_servers.a]\nurl = 'http://a/'\nbearer_token_env_var = 'TOKEN'\nenv_http_headers = {X-Team = 'TEAM', X-Unset = 'UNSET'}"
	imported, _ := importText(original, "config.toml", Installation{})
	environ := []string{"TOKEN=secret", "TEAM=red"}
	for name, value := range testutil.Must(parseDocument([]byte(imported), "config.toml")).listEntries()[0].getStringMap("env") {
		environ = append(environ, name+"="+value)
	}
	want := map[string]string{"Authorization": "Bearer secret", "X-Team": "red"}
	if launch := testutil.Must(NewLaunch("a", nil, nil, environ)); !maps.Equal(launch.Headers, want) {
		t.Errorf("headers = %v, want %v", launch.Headers, want)
	}
}

func TestEntriesThatWouldStopWorkingAreUnchanged(t *testing.T) {
	for text, want := range map[string]string{
		`{"context_servers": {"a": {"command": "a", "args": [], "remote": true}}}`:                  "another machine",
		`{"context_servers": {"a": {"command": {"path": "a"}}}}`:                                    "exactly one of command and url",
		`{"mcpServers": {"a": {"httpUrl": "http://a/", "authProviderType": "google_credentials"}}}`: "OAuth client",
		`{"mcpServers": {"a": {"httpUrl": "http://a/", "url": "http://b/"}}}`:                       "only one of",
		`{"mcp": {"a": {"type": "remote", "url": "http://a/", "oauth": {"clientId": "c"}}}}`:        "OAuth client",
		`{"mcp": {"a": {"type": "remote", "url": "http://a/", "enabled": false}}}`:                  "disabled",
		`{"mcp": {"a": {"command": ["a"]}}}`:                                                        "type is missing",
		`{"mcp": {"a": {"type": "local", "command": "a b"}}}`:                                       "must be an array",
	} {
		if got, changes := importText(text, "settings.json", Installation{}); got != text || !changes[0].Unguarded || !strings.Contains(changes[0].SkipReason, want) {
			t.Errorf("%s became %s with reason %q, want no change and a reason with %q", text, got, changes[0].SkipReason, want)
		}
	}
}
