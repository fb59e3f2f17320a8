package eventlog_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"writ/bus"
	"writ/bus/bustest"
	"writ/bus/datadir"
	"writ/events/logentry"
	"writ/simulation/testutil"
)

// childDirEnv passes the data directory to a test that runs itself in a child process.
const childDirEnv = "WRIT_TEST_CHILD_DIR"

// newChildCommand returns a command that runs the current test on dir, prefixed with wrapper.
func newChildCommand(t *testing.T, dir string, wrapper ...string) *exec.Cmd {
	args := append(wrapper, os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Env = append(os.Environ(), childDirEnv+"="+dir)
	return cmd
}

// strace delays each fsync of the log's block file. Neither Append nor a follower may proceed before it completes.
func TestAppendAndFollowWaitForFsync(t *testing.T) {
	const appendCount, fsyncDelay = 3, 200 * time.Millisecond
	if dir := os.Getenv(childDirEnv); dir != "" {
		log := bustest.StartStorage(t, bus.Options{Dir: dir}).OpenLog(t)
		deliveryTimes := make(chan time.Time, appendCount)
		go func() {
			_ = log.Follow(t.Context(), logentry.Head{}, func(*logentry.Entry) bool { return true }, func(*logentry.Entry) error {
				deliveryTimes <- time.Now()
				return nil
			})
		}()
		var head logentry.Head
		for range appendCount {
			start := time.Now()
			head = bustest.AppendEntries(t, log, head, 1)[1]
			if appendLatency, followLatency := time.Since(start), bustest.Receive(t, deliveryTimes).Sub(start); min(appendLatency, followLatency) < fsyncDelay {
				t.Fatalf("got latencies of %v for Append and %v for Follow, want at least %v", appendLatency, followLatency, fsyncDelay)
			}
		}
		return
	}
	t.Parallel()
	strace := testutil.RequireProgram(t, "strace")
	dir, tracePath := t.TempDir(), filepath.Join(t.TempDir(), "trace")
	output, err := newChildCommand(t, dir, strace, "-f", "--seccomp-bpf", "-o", tracePath, "-P", buildFirstBlockPath(dir),
		"-e", "trace=fsync", "-e", fmt.Sprintf("inject=fsync:delay_enter=%d", fsyncDelay.Microseconds())).CombinedOutput()
	if err != nil {
		t.Fatalf("child process: %v: %s", err, output)
	}
	trace, err := os.ReadFile(tracePath)
	testutil.RequireNoError(t, err)
	if got := strings.Count(string(trace), "fsync("); got < appendCount {
		t.Fatalf("got %d fsyncs, want at least %d", got, appendCount)
	}
}

func TestKillPreservesAcknowledgedEntries(t *testing.T) {
	if dir := os.Getenv(childDirEnv); dir != "" {
		fmt.Println(0)
		log := bustest.StartStorage(t, bus.Options{Dir: dir}).OpenLog(t)
		head, err := log.ReadHead(t.Context())
		for err == nil {
			fmt.Println(head.Seq)
			head, err = log.Append(t.Context(), head, []logentry.Frame{{Data: make([]byte, head.Seq%7<<11)}})
		}
		t.Fatal(err)
	}
	t.Parallel()
	dir := t.TempDir()
	// The short delays interrupt the first start, and the long ones the save of the high-water mark.
	for _, killDelay := range []time.Duration{0, 3, 8, 15, 40, 255, 275, 400} {
		cmd := newChildCommand(t, dir)
		stdout, err := cmd.StdoutPipe()
		testutil.RequireNoError(t, err)
		testutil.RequireNoError(t, cmd.Start())
		reader := bufio.NewReader(stdout)
		_, err = reader.Peek(1)
		testutil.RequireNoError(t, err)
		time.AfterFunc(killDelay*time.Millisecond, func() { _ = cmd.Process.Kill() })
		output, err := io.ReadAll(reader)
		testutil.RequireNoError(t, err)
		_ = cmd.Wait() // reports the kill
		var acknowledgedSeq uint64
		for line := range strings.Lines(string(output)) {
			if _, err := fmt.Sscan(line, &acknowledgedSeq); err != nil {
				t.Fatalf("the child process failed: %s", output)
			}
		}
		if heads, err := openAndRead(t, dir); err != nil || uint64(len(heads)) < acknowledgedSeq {
			t.Fatalf("got %d entries, %v; want at least %d", len(heads), err, acknowledgedSeq)
		}
	}
}

func TestHighWaterMarkIsSavedWithoutClose(t *testing.T) {
	t.Parallel()
	storage := bustest.StartStorage(t, bus.Options{})
	head := bustest.AppendEntries(t, storage.OpenLog(t), logentry.Head{}, 2)[2]
	testutil.WaitUntil(t, "the high-water mark to be saved", func() bool {
		content, _ := os.ReadFile(storage.DataDir().Join(datadir.HeadsDir, "0"))
		return string(content) == fmt.Sprintf("2 %x\n", head.Hash)
	})
}

func TestTornWriteWithStaleIndexLosesNoEntry(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	blockPath := buildFirstBlockPath(dir)
	indexPath := filepath.Join(filepath.Dir(blockPath), "index.db")
	appendAndClose(t, dir, 0)
	staleIndex, err := os.ReadFile(indexPath)
	testutil.RequireNoError(t, err)
	appendAndClose(t, dir, 5)
	block, err := os.ReadFile(blockPath)
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, os.WriteFile(indexPath, staleIndex, 0o600))
	testutil.RequireNoError(t, os.WriteFile(blockPath, append(block, make([]byte, 100)...), 0o600))
	if heads, err := openAndRead(t, dir); len(heads) != 5 || err != nil {
		t.Fatalf("got %d entries, %v; want 5", len(heads), err)
	}
}
