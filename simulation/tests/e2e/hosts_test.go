package e2e

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/cmd/writ/hostsession"
	"writ/cmd/writ/localserver"
	"writ/events"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/ledger"
)

type hostEntry struct {
	Command string            `json:"command"`
	Args    []string          `json:"args"`
	Env     map[string]string `json:"env"`
}

// hostFixture is a data directory with an imported host configuration. The first host session starts the server.
type hostFixture struct {
	*harness.Writ
	t          *testing.T
	configPath string
}

// importHostConfig imports a host configuration file with the given servers, and appends config to the shared server's
// configuration.
func importHostConfig(t *testing.T, servers, config string) *hostFixture {
	d := &hostFixture{Writ: harness.New(t, ""), t: t}
	d.configPath = d.WriteFile("mcp.json", `{"mcpServers": {`+servers+`}}`)
	d.MustRun("import", d.configPath)
	testutil.Must(localserver.EnsureConfig(d.DataDir)) // An import that changes nothing does not create it.
	path := filepath.Join(d.DataDir, "writ.yaml")
	starter := strings.Replace(readFileOrEmpty(path), "approvals: {", "approvals: {hold: 100ms, ", 1)
	testutil.RequireNoError(t, os.WriteFile(path, []byte(starter+"notify: {desktop: off}\n"+config), 0o600))
	t.Cleanup(func() {
		d.signalSharedServer(os.Interrupt)
		if t.Failed() {
			t.Log(readFileOrEmpty(filepath.Join(d.DataDir, "serve.log")))
		}
	})
	return d
}

// signalSharedServer sends sig to the server that this test's host sessions started, and waits for it to exit.
func (f *hostFixture) signalSharedServer(sig os.Signal) {
	if server, err := localserver.Find(f.DataDir); err == nil {
		process, _ := os.FindProcess(server.PID)
		_ = process.Signal(sig)
		testutil.WaitUntil(f.t, "the shared server to end", func() bool {
			now, err := localserver.Find(f.DataDir)
			if err == nil {
				return now.PID != server.PID
			}
			// A killed process can release its lock before it closes its listener.
			conn, err := net.Dial("tcp", strings.TrimPrefix(server.URL, "http://"))
			if err == nil {
				_ = conn.Close()
			}
			return err != nil
		})
	}
}

// newEntryCommand returns the command that a host would run for the entry name, with ${workspaceFolder} expanded to project.
func (f *hostFixture) newEntryCommand(name, project string, env ...string) *exec.Cmd {
	text := strings.ReplaceAll(readFileOrEmpty(f.configPath), "${workspaceFolder}", project)
	entry := harness.DecodeJSON[map[string]map[string]hostEntry](f.t, text)["mcpServers"][name]
	cmd := exec.Command(entry.Command, entry.Args...)
	cmd.Dir, cmd.Env = project, append(os.Environ(), env...)
	for key, value := range entry.Env {
		cmd.Env = append(cmd.Env, key+"="+value)
	}
	return cmd
}

type hostSession struct {
	*mcp.ClientSession
	fixture *hostFixture
}

func (f *hostFixture) tryOpenSession(cmd *exec.Cmd) (hostSession, error) {
	session, err := mcp.NewClient(&mcp.Implementation{Name: "host", Version: "1"}, nil).Connect(f.t.Context(), &mcp.CommandTransport{Command: cmd}, nil)
	if err == nil {
		f.t.Cleanup(func() { _ = session.Close() })
	}
	return hostSession{session, f}, err
}

func (f *hostFixture) openSession(name, project string, env ...string) hostSession {
	f.t.Helper()
	w, err := f.tryOpenSession(f.newEntryCommand(name, project, env...))
	testutil.RequireNoError(f.t, err)
	return w
}

func (s hostSession) call(tool, args string) harness.MCPResponse {
	s.fixture.t.Helper()
	result, err := s.CallTool(s.fixture.t.Context(), &mcp.CallToolParams{Name: tool, Arguments: jsontext.Value(args)})
	testutil.RequireNoError(s.fixture.t, err)
	raw, err := json.Marshal(result)
	testutil.RequireNoError(s.fixture.t, err)
	a, err := harness.ParseToolResult(raw)
	testutil.RequireNoError(s.fixture.t, err)
	return a
}

