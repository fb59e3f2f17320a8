package localserver

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"writ/cmd/writ/bridge"
	"writ/services/config"
	"writ/simulation/testutil"
)

func TestFindReturnsOnlyPublishedInfo(t *testing.T) {
	dataDir, want := t.TempDir(), Info{URL: "http://127.0.0.1:1", PID: 7, Origin: Origin{OnDemand: true}}
	testutil.RequireNoError(t, os.WriteFile(filepath.Join(dataDir, infoFile), []byte(`{"url":"stale"}`), 0o600))
	if _, err := Find(dataDir); !errors.Is(err, ErrNotRunning) {
		t.Errorf("Find with a stale file = %v, want ErrNotRunning", err)
	}
	unpublish, err := Publish(dataDir, want)
	testutil.RequireNoError(t, err)
	if got, err := Find(dataDir); got != want || err != nil {
		t.Errorf("Find after Publish = %+v, %v; want %+v", got, err, want)
	}
	testutil.RequireNoError(t, unpublish())
	if _, err := Find(dataDir); !errors.Is(err, ErrNotRunning) {
		t.Errorf("Find after unpublish = %v, want ErrNotRunning", err)
	}
}

func TestFindOrStartDoesNotReplaceManualServer(t *testing.T) {
	customConfig := filepath.Join(t.TempDir(), "custom.yaml")
	testutil.RequireNoError(t, os.WriteFile(customConfig, nil, 0o600))
	for _, test := range []struct {
		name, configPath string
		useNewLocator    bool
	}{
		{"same locator, no configuration file", "", false},
		{"new locator, custom configuration file", customConfig, true},
	} {
		t.Run(test.name, func(t *testing.T) {
			locator, info := &Locator{DataDir: t.TempDir()}, Info{URL: "http://127.0.0.1:1", Origin: Origin{ConfigPath: test.configPath}}
			unpublish, err := Publish(locator.DataDir, info)
			testutil.RequireNoError(t, err)
			if got, err := locator.FindOrStart(t.Context()); got != info.URL || err != nil {
				t.Errorf("FindOrStart = %q, %v; want %q", got, err, info.URL)
			}
			testutil.RequireNoError(t, unpublish())
			if test.useNewLocator {
				locator = &Locator{DataDir: locator.DataDir}
			}
			if _, err := locator.FindOrStart(t.Context()); !errors.Is(err, bridge.ErrServerDown) {
				t.Errorf("FindOrStart after the server stopped = %v, want ErrServerDown", err)
			}
		})
	}
}

func TestCheckDataDirExposure(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	dataDir, siblingDir := filepath.Join(home, "data"), filepath.Join(home, "notes")
	testutil.RequireNoError(t, errors.Join(os.Mkdir(dataDir, 0o700), os.Mkdir(siblingDir, 0o700)))
	for _, test := range []struct {
		name, arg, cwd string
		wantErr        bool
	}{
		{"data directory", dataDir, "", true},
		{"ancestor", home, "", true},
		{"tilde", "~", "", true},
		{"flag value", "--root=~/data", "", true},
		{"container mount", "~/data:/mount", "", true},
		{"relative path with cwd", "..", siblingDir, true},
		{"relative path without cwd", "..", "", false},
		{"sibling", siblingDir, "", false},
		{"missing directory", filepath.Join(home, "missing"), "", false},
	} {
		if err := CheckDataDirExposure(config.Upstream{Command: []string{"server", test.arg}, Cwd: test.cwd}, dataDir); (err != nil) != test.wantErr {
			t.Errorf("%s: error = %v, want an error: %t", test.name, err, test.wantErr)
		}
	}
}

func TestTruncateLogsIgnoresMissingFile(t *testing.T) {
	dataDir := t.TempDir()
	path := filepath.Join(dataDir, previousLogFile)
	testutil.RequireNoError(t, os.WriteFile(path, []byte("call arguments"), 0o600))
	testutil.RequireNoError(t, TruncateLogs(dataDir))
	if got, err := os.ReadFile(path); len(got) != 0 || err != nil {
		t.Errorf("%s contains %q, %v; want an empty file", previousLogFile, got, err)
	}
}
