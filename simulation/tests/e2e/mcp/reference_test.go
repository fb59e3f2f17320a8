package mcp

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

// referenceServer is an npm reference server, with requests that leave its state unchanged overall.
type referenceServer struct {
	name string
	// requests is the JSON request list of the Node.js client, and inspectorArgs has the Inspector's command lines. DIR is
	// replaced with a temporary directory.
	requests      string
	inspectorArgs []string
}

var referenceServers = []referenceServer{{
	name: "filesystem",
	requests: `[["listTools",{}],
		["callTool",{"name":"write_file","arguments":{"path":"DIR/a.txt","content":"héllo\n\"wörld\" <b>"}}],
		["callTool",{"name":"read_text_file","arguments":{"path":"DIR/a.txt"}}],
		["callTool",{"name":"edit_file","arguments":{"path":"DIR/a.txt","edits":[{"oldText":"héllo","newText":"bye"}]}}],
		["callTool",{"name":"list_directory","arguments":{"path":"DIR"}}],
		["callTool",{"name":"directory_tree","arguments":{"path":"DIR"}}],
		["callTool",{"name":"read_text_file","arguments":{"path":"DIR/missing"}}],
		["callTool",{"name":"list_allowed_directories"}]]`,
	inspectorArgs: []string{"tools/list", "tools/call --tool-name read_text_file --tool-arg path=DIR/a.txt"},
}, {
	name: "memory",
	requests: `[["listTools",{}],
		["callTool",{"name":"create_entities","arguments":{"entities":[{"name":"Ann","entityType":"person","observations":["likes tea"]}]}}],
		["callTool",{"name":"search_nodes","arguments":{"query":"tea"}}],
		["callTool",{"name":"delete_entities","arguments":{"entityNames":["Ann"]}}],
		["callTool",{"name":"read_graph","arguments":{}}]]`,
	inspectorArgs: []string{"tools/list", "tools/call --tool-name read_graph"},
}, {
	name: "everything",
	requests: `[["listTools",{}], ["listResources",{}], ["listResourceTemplates",{}], ["listPrompts",{}],
		["callTool",{"name":"echo","arguments":{"message":"hi"}}],
		["callTool",{"name":"get-annotated-message","arguments":{"messageType":"error","includeImage":true}}],
		["callTool",{"name":"get-resource-links","arguments":{"count":2}}],
		["callTool",{"name":"get-structured-content","arguments":{"location":"Chicago"}}],
		["callTool",{"name":"get-tiny-image","arguments":{}}],
		["callTool",{"name":"trigger-elicitation-request","arguments":{}}],
		["callTool",{"name":"trigger-sampling-request","arguments":{"prompt":"say something"}}],
		["readResource",{"uri":"demo://resource/static/document/startup.md"}],
		["readResource",{"uri":"demo://nothing"}],
		["getPrompt",{"name":"args-prompt","arguments":{"city":"Oslo"}}],
		["getPrompt",{"name":"nothing"}],
		["complete",{"ref":{"type":"ref/prompt","name":"completable-prompt"},"argument":{"name":"department","value":"S"}}],
		["complete",{"ref":{"type":"ref/resource","uri":"demo://resource/dynamic/text/{resourceId}"},"argument":{"name":"resourceId","value":"3"}}]]`,
	inspectorArgs: []string{"prompts/list", "resources/read --uri demo://resource/static/document/startup.md", "tools/call --tool-name get-sum --tool-arg a=2 b=3"},
}}

