package sandbox

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"writ/simulation/testutil"
)

const keyringContent = "keyring-content"

// fixture is a home directory with the default data directory below it.
type fixture struct {
	t                   *testing.T
	mode                Mode
	home, dataDirectory string
}

func runForEachMode(t *testing.T, test func(f *fixture)) {
	for _, mode := range []Mode{Namespace, Landlock} {
		t.Run(string(mode), func(t *testing.T) {
			if err := probeMode(mode); err != nil {
				t.Skip(err)
			}
			f := &fixture{t: t, mode: mode, home: t.TempDir()}
			f.dataDirectory = filepath.Join(f.home, ".local", "state", "writ")
			testutil.RequireNoError(f.t, os.MkdirAll(filepath.Join(f.dataDirectory, "keys"), 0o700))
			testutil.RequireNoError(f.t, os.Mkdir(filepath.Join(f.home, "notes"), 0o700))
			testutil.RequireNoError(f.t, os.WriteFile(filepath.Join(f.dataDirectory, "keys", "keyring.json"), []byte(keyringContent), 0o600))
			test(f)
		})
	}
}

func (f *fixture) newSandbox() *Sandbox {
	s, err := New(f.dataDirectory)
	testutil.RequireNoError(f.t, err)
	return s
}

func (f *fixture) runScript(s *Sandbox, workingDirectory, script string) (string, error) {
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = workingDirectory, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + f.home, "DATA=" + f.dataDirectory}
	testutil.RequireNoError(f.t, s.Wrap(cmd, f.mode))
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func TestKeyringIsUnreadable(t *testing.T) {
	runForEachMode(t, func(f *fixture) {
		testutil.RequireNoError(f.t, os.Symlink(f.dataDirectory, filepath.Join(f.home, "link")))
		for workingDirectory, scripts := range map[string][]string{
			f.dataDirectory: {`cat keys/keyring.json`},
			f.home:          {`cat $DATA/keys/keyring.json`, `cat link/keys/keyring.json`, fmt.Sprintf(`cat /proc/%d/root$DATA/keys/keyring.json`, os.Getpid())},

			filepath.Join(f.dataDirectory, "keys"): {`cat keyring.json`},
		} {
			for _, script := range scripts {
				if output, _ := f.runScript(nil, workingDirectory, script); output != keyringContent {
					f.t.Fatalf("without a sandbox, %s printed %q, want the keyring", script, output)
				}
				if output, _ := f.runScript(f.newSandbox(), workingDirectory, script); !strings.HasPrefix(output, "cat:") {
					f.t.Errorf("%s printed %q, expected an error from cat", script, output)
				}
			}
		}
	})
}

func TestDataDirectoryAndParentProcessAreInaccessible(t *testing.T) {
	runForEachMode(t, func(f *fixture) {
		for _, script := range []string{
			`echo x > $DATA/writ.yaml`, `echo x > $DATA/keys/keyring.json`, `rm $DATA/keys/keyring.json`, `mv $DATA $HOME/notes/`,
			fmt.Sprintf(`cat /proc/%d/environ`, os.Getpid()),
			`grep -q '^CapEff:.*[2367abef].....$' /proc/self/status`, // CAP_SYS_ADMIN is bit 21
		} {
			if output, err := f.runScript(f.newSandbox(), f.home, "echo started; "+script+" >/dev/null"); err == nil || !strings.HasPrefix(output, "started") {
				f.t.Errorf("%s: error %v, output %q; expected it to start and fail", script, err, output)
			}
		}
	})
}

func TestOtherFilesAreAccessible(t *testing.T) {
	runForEachMode(t, func(f *fixture) {
		script := `ls / $HOME $HOME/.local/state; mkdir -p .npm/cache; echo a > .npm/cache/a; mv .npm/cache/a notes/b; cat notes/b; rm "$(mktemp)"`
		if f.mode == Namespace {
			script += `; echo c > c; mv c .local/state/d; cat .local/state/d; mkdir .local/bin; rm .local/state/d`
		}
		if output, err := f.runScript(f.newSandbox(), f.home, script); err != nil {
			f.t.Errorf("got error %v and output %s, want success", err, output)
		}
	})
}

func TestSymbolicLinkTargetsAreProtected(t *testing.T) {
	for _, name := range []string{"keys", "keys/keyring.json"} {
		runForEachMode(t, func(f *fixture) {
			moved := filepath.Join(f.home, "notes", "moved")
			testutil.RequireNoError(f.t, os.Rename(filepath.Join(f.dataDirectory, name), moved))
			testutil.RequireNoError(f.t, os.Symlink(moved, filepath.Join(f.dataDirectory, name)))
			output, _ := f.runScript(f.newSandbox(), f.home, `echo started; cat notes/moved notes/moved/keyring.json`)
			if !strings.HasPrefix(output, "started") || strings.Contains(output, keyringContent) {
				f.t.Errorf("with %s as a link: got output %q, want no keyring content", name, output)
			}
		})
	}
}

func TestLaunchFailsAfterDataDirectoryIsReplaced(t *testing.T) {
	runForEachMode(t, func(f *fixture) {
		s := f.newSandbox()
		testutil.RequireNoError(f.t, os.Rename(f.dataDirectory, f.dataDirectory+".old"))
		testutil.RequireNoError(f.t, os.Mkdir(f.dataDirectory, 0o700))
		if output, err := f.runScript(s, f.home, "true"); err == nil || !strings.Contains(output, "moved or replaced") {
			f.t.Errorf("got error %v and output %q, want a launch failure", err, output)
		}
	})
}

func TestWrapRejectsScriptInDataDirectory(t *testing.T) {
	runForEachMode(t, func(f *fixture) {
		testutil.RequireNoError(f.t, os.WriteFile(filepath.Join(f.dataDirectory, "server.sh"), nil, 0o600))
		cmd := exec.Command("sh", "server.sh")
		cmd.Dir = f.dataDirectory
		if err := f.newSandbox().Wrap(cmd, f.mode); err == nil || !strings.Contains(err.Error(), "server.sh is inside writ's data directory") {
			f.t.Errorf("Wrap() = %v, want an error about the data directory", err)
		}
	})
}
