package hosts

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/tailscale/hujson"

	"writ/services/decide/catalog"
)

// The flags of `writ connect` that record the host settings that an import changed.
const (
	HostTimeoutFlag  = "host-timeout"
	CallTimeoutFlag  = "timeout"
	NoHostPromptFlag = "no-host-prompt"
)

// approvalTimeout is the time that an import adds to an entry's timeout: the default of approvals.ttl, and a margin.
const approvalTimeout = 16 * time.Minute

// builtinTools are the tools that writ adds to a server's own.
var builtinTools = []string{"writ_wait", "writ_repeat"}

// adjustSettings changes the host's settings in e so that a call can wait for approval. It returns the flags for `writ connect`.
func (e serverEntry) adjustSettings(disableHostPrompt bool) (flags []string) {
	d := e.dialect
	if original := e.getTimeout(); original > 0 {
		raised := min(original+approvalTimeout, cmp.Or(d.maxTimeout, maxEntryTimeout))
		flags = append(flags, "--"+HostTimeoutFlag, raised.String())
		// A default timeout that is shorter than writ's own is not passed on, because progress notifications may reset it in the host.
		if e.hasMember(d.timeoutKey) || original > catalog.DefaultTimeout {
			flags = append(flags, "--"+CallTimeoutFlag, original.String())
		}
		e.setTimeout(raised)
	}
	if tools := e.listAllowedTools(); len(tools) > 0 && !slices.Contains(tools, builtinTools[0]) {
		prependStrings(ensureArray(e.Object, d.allowlistKey), builtinTools)
	}
	if disableHostPrompt && e.canDisableHostPrompt() {
		setMember(e.Object, d.promptKey, d.promptOffValue)
		flags = append(flags, "--"+NoHostPromptFlag)
	}
	return flags
}

// restoreSettings reverts adjustSettings, except for the settings that the user has changed since.
func (e serverEntry) restoreSettings() {
	d := e.dialect
	if raised := e.getDurationFlag(HostTimeoutFlag); raised > 0 && raised == e.getTimeout() {
		if original := e.getDurationFlag(CallTimeoutFlag); original == 0 || original == d.defaultTimeout && original > catalog.DefaultTimeout {
			removeMember(e.Object, d.timeoutKey)
		} else {
			e.setTimeout(original)
		}
	}
	if tools := e.listAllowedTools(); len(tools) > len(builtinTools) && slices.Equal(tools[:len(builtinTools)], builtinTools) {
		removeFirstElements(ensureArray(e.Object, d.allowlistKey), len(builtinTools))
	}
	if e.hasFlag(NoHostPromptFlag) && d.promptKey != "" && e.getString(d.promptKey) == d.promptOffValue.String() {
		removeMember(e.Object, d.promptKey)
	}
}

// getTimeout returns how long the host waits for a call of e, or 0 if that is unlimited or unknown.
func (e serverEntry) getTimeout() time.Duration {
	if d := e.dialect; d.timeoutKey != "" && e.hasMember(d.timeoutKey) {
		return d.parseTimeout(findMember(e.Object, d.timeoutKey))
	}
	return e.dialect.defaultTimeout
}

// describeUnusableTimeout returns a warning if e has a timeout that getTimeout ignores, and otherwise "".
func (e serverEntry) describeUnusableTimeout() string {
	d := e.dialect
	if d.timeoutKey == "" || !e.hasMember(d.timeoutKey) || e.getTimeout() > 0 {
		return ""
	}
	return fmt.Sprintf("%s was not raised: it is %q, expected a number from %d to %d", d.timeoutKey, e.getString(d.timeoutKey), time.Second/d.timeoutUnit, maxEntryTimeout/d.timeoutUnit)
}

func (e serverEntry) setTimeout(timeout time.Duration) {
	setMember(e.Object, e.dialect.timeoutKey, hujson.Float(float64(timeout)/float64(e.dialect.timeoutUnit)))
}

func (e serverEntry) listAllowedTools() []string {
	if e.dialect.allowlistKey == "" {
		return nil
	}
	return asStrings(findMember(e.Object, e.dialect.allowlistKey))
}

// canDisableHostPrompt reports whether the host has a prompt setting for e that the user has not set.
func (e serverEntry) canDisableHostPrompt() bool {
	return e.dialect.promptKey != "" && !e.hasMember(e.dialect.promptKey)
}

// listConnectArgs returns the command line of an imported entry, without the server's own.
func (e serverEntry) listConnectArgs() []string {
	line := e.getCommandLine()
	if i := slices.Index(line, "--"); i >= 0 {
		return line[:i]
	}
	return line
}

func (e serverEntry) hasFlag(name string) bool {
	return slices.Contains(e.listConnectArgs(), "--"+name)
}

// getDurationFlag returns the value of a flag of `writ connect`, or 0 if it is absent or invalid.
func (e serverEntry) getDurationFlag(name string) (value time.Duration) {
	args := e.listConnectArgs()
	if i := slices.Index(args, "--"+name); i >= 0 && i+1 < len(args) {
		value, _ = time.ParseDuration(args[i+1])
	}
	return value
}