// callUntilCommitted calls tool, polls with writ_wait while the operation runs, and requires it to commit.
func (s hostSession) callUntilCommitted(tool, args string) harness.MCPResponse {
	s.fixture.t.Helper()
	a := s.call(tool, args)
	testutil.WaitUntil(s.fixture.t, tool+" to end", func() bool {
		if a.State.IsRunning() && (a.State != events.AwaitingApproval || tool == "writ_wait") {
			a = s.call("writ_wait", fmt.Sprintf(`{"operation":%q}`, a.ID))
			return false
		}
		return true
	})
	if a.State != events.Committed || a.IsError {
		s.fixture.t.Fatalf("%s is %s (%s): %s", tool, a.State, a.Reason, a.Text)
	}
	return a
}

func (s hostSession) callForApproval(tool, args string) string {
	s.fixture.t.Helper()
	a := s.call(tool, args)
	if a.State != events.AwaitingApproval {
		s.fixture.t.Fatalf("%s is %s (%s), want awaiting_approval: %s", tool, a.State, a.Reason, a.Text)
	}
	return a.ID
}

func (s hostSession) listToolNames() (names []string) {
	s.fixture.t.Helper()
	for tool, err := range s.Tools(s.fixture.t.Context(), nil) {
		testutil.RequireNoError(s.fixture.t, err)
		if !strings.HasPrefix(tool.Name, "writ_") {
			names = append(names, tool.Name)
		}
	}
	return slices.Sorted(slices.Values(names))
}

func formatFilesystemEntry(t *testing.T) string {
	return fmt.Sprintf(`"files": {"command": %q, "args": ["${workspaceFolder}"]}`, testutil.RequireNodePath(t, "node_modules", ".bin", "mcp-server-filesystem"))
}

func TestHostImportConnectAndUndo(t *testing.T) {
	t.Parallel()
	d, project := importHostConfig(t, formatFilesystemEntry(t), ""), t.TempDir()
	w := d.openSession("files", project)
	op := w.callForApproval("write_file", `{"path":"a.txt","content":"one"}`)
	if readFileOrEmpty(filepath.Join(project, "a.txt")) != "" {
		t.Fatal("the file was written before it was approved")
	}
	d.MustRun("approve", op)
	w.callUntilCommitted("writ_wait", fmt.Sprintf(`{"operation":%q}`, op))

	// The session survives the server's exit, and starts a new server.
	d.signalSharedServer(os.Kill)
	if got := w.callUntilCommitted("read_text_file", `{"path":"a.txt"}`).Text; got != "one" {
		t.Errorf("read %q", got)
	}

	// A call that is approved after its session has closed still runs.
	guarded := w.listToolNames()
	op = w.callForApproval("write_file", `{"path":"b.txt","content":"two"}`)
	testutil.RequireNoError(t, w.Close())
	d.MustRun("approve", op)
	testutil.WaitUntil(t, "the approved write", func() bool { return readFileOrEmpty(filepath.Join(project, "b.txt")) == "two" })
	testutil.WaitUntil(t, "the closed session's upstream to stop", func() bool { return !strings.Contains(d.MustRun("status", "--json"), `"files`) })
	assertExit(t, d.Run("doctor"), 0)

	d.MustRun("import", d.configPath, "--undo")
	if got := readFileOrEmpty(d.configPath); got != `{"mcpServers": {`+formatFilesystemEntry(t)+`}}` {
		t.Fatalf("after undo: %s", got)
	}
	if direct := d.openSession("files", project).listToolNames(); !slices.Equal(guarded, direct) {
		t.Errorf("through writ %v, directly %v", guarded, direct)
	}
}

func TestHostProjectsAreIsolatedOnSharedServer(t *testing.T) {
	t.Parallel()
	d := importHostConfig(t, formatFilesystemEntry(t), "")
	projects := []string{t.TempDir(), t.TempDir(), t.TempDir()}
	sessions, errs := make([]hostSession, len(projects)), make([]error, len(projects))
	var opening sync.WaitGroup
	for i, project := range projects {
		cmd := d.newEntryCommand("files", project)
		opening.Go(func() { sessions[i], errs[i] = d.tryOpenSession(cmd) })
	}
	opening.Wait()
	ops := map[string]bool{}
	for i, w := range sessions {
		testutil.RequireNoError(t, errs[i])
		ops[w.callForApproval("write_file", `{"path":"same.txt","content":"same"}`)] = true
	}
	if waiting := harness.DecodeJSONSequence[harness.Operation](t, d.MustRun("approvals", "--json")); len(ops) != 3 || len(waiting) != 3 {
		t.Fatalf("%d operations, of which one server knows %d", len(ops), len(waiting))
	}

	// A standing approval in one project does not apply to the others.
	d.MustRun("approve", sessions[0].callForApproval("write_file", `{"path":"same.txt","content":"same"}`), "--for", "1h", "--tools", "write_file")
	sessions[0].callUntilCommitted("write_file", `{"path":"next.txt","content":"next"}`)
	sessions[1].callForApproval("write_file", `{"path":"next.txt","content":"next"}`)
	if readFileOrEmpty(filepath.Join(projects[0], "next.txt")) != "next" || readFileOrEmpty(filepath.Join(projects[1], "same.txt"))+readFileOrEmpty(filepath.Join(projects[2], "same.txt")) != "" {
		t.Error("a write landed in the wrong project")
	}
	if a := sessions[1].call("read_text_file", fmt.Sprintf(`{"path":%q}`, filepath.Join(projects[0], "next.txt"))); !a.IsError {
		t.Errorf("one project read another's file: %s", a.Text)
	}
	if a := d.Run("tools", "--json"); a.ExitCode != 0 {
		t.Error(a)
	}
}

