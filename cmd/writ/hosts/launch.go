package hosts

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"writ/bus/cacerts"
	"writ/services/config"
)

// Launch describes how an agent host would have started a tool server, or connected to it, for one host session.
type Launch struct {
	Name    string   `json:"name"`
	Command []string `json:"command,omitempty"`
	Cwd     string   `json:"cwd,omitempty"`
	URL     string   `json:"url,omitempty"`

	// Project is the host session's working directory, with symbolic links resolved.
	Project string `json:"project,omitempty"`

	// Timeout is the call timeout that the host's entry had before the import, or 0.
	Timeout config.Duration `json:"timeout,omitzero"`
	// Capabilities is the agent host's JSON object of client capabilities, if it has declared them.
	Capabilities []byte `json:"capabilities,omitempty"`
	// Root is the server's root directory, or "". The writ server selects it.
	Root string `json:"-"`
	// CAFile is the file in the host session's NODE_EXTRA_CA_CERTS, for a remote server.
	CAFile string `json:"ca_file,omitempty"`

	// The remaining fields may contain secrets and are never stored.

	// Program is Command[0] as resolved by the host session's PATH.
	Program string            `json:"program,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	Headers map[string]string `json:"headers,omitempty"`
	// DeclaredEnv lists the environment variables that the host's configuration file sets.
	DeclaredEnv []string `json:"declared,omitempty"`
}

// NewLaunch builds a Launch from the arguments and environment that the agent host passed to `writ connect`. It returns nil if
// they contain neither a command nor a URL.
func NewLaunch(name string, command, declaredEnv, environ []string) (*Launch, error) {
	env := map[string]string{}
	for _, assignment := range environ {
		if key, value, _ := strings.Cut(assignment, "="); key != "" && utf8.ValidString(assignment) {
			env[key] = value
		}
	}
	launch := &Launch{Name: sanitizeUpstreamName(name), Project: getProject()}
	if len(command) == 0 {
		if launch.URL, launch.Headers = env[urlVariable], parseHeaderVariables(env); launch.URL == "" {
			return nil, nil
		}
		maps.Copy(launch.Headers, parseForwardedHeaders(env).resolveValues(func(name string) string { return env[name] }))
		launch.CAFile = cacerts.FindNodeFile()
		return launch, nil
	}
	maps.DeleteFunc(env, func(key, _ string) bool { return strings.HasPrefix(key, "WRIT_") })
	program, err := exec.LookPath(command[0])
	if words := strings.Fields(command[0]); err != nil && len(words) > 1 { // Cursor accepts a whole command line as the command.
		command = append(words, command[1:]...)
		program, err = exec.LookPath(command[0])
	}
	if err != nil {
		return nil, err
	}
	launch.Command, launch.Env, launch.DeclaredEnv = command, env, declaredEnv
	if launch.Program, err = filepath.Abs(program); err == nil {
		launch.Cwd, err = os.Getwd()
	}
	return launch, err
}

// getProject returns the resolved working directory, or "" if that directory has been removed.
func getProject() string {
	directory, _ := os.Getwd()
	return resolveProject(directory)
}

// ToUpstream returns the upstream configuration that runs or connects to the server.
func (l *Launch) ToUpstream() config.Upstream {
	return config.Upstream{
		Command: l.Command, Program: l.Program, Cwd: l.Cwd, Env: l.Env, URL: l.URL, Headers: l.Headers, CAFile: l.CAFile, Instance: "client",
		HostSession: &config.HostSession{Env: l.Env, Capabilities: l.Capabilities, Root: l.Root},
	}
}

// terminalVariables are environment variables that differ between any two terminals or host sessions and do not affect a tool
// server.
var terminalVariables = []string{
	"_", "SHLVL", "PWD", "OLDPWD", "*_PID", "*SESSION_ID", "*_SESSION", "*_TTY", "*WINDOWID", "*WINDOW_ID", "TERM*", "TMUX*", "VSCODE_*", "ITERM_*", "KITTY_*",
	"GNOME_TERMINAL_*", "KONSOLE_*", "WEZTERM_*", "CLAUDE_CODE_*", "SSH_CLIENT", "SSH_CONNECTION", "INVOCATION_ID", "JOURNAL_STREAM", "STARSHIP_*",
}

// loginVariables are environment variables that change with each login, shell or host version. A tool server may need them, but
// they do not select the account or data that it acts on.
var loginVariables = []string{
	"PATH", "FNM_*", "TMPDIR", "*_SOCK", "*DISPLAY", "XAUTHORITY", "DBUS_*", "XDG_SESSION_*", "XDG_VTNR", "XDG_ACTIVATION_TOKEN", "SESSION_MANAGER", "MANAGERPID",
	"DESKTOP_STARTUP_ID", "GIO_*", "MEMORY_PRESSURE_*", "XPC_*", "__*", "SECURITYSESSIONID", "LaunchInstanceID", "COLUMNS", "LINES", "COLORTERM",
	"CURSOR_*", "ELECTRON_*", "CHROME_*", "ZELLIJ*", "ALACRITTY_*", "WSL_INTEROP", "ATUIN_*", "DIRENV_*", "STY",
}

// canShareUpstream reports whether the upstream of l can also serve other, which has the same target. Their environments may
// differ, because each host session has its own process.
func (l *Launch) canShareUpstream(other *Launch) bool {
	return l.Program == other.Program && l.CAFile == other.CAFile && l.Timeout == other.Timeout
}

// ImportedServer is a tool server in a host configuration file that `writ import` has rewritten.
type ImportedServer struct {
	// Name is the NAME argument of `writ connect`.
	Name string
	// Dir is the working directory in which the host starts the server, or "" if the file does not specify one.
	Dir string
	config.Upstream
}

// ListImportedServers reads the current contents of every host configuration file that was imported into dataDir.
func ListImportedServers(dataDir string) (servers []ImportedServer) {
	for _, path := range ListImportedFiles(dataDir) {
		text, _ := os.ReadFile(path)
		doc, err := parseDocument(text, path)
		if err != nil {
			continue // The file was deleted or is being edited.
		}
		for _, e := range doc.listEntries() {
			if e.isImported() {
				name, dir := e.getCommandLine()[2], e.getString("cwd")
				if dir == "" {
					dir = e.project
				}
				servers = append(servers, ImportedServer{name, dir, e.unwrapCommand().Server})
			}
		}
	}
	return servers
}

// PrepareLaunch returns the Launch for a `writ connect NAME` that was run by hand, and changes the working directory to e.Dir for
// a stdio server. It fails if the entry contains ${...} variables, which only the agent host can expand.
func (s ImportedServer) PrepareLaunch(environ []string) (*Launch, error) {
	if bracedVariablePattern.MatchString(fmt.Sprint(s.Dir, s.Command, s.Env, s.URL, s.Headers)) {
		return nil, fmt.Errorf("the entry for %s contains ${...} variables that only its agent host can expand: start the server from the host", s.Name)
	}
	if s.URL != "" {
		return &Launch{Name: s.Name, URL: s.URL, Headers: s.Headers, CAFile: cacerts.FindNodeFile(), Project: cmp.Or(resolveProject(s.Dir), getProject())}, nil
	}
	if s.Dir != "" {
		if err := os.Chdir(s.Dir); err != nil {
			return nil, err
		}
	}
	for name, value := range s.Env {
		environ = append(environ, name+"="+value)
	}
	return NewLaunch(s.Name, s.Command, slices.Collect(maps.Keys(s.Env)), environ)
}
