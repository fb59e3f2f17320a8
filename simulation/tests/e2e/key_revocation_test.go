package e2e

import (
	"encoding/json/v2"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"writ/bus"
	"writ/bus/bustest"
	"writ/bus/client"
	"writ/bus/datadir"
	"writ/cmd/writ/node"
	"writ/events"
	"writ/events/codec"
	"writ/events/credential"
	"writ/events/keyring"
	"writ/events/logentry"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

// copyKeyring returns a data directory that holds only a copy of the current keyring, and that keyring.
func (b *bankFixture) copyKeyring() (*harness.Writ, *keyring.Keyring) {
	b.t.Helper()
	copied := harness.New(b.t, "")
	testutil.RequireNoError(b.t, os.CopyFS(filepath.Join(copied.DataDir, "keys"), os.DirFS(filepath.Join(b.DataDir, "keys"))))
	keys, err := datadir.OpenKeyring(copied.DataDir, false)
	testutil.RequireNoError(b.t, err)
	return copied, keys
}

// assertTokenRejected requires every protocol to reject token.
func (b *bankFixture) assertTokenRejected(token string) {
	b.t.Helper()
	if response := b.SendMCP(token, "tools/list"); response.Status != http.StatusUnauthorized {
		b.t.Errorf("MCP responded with %s, want 401", response.HTTPResponse)
	}
	if response := b.SendHTTP(token, http.MethodPost, "/v1/intents", `{"tool":"pay","args":{"id":"forged"},"key":"forged"}`); response.Status != http.StatusUnauthorized {
		b.t.Errorf("the HTTP API responded with %s, want 401", response)
	}
	if caller, err := client.Connect(b.ctx, b.NATSURL, token); err == nil {
		caller.Close()
		b.t.Error("the bus accepted the token, want an authorization error")
	}
}

func TestRevokedKeyringIsRejectedAndHistoryIsKept(t *testing.T) {
	b := startOnceKeyBank(t)
	b.MustRun("cluster", "partitions", "2")
	memo := strings.Repeat("long ", 2000)
	payment := newIntent("pay", fmt.Sprintf(`{"id":"before","memo":%q}`, memo), "before")
	paid := b.call("committed", payment)
	b.MustRun("archive", "--older-than", "0s")
	waiting := b.call("awaiting_approval", newIntentForID("refund", "before"))
	otherPartition := b.assertState("awaiting_approval")(b.ConnectBus(b.MintAgentToken("zed", "clerk", "--tenant", "acme")).Call(b.ctx, newIntentForID("refund", "zeds")))
	b.MustRun("approve", b.call("awaiting_approval", newIntentForID("use", "s1")).ID, "--for", "1h", "--tools", "use")
	_, delegated := b.delegate(b.agent, events.Delegation{Actor: "junior"})
	oldAuditKey, oldUpstreamKeys := b.MustRun("audit", "key"), b.SendHTTP("", http.MethodGet, credential.KeysPath, "").Body
	b.MustRun("keys", "rotate")
	leaked, leakedKeys := b.copyKeyring()
	if response := b.SendMCP(leaked.MintAgentToken("ann", "clerk"), "tools/list"); response.Status != http.StatusOK {
		t.Fatalf("before the revocation, a token from the copy got %s, want 200", response.HTTPResponse)
	}

	createLink := func() string {
		_, secret, _ := strings.Cut(b.MustRun("console"), "#")
		return fmt.Sprintf(`{"link":%q}`, secret)
	}
	unusedLink, signIn := createLink(), b.SendHTTP("", http.MethodPost, "/session/link", createLink())
	cookie, _, _ := strings.Cut(signIn.Header.Get("Set-Cookie"), ";")
	session := []string{"Cookie", cookie, "Writ-Session-Key", harness.DecodeJSON[map[string]any](t, signIn.Body)["key"].(string)}
	if response := b.SendHTTP("", http.MethodGet, "/v1/me", "", session...); response.Status != http.StatusOK {
		t.Fatalf("before the revocation, the console session got %s, want 200", response)
	}

	b.WriteConfig("not: [valid") // the restart must not depend on the file
	assertExit(t, b.Run("keys", "revoke"), 0, "signs with generation 3")

	for _, token := range []string{b.token, b.userToken, delegated.AccessToken, leaked.MintAgentToken("ann", "clerk"), leaked.MintUserToken("eve", "--role", "operator")} {
		b.assertTokenRejected(token)
	}
	for _, response := range []harness.HTTPResponse{b.SendHTTP("", http.MethodGet, "/v1/me", "", session...), b.SendHTTP("", http.MethodPost, "/session/link", unusedLink)} {
		if response.Status != http.StatusUnauthorized {
			t.Errorf("an earlier console session or link got %s, want 401", response)
		}
	}
	if response := b.SendHTTP(node.DeriveAdminKey(leakedKeys), http.MethodPost, node.AdminPath+"backup", ""); response.Status != http.StatusUnauthorized {
		t.Errorf("the old admin key got %s, want 401", response)
	}
	if oldBus, err := bus.Start(b.ctx, bus.Options{Dir: leaked.DataDir, Keyring: leakedKeys, Servers: []string{b.NATSURL}}); err == nil {
		t.Errorf("NATS accepted the old keyring's credentials (Close returned %v)", oldBus.Close())
	}
	var oldKeySet struct {
		Keys []struct {
			X string `json:"x"`
		} `json:"keys"`
	}
	testutil.RequireNoError(t, json.Unmarshal(oldUpstreamKeys, &oldKeySet))
	if published := string(b.SendHTTP("", http.MethodGet, credential.KeysPath, "").Body) + b.MustRun("audit", "key"); strings.Contains(published, oldKeySet.Keys[0].X) || strings.Contains(published, oldAuditKey) {
		t.Errorf("a revoked public key is still published: %s", published)
	}

	b.token = b.MintAgentToken("ann", "clerk")
	b.agent = b.ConnectBus(b.token)
	b.waitForSettled("not_started grant_invalid", waiting.ID)
	testutil.WaitUntil(t, "the waiting call in partition 1 to end", func() bool {
		return strings.Contains(b.MustRun("op", otherPartition.ID, "--json"), `"reason":"grant_invalid"`)
	})
	b.call("awaiting_approval", newIntentForID("use", "s2"))
	if repeated := b.call("committed", payment); repeated.ID != paid.ID || !strings.Contains(string(repeated.Result), memo) {
		t.Errorf("the key returned operation %s with %d bytes, want %s with the memo", repeated.ID, len(repeated.Result), paid.ID)
	}
	b.call("not_started", newIntent("pay", `{"id":"before"}`, "another key"))
	b.assertCommitCount("pay", "before", 1)
	b.call("committed", newIntentForID("pay", "afterwards"))
	assertContains(t, b.MustRun("audit", "log"), "revoked the keyring", "keyring revoked by", "keyring rotated by")

	// A rebuild rejects the snapshot that the old keyring authenticates, and reads the archive.
	b.WriteConfig(fmt.Sprintf("upstreams: {bank: {url: %q, tenants: [default, acme, zenith], tools: {pay: {once: [args.id]}}}}", b.ledger.URL))
	b.Stop()
	assertExit(t, b.Run("keys", "revoke"), 0, "at its next start")
	testutil.RequireNoError(t, os.RemoveAll(filepath.Join(b.DataDir, "state")))
	previousToken := b.token
	b.startWithNewToken()
	b.assertTokenRejected(previousToken)
	assertContains(t, b.ReadLog(), "created with a revoked keyring")
	assertContains(t, b.readDisclosedAudit(), memo, `"id":"afterwards"`)
	b.assertLogVerifies()
}

func TestEntryWithRevokedMACKeyIsRejected(t *testing.T) {
	b := startOnceKeyBank(t)
	_, leakedKeys := b.copyKeyring()
	b.MustRun("keys", "revoke")
	b.Stop()
	t.Run("append with the old key", func(t *testing.T) {
		storage := bustest.StartStorage(t, bus.Options{Dir: b.DataDir})
		head, err := storage.OpenLog(t).ReadHead(t.Context())
		testutil.RequireNoError(t, err)
		record := events.Record{Time: events.Now(), Command: events.Command{System: &events.System{LeaderID: "forged"}}, Events: []events.Event{{Kind: events.TermOpened}}}
		raw, _, err := logentry.Encode(leakedKeys.DeriveMACKey(), 0, head, logentry.CommitID{}, []logentry.Frame{{Data: codec.Encode(&record)}})
		testutil.RequireNoError(t, err)
		_, err = storage.Streams().JetStream().Publish(t.Context(), "writ.log.0", raw)
		testutil.RequireNoError(t, err)
	})
	for _, removedDirectory := range []string{datadir.StateDir, datadir.HeadsDir} {
		testutil.RequireNoError(t, os.RemoveAll(filepath.Join(b.DataDir, removedDirectory)))
		assertExit(t, b.Run("serve", "--config", b.ConfigPath, "--listen", "127.0.0.1:0"), 1, "MAC key was revoked")
	}
	assertExit(t, b.Run("backup", "--salvage", b.getSiblingPath("salvage")), 0, "1 more entries are lost")
}

func TestRestoreDoesNotReviveRevokedKeyring(t *testing.T) {
	b := startOnceKeyBank(t)
	b.call("committed", newIntentForID("pay", "before"))
	leaked, _ := b.copyKeyring()
	backup, backupKey, erasures := b.getSiblingPath("backup"), b.WriteFile("backup.key", b.MustRun("keys", "backup-key")), datadir.ErasuresPath(b.DataDir)
	b.MustRun("backup", backup)
	b.MustRun("keys", "revoke")
	b.Stop()
	assertRestored := func() {
		t.Helper()
		b.startWithNewToken()
		b.assertTokenRejected(leaked.MintAgentToken("ann", "clerk"))
		b.MustRun("resume", "--effects")
		b.call("committed", newIntentForID("pay", "before"))
		b.assertCommitCount("pay", "before", 1)
		b.assertLogVerifies()
		b.Stop()
	}
	assertExit(t, b.Run("restore", "--replace", backup), 0, "older than a revocation")
	assertRestored()

	b.DataDir = b.getSiblingPath("new disk")
	assertExit(t, b.Run("restore", backup, "--identity", backupKey, "--erasures", erasures), 0, "replaced it with a new one")
	assertRestored()

	b.DataDir = b.getSiblingPath("no list")
	assertExit(t, b.Run("restore", backup, "--identity", backupKey, "--without-erasures"), 0, "writ keys revoke")
}

// startWithLoadedKeyring returns once the node has read its keyring file for the last time, which follows its publication.
func startWithLoadedKeyring(t *testing.T) *harness.Writ {
	t.Helper()
	w := harness.Start(t, "{}")
	testutil.WaitUntil(t, "the end of the startup", func() bool { return strings.Contains(w.ReadLog(), "writ is ready") })
	return w
}

func TestRevokedAdminKeyCannotBackUpNewKeyring(t *testing.T) {
	t.Parallel()
	w := startWithLoadedKeyring(t)
	var leakedKeys *keyring.Keyring
	// The file is replaced without a reload, as on a cluster node after the copy.
	_, err := datadir.UpdateKeyring(w.DataDir, func(keys *keyring.Keyring) (*keyring.Keyring, error) {
		leakedKeys = keys
		return keys.Revoke("olga"), nil
	})
	testutil.RequireNoError(t, err)
	response := w.SendHTTP(node.DeriveAdminKey(leakedKeys), http.MethodPost, node.AdminPath+"backup?keyring=true", "")
	if response.Status != http.StatusConflict || !strings.Contains(string(response.Body), "writ keys reload") {
		t.Fatalf("the revoked admin key got status %d with %d bytes, expected a refusal with 409", response.Status, len(response.Body))
	}
}

func TestRevokedKeyringFileIsRefused(t *testing.T) {
	t.Parallel()
	w := harness.Start(t, "{}")
	path := datadir.KeyringPath(w.DataDir)
	revokedContent := readFile(t, path)
	w.MustRun("keys", "revoke")
	w.Stop()
	currentContent := readFile(t, path)

	testutil.RequireNoError(t, os.WriteFile(path, revokedContent, 0o600))
	assertExit(t, w.Run("serve", "--config", w.ConfigPath, "--listen", "127.0.0.1:0"), 1, "is a revoked keyring")
	assertExit(t, w.Run("backup", "--salvage", filepath.Join(t.TempDir(), "salvage")), 1, "is a revoked keyring")

	testutil.RequireNoError(t, os.WriteFile(path, currentContent, 0o600))
	assertExit(t, w.Run("audit", "verify"), 0, "verified")
}