func TestHostSessionHasOwnProcessAndEnvironment(t *testing.T) {
	t.Parallel()
	// The shell writes its profile to a file named after its process id, and then executes the server.
	l, notes := ledger.NewStdio(t, testutil.MustBuildProgram(t, "simulation/cmd/ledger")), t.TempDir()
	args, _ := json.Marshal(append([]string{"-c", `echo "$PROFILE $WRIT_DATA" > ` + notes + `/$$; exec "$@"`, "sh"}, harness.DecodeJSON[[]string](t, l.Command)...))
	const secret = "a-key-that-only-the-host-keeps"
	d, project := importHostConfig(t, fmt.Sprintf(`"bank": {"command": "sh", "args": %s}`, args), ""), t.TempDir()
	listRunningProfiles := func() (profiles []string) {
		pids, _ := os.ReadDir(notes)
		for _, pid := range pids {
			if exec.Command("sh", "-c", "kill -0 "+pid.Name()).Run() == nil {
				profiles = append(profiles, strings.TrimSpace(readFileOrEmpty(filepath.Join(notes, pid.Name()))))
			}
		}
		return slices.Sorted(slices.Values(profiles))
	}
	var sessions []hostSession
	for i, profile := range []string{"staging", "staging", "production"} {
		w := d.openSession("bank", project, "PROFILE="+profile, fmt.Sprint("TERM_SESSION_ID=", i), "API_KEY="+secret, "WRIT_DATA="+d.DataDir)
		if got := w.callUntilCommitted("echo", `{"v":"`+secret+`"}`).Text; strings.Contains(got, secret) {
			t.Errorf("the server's key came back: %s", got)
		}
		sessions = append(sessions, w)
	}
	if got := listRunningProfiles(); !slices.Equal(got, []string{"production", "staging", "staging"}) {
		t.Fatalf("running: %v", got)
	}
	for i, left := range [][]string{{"production", "staging"}, {"production"}, nil} {
		sessions[i].callUntilCommitted("echo", `{}`)
		testutil.RequireNoError(t, sessions[i].Close())
		testutil.WaitUntil(t, "the closed session's process to exit", func() bool { return slices.Equal(listRunningProfiles(), left) })
	}
	if stored := readFileOrEmpty(filepath.Join(d.DataDir, "hosts", "servers.json")); stored == "" || strings.Contains(stored, secret) {
		t.Errorf("stored: %s", stored)
	}
}

func TestHostApprovalIsBoundToEnvironment(t *testing.T) {
	t.Parallel()
	l := ledger.NewStdio(t, testutil.MustBuildProgram(t, "simulation/cmd/ledger"))
	newEntryCommand := harness.DecodeJSON[[]string](t, l.Command)
	entry, _ := json.Marshal(hostEntry{Command: newEntryCommand[0], Args: newEntryCommand[1:]})
	d, project := importHostConfig(t, `"bank": `+string(entry), ""), t.TempDir()
	pay := func(id string, env ...string) harness.MCPResponse {
		d.signalSharedServer(os.Interrupt)
		return d.openSession("bank", project, env...).call("pay", fmt.Sprintf(`{"id":%q}`, id))
	}
	d.MustRun("approve", pay("a", "PROFILE=staging", "SSH_AUTH_SOCK=/monday").ID, "--for", "1h", "--wait", "1m")
	if a := pay("a", "PROFILE=production"); a.State != events.AwaitingApproval {
		t.Errorf("in production: %s", a.Result)
	}
	pay("b", "PROFILE=staging", "SSH_AUTH_SOCK=/tuesday")
	testutil.WaitUntil(t, "the payment under the standing approval", func() bool { return l.CountCommitted("pay", "b") == 1 })
}

