package agenthost

import (
	"strings"
	"testing"
)

func TestFromEnvironment(t *testing.T) {
	for environment, expected := range map[string]string{
		"":             "",
		"CLAUDECODE=1": "claude-code",
		"CLAUDECODE=0": "",
		"CLAUDECODE=1 AI_AGENT=claude-code_2-1-361_agent": "claude-code",
		"AI_AGENT=claude-code/2.2.0/harness":              "claude-code",
		"AI_AGENT=devin@1":                                "devin",
		"AI_AGENT=1":                                      "unknown",
		"AGENT=1":                                         "unknown",
		"AGENT=1 OPENCODE=1":                              "opencode",
		"AGENT=amp":                                       "amp",
		"AGENT=build-runner":                              "",
		"GEMINI_CLI=1":                                    "gemini-cli",
		"CODEX_THREAD_ID=7 CLAUDECODE=1":                  "claude-code,codex",
		"CODEX_HOME=/x CURSOR_TRACE_ID=7":                 "",
	} {
		variables := map[string]string{}
		for pair := range strings.FieldsSeq(environment) {
			name, value, _ := strings.Cut(pair, "=")
			variables[name] = value
		}
		if actual := FromEnvironment(func(name string) string { return variables[name] }); actual != expected {
			t.Errorf("FromEnvironment(%q) = %q, expected %q", environment, actual, expected)
		}
	}
}

func TestFromClientName(t *testing.T) {
	for name, expected := range map[string]string{
		"claude-code": "claude-code", "claude-code/2.1.361 (cli)": "claude-code", "codex-mcp-client": "codex",
		"gemini-cli-mcp-client": "gemini-cli", "claude-ai": "", "example-client": "", "": "",
	} {
		if actual := FromClientName(name); actual != expected {
			t.Errorf("FromClientName(%q) = %q, expected %q", name, actual, expected)
		}
	}
}

func TestMergePrefersEarlierListsAtLimit(t *testing.T) {
	if actual := Merge("opencode", "a,b,c,,\x1b[2J,d,e,f,g,a"); actual != "a,b,c,d,e,opencode" {
		t.Errorf("Merge = %q, expected a,b,c,d,e,opencode", actual)
	}
}

func TestFindCommonKindComparesWholeKinds(t *testing.T) {
	if actual := FindCommonKind("claude-code,codex", "codex,opencode"); actual != "codex" {
		t.Errorf("common kind = %q, expected codex", actual)
	}
	if actual := FindCommonKind("code", "opencode"); actual != "" {
		t.Errorf("common kind = %q, expected none", actual)
	}
}
