package durable_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"writ/bus/durable"
	"writ/simulation/testutil"
)

func requireMode(t *testing.T, path string, want fs.FileMode) {
	t.Helper()
	info, err := os.Stat(path)
	testutil.RequireNoError(t, err)
	if got := info.Mode().Perm(); got != want && runtime.GOOS != "windows" {
		t.Errorf("%s: got mode %v, want %v", path, got, want)
	}
}

func TestReplaceLeavesOnlyNewContent(t *testing.T) {
	for name, existingFiles := range map[string][]string{
		"new file":                nil,
		"existing file":           {"file"},
		"leftover temporary file": {"file", "file.new"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			for _, fileName := range existingFiles {
				testutil.RequireNoError(t, os.WriteFile(filepath.Join(dir, fileName), []byte("longer old content"), 0o600))
			}
			path := filepath.Join(dir, "file")
			testutil.RequireNoError(t, durable.Replace(path, []byte("new")))
			if got, err := os.ReadFile(path); err != nil || string(got) != "new" {
				t.Errorf("got %q, %v; want %q", got, err, "new")
			}
			if files, err := os.ReadDir(dir); err != nil || len(files) != 1 {
				t.Errorf("got files %v, %v; want one file", files, err)
			}
			requireMode(t, path, 0o600)
		})
	}
}

func TestFailedReplacePreservesOldContent(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	testutil.RequireNoError(t, durable.Replace(path, []byte("old")))
	testutil.RequireNoError(t, os.Mkdir(path+".new", 0o700)) // blocks the temporary file
	replaceErr := durable.Replace(path, []byte("new"))
	if got, err := os.ReadFile(path); replaceErr == nil || err != nil || string(got) != "old" {
		t.Errorf("got Replace error %v and content %q, %v; want an error and %q", replaceErr, got, err, "old")
	}
}

func TestMakeDirCreatesPrivateParents(t *testing.T) {
	root := t.TempDir()
	for _, relativePath := range []string{"a/b/c", "a/b/c", "a"} {
		testutil.RequireNoError(t, durable.MakeDir(filepath.Join(root, relativePath)))
		requireMode(t, filepath.Join(root, relativePath), 0o700)
	}
}

func TestReplaceUserFileKeepsLinkModeAndOtherFiles(t *testing.T) {
	dir := t.TempDir()
	path, link := filepath.Join(dir, "file"), filepath.Join(dir, "link")
	for _, name := range []string{path, path + ".new"} {
		testutil.RequireNoError(t, os.WriteFile(name, []byte("old"), 0o600))
	}
	testutil.RequireNoError(t, os.Chmod(path, 0o640))
	testutil.RequireNoError(t, os.Symlink(path, link))
	testutil.RequireNoError(t, durable.ReplaceUserFile(link, []byte("new")))
	for name, expected := range map[string]string{path: "new", link: "new", path + ".new": "old"} {
		if got, err := os.ReadFile(name); err != nil || string(got) != expected {
			t.Errorf("%s: got %q, %v; expected %q", name, got, err, expected)
		}
	}
	requireMode(t, path, 0o640)
}
