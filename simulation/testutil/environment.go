package testutil

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// ResolvePath joins elem to the root directory of the repository.
func ResolvePath(elem ...string) string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(append([]string{filepath.Dir(file), "..", ".."}, elem...)...)
}

// RequireProgram returns the path of program. If it is not installed, RequireProgram calls SkipMissingDependency.
func RequireProgram(t testing.TB, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		SkipMissingDependency(t, program+" is not installed")
	}
	return path
}

// RequireNodePath joins elem to simulation/testutil/node. If Node.js or the npm packages listed in that
// directory are not installed, it calls SkipMissingDependency.
func RequireNodePath(t testing.TB, elem ...string) string {
	t.Helper()
	RequireProgram(t, "node")
	dir := ResolvePath("simulation", "testutil", "node")
	if _, err := os.Stat(filepath.Join(dir, "node_modules")); err != nil {
		SkipMissingDependency(t, "the npm packages are not installed (make test installs them)")
	}
	return filepath.Join(append([]string{dir}, elem...)...)
}

// SkipMissingDependency skips the test with message, or fails it if the environment has CI=true.
func SkipMissingDependency(t testing.TB, message string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(message)
	}
	t.Skip(message)
}

// ResolveDataPath joins elem to the directory of published data sets, which is outside the repository.
func ResolveDataPath(elem ...string) string {
	return ResolvePath(append([]string{"..", "shared", "data"}, elem...)...)
}

// RequireDataPath returns ResolveDataPath(elem...), and skips the test if that path does not exist.
func RequireDataPath(t testing.TB, elem ...string) string {
	t.Helper()
	path := ResolveDataPath(elem...)
	if _, err := os.Stat(path); err != nil {
		t.Skipf("the test data %s does not exist", path)
	}
	return path
}

// BuildWritEnv returns the environment for a writ command on dataDir: that of the current process,
// with all WRIT_ variables removed and WRIT_DATA set to dataDir.
func BuildWritEnv(dataDir string) []string {
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "WRIT_") })
	return append(env, "WRIT_DATA="+dataDir)
}