func TestImportedServersMayShareToolName(t *testing.T) {
	t.Parallel()
	a, b := ledger.Start(t), ledger.Start(t)
	d := importHostConfig(t, fmt.Sprintf(`"a": {"type": "http", "url": %q, "headers": {"X-Key": "k-123456"}}, "b": {"url": %q}`, a.URL, b.URL),
		"imported: {a: {repeat: run}, b: {}}\nrules: [{tools: [pay], then: allow}]")
	wa := d.openSession("a", t.TempDir())
	// An imported server can also be selected by name.
	wb, err := d.tryOpenSession(d.NewCommand("connect", "b"))
	testutil.RequireNoError(t, err)
	for range 2 {
		wa.callUntilCommitted("pay", `{"id":"p","amount":1}`)
		wb.callUntilCommitted("pay", `{"id":"p","amount":1}`)
	}
	if a.CountCommitted("pay", "p") != 2 || b.CountCommitted("pay", "p") != 2 || !slices.Equal(wa.listToolNames(), wb.listToolNames()) {
		t.Errorf("a paid %d times and b %d", a.CountCommitted("pay", "p"), b.CountCommitted("pay", "p"))
	}
	// Only a session's own token can call its server, and even an operator token cannot open a session.
	server, err := localserver.Find(d.DataDir)
	testutil.RequireNoError(t, err)
	d.URL = server.URL
	if got := d.CallTool(d.MintAgentToken("ann", "agent"), "pay", `{"id":"q","amount":1}`); got.State == events.Committed || a.CountReceived("pay", "q")+b.CountReceived("pay", "q") > 0 {
		t.Errorf("got %s", got.Body)
	}
	if got := d.SendHTTP(d.MintUserToken("ann", "--role", "operator"), http.MethodPost, hostsession.OpenPath, `{"subject":"ann","client":"c"}`); got.Status != http.StatusUnauthorized {
		t.Errorf("got %s", got)
	}
}

func TestHostSessionWaitsForManuallyStartedServer(t *testing.T) {
	t.Parallel()
	d := importHostConfig(t, fmt.Sprintf(`"bank": {"url": %q}`, ledger.Start(t).URL), "")
	d.WriteConfig("imported: {bank: {}}\nrules: [{tools: [pay], then: deny}]")
	d.Start()
	_ = d.openSession("bank", t.TempDir()).Close()
	d.Kill()

	// A session that opens while that server is down waits for it, and so is subject to its rules.
	opened := make(chan hostSession, 1)
	go func() {
		w, _ := d.tryOpenSession(d.newEntryCommand("bank", t.TempDir()))
		opened <- w
	}()
	time.Sleep(500 * time.Millisecond)
	d.Start()
	if w := <-opened; w.ClientSession == nil || w.call("pay", `{"id":"a","amount":1}`).Reason != events.PolicyDenied {
		t.Error("the session was not subject to the rules of the manually started server")
	}
	if out := d.Run("serve", "--listen", "127.0.0.1:0"); !strings.Contains(out.Stderr, fmt.Sprint("process ", d.PID)) {
		t.Errorf("a second server: %s", out)
	}
	d.Kill()
}

func TestHostErrorsNameCause(t *testing.T) {
	t.Parallel()
	d := importHostConfig(t, `"broken": {"command": "sh", "args": ["-c", "echo no such database >&2; exit 3"]}`, "")
	if _, err := d.tryOpenSession(d.newEntryCommand("broken", t.TempDir())); err == nil || !strings.Contains(err.Error(), "no such database") {
		t.Errorf("a server that cannot start: %v", err)
	}
	if _, err := d.tryOpenSession(d.NewCommand("connect", "nobody")); err == nil || !strings.Contains(err.Error(), `no server named "nobody"`) {
		t.Errorf("an unknown name: %v", err)
	}
	home := filepath.Dir(d.DataDir)
	d.Env = []string{"HOME=" + home}
	for arg, exposes := range map[string]bool{"~": true, "--root=" + home: true, home + ":/mount": true, "~/notes": false, ".": false} {
		out := d.MustRun("import", "--dry-run", d.WriteFile("wide.json", fmt.Sprintf(`{"mcpServers": {"wide": {"command": "serve", "args": [%q]}}}`, arg)))
		if strings.Contains(out, "NOT guarded") != exposes {
			t.Errorf("a server that is given %s: %s", arg, out)
		}
	}
	if out := d.Run("config", "check", "--config", d.WriteFile("typo.yaml", "imported: {brokn: {untrusted: true}}")); out.ExitCode != 1 || !strings.Contains(out.Stderr, `"broken"`) {
		t.Errorf("a misspelt name: %s", out)
	}
}

