package slow

import (
	"crypto/ed25519"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	cosignature "github.com/transparency-dev/formats/note"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
	"golang.org/x/mod/sumdb/note"

	"writ/events"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/testutil/process"
	"writ/simulation/toolservers/ledger"
)

const liteWitnessName = "witness.example/one"

// liteWitness is a running litewitness, the witness of filippo.io/torchwood that go.mod pins as a tool.
type liteWitness struct {
	t                          *testing.T
	url, verifierKey, database string
}

func findGoTool(t *testing.T, name string) string {
	cmd := exec.Command("go", "tool", "-n", name)
	cmd.Dir, cmd.Stderr = testutil.ResolvePath(), os.Stderr
	path, err := cmd.Output()
	testutil.RequireNoError(t, err)
	return strings.TrimSpace(string(path))
}

// serveSSHAgent serves key on a new socket, from which litewitness signs.
func serveSSHAgent(t *testing.T, key ed25519.PrivateKey) (socketPath string) {
	directory := testutil.Must(os.MkdirTemp("", "agent")) // t.TempDir can exceed the length limit of a socket path.
	socketPath = filepath.Join(directory, "socket")
	listener, keyring := testutil.Must(net.Listen("unix", socketPath)), agent.NewKeyring()
	t.Cleanup(func() { _, _ = listener.Close(), os.RemoveAll(directory) })
	testutil.RequireNoError(t, keyring.Add(agent.AddedKey{PrivateKey: key}))
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() { _, _ = agent.ServeAgent(keyring, conn), conn.Close() }()
		}
	}()
	return socketPath
}

func generateWitnessKey() (privateKey ed25519.PrivateKey, verifierKey string) {
	publicKey, privateKey, _ := ed25519.GenerateKey(nil)
	return privateKey, testutil.Must(cosignature.VKeyToCosignatureV1(testutil.Must(note.NewEd25519VerifierKey(liteWitnessName, publicKey))))
}

func startLiteWitness(t *testing.T) *liteWitness {
	privateKey, verifierKey := generateWitnessKey()
	w := &liteWitness{t: t, verifierKey: verifierKey, database: filepath.Join(t.TempDir(), "witness.db")}
	program, socketPath := findGoTool(t, "litewitness"), serveSSHAgent(t, privateKey)
	fingerprint := ssh.FingerprintSHA256(testutil.Must(ssh.NewPublicKey(privateKey.Public())))
	// litewitness cannot report a port that the kernel chose, so it is started again if another test takes the port first.
	testutil.WaitUntil(t, "litewitness to listen", func() (isReady bool) {
		listener := testutil.Must(net.Listen("tcp", "127.0.0.1:0"))
		address := listener.Addr().String()
		testutil.RequireNoError(t, listener.Close())
		child := testutil.Must(process.Start(exec.Command(program, "-name", liteWitnessName, "-db", w.database, "-ssh-agent", socketPath, "-key", fingerprint, "-listen", address)))
		t.Cleanup(child.Kill)
		w.url = "http://" + address
		testutil.WaitUntil(t, "litewitness to respond or exit", func() bool {
			if response, err := http.Get(w.url); err == nil {
				page, _ := io.ReadAll(response.Body)
				isReady = response.Body.Close() == nil && strings.Contains(string(page), liteWitnessName)
			}
			return isReady || !child.IsRunning()
		})
		return isReady
	})
	return w
}

// addLog registers the current origin and signing key of server, as the witness's operator would.
func (w *liteWitness) addLog(server *harness.Writ) {
	origin, _, _ := strings.Cut(server.MustRun("audit", "checkpoint"), "\n")
	key, _, _ := strings.Cut(server.MustRun("audit", "key"), "\n")
	program := findGoTool(w.t, "witnessctl")
	for _, args := range [][]string{{"add-log"}, {"add-key", "-key", key}} {
		if output, err := exec.Command(program, append(args, "-db", w.database, "-origin", origin)...).CombinedOutput(); err != nil {
			w.t.Fatalf("witnessctl %s: %v\n%s", args[0], err, output)
		}
	}
}

// witnessedServer is a server with one witness.
type witnessedServer struct {
	*harness.Writ
	t          *testing.T
	policyPath string
	callCount  int
}

func startWitnessedServer(t *testing.T, witnessURL, verifierKey string) *witnessedServer {
	s := &witnessedServer{t: t, Writ: harness.Start(t, fmt.Sprintf(`
audit: {checkpoints: {every: 200ms, witnesses: [{url: %q, key: %q}]}}
upstreams: {bank: {url: %s}}
rules: [{tools: [pay], then: allow}]
`, witnessURL, verifierKey, ledger.Start(t).URL))}
	s.policyPath = s.WriteFile("witnesses.txt", fmt.Sprintf("witness one %s %s\nquorum one\n", verifierKey, witnessURL))
	return s
}

// commitPayments returns the ID of the last payment.
func (s *witnessedServer) commitPayments(count int) (opID string) {
	token := s.MintAgentToken("dana", "helper")
	for range count {
		s.callCount++
		response := s.CallTool(token, "pay", fmt.Sprintf(`{"id":"p%d","amount":1}`, s.callCount))
		if opID = response.ID; response.State != events.Committed {
			s.t.Fatalf("got %s, want a committed payment", response.HTTPResponse)
		}
	}
	return opID
}

