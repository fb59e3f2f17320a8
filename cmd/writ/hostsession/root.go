package hostsession

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"writ/cmd/writ/hosts"
	"writ/cmd/writ/localserver"
	"writ/services/config"
)

// selectRoot returns the directory that launch's server gets as its root: the session's directory, or "" if that could widen the
// server's access. A file server replaces the directories in its arguments with its roots, and a host without a project starts its
// servers in the home directory or in /.
func selectRoot(launch *hosts.Launch, dataDir string) string {
	exposes := func(directory string) bool {
		return localserver.CheckDataDirExposure(config.Upstream{Command: []string{launch.Project}}, directory) != nil
	}
	home, _ := os.UserHomeDir()
	if exposes(dataDir) || exposes(home) || slices.ContainsFunc(launch.Command[min(1, len(launch.Command)):], func(argument string) bool {
		if argument == "~" || strings.HasPrefix(argument, "~/") {
			argument = home + argument[1:]
		} else if !filepath.IsAbs(argument) {
			argument = filepath.Join(launch.Cwd, argument)
		}
		info, err := os.Stat(argument)
		return err == nil && info.IsDir()
	}) {
		return ""
	}
	return launch.Project
}

// FindHostSession returns the settings of the open session clientID, or nil if it has no imported server.
func (s *Server) FindHostSession(clientID string) *config.HostSession {
	if launch, ok := s.launchesByClientID.Load(clientID); ok {
		return launch.(*hosts.Launch).ToUpstream().HostSession
	}
	return nil
}
