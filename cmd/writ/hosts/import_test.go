package hosts

import (
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"writ/simulation/testutil"
)

const vsCodeConfig = `{
	// Servers for this project.
	"inputs": [{"type": "promptString", "id": "pat", "password": true}],
	"servers": {
		"files": {
			"type": "stdio",
			"command": "npx", // the runner
			"args": [
				// pinned on purpose
				"-y",
				"server-filesystem@2026.8.31", "${workspaceFolder}",
			],
			"env": {"PORT": 8080, "KEY": "${input:pat}", "GONE": null},
			"envFile": "${workspaceFolder}/.env",
		},
		"io.github.acme/remote": {
			"type": "http",
			"url": "https://mcp.example.com/mcp",
			"headers": {"Authorization": "Bearer ${input:pat}"}
		},
		"boxed": {"command": "srv", "sandboxEnabled": true},
		"old": {"type": "sse", "url": "https://mcp.example.com/sse"},
	},
}
// the end`

const claudeCodeConfig = `{
  "numStartups": 9007199254740993,
  "mcpServers": {"memory": {"type": "stdio", "command": "mcp-memory", "args": [], "env": {}}},
  "projects": {
    "/srv/a": {"allowedTools": [], "mcpServers": {"db": {"command": "db", "args": ["--", "${DSN:-a}"]}}},
    "/srv/b": {"mcpServers": {"db": {"command": "C:\\bin\\db.exe"}, "mine": {"command": "writ", "args": ["connect", "shop"]}}}
  }
}
`

var hostConfigsByName = map[string]string{
	"VS Code":            vsCodeConfig,
	"VS Code on Windows": "\uFEFF" + strings.ReplaceAll(vsCodeConfig, "\n", "\r\n"),
	"VS Code settings":   `{"editor.tabSize": 2, "mcp": {"servers": {"a": {"command": "a", "args": null}}}}`,
	"Claude Code":        claudeCodeConfig,
	"Cursor":             `{"mcpServers":{"My Tools":{"url":"${env:URL}"},"b":{"command":"b","args":["x"]}}}`,
}

func writeHostFile(t *testing.T, text string) (string, Installation) {
	file := filepath.Join(t.TempDir(), "mcp.json")
	testutil.Must(0, os.WriteFile(file, []byte(text), 0o640))
	return file, Installation{Program: "/opt/writ-1.0", DataDir: t.TempDir()}
}

func readServers(file string) map[string]any {
	serversByName := map[string]any{}
	for _, e := range testutil.Must(parseDocument(testutil.Must(os.ReadFile(file)))).listEntries() {
		serversByName[e.project+e.name] = []any{e.toUpstream(), e.getString("type")}
	}
	return serversByName
}

func TestImportIsIdempotentAndReversible(t *testing.T) {
	for name, text := range hostConfigsByName {
		t.Run(name, func(t *testing.T) {
			file, installation := writeHostFile(t, text)
			original := readServers(file)
			testutil.Must(testutil.Must(PlanImport(file, installation)).Apply())
			if reflect.DeepEqual(readServers(file), original) || !testutil.Must(PlanImport(file, installation)).IsEmpty() {
				t.Fatalf("import was a no-op or was not idempotent; file: %s", testutil.Must(os.ReadFile(file)))
			}
			testutil.Must(testutil.Must(PlanUndo(file, installation)).Apply())
			if got := string(testutil.Must(os.ReadFile(file))); got != text || !testutil.Must(PlanUndo(file, installation)).IsEmpty() {
				t.Fatalf("file after undo = %s, want %s", got, text)
			}

			// After the executable has moved and the file has been edited, no backup matches, so the undo must rewrite the
			// entries.
			testutil.Must(testutil.Must(PlanImport(file, installation)).Apply())
			installation.Program = "/usr/bin/writ"
			testutil.Must(testutil.Must(PlanImport(file, installation)).Apply())
			edited := string(testutil.Must(os.ReadFile(file))) + "\n// edited"
			testutil.Must(0, os.WriteFile(file, []byte(edited), 0o640))
			testutil.Must(testutil.Must(PlanUndo(file, installation)).Apply())
			if got := string(testutil.Must(os.ReadFile(file))); strings.Contains(edited, "/opt/") || !reflect.DeepEqual(readServers(file), original) || !strings.HasSuffix(got, "// edited") {
				t.Fatalf("undo after an edit did not restore the servers and keep the edit; file: %s", got)
			}
		})
	}
}

