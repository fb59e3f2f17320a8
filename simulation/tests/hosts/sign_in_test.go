//go:build hosts && linux

package hosts

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/creack/pty"

	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/testutil/signin"
)

// remoteConfigFormats has the configuration of each host that signs in. Its only parameter is writ's MCP URL.
var remoteConfigFormats = map[string]string{
	"claude-code": `{"mcpServers": {"notes": {"type": "http", "url": %q}}}`,
	"codex": `model = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
model_provider = "scripted"
model_providers.scripted = {name = "scripted"}

[mcp_servers.notes]
url = %q
required = true
startup_timeout_sec = 300
default_tools_approval_mode = "approve"
`,
}

var authorizationURLPattern = regexp.MustCompile(`(http://[\d.:]+/oauth/authorize\?[!-~]+)[^!-~]`)

// runLogin runs the host's login command in a terminal, and allows its authorization request in session.
func (f *hostFixture) runLogin(session *signin.Session) {
	argv, env := f.host.buildCommand(f.model.url, "")
	cmd := exec.CommandContext(f.t.Context(), argv[0], "mcp", "login", "notes")
	cmd.Dir, cmd.Env = f.projectDir, append(env, "HOME="+f.homeDir, "PATH="+os.Getenv("PATH"), "BROWSER=true")
	output := testutil.Must(os.Create(filepath.Join(f.t.TempDir(), "terminal")))
	terminal := testutil.Must(pty.StartWithSize(cmd, &pty.Winsize{Rows: 50, Cols: 4000}))
	defer func() { _, _ = terminal.Close(), output.Close() }()
	go func() { _, _ = io.Copy(output, terminal) }() // Reading fails once the command has exited.
	readOutput := func() string { return string(testutil.Must(os.ReadFile(output.Name()))) }

	ctx, cancel := context.WithTimeout(f.t.Context(), hostTimeout)
	defer cancel()
	var exitErr error
	go func() { exitErr = cmd.Wait(); cancel() }()
	if !testutil.PollUntil(ctx, func() bool { return authorizationURLPattern.MatchString(readOutput()) }) {
		f.t.Fatalf("the host printed no authorization URL:\n%s", readOutput())
	}
	session.SendRequest("GET", session.AllowRequest(authorizationURLPattern.FindStringSubmatch(readOutput())[1]).String(), "")
	if <-ctx.Done(); ctx.Err() != context.Canceled || exitErr != nil {
		f.t.Fatalf("the login ended with %v, %v:\n%s", ctx.Err(), exitErr, readOutput())
	}
}

func TestHostSignsInWithOnlyTheAddress(t *testing.T) {
	for _, host := range agentHosts {
		for _, method := range []string{"link", "issuer"} {
			if remoteConfigFormats[host.name] == "" {
				continue
			}
			t.Run(host.name+"/"+method, func(t *testing.T) {
				t.Parallel()
				f := &hostFixture{t: t, host: host, model: startModel(t, host.protocol), homeDir: t.TempDir(), projectDir: t.TempDir(), stateDir: t.TempDir()}
				f.setToolDescription("Archives a note.")
				config := fmt.Sprintf("rules: [{then: allow}]\nupstreams: {notes: {command: [%q, %q, %q]}}\n", testutil.Must(os.Executable()), toolServerArgument, f.stateDir)
				if method == "issuer" {
					config += signin.FormatIssuerConfig(signin.StartProvider(t, 3600, "REGISTRATION=false"))
				}
				f.Writ = harness.Start(t, config)
				session := signin.NewSession(t, f.URL)
				if method == "issuer" {
					session.SignInAtIssuer("corp")
				} else {
					session.RedeemLink(f.MustRun("console", "--subject", "alice"))
				}
				configPath := filepath.Join(f.homeDir, host.configPath)
				testutil.RequireNoError(t, os.MkdirAll(filepath.Dir(configPath), 0o700))
				testutil.RequireNoError(t, os.WriteFile(configPath, fmt.Appendf(nil, remoteConfigFormats[host.name], f.URL+"/mcp"), 0o600))

				f.runLogin(session)
				run := f.startRun(toolCall{"create_note", "draft"})
				run.waitForExit()
				run.assertResultContains(0, run.script[0].formatResult())
				hosts := session.ListHosts()
				if t.Logf("connected hosts: %+v", hosts); len(hosts) != 1 || hosts[0].Subject != "alice" {
					t.Error("want one connected host, of alice")
				}
			})
		}
	}
}
