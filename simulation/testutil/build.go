package testutil

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/gofrs/flock"
)

// FindWritBinary returns the value of WRIT_BIN or, if that is empty, the path of writ built from this checkout.
func FindWritBinary() (string, error) { return findBinary("WRIT_BIN", "./cmd/writ") }

// FindNATSBinary returns the value of NATS_BIN or, if that is empty, the path of the nats-server that go.mod requires.
func FindNATSBinary() (string, error) {
	return findBinary("NATS_BIN", "github.com/nats-io/nats-server/v2")
}

func findBinary(envName, mainPackage string) (string, error) {
	if path := os.Getenv(envName); path != "" {
		return path, nil
	}
	return buildProgramOnce(mainPackage)
}

// RequireWritBinary is like FindWritBinary, but fails the test on an error.
func RequireWritBinary(t testing.TB) string {
	t.Helper()
	path, err := FindWritBinary()
	RequireNoError(t, err)
	return path
}

// MustBuildProgram compiles the main package in dir, relative to the repository root, and returns the executable's path.
// Each package is built once per test process.
func MustBuildProgram(t testing.TB, dir string) string {
	t.Helper()
	path, err := buildProgramOnce("./" + dir)
	RequireNoError(t, err)
	return path
}

var buildsByPackage sync.Map // main package -> func() (string, error)

func buildProgramOnce(mainPackage string) (string, error) {
	build, _ := buildsByPackage.LoadOrStore(mainPackage, sync.OnceValues(func() (string, error) { return buildProgram(mainPackage) }))
	return build.(func() (string, error))()
}

// buildProgram writes the executable to a fixed path, so that the go command can skip linking if nothing has changed.
func buildProgram(mainPackage string) (string, error) {
	path := ResolvePath(".tools", "test", filepath.Base(strings.TrimSuffix(mainPackage, "/v2")))
	if runtime.GOOS == "windows" {
		path += ".exe"
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return "", err
	}
	lock := flock.New(path + ".lock")
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer func() { _ = lock.Unlock() }()
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", path, mainPackage)
	cmd.Dir = ResolvePath()
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build %s: %w\n%s", mainPackage, err, output)
	}
	return path, nil
}
