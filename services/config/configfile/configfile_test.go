package configfile_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"writ/services/config"
	"writ/services/config/configfile"
)

// writeConfig writes content to writ.yaml in a new working directory, and returns that directory.
func writeConfig(t *testing.T, content string) string {
	t.Helper()
	directory := t.TempDir()
	t.Chdir(directory)
	if err := os.WriteFile("writ.yaml", []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return directory
}

func TestLoadResolvesPathsAndVariables(t *testing.T) {
	t.Setenv("HOME", "/home/dana")
	t.Setenv("WRIT_TEST_TOKEN", "secret")
	directory := writeConfig(t, `upstreams:
  default: {command: [server], env: {TOKEN: "${WRIT_TEST_TOKEN}"}}
  relative: {command: [server], cwd: work}
  home: {command: [server], cwd: ~/work}
`)
	file, err := configfile.Load("writ.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{"default": directory, "relative": filepath.Join(directory, "work"), "home": "/home/dana/work"} {
		if got := file.Upstreams[name].Cwd; got != want {
			t.Errorf("cwd of %s = %q, want %q", name, got, want)
		}
	}
	if got := file.Upstreams["default"].Env["TOKEN"]; got != "secret" {
		t.Errorf("TOKEN = %q, want %q", got, "secret")
	}
}

func TestLoadExceptIgnoresVariablesInSkippedKeys(t *testing.T) {
	writeConfig(t, `upstreams: {shop: {url: "http://shop.test", headers: {Token: "${WRIT_TEST_UNSET}"}}}`)
	if _, err := configfile.Load("writ.yaml"); err == nil || !strings.Contains(err.Error(), "WRIT_TEST_UNSET") {
		t.Errorf("Load() returned %v, want an error that names WRIT_TEST_UNSET", err)
	}
	if _, err := configfile.LoadExcept("writ.yaml", func(keyPath string) bool { return keyPath == "upstreams.shop.headers" }); err != nil {
		t.Errorf("LoadExcept() returned %v, want no error", err)
	}
}

func TestLoadRejectsOversizedFile(t *testing.T) {
	writeConfig(t, "{}\n"+strings.Repeat("#", config.MaxFileBytes))
	if _, err := configfile.Load("writ.yaml"); err == nil || !strings.Contains(err.Error(), "larger than") {
		t.Errorf("Load() returned %v, want a size error", err)
	}
}
