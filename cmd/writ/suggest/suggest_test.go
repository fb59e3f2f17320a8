package suggest_test

import (
	"encoding/json/v2"
	"fmt"
	"path"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"writ/cmd/writ/activity"
	"writ/cmd/writ/suggest"
	"writ/events"
	"writ/services/decide/expr"
)

const project = "/home/ann/shop (v1.2)"

func newApprovedCall(tool, arguments string) *activity.Call {
	return &activity.Call{
		Workload: "writ connect in " + project, Project: project, Upstream: "files.2", Tool: tool, State: events.Committed,
		RequestedApproval: true, ApprovalID: events.NewID(), Approvers: []string{"ann"}, Arguments: activity.ParseStringArguments([]byte(strings.ReplaceAll(arguments, "~", project))),
	}
}

func TestListCandidates(t *testing.T) {
	for _, c := range []struct{ tool, first, second, wantScope string }{
		{"write_file", `{"path":"~/src/a/x.ts"}`, `{"path":"~/src/ab/y.ts"}`, "path in ~/src, except hidden files"},
		{"git_commit", `{"repo_path":"~"}`, `{"repo_path":"~"}`, "repo_path in ~, except hidden files"},
		{"write_file", `{"path":"/srv/notes/a"}`, `{"path":"/srv/notes/b"}`, "path in /srv/notes, except hidden files"},
		{"browser_navigate", `{"url":"https://a.example/x"}`, `{"url":"https://a.example"}`, "url at https://a.example/"},
		{"create_issue", `{"owner":"o","repo":"r","title":"a"}`, `{"owner":"o","repo":"r","title":"b"}`, "owner o; repo r"},
		{"write_file", `{"path":"~/src/a"}`, `{"path":"/srv/notes/b"}`, ""},
		{"write_file", `{"path":"/home/ann/a"}`, `{"path":"/home/ann/b"}`, ""},
		{"write_file", `{"path":"/home/ann/.ssh/a"}`, `{"path":"/home/ann/.ssh/b"}`, ""},
		{"write_file", `{"path":"~/.git/a"}`, `{"path":"~/.git/b"}`, ""},
		{"write_file", `{"path":"src/a"}`, `{"path":"src/b"}`, ""},
		{"run", `{"path":"~/src/a","command":"ls"}`, `{"path":"~/src/a","command":"ls"}`, ""},
		{"write_pdf", `{"path":"~/a","outputPath":"/etc/a"}`, `{"path":"~/b","outputPath":"/etc/b"}`, ""},
		{"git_push", `{"path":"~"}`, `{"path":"~"}`, ""},
		{"refund", `{"currency":"USD","amount":1}`, `{"currency":"USD","amount":2}`, ""},
		{"merge_pull_request", `{"owner":"o","repo":"r"}`, `{"owner":"o","repo":"r"}`, ""},
	} {
		calls, gotScope := []*activity.Call{newApprovedCall(c.tool, c.first), newApprovedCall(c.tool, c.second)}, ""
		for _, candidate := range suggest.ListCandidates(calls) {
			limits, _, _ := strings.Cut(candidate.Scope, "; no arguments other than")
			gotScope += strings.ReplaceAll(limits, project, "~")
		}
		if gotScope != c.wantScope {
			t.Errorf("%s %s %s: got %q, want %q", c.tool, c.first, c.second, gotScope, c.wantScope)
		}
		if candidates := suggest.ListCandidates(calls[:1]); len(candidates) > 0 {
			t.Errorf("%s %s: got %v from one approval", c.tool, c.first, candidates)
		}
	}
}

func TestProjectConditionAllowsOnlyVisiblePathsInProject(t *testing.T) {
	program, err := expr.CompileUnscoped(suggest.BuildProjectCondition(project, map[string]*string{"path": new(project + "/a")}))
	if err != nil {
		t.Fatal(err)
	}
	segments := rapid.SliceOfN(rapid.SampledFrom([]string{project, project, "/", "/", "/a", "/b.c", "x", "..", ".", ".git", `\`, "\n"}), 1, 6)
	rapid.Check(t, func(t *rapid.T) {
		name, filePath := rapid.SampledFrom([]string{"source", "destination", "outputPath"}).Draw(t, "name"), strings.Join(segments.Draw(t, "segments"), "")
		arguments, _ := json.Marshal(map[string]string{"path": project + "/a", name: filePath})
		isAllowed, err := program.EvalBool(&expr.Vars{Args: expr.NewDoc(arguments)})
		if isOffered := suggest.BuildProjectCondition(project, activity.ParseStringArguments(arguments)) != ""; err != nil || isOffered != isAllowed {
			t.Fatalf("%q: allowed is %v with error %v, and offered is %v", filePath, isAllowed, err, isOffered)
		}
		if rest, isInside := strings.CutPrefix(fmt.Sprint(path.Clean(filePath), "/"), project+"/"); isAllowed && (!isInside || strings.Contains("/"+rest, "/.")) {
			t.Fatalf("%q is allowed", filePath)
		}
	})
}

func TestSuggestedRuleAllowsOnlyApprovedDirectoryAndArguments(t *testing.T) {
	candidates := suggest.ListCandidates([]*activity.Call{newApprovedCall("save", `{"path":"~/src/a"}`), newApprovedCall("save", `{"path":"~/src/b","mode":1}`)})
	program, err := expr.CompileUnscoped(string(candidates[0].Rule.Condition))
	if err != nil {
		t.Fatal(err)
	}
	for arguments, expected := range map[string]bool{
		`{"path":"~/src/c/d"}`: true, `{"path":"~/src/c","mode":2}`: true, `{}`: false,
		`{"path":"~/src/../c"}`: false, `{"path":"~/src-evil/c"}`: false, `{"path":"~-evil/src/c"}`: false, `{"path":"/tmp~/src/c"}`: false,
		`{"path":"~/src/c","force":true}`: false, `{"path":"~/src/c","destination":"/etc/c"}`: false,
	} {
		variables := &expr.Vars{Workload: "writ connect in " + project, Args: expr.NewDoc([]byte(strings.ReplaceAll(arguments, "~", project)))}
		if isAllowed, err := program.EvalBool(variables); err != nil || isAllowed != expected {
			t.Errorf("%s: got %t, %v; expected %t", arguments, isAllowed, err, expected)
		}
	}
}
