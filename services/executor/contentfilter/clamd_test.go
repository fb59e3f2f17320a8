package contentfilter

import (
	"encoding/hex"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"writ/services/config"
	"writ/simulation/testutil"
)

const fakeMalware = "a harmless string that writ's tests call malware"

// startClamd runs a clamd with one signature, for fakeMalware, and returns its socket path.
func startClamd(t *testing.T) string {
	program, err := exec.LookPath("clamd")
	if err != nil {
		program, err = exec.LookPath("/usr/sbin/clamd")
	}
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip("clamd is not installed (Debian: clamav-daemon)")
	}
	dir := t.TempDir()
	socket, configPath := filepath.Join(dir, "s"), filepath.Join(dir, "clamd.conf")
	testutil.Must(0, os.WriteFile(filepath.Join(dir, "test.ndb"), []byte("Writ.Test:0:*:"+hex.EncodeToString([]byte(fakeMalware))+"\n"), 0o600))
	testutil.Must(0, os.WriteFile(configPath, fmt.Appendf(nil, "Foreground yes\nLocalSocket %s\nDatabaseDirectory %s\nTemporaryDirectory %[2]s\nStreamMaxLength 1M\n", socket, dir), 0o600))
	cmd := exec.CommandContext(t.Context(), program, "--config-file", configPath)
	if err := cmd.Start(); err != nil {
		t.Fatalf("start clamd: %v", err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	for deadline := time.Now().Add(time.Minute); scanForMalware(t.Context(), socket, [][]byte{nil}) != nil; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("clamd did not accept a scan within one minute")
		}
	}
	return socket
}

func TestClamdFindingWithholdsResult(t *testing.T) {
	cfg := config.Results{Clamd: startClamd(t)}
	for _, c := range [][2]string{
		{buildTextResult("hello"), ""},
		{buildBlobResult("image/png", buildPNG()), ""},
		{buildTextResult(fakeMalware), "found Writ.Test"},
		{`{"structuredContent":{"a":"` + fakeMalware + `"}}`, "found Writ.Test"},
		{buildBlobResult("application/zip", buildZip("a", 1, []byte(strings.Repeat(fakeMalware, 9)))), "found Writ.Test"},
		{buildTextResult(strings.Repeat("too long ", 1<<18)), "could not scan"},
	} {
		if out := filterToolResult(cfg, c[0]); (out.WithheldReason == "") != (c[1] == "") || !strings.Contains(out.WithheldReason, c[1]) {
			t.Errorf("%.80s: withheld %q, want %q", c[0], out.WithheldReason, c[1])
		}
	}
}

func TestUnreachableScannerWithholdsResult(t *testing.T) {
	if out := filterToolResult(config.Results{Clamd: filepath.Join(t.TempDir(), "none")}, buildTextResult("hello")); !strings.Contains(out.WithheldReason, "unreachable") {
		t.Errorf("got %+v, want the result withheld because the scanner is unreachable", out)
	}
}