func (s *witnessedServer) waitForDoctor(text string) {
	s.t.Helper()
	testutil.WaitUntil(s.t, "writ doctor to print "+text, func() bool { return strings.Contains(s.Run("doctor").Stdout, text) })
}

// writeEvidence runs writ audit with args and a new file, and returns the file's path.
func (s *witnessedServer) writeEvidence(args ...string) string {
	path := filepath.Join(s.t.TempDir(), "evidence")
	s.MustRun(append(append([]string{"audit"}, args...), path)...)
	return path
}

func (s *witnessedServer) assertVerify(args []string, expectedExitCode int, expectedTexts ...string) {
	s.t.Helper()
	result := s.Run(append([]string{"audit", "verify"}, args...)...)
	for _, text := range expectedTexts {
		if result.ExitCode != expectedExitCode || !strings.Contains(result.String(), text) {
			s.t.Fatalf("got %s\nwant exit code %d and %q", result, expectedExitCode, text)
		}
	}
}

func TestWitnessDetectsRollbackAndAcceptsRestore(t *testing.T) {
	t.Parallel()
	witness := startLiteWitness(t)
	s := startWitnessedServer(t, witness.url, witness.verifierKey)
	key := s.MustRun("audit", "key")
	withPolicy := func(args ...string) []string { return append(args, "--key", key, "--witnesses", s.policyPath) }
	s.waitForDoctor("ask the witness's operator to add the origin")
	s.assertVerify(withPolicy(), 1, "not_witnessed")

	witness.addLog(s.Writ)
	s.waitForDoctor(liteWitnessName + " cosigned")
	s.MustRun("keys", "rotate") // The witness and the auditor know only the first key.
	firstOpID := s.commitPayments(1)
	earlyExport, earlyCheckpoint := s.writeEvidence("export"), s.MustRun("audit", "checkpoint")
	for _, args := range [][]string{withPolicy(), withPolicy(earlyExport), withPolicy(s.writeEvidence("receipt", firstOpID))} {
		s.assertVerify(args, 0, "witnessed: "+liteWitnessName)
	}
	s.assertVerify(withPolicy(earlyExport, "--witnessed-since", "2200-01-01"), 1, "expected 2200-01-01T00:00:00Z or later")

	// The operator copies the data directory, lets ten payments run, and then returns to the copy.
	backup, copiedDir := filepath.Join(t.TempDir(), "backup"), filepath.Join(t.TempDir(), "data")
	s.MustRun("backup", backup)
	s.Stop()
	testutil.RequireNoError(t, exec.Command("cp", "-a", s.DataDir, copiedDir).Run())
	s.Start()
	s.commitPayments(10)
	s.assertVerify(withPolicy(), 0, "witnessed: "+liteWitnessName)
	checkpoints := s.WriteFile("checkpoints", earlyCheckpoint+s.MustRun("audit", "checkpoint"))
	s.Stop()
	s.DataDir = copiedDir
	s.Start()
	s.assertVerify([]string{"--key", key}, 0, "not established: that the operator did not roll back or rewrite the log")
	s.assertVerify([]string{"--key", key, "--checkpoint", checkpoints}, 1, "the log was truncated")
	s.assertVerify(withPolicy(), 1, "not_witnessed", "rolled back")
	s.waitForDoctor("it has cosigned a longer log")
	forkedOpID := s.commitPayments(20)
	s.assertVerify(withPolicy(s.writeEvidence("export")), 1, "not_witnessed")
	s.assertVerify(withPolicy(s.writeEvidence("receipt", forkedOpID)), 1, "not_witnessed")
	s.waitForDoctor("it has cosigned a different history")

	s.Stop()
	s.MustRun("restore", "--replace", backup)
	s.Start()
	s.assertVerify([]string{"--key", key, "--checkpoint", checkpoints}, 0, "restored partition 0 from a backup", "consistent with the saved checkpoints: 1", "records lost in a restore: 1")
	s.waitForDoctor("/restored-")
	witness.addLog(s.Writ)
	s.waitForDoctor(liteWitnessName + " cosigned")
	s.assertVerify(withPolicy(), 0, "restored partition 0 from a backup", "witnessed: "+liteWitnessName)
	s.assertVerify(withPolicy(s.writeEvidence("receipt", firstOpID)), 0, "what the restore from a backup", "witnessed: "+liteWitnessName)
}

func TestUnresponsiveWitnessBlocksNoCall(t *testing.T) {
	t.Parallel()
	witness := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // The server detects a closed connection only after the body has been read.
		<-r.Context().Done()
	}))
	t.Cleanup(witness.Close)
	_, verifierKey := generateWitnessKey()
	s := startWitnessedServer(t, witness.URL, verifierKey)
	receipt := s.writeEvidence("receipt", s.commitPayments(3))
	s.waitForDoctor("it did not respond within 5s")
	s.assertVerify([]string{receipt}, 0, "no witness was checked")
	s.assertVerify([]string{receipt, "--witnesses", s.policyPath}, 1, "not_witnessed")
}
