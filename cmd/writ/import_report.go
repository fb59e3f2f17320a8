package main

import (
	"cmp"
	"encoding/json/v2"
	"regexp"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"writ/cmd/writ/hosts"
	"writ/cmd/writ/localserver"
	"writ/services/config"
	"writ/services/executor/contentfilter"
)

func formatEntryTitle(change hosts.Change) string {
	if change.Project != "" {
		return change.Name + " (in " + change.Project + ")"
	}
	return change.Name
}

func (m *importer) printServerNames(edit *hosts.Edit) {
	var titles []string
	for _, change := range edit.Changes {
		titles = append(titles, formatEntryTitle(change))
	}
	m.printLine(stylePlain, "Servers: %s", strings.Join(titles, ", "))
}

func (m *importer) printChange(change hosts.Change) {
	title := formatEntryTitle(change)
	switch {
	case change.Unguarded:
		m.printLine(styleYellow, "%s is NOT guarded: %s", title, change.SkipReason)
		return
	case change.SkipReason != "":
		m.printLine(stylePlain, "%s: %s", title, change.SkipReason)
		return
	}
	directCommand := change.Server.Command
	if change.Server.URL != "" {
		directCommand = []string{change.Server.URL}
	}
	directCommand = maskKeys(directCommand)
	connectCommand := change.ConnectCommand
	if change.Server.URL == "" {
		connectCommand = slices.Concat(connectCommand[:len(connectCommand)-len(directCommand)], directCommand)
	}
	before, after := shellescape.QuoteCommand(directCommand), shellescape.QuoteCommand(connectCommand)
	if m.undo {
		before, after = after, before
	}
	m.printLine(stylePlain, "%s", title)
	m.printLine(stylePlain, "  - %s", redactSecrets(before, change.Server))
	m.printLine(stylePlain, "  + %s", redactSecrets(after, change.Server))
	if change.TimeoutWarning != "" {
		m.printLine(styleYellow, "  %s", change.TimeoutWarning)
	} else if change.HostTimeout > 0 && !m.undo {
		m.printLine(stylePlain, "  The host's timeout is now %s, so that a call can wait for your approval.", change.HostTimeout)
	}
}

func (m *importer) printAppliedEdit(edit *hosts.Edit, backupPath string) {
	host := cmp.Or(edit.Host, "the agent host")
	m.printLine(stylePlain, "")
	m.printLine(stylePlain, "Changed %s. Restart %s to apply the change.", edit.Path, host)
	m.printLine(stylePlain, "  Backup  %s", backupPath)
	switch {
	case m.undo:
	case canDisableHostPrompt(edit):
		m.printLine(stylePlain, "%s may ask before writ does, and refuses such calls in a non-interactive run. To let only writ ask, import again with --%s.", host, hosts.NoHostPromptFlag)
	case slices.ContainsFunc(edit.Changes, func(change hosts.Change) bool { return change.IsHostPromptDisabled }):
		m.printLine(stylePlain, "The confirmation prompt of %s is disabled for these servers. --undo enables it again.", host)
	default:
		m.printLine(stylePlain, "If %s asks before writ does, choose to always allow these servers there. After an --undo, remove that permission.", host)
	}
}

// printNextSteps creates the rules file and explains it, if any file was imported.
func (m *importer) printNextSteps() error {
	if m.undo || len(m.changedPaths) == 0 {
		return nil
	}
	configPath, err := localserver.EnsureConfig(m.dataDir)
	if err != nil {
		return err
	}
	commandPrefix, fileArgument := "writ", ""
	if !localserver.IsDefaultDataDir(m.dataDir) {
		commandPrefix += " --data " + shellescape.Quote(m.dataDir)
	}
	if len(m.changedPaths) == 1 {
		fileArgument = shellescape.Quote(m.changedPaths[0]) + " "
	}
	for _, line := range []string{
		"",
		"writ does not see the host's own shell, file editing and web tools, or servers from its plugins, extensions and account.",
		"Of the imported servers' tools, read-only tools run immediately. Other calls wait for your approval:",
		"  " + commandPrefix + " approvals --watch",
		"To allow routine calls, add rules to " + configPath,
		"To revert the import:",
		"  " + commandPrefix + " import " + fileArgument + "--undo",
	} {
		m.printLine(stylePlain, "%s", line)
	}
	return nil
}

// keyPattern matches a UUID, and a run of letters and digits that is longer than the words in package names and paths.
var keyPattern = regexp.MustCompile(`[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}|[\w+-]*[[:alnum:]]{16,}[\w+=-]*`)

// maskKeys hides the parts of a server's arguments that look like a key, even if no flag names them as one. A lower-case word,
// such as modelcontextprotocol, is not a key.
func maskKeys(words []string) (masked []string) {
	for _, word := range words {
		masked = append(masked, keyPattern.ReplaceAllStringFunc(word, func(match string) string {
			if strings.ContainsAny(match, "0123456789") || match != strings.ToLower(match) && match != strings.ToUpper(match) {
				return "REDACTED"
			}
			return match
		}))
	}
	return masked
}

// redactSecrets returns text without server's credentials, so that it is safe in a terminal or a bug report.
func redactSecrets(text string, server config.Upstream) (redacted string) {
	filter, _ := contentfilter.NewForUpstream(server) // The default settings are valid.
	encoded, _ := json.Marshal(strings.ToValidUTF8(text, "\uFFFD"))
	_ = json.Unmarshal(filter.FilterMessage(encoded), &redacted) // A string comes back as a string.
	return redacted
}