// startFormPage serves a page with a form, and returns its URL and the bodies that are posted to it.
func startFormPage(t *testing.T) (string, <-chan string) {
	posted := make(chan string, 4)
	page := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); r.Method == http.MethodPost {
			posted <- string(body)
		}
		_, _ = io.WriteString(w, `<!doctype html><form method=post><input id=name name=name><input id=n name=n value=0>
			<button id=more type=button onclick="n.value++">More</button><button id=send>Send</button></form>`)
	}))
	t.Cleanup(page.Close)
	return page.URL, posted
}

func formatBrowserEntry(t *testing.T) string {
	chromium, server := testutil.RequireProgram(t, "chromium"), testutil.RequireNodePath(t, "node_modules", ".bin", "playwright-mcp")
	flags := []string{"--headless", "--isolated", "--executable-path", chromium}
	if os.Geteuid() == 0 {
		flags = append(flags, "--no-sandbox")
	}
	args, _ := json.Marshal(flags)
	return fmt.Sprintf(`"browser": {"command": %q, "args": %s}`, server, args)
}

func TestBrowserSessionNeedsOneStandingApproval(t *testing.T) {
	t.Parallel()
	pageURL, posted := startFormPage(t)
	// Apply the example's settings to the imported server.
	_, settings, _ := strings.Cut(readFileOrEmpty(testutil.ResolvePath("docs", "examples", "playwright.yaml")), "instance: client\n")
	d := importHostConfig(t, formatBrowserEntry(t), "imported:\n  browser:\n"+settings)
	w := d.openSession("browser", t.TempDir())

	op := w.callForApproval("browser_navigate", fmt.Sprintf(`{"url":%q}`, pageURL))
	d.MustRun("approve", op, "--for", "8h", "--tools", "browser_*")
	w.callUntilCommitted("writ_wait", fmt.Sprintf(`{"operation":%q}`, op))
	w.callUntilCommitted("browser_type", `{"target":"#name","text":"Ann"}`)
	w.callUntilCommitted("browser_click", `{"target":"#more"}`)
	w.callUntilCommitted("browser_click", `{"target":"#more"}`)
	shot, err := w.CallTool(t.Context(), &mcp.CallToolParams{Name: "browser_take_screenshot", Arguments: jsontext.Value(`{"type":"png","scale":"css"}`)})
	if testutil.RequireNoError(t, err); !slices.ContainsFunc(shot.Content, func(c mcp.Content) bool { _, ok := c.(*mcp.ImageContent); return ok }) {
		t.Errorf("the screenshot has no image: %+v", shot.Content[0])
	}
	w.callUntilCommitted("browser_click", `{"target":"#send"}`)
	if got := <-posted; got != "name=Ann&n=2" {
		t.Errorf("the page got %q", got)
	}
	if a := w.call("browser_run_code_unsafe", `{"code":"async () => 1"}`); a.Reason != events.PolicyDenied {
		t.Errorf("the standing approval overrode a rule: %s", a.Text)
	}
}

func TestApprovalsWatchSurvivesServerRestart(t *testing.T) {
	t.Parallel()
	d := importHostConfig(t, fmt.Sprintf(`"bank": {"url": %q}`, ledger.Start(t).URL), "")
	out, err := os.Create(filepath.Join(t.TempDir(), "watch"))
	testutil.RequireNoError(t, err)
	watch := d.NewCommand("approvals", "--watch", "--json")
	watch.Stdout = out
	testutil.RequireNoError(t, errors.Join(watch.Start(), out.Close()))
	w := d.openSession("bank", t.TempDir())
	for _, id := range []string{"before", "after"} {
		op := w.callForApproval("pay", fmt.Sprintf(`{"id":%q,"amount":1}`, id))
		testutil.WaitUntil(t, "the watch to show the call", func() bool { return strings.Contains(readFileOrEmpty(out.Name()), op) })
		d.signalSharedServer(os.Kill)
	}
	testutil.RequireNoError(t, errors.Join(watch.Process.Signal(os.Interrupt), watch.Wait()))
}