func TestImportPreservesCommentsAndVariables(t *testing.T) {
	file, installation := writeHostFile(t, vsCodeConfig)
	edit := testutil.Must(PlanImport(file, Installation{Program: installation.Program, DataDir: "/data"}))
	for _, want := range []string{
		`"command": "/opt/writ-1.0", // the runner`,
		"\t\t\t\t\"connect\", \"files\", \"--data\", \"/data\", \"--env\", \"GONE,KEY,PORT\", \"--\", \"npx\",\n\t\t\t\t// pinned on purpose\n",
		`"envFile": "${workspaceFolder}/.env",`,
		`"args": ["connect", "io-github-acme-remote", "--data", "/data"],`,
		`"WRIT_UPSTREAM_HEADER_1": "Authorization: Bearer ${input:pat}"`,
	} {
		if !strings.Contains(string(edit.newContent), want) {
			t.Errorf("imported file = %s, want it to contain %s", edit.newContent, want)
		}
	}
	var unguarded []string
	for _, c := range edit.Changes {
		if c.Unguarded {
			unguarded = append(unguarded, c.Name)
		}
	}
	if !slices.Equal(unguarded, []string{"boxed"}) {
		t.Errorf("unguarded servers = %v, want [boxed]", unguarded)
	}
}

func TestApplyPreservesSymlinkAndMode(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no Unix permission bits")
	}
	file, installation := writeHostFile(t, claudeCodeConfig)
	link := filepath.Join(t.TempDir(), ".claude.json")
	testutil.Must(0, os.Symlink(file, link))
	backup := testutil.Must(testutil.Must(PlanImport(link, installation)).Apply())
	if testutil.Must(os.Readlink(link)) != file || testutil.Must(os.Stat(file)).Mode() != 0o640 || testutil.Must(os.Stat(backup)).Mode() != 0o600 || string(testutil.Must(os.ReadFile(backup))) != claudeCodeConfig {
		t.Error("want the symbolic link intact, file mode 0640, and a backup of the original with mode 0600")
	}
}

func TestApplyRejectsConcurrentModification(t *testing.T) {
	file, installation := writeHostFile(t, claudeCodeConfig)
	edit := testutil.Must(PlanImport(file, installation))
	testutil.Must(0, os.WriteFile(file, []byte(claudeCodeConfig+"\n"), 0o600))
	if _, err := edit.Apply(); err == nil || string(testutil.Must(os.ReadFile(file))) != claudeCodeConfig+"\n" {
		t.Errorf("Apply() = %v, want an error and the concurrent change intact", err)
	}
}

// FuzzImport checks that a rewritten file parses again, that every entry that was not skipped is imported, and that unwrap reverts
// wrap.
func FuzzImport(f *testing.F) {
	for _, text := range hostConfigsByName {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		doc, err := parseDocument(text)
		if err != nil {
			return
		}
		installation := Installation{Program: "/usr/bin/writ", DataDir: "/data"}
		var changes []Change
		for _, e := range doc.listEntries() {
			changes = append(changes, e.wrapCommand(installation))
		}
		for i, e := range testutil.Must(parseDocument(testutil.Must(doc.encode()))).listEntries() {
			if e.isImported() {
				if name, unwrapped := e.getCommandLine()[2], e.unwrapCommand().Server; changes[i].SkipReason == "" && (unwrapped.URL != changes[i].Server.URL || !slices.Equal(unwrapped.Command, changes[i].Server.Command)) {
					t.Fatalf("%s: want %+v after unwrap, got %+v", name, changes[i].Server, unwrapped)
				}
			} else if changes[i].SkipReason == "" {
				t.Fatalf("entry %s was neither skipped nor imported in %s", e.name, testutil.Must(doc.encode()))
			}
		}
	})
}
