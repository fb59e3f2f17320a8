package hosts

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tailscale/hujson"

	"writ/services/config"
)

// Installation is the writ executable and data directory that a rewritten host configuration refers to, and the options of an
// import.
type Installation struct {
	Program, DataDir string
	// CheckUpstream, if not nil, returns an error for a server that would not work through writ as the upstream called name.
	CheckUpstream func(name string, server config.Upstream) error
	// DisableHostPrompt disables the host's own confirmation prompt, where an entry has such a setting.
	DisableHostPrompt bool
}

// Change describes what an Edit does to one server entry.
type Change struct {
	Name, Project string
	// Server is the entry's configuration without writ.
	Server config.Upstream
	// ConnectCommand is the `writ connect` command line that replaces the server's own.
	ConnectCommand []string
	// SkipReason explains why the entry was left unchanged, or is empty.
	SkipReason string
	// Unguarded is true if the entry was skipped and its calls do not pass through writ.
	Unguarded bool
	// HostTimeout is the entry's call timeout after the import, or 0 if the import did not change it.
	HostTimeout time.Duration
	// TimeoutWarning explains why the import did not raise a timeout that the entry has, or is empty.
	TimeoutWarning string
	// IsHostPromptDisabled is true if an import disabled the host's own prompt, and CanDisableHostPrompt if another import could.
	IsHostPromptDisabled, CanDisableHostPrompt bool
}

// wrapCommand rewrites e so that the host runs `writ connect` instead of the server, unless the server would stop working.
func (e serverEntry) wrapCommand(installation Installation) Change {
	if e.runsWritConnect() {
		return e.updateImport(installation)
	}
	change := Change{Name: e.name, Project: e.project, Server: e.toUpstream(), SkipReason: e.findImportBlocker(), Unguarded: true}
	if change.SkipReason != "" {
		return change
	}
	if installation.CheckUpstream != nil {
		if err := installation.CheckUpstream(e.upstreamName, change.Server); err != nil {
			change.SkipReason = err.Error()
			return change
		}
	}
	return e.rewriteEntry(installation)
}

// getArgsKey returns the key of the array that contains the command's arguments.
func (e serverEntry) getArgsKey() string {
	if e.dialect.hasCommandArray {
		return "command"
	}
	return "args"
}

// rewriteEntry does the work of wrapCommand, without its checks.
func (e serverEntry) rewriteEntry(installation Installation) Change {
	server := e.toUpstream()
	if server.URL != "" {
		e.convertToStdio()
	}
	args := ensureArray(e.Object, e.getArgsKey())
	words := append([]string{"connect", e.upstreamName, "--data", installation.DataDir}, e.adjustSettings(installation.DisableHostPrompt)...)
	if len(server.Env) > 0 {
		words = append(words, "--env", strings.Join(slices.Sorted(maps.Keys(server.Env)), ","))
	}
	if server.URL == "" {
		words = append(words, "--")
	}
	if e.dialect.hasCommandArray {
		words = slices.Insert(words, 0, installation.Program)
	} else {
		if server.URL == "" {
			words = append(words, server.Command[0])
		}
		setMember(e.Object, "command", hujson.String(installation.Program))
	}
	prependStrings(args, words)
	change := e.describeImport()
	change.Server, change.TimeoutWarning = server, e.describeUnusableTimeout()
	return change
}

// describeImport returns the Change of an imported entry, without its Server.
func (e serverEntry) describeImport() Change {
	return Change{
		Name: e.name, Project: e.project, ConnectCommand: e.getCommandLine(), HostTimeout: e.getDurationFlag(HostTimeoutFlag),
		IsHostPromptDisabled: e.hasFlag(NoHostPromptFlag), CanDisableHostPrompt: e.canDisableHostPrompt(),
	}
}

// updateImport rewrites an imported entry if the writ executable, the data directory or the host's settings have changed. The
// upstream keeps its name, which is the key of its protections.
func (e serverEntry) updateImport(installation Installation) Change {
	line, change := e.getCommandLine(), e.describeImport()
	isCurrent := func() bool {
		return line[0] == installation.Program && line[4] == installation.DataDir && change.HostTimeout == e.getTimeout() &&
			(!installation.DisableHostPrompt || !change.CanDisableHostPrompt)
	}
	if !e.isImported() || len(line) < 5 || line[3] != "--data" || isCurrent() {
		change.SkipReason, change.CanDisableHostPrompt = "already routed through writ", change.CanDisableHostPrompt && e.isImported()
		return change
	}
	e.unwrapCommand()
	e.upstreamName, installation.DisableHostPrompt = line[2], installation.DisableHostPrompt || change.IsHostPromptDisabled
	return e.rewriteEntry(installation)
}

// unwrapCommand reverts wrapCommand, preserving any changes that the user has made since.
func (e serverEntry) unwrapCommand() Change {
	change := e.describeImport()
	e.restoreSettings()
	if e.getStringMap(e.dialect.envKey)[urlVariable] != "" {
		e.convertToRemote()
	} else {
		args, separatorIndex := ensureArray(e.Object, e.getArgsKey()), slices.Index(change.ConnectCommand, "--")
		if !e.dialect.hasCommandArray {
			setMember(e.Object, "command", args.Elements[separatorIndex].Value)
		}
		removeFirstElements(args, separatorIndex+1)
	}
	change.Server = e.toUpstream()
	return change
}