func TestReferenceServersRespondIdenticallyThroughWrit(t *testing.T) {
	for _, ref := range referenceServers {
		t.Run(ref.name, func(t *testing.T) {
			dir := requireValue(filepath.EvalSymlinks(t.TempDir()))(t)
			memory := filepath.Join(t.TempDir(), "memory.jsonl")
			command := []string{"node", testutil.RequireNodePath(t, "node_modules", "@modelcontextprotocol", "server-"+ref.name, "dist", "index.js")}
			if ref.name == "filesystem" {
				command = append(command, dir)
			}
			w := harness.Start(t, allowAllRules+fmt.Sprintf("upstreams: {ref: {command: %s, instance: shared, env: {MEMORY_FILE_PATH: %q}}}", toJSON(t, command), memory))
			requests := strings.ReplaceAll(ref.requests, "DIR", filepath.ToSlash(dir))
			runClient := func(client string, server map[string]any) harness.CommandResult {
				return harness.RunCommand(t, exec.Command("node", testutil.RequireNodePath(t, "send-requests.mjs"), client, toJSON(t, server), requests))
			}
			for _, client := range []string{"v1", "v2", "v2-modern"} {
				direct := runClient(strings.TrimSuffix(client, "-modern"), map[string]any{"command": "node", "args": command[1:], "env": map[string]string{"MEMORY_FILE_PATH": memory}})
				assertSameResponses(t, client, direct, runClient(client, map[string]any{"url": w.URL + "/mcp", "token": w.MintAgentToken(client, "host")}))
			}
			t.Run("inspector", func(t *testing.T) {
				node := testutil.RequireProgram(t, "node")
				runInspector := func(method string, target ...string) harness.CommandResult {
					args := slices.Concat([]string{testutil.RequireNodePath(t, "node_modules", ".bin", "mcp-inspector"), "--cli"}, target, []string{"--method"})
					cmd := exec.Command(node, append(args, strings.Fields(strings.ReplaceAll(method, "DIR", dir))...)...)
					cmd.Env = append(os.Environ(), "HOME="+t.TempDir())
					out := harness.RunCommand(t, cmd)
					out.Stdout = "[" + out.Stdout + "]"
					return out
				}
				for _, method := range ref.inspectorArgs {
					assertSameResponses(t, method, runInspector(method, append(command, "-e", "MEMORY_FILE_PATH="+memory)...),
						runInspector(method, w.URL+"/mcp", "--header", "Authorization: Bearer "+w.MintAgentToken("ann", "inspector")))
				}
			})
		})
	}
}

func toJSON[T any](t *testing.T, v T) string { return string(requireValue(json.Marshal(v))(t)) }

func assertSameResponses(t *testing.T, name string, direct, proxied harness.CommandResult) {
	t.Helper()
	if direct.ExitCode != 0 || proxied.ExitCode != 0 {
		t.Fatalf("%s: directly %s\nthrough writ %s", name, direct, proxied)
	}
	want, got := harness.DecodeJSON[[]map[string]any](t, direct.Stdout), harness.DecodeJSON[[]map[string]any](t, proxied.Stdout)
	if len(want) == 0 || len(got) != len(want) {
		t.Fatalf("%s: %d answers, and %d directly", name, len(got), len(want))
	}
	for i := range want {
		if got, want := normalizeResponse(got[i]), normalizeResponse(want[i]); !reflect.DeepEqual(got, want) {
			t.Errorf("%s, answer %d:\n through writ %.3000s\n directly     %.3000s", name, i, toJSON(t, got), toJSON(t, want))
		}
	}
}

// normalizeResponse removes the intended differences from response: writ's _meta and cache fields, its built-in tools, the order
// of tools, and their execution member.
func normalizeResponse(response map[string]any) map[string]any {
	for _, name := range []string{"_meta", "resultType", "ttlMs", "cacheScope"} {
		delete(response, name)
	}
	if list, ok := response["tools"].([]any); ok {
		tools := map[string]any{}
		for _, item := range list {
			tool, _ := item.(map[string]any)
			if name := fmt.Sprint(tool["name"]); !strings.HasPrefix(name, "writ_") {
				delete(tool, "execution")
				tools[name] = tool
			}
		}
		response["tools"] = tools
	}
	return response
}

func TestTaskOnlyToolIsCallable(t *testing.T) {
	server := testutil.RequireNodePath(t, "node_modules", "@modelcontextprotocol", "server-everything", "dist", "index.js")
	w := harness.Start(t, allowAllRules+fmt.Sprintf("upstreams: {ref: {command: [node, %q]}}", server))
	if got := w.CallTool(w.MintAgentToken("ann", "host"), "simulate-research-query", `{"topic":"tea"}`); got.IsError || !strings.Contains(got.Text, "tea") {
		t.Errorf("got %s", got.Result)
	}
}
