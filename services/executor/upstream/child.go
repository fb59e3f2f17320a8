package upstream

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"writ/services/config"
	"writ/services/executor/sandbox"
)

// inheritedVariables are the environment variables that a child receives by default: paths, locale, display and proxy settings,
// and no service credentials.
var inheritedVariables = []string{
	"HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER",
	"DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR",
	"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy",
	"SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "NPM_CONFIG_REGISTRY", "npm_config_registry",
	"APPDATA", "COMSPEC", "HOMEDRIVE", "HOMEPATH", "LOCALAPPDATA", "PATHEXT", "PROGRAMFILES",
	"SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "TMP", "USERNAME", "USERPROFILE",
}

// stopGracePeriod is how long a child has to exit after its stdin closes, and again after its process group is signaled.
const stopGracePeriod = time.Second

// childProcess is the process of a stdio tool server.
type childProcess struct {
	stdin, stdout *os.File
	outputTail    *tailBuffer
	secrets       []string
	exited        chan struct{}
	exitStatus    string // set before exited closes
	// stopProcess terminates the process and its descendants, and returns when the process has exited.
	stopProcess func()
}

func buildEnvironment(configured map[string]string) []string {
	env := []string{} // nil would inherit everything
	for _, name := range inheritedVariables {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	for name, value := range configured {
		if name != "WRIT_TOKEN" {
			env = append(env, name+"="+value)
		}
	}
	return env
}

func startChild(cfg config.Upstream, opts Options) (*childProcess, error) {
	// Cmd.Wait closes the pipes that os/exec creates before they are fully read, so create them here.
	stdinReader, stdinWriter, stdinErr := os.Pipe()
	stdoutReader, stdoutWriter, stdoutErr := os.Pipe()
	defer func() { _, _ = stdinReader.Close(), stdoutWriter.Close() }()
	c := &childProcess{stdin: stdinWriter, stdout: stdoutReader, outputTail: new(tailBuffer), secrets: opts.Secrets, exited: make(chan struct{})}
	cmd := exec.Command(cmp.Or(cfg.Program, cfg.Command[0]), cfg.Command[1:]...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = cfg.Cwd, buildEnvironment(cfg.Env), stopGracePeriod/4
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdinReader, stdoutWriter, c.outputTail
	if opts.ListSecrets != nil {
		c.secrets = slices.Concat(c.secrets, opts.ListSecrets())
	}
	var killGroup func()
	err := errors.Join(stdinErr, stdoutErr, opts.Sandbox.Wrap(cmd, sandbox.Mode(cfg.Sandbox)))
	if err == nil {
		killGroup, err = startInGroup(cmd)
	}
	if err != nil {
		_, _ = stdinWriter.Close(), stdoutReader.Close()
		return nil, fmt.Errorf("start the server's program: %w", err)
	}
	c.stopProcess = sync.OnceFunc(func() {
		_ = stdinWriter.Close()
		c.waitForExit()
		killGroup()
		c.waitForExit()
		_ = cmd.Process.Kill()
		<-c.exited
		// A descendant that left the group may still hold the other end.
		time.AfterFunc(stopGracePeriod, func() { _ = stdoutReader.Close() })
	})
	go func() {
		_ = cmd.Wait()
		c.exitStatus = cmd.ProcessState.String()
		close(c.exited)
		c.stopProcess()
	}()
	return c, nil
}

func (c *childProcess) waitForExit() {
	select {
	case <-c.exited:
	case <-time.After(stopGracePeriod):
	}
}

// buildExitError returns an error that quotes the server's output. Unlike Response.Detail, it is for the operator only.
func (c *childProcess) buildExitError() error {
	return fmt.Errorf("the server's process exited (%s)%s", c.exitStatus, c.formatOutputTail())
}

func (c *childProcess) formatOutputTail() string {
	text := c.outputTail.String()
	for _, secret := range c.secrets {
		text = strings.ReplaceAll(text, secret, "[redacted]")
	}
	// Truncate after redacting, so that no partial secret remains.
	text = strings.TrimSpace(strings.Map(func(r rune) rune {
		if r == '\n' || unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text[max(0, len(text)-tailBufferBytes/4):]))
	if text == "" {
		return ""
	}
	return "; last output:\n" + text
}

const tailBufferBytes = 8 << 10

// tailBuffer retains the last tailBufferBytes written to it.
type tailBuffer struct {
	mu   sync.Mutex
	text []byte
}

func (t *tailBuffer) Write(b []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, b[max(0, len(b)-tailBufferBytes):]...)
	t.text = t.text[max(0, len(t.text)-tailBufferBytes):]
	return len(b), nil
}

func (t *tailBuffer) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.text)
}
