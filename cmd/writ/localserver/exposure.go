package localserver

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"writ/services/config"
)

// CheckDataDirExposure returns an error if an argument of upstream's command names dataDir
// or one of its ancestors. Relative paths are checked only if upstream.Cwd is set.
func CheckDataDirExposure(upstream config.Upstream, dataDir string) error {
	for _, arg := range upstream.Command {
		// A path may be part of an argument, as in --root=DIR or a container's DIR:/mount.
		parts := strings.FieldsFunc(arg, func(r rune) bool { return r == '=' || r == ',' || r == ':' })
		for _, path := range append(parts, arg) {
			if path == "~" || strings.HasPrefix(path, "~/") { // Tool servers expand the tilde themselves.
				home, _ := os.UserHomeDir()
				path = home + path[1:]
			} else if !filepath.IsAbs(path) && path != "" {
				path = filepath.Join(upstream.Cwd, path)
			}
			if filepath.IsAbs(path) && containsDir(path, dataDir) {
				return fmt.Errorf("%s contains writ's data directory, so an agent could read writ's keys; "+
					"give the server a narrower directory, or move the data directory with --data", arg)
			}
		}
	}
	return nil
}

// containsDir reports whether path is dir or an ancestor of dir.
func containsDir(path, dir string) bool {
	pathInfo, err := os.Stat(path)
	if err != nil || !pathInfo.IsDir() {
		return false
	}
	for ancestor, isPastRoot := dir, false; !isPastRoot; ancestor, isPastRoot = filepath.Dir(ancestor), ancestor == filepath.Dir(ancestor) {
		if info, err := os.Stat(ancestor); err == nil && os.SameFile(pathInfo, info) {
			return true
		}
	}
	return false
}
