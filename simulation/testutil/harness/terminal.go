package harness

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/creack/pty"

	"writ/simulation/testutil"
)

// keyRepeatInterval exceeds the pause after which writ treats a key as a separate key press.
const keyRepeatInterval = 1500 * time.Millisecond

// Terminal is a writ command that runs in a pseudo-terminal.
type Terminal struct {
	writ       *Writ
	input      io.Writer
	outputPath string
	// consumedBytes is the length of the output that WaitForText has already matched.
	consumedBytes int
}

// StartTerminal runs writ with args in a pseudo-terminal, until it exits or the test ends.
func (w *Writ) StartTerminal(args ...string) *Terminal {
	cmd := w.NewCommand(args...)
	cmd.Env = append(cmd.Env, "NO_COLOR=1")
	output, errCreate := os.Create(filepath.Join(w.t.TempDir(), "terminal"))
	device, errStart := pty.Start(cmd)
	w.requireNoError(errors.Join(errCreate, errStart))
	go func() { _, _ = io.Copy(output, device) }() // Reading fails once the command has exited.
	terminal := &Terminal{writ: w, input: device, outputPath: output.Name()}
	w.t.Cleanup(func() {
		_, _, _, _ = cmd.Process.Kill(), cmd.Wait(), device.Close(), output.Close()
		if w.t.Failed() {
			w.t.Logf("the terminal of writ %s:\n%s", args[0], terminal.ReadOutput())
		}
	})
	return terminal
}

// ReadOutput returns everything that the command has printed.
func (t *Terminal) ReadOutput() string {
	output, err := os.ReadFile(t.outputPath)
	t.writ.requireNoError(err)
	return string(output)
}

func (t *Terminal) consumeText(text string) bool {
	index := strings.Index(t.ReadOutput()[t.consumedBytes:], text)
	if index >= 0 {
		t.consumedBytes += index + len(text)
	}
	return index >= 0
}

// WaitForText waits until the command prints text, after the text of the previous match.
func (t *Terminal) WaitForText(text string) {
	t.writ.t.Helper()
	testutil.WaitUntil(t.writ.t, "the terminal to show "+text, func() bool { return t.consumeText(text) })
}

// PressKeyUntil presses key repeatedly until the command prints text, because a new prompt ignores keys at first.
func (t *Terminal) PressKeyUntil(key byte, text string) {
	t.writ.t.Helper()
	var pressedAt time.Time
	testutil.WaitUntil(t.writ.t, "the key "+string(key)+" to show "+text, func() bool {
		if t.consumeText(text) {
			return true
		}
		if time.Since(pressedAt) > keyRepeatInterval {
			_, _ = t.input.Write([]byte{key}) // The command may have exited after the previous key press.
			pressedAt = time.Now()
		}
		return false
	})
}
