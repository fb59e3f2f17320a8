package hosts

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"writ/services/config"
)

// An imported server's protections (fingerprints, once keys, leases and pins) are keyed by its group: all registrations of one
// host entry and project, named after the first. Its approvals are bound to its target: a hash of its command, its directory and
// the environment variables that may select an account.

// launchVariables are environment variables that differ between launches of one host, by locale, version or release channel, and
// do not select an account.
var launchVariables = []string{
	"LANG", "LANGUAGE", "LC_*", "TZ", "*_VERSION", "NO_COLOR", "FORCE_COLOR", "CLICOLOR*", "LS_COLORS", "EDITOR", "VISUAL", "*PAGER", "GIT_EDITOR", "SHELL",
	"MANPATH", "INFOPATH", "TEMP", "TMP", "npm_*", "INIT_CWD", "NVM_*", "AGENT", "AI_AGENT", "CLAUDECODE", "CLAUDE_AGENT_*", "CODEX_*", "GEMINI_CLI*", "OPENCODE*", "ZED_*",
}

// sessionTokenVariables are named like credentials, but a host, editor or shell generates them for each of its processes.
var sessionTokenVariables = []string{
	"CLAUDE_CODE_MESSAGING_TOKEN", "GEMINI_CLI_IDE_AUTH_TOKEN", "VSCODE_GIT_IPC_AUTH_TOKEN", "STARSHIP_SESSION_KEY", "XDG_ACTIVATION_TOKEN",
}

// hashLaunch returns a hash of l that excludes the inherited variables for which isIgnored is true. Every other variable is
// included, because one such as AWS_PROFILE selects staging or production.
func (l *Launch) hashLaunch(isIgnored func(name string) bool) string {
	env := maps.Clone(l.Env)
	maps.DeleteFunc(env, func(name, _ string) bool { return !slices.Contains(l.DeclaredEnv, name) && isIgnored(name) })
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q %q %q", l.Name, l.Command, l.Cwd, l.URL, l.Headers, env)))
}

func isIgnoredInFormat1(name string) bool {
	return config.Match(terminalVariables, name) || config.Match(loginVariables, name)
}

func isIgnoredVariable(name string) bool {
	return (isIgnoredInFormat1(name) || config.Match(launchVariables, name)) && (!config.IsSecretName(name) || slices.Contains(sessionTokenVariables, name))
}

// resolveProject resolves the symbolic links in directory, so that each project has one canonical path.
func resolveProject(directory string) string {
	if resolved, err := filepath.EvalSymlinks(directory); err == nil && directory != "" {
		return resolved
	}
	return directory
}

// listNames returns the registration names in numeric order, with files.2 before files.10.
func (r *UpstreamRegistry) listNames() []string {
	return slices.SortedFunc(maps.Keys(r.registrationsByName), func(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) })
}

// findRegistration returns the name of the first registration that satisfies match, or "".
func (r *UpstreamRegistry) findRegistration(match func(name string, reg *registration) bool) string {
	for _, name := range r.listNames() {
		if match(name, r.registrationsByName[name]) {
			return name
		}
	}
	return ""
}

// groupFormat1Registrations assigns groups to the registrations written by format 1, which created an independent registration for
// each environment.
func (r *UpstreamRegistry) groupFormat1Registrations() {
	groupsByKey := map[[3]string]string{}
	for _, name := range r.listNames() {
		reg := r.registrationsByName[name]
		if reg.Group != "" {
			continue
		}
		project := resolveProject(reg.LastLaunch.Cwd)
		key := [3]string{reg.LastLaunch.Name, project, config.RemoveURLSecrets(reg.LastLaunch.URL)}
		groupsByKey[key] = cmp.Or(groupsByKey[key], name)
		reg.Group, reg.Target = groupsByKey[key], config.BuildFormat1Target(name)
		if reg.Group == name && project != "" {
			reg.Projects = []string{project}
		}
	}
}

// findGroup returns the group of l's entry and project, or "". Projects that connect to the same URL share a group.
func (r *UpstreamRegistry) findGroup(l *Launch) string {
	for _, match := range []func(*registration) bool{
		func(reg *registration) bool { return slices.Contains(reg.Projects, l.Project) },
		func(reg *registration) bool {
			return l.URL != "" && config.RemoveURLSecrets(reg.LastLaunch.URL) == config.RemoveURLSecrets(l.URL)
		},
		// Format 1 recorded no project for a remote server.
		func(reg *registration) bool {
			return l.URL != "" && len(r.registrationsByName[reg.Group].Projects) == 0
		},
	} {
		if name := r.findRegistration(func(_ string, reg *registration) bool { return reg.LastLaunch.Name == l.Name && match(reg) }); name != "" {
			return r.registrationsByName[name].Group
		}
	}
	return ""
}

// assignTarget returns the target hash of l within group, which must already exist.
func (r *UpstreamRegistry) assignTarget(l *Launch, group string) string {
	launchHash, format1Hash := l.hashLaunch(isIgnoredVariable), l.hashLaunch(isIgnoredInFormat1)
	name := r.findRegistration(func(_ string, reg *registration) bool {
		return reg.Group == group && (reg.Format1Launch == launchHash || reg.Format1Launch == "" && reg.Format1Hash == format1Hash)
	})
	if name != "" {
		r.registrationsByName[name].Format1Launch = launchHash
		return config.BuildFormat1Target(name)
	}
	first := r.registrationsByName[group]
	first.Salt = cmp.Or(first.Salt, rand.Text())
	return config.HashParts(first.Salt, launchHash)
}

// listFormerNames returns the other upstream names under which group's protections are recorded: the group's format 1
// registrations, and the registrations of the entries in formerEntries.
func (r *UpstreamRegistry) listFormerNames(group string, formerEntries []string) []string {
	return slices.DeleteFunc(r.listNames(), func(name string) bool {
		reg := r.registrationsByName[name]
		hasState := reg.Format1Hash != "" || reg.Group == name
		return name == group || !hasState || reg.Group != group && !slices.Contains(formerEntries, reg.LastLaunch.Name)
	})
}
