//go:build hosts && linux

package servers

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"writ/services/config"
	"writ/services/config/configfile"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

const (
	noteText = "Order more tea"
	// serverTimeout bounds two runs of a server, which starts slowly on a loaded machine.
	serverTimeout = 5 * time.Minute
)

type hostEntry struct {
	Command string            `json:"command"`
	Args    []string          `json:"args,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
}

type hostConfig struct {
	Servers map[string]hostEntry `json:"mcpServers"`
}

// transcript is one line of the output of call-server.mjs.
type transcript struct {
	Instructions string           `json:"instructions"`
	Tools        []map[string]any `json:"tools"`
	Result       map[string]any   `json:"result"`
	// Error is the message of a JSON-RPC error.
	Error string `json:"error"`
}

// serversFixture is a running writ into which one host configuration with all npmServers was imported.
type serversFixture struct {
	writ                *harness.Writ
	homeDir, projectDir string
	variables           *strings.Replacer
	original, imported  hostConfig
}

func resolveSuitePath(elem ...string) string {
	return testutil.ResolvePath(append([]string{"simulation", "tests", "servers"}, elem...)...)
}

func encodeJSON(value any) string {
	return string(testutil.Must(json.Marshal(value, json.Deterministic(true))))
}

func importServers(t *testing.T) *serversFixture {
	f := &serversFixture{writ: harness.Start(t, "rules: [{then: allow}]\n"), homeDir: t.TempDir(), projectDir: t.TempDir()}
	testutil.RequireNoError(t, exec.Command("git", "init", f.projectDir).Run())
	testutil.RequireNoError(t, os.WriteFile(filepath.Join(f.projectDir, "notes.txt"), []byte(noteText), 0o600))
	apiURL := startAPIMock(t)
	f.variables = strings.NewReplacer("$PROJECT", f.projectDir, "$API_HOST", strings.TrimPrefix(apiURL, "http://"), "$API", apiURL,
		"$DATABASE", startDatabaseMock(t), "$KEY", apiKey, "$CHROMIUM", testutil.RequireProgram(t, "chromium"))
	entriesByName := map[string]hostEntry{}
	for _, server := range npmServers {
		entriesByName[server.name] = hostEntry{resolveSuitePath("node_modules", ".bin", server.program), server.args, server.env}
	}
	text := f.variables.Replace(encodeJSON(hostConfig{entriesByName}))
	path := f.writ.WriteFile("mcp.json", text)
	f.writ.MustRun("import", path, "--profiles")
	f.original, f.imported = harness.DecodeJSON[hostConfig](t, text), harness.DecodeJSON[hostConfig](t, testutil.Must(os.ReadFile(path)))
	return f
}

// callServer lists the tools of the server called name and calls one, first directly and then through writ.
func (f *serversFixture) callServer(t *testing.T, name, tool, arguments string) (direct, viaWrit transcript) {
	call := f.variables.Replace(fmt.Sprintf(`{"name":%q,"arguments":%s}`, tool, arguments))
	ctx, cancel := context.WithTimeout(t.Context(), serverTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "node", resolveSuitePath("call-server.mjs"), call, encodeJSON(f.original.Servers[name]), encodeJSON(f.imported.Servers[name]))
	cmd.Dir, cmd.Env = f.projectDir, []string{"HOME=" + f.homeDir, "PATH=" + os.Getenv("PATH")}
	var stderr strings.Builder
	cmd.Stderr, cmd.WaitDelay = &stderr, time.Second
	output, err := cmd.Output()
	transcripts := harness.DecodeJSONSequence[transcript](t, string(output))
	if len(transcripts) != 2 {
		t.Fatalf("got %d transcripts and the error %v, expected 2:\n%s", len(transcripts), err, &stderr)
	}
	return transcripts[0], transcripts[1]
}

func indexTools(tools []map[string]any) map[string]map[string]any {
	toolsByName := map[string]map[string]any{}
	for _, tool := range tools {
		toolsByName[tool["name"].(string)] = tool
	}
	return toolsByName
}

func assertSameTools(t *testing.T, direct, viaWrit transcript) {
	expected, got := indexTools(direct.Tools), indexTools(viaWrit.Tools)
	delete(got, "writ_wait")
	delete(got, "writ_repeat")
	if len(got) != len(expected) {
		t.Errorf("got the tools %q, expected %q", slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(expected)))
	}
	for name, definition := range expected {
		// writ runs a server's task itself, so the client calls such a tool like any other.
		if execution, _ := definition["execution"].(map[string]any); execution["taskSupport"] == "required" {
			delete(definition, "execution")
		}
		if !reflect.DeepEqual(got[name], definition) {
			t.Errorf("got the definition\n%s\nexpected\n%s", encodeJSON(got[name]), encodeJSON(definition))
		}
	}
	if !strings.Contains(viaWrit.Instructions, direct.Instructions) {
		t.Errorf("got the instructions %q, expected %q", viaWrit.Instructions, direct.Instructions)
	}
}

// assertSameResponse ignores writ's own _meta. A JSON-RPC error must be quoted in a result with isError.
func assertSameResponse(t *testing.T, direct, viaWrit transcript) {
	meta, _ := viaWrit.Result["_meta"].(map[string]any)
	if meta["writ/operation"] == nil {
		t.Fatalf("got %s and the error %q, expected a result from writ", encodeJSON(viaWrit.Result), viaWrit.Error)
	}
	if maps.DeleteFunc(meta, func(key string, _ any) bool { return strings.HasPrefix(key, "writ/") }); len(meta) == 0 {
		delete(viaWrit.Result, "_meta")
	}
	got := encodeJSON(viaWrit.Result)
	if direct.Error != "" && (viaWrit.Result["isError"] != true || !strings.Contains(got, direct.Error)) {
		t.Errorf("got %s, expected the error %q", got, direct.Error)
	} else if expected := encodeJSON(direct.Result); direct.Error == "" && got != expected {
		t.Errorf("got the result\n%s\nexpected\n%s", got, expected)
	}
}

// assertProfileFitsTools checks that profile has reads and sensitive tools among tools, and that it makes no tool a read which the
// server declares as an effect.
func assertProfileFitsTools(t *testing.T, profile config.Profile, tools []map[string]any) {
	var hasRead, hasSensitiveTool bool
	for name, tool := range indexTools(tools) {
		annotations, _ := tool["annotations"].(map[string]any)
		isRead := config.Match(profile.Reads, name)
		if isRead && annotations["readOnlyHint"] == false {
			t.Errorf("the profile makes %s a read, but its readOnlyHint is false", name)
		}
		hasRead, hasSensitiveTool = hasRead || isRead, hasSensitiveTool || config.Match(profile.SensitiveTools, name)
	}
	if !hasRead || !hasSensitiveTool && len(profile.SensitiveTools) > 0 {
		t.Errorf("the profile matches a read: %t, and a sensitive tool: %t; expected both", hasRead, hasSensitiveTool)
	}
}

func TestServerRespondsAsItDoesDirectly(t *testing.T) {
	f := importServers(t)
	settingsByName := testutil.Must(configfile.Load(f.writ.ConfigPath)).Imported
	for _, server := range npmServers {
		t.Run(server.name, func(t *testing.T) {
			t.Parallel()
			direct, viaWrit := f.callServer(t, server.name, server.tool, server.arguments)
			if response := direct.Error + encodeJSON(direct.Result); !strings.Contains(response, server.expectedText) {
				t.Errorf("directly: got %s, expected the text %q", response, server.expectedText)
			}
			assertSameTools(t, direct, viaWrit)
			assertSameResponse(t, direct, viaWrit)
			if got := settingsByName[server.name].Profile; got != server.profile {
				t.Errorf("got the profile %q, expected %q", got, server.profile)
			} else if got != "" {
				assertProfileFitsTools(t, config.FindProfile(got), direct.Tools)
			}
		})
	}
}

func TestFailedQueryDoesNotStrandCaller(t *testing.T) {
	f := importServers(t)
	direct, viaWrit := f.callServer(t, "postgres", "query", `{"sql":"SELECT FORM notes"}`)
	assertSameResponse(t, direct, viaWrit)
	if got := encodeJSON(viaWrit.Result); !strings.Contains(got, "do not wait") || !strings.Contains(got, "writ_repeat") || strings.Contains(got, "writ_wait") {
		t.Errorf("got %s, expected advice to continue or to call writ_repeat", got)
	}
	direct, viaWrit = f.callServer(t, "postgres", "query", `{"sql":"`+mockQuery+`"}`)
	assertSameResponse(t, direct, viaWrit)
}
