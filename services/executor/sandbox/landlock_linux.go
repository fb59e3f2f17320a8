package sandbox

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/landlock-lsm/go-landlock/landlock"
	landlocksyscall "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"
)

// minLandlockABI is the first version (Linux 5.19) that can allow renames between directories.
const minLandlockABI = 2

// restrictWithLandlock allows access to everything but deniedPaths, by one rule for each other entry of
// their ancestors. Listing is allowed everywhere, since it cannot be allowed for an ancestor alone.
// A Landlock domain also denies ptrace access to every process outside it.
func restrictWithLandlock(deniedPaths []string) error {
	abi, err := landlocksyscall.LandlockGetABIVersion()
	if err != nil {
		return fmt.Errorf("get the kernel's Landlock ABI version: %w", err)
	}
	if abi < minLandlockABI {
		return fmt.Errorf("the kernel's Landlock ABI version is %d, and %d is required", abi, minLandlockABI)
	}
	var ancestors []string
	for _, path := range deniedPaths {
		for path != "/" {
			if path = filepath.Dir(path); !slices.Contains(ancestors, path) {
				ancestors = append(ancestors, path)
			}
		}
	}
	prepareDirectories(ancestors)
	var excluded []fs.FileInfo
	for _, path := range slices.Concat(deniedPaths, ancestors) {
		info, err := os.Stat(path)
		if err != nil {
			return err
		}
		excluded = append(excluded, info)
	}
	rules := []landlock.Rule{landlock.PathAccess(landlocksyscall.AccessFSReadDir, "/")}
	for _, ancestor := range ancestors {
		entries, _ := os.ReadDir(ancestor) // entries that cannot be listed stay denied
		for _, entry := range entries {
			if rule := newAllowRule(filepath.Join(ancestor, entry.Name()), excluded); rule != nil {
				rules = append(rules, rule)
			}
		}
	}
	if abi == minLandlockABI {
		return landlock.V2.RestrictPaths(rules...)
	}
	return landlock.V3.RestrictPaths(rules...) // later versions only add rights that need no restriction here
}

// newAllowRule returns a rule that allows all access to path. It returns nil for a symbolic link, whose target
// has its own rule, and for an excluded inode. The rule refers to a descriptor that stays open until execve, so
// that replacing path with a link after this check has no effect.
func newAllowRule(path string, excluded []fs.FileInfo) landlock.Rule {
	descriptor, err := unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	descriptorPath := fmt.Sprintf("/proc/self/fd/%d", descriptor)
	info, err := os.Stat(descriptorPath)
	switch {
	case err != nil || info.Mode()&fs.ModeSymlink != 0 || slices.ContainsFunc(excluded, func(other fs.FileInfo) bool { return os.SameFile(info, other) }):
		return nil
	case info.IsDir():
		return landlock.RWDirs(descriptorPath).WithRefer()
	}
	return landlock.RWFiles(descriptorPath)
}

// prepareDirectories creates the directories that package runners such as npx and uvx would be denied
// creating in ancestors, and moves TMPDIR out of ancestors. A failure shows as the server's own error.
func prepareDirectories(ancestors []string) {
	isAncestor := func(path string) bool {
		resolved, err := resolvePath(path)
		return err == nil && slices.Contains(ancestors, resolved)
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return
	}
	if isAncestor(home) {
		for _, name := range []string{".npm", ".cache", ".config", ".local/share"} {
			_ = os.MkdirAll(filepath.Join(home, name), 0o700)
		}
	}
	if temporary := filepath.Join(home, ".cache", "writ", "tmp"); isAncestor(os.TempDir()) && os.MkdirAll(temporary, 0o700) == nil {
		_ = os.Setenv("TMPDIR", temporary)
	}
}
