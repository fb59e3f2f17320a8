package e2e

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"encoding/json/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"strings"
	"sync"
	"testing"

	"filippo.io/age"

	"writ/bus/datadir"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

func TestBackupIsEncryptedByDefault(t *testing.T) {
	b := startOnceKeyBank(t)
	b.call("committed", newIntentForID("pay", "before"))
	backup := b.getSiblingPath("default")
	assertExit(t, b.Run("backup", backup), 0, "to the backup key age1", "has not been exported")
	if content := readFile(t, backup); !bytes.HasPrefix(content, []byte("age-encryption.org/v1\n")) || bytes.Contains(content, []byte("keyring.json")) {
		t.Fatal("the default backup is not an age file")
	}
	backupKey := b.WriteFile("backup.key", b.MustRun("keys", "backup-key"))
	b.MustRun("keys", "rotate")
	if result := b.Run("backup", b.getSiblingPath("rotated")); result.Stderr != "" {
		t.Errorf("after the export of its key, a backup printed %s, want no warning", result)
	}
	identity, err := age.GenerateHybridIdentity()
	testutil.RequireNoError(t, err)
	passphrase := b.WriteFile("passphrase", "correct horse\n")
	b.MustRun("backup", b.getSiblingPath("recipient"), "--recipient", identity.Recipient().String())
	b.MustRun("backup", b.getSiblingPath("with passphrase"), "--passphrase-file", passphrase)
	assertExit(t, b.Run("backup", b.getSiblingPath("refused"), "--recipient", "nonsense"), 2, "not an age public key")
	assertExit(t, b.Run("restore", "--check", b.getSiblingPath("recipient")), 1, "none of the available keys")
	assertContains(t, b.MustRun("audit", "log"), "backup written by", "encrypted_to a passphrase", "backup key exported by")
	b.Stop()

	b.DataDir = b.getSiblingPath("new machine")
	assertExit(t, b.Run("restore", "--without-erasures", backup), 1, "is encrypted", "writ keys backup-key")
	b.MustRun("restore", "--check", b.getSiblingPath("rotated"), "--identity", backupKey)
	b.MustRun("restore", "--check", b.getSiblingPath("recipient"), "--identity", b.WriteFile("identity", identity.String()))
	b.MustRun("restore", "--check", b.getSiblingPath("with passphrase"), "--passphrase-file", passphrase)
	content := readFile(t, backup)
	assertExit(t, b.Run("restore", "--check", b.WriteFile("truncated", string(content[:len(content)-30])), "--identity", backupKey), 1, "not a usable backup")
	b.MustRun("restore", "--without-erasures", backup, "--identity", backupKey)
	assertContains(t, b.readDisclosedAudit(), `"id":"before"`)
}

// startMockKMS serves Vault's transit API and the AWS KMS API. A ciphertext is a random name for its plaintext.
func startMockKMS(t *testing.T) *httptest.Server {
	var plaintextsByCiphertext sync.Map
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request map[string]string
		isAWS := strings.Contains(r.Header.Get("Authorization"), "Credential=test-key/")
		if json.UnmarshalRead(r.Body, &request) != nil || !isAWS && (r.Header.Get("X-Vault-Token") != "test-token" || path.Base(r.URL.Path) != "writ") {
			http.Error(w, `{"errors":["permission denied"]}`, http.StatusForbidden)
			return
		}
		ciphertext := request["ciphertext"] + request["CiphertextBlob"]
		if ciphertext == "" {
			ciphertext = base64.StdEncoding.EncodeToString([]byte(rand.Text()))
		}
		plaintext, _ := plaintextsByCiphertext.LoadOrStore(ciphertext, request["plaintext"]+request["Plaintext"])
		_ = json.MarshalWrite(w, map[string]any{"Plaintext": plaintext, "CiphertextBlob": ciphertext, "data": map[string]any{"plaintext": plaintext, "ciphertext": ciphertext}})
	}))
	t.Cleanup(server.Close)
	return server
}

func TestWrappedKeyringRequiresKMS(t *testing.T) {
	t.Parallel()
	server := startMockKMS(t)
	localKey := "base64key://" + base64.URLEncoding.EncodeToString(bytes.Repeat([]byte{7}, 32))
	for name, test := range map[string]struct {
		url         string
		credentials []string
		// invalidCredential overrides one of credentials.
		invalidCredential string
	}{
		"local": {localKey, []string{"WRIT_KMS_URL=" + localKey}, "WRIT_KMS_URL="},
		"vault": {"hashivault://writ", []string{"VAULT_ADDR=" + server.URL, "VAULT_TOKEN=test-token"}, "VAULT_TOKEN=another"},
		"aws": {
			"awskms://alias/writ?region=us-east-1&endpoint=" + server.URL,
			[]string{"AWS_ACCESS_KEY_ID=test-key", "AWS_SECRET_ACCESS_KEY=test-secret", "AWS_EC2_METADATA_DISABLED=true"},
			"AWS_ACCESS_KEY_ID=another",
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := harness.New(t, "{}")
			w.Env = test.credentials
			w.MustRun("keys", "init")
			assertWrapped := func(want bool) {
				t.Helper()
				if content := string(readFile(t, datadir.KeyringPath(w.DataDir))); strings.Contains(content, `"root"`) == want || strings.Contains(content, localKey) {
					t.Fatalf("want a wrapped keyring: %t, got %s", want, content)
				}
			}
			assertExit(t, w.Run("keys", "wrap", "base64key://"), 1, "expected the URL of a key")
			assertWrapped(false)
			w.MustRun("keys", "wrap", test.url)
			w.Start()
			w.MustRun("keys", "revoke")
			assertWrapped(true)
			assertContains(t, w.MustRun("audit", "log"), "keyring wrapped by")
			backup := w.WriteFile("backup", "")
			testutil.RequireNoError(t, os.Remove(backup))
			w.MustRun("backup", backup)
			w.Stop()

			w.Env = append(w.Env, test.invalidCredential)
			assertExit(t, w.Run("token", "--subject", "ann", "--actor", "clerk"), 1, "KMS request failed")
			assertExit(t, w.Run("restore", "--replace", backup), 1, "KMS request failed")

			w.Env, w.DataDir = test.credentials, t.TempDir()
			w.MustRun("restore", "--without-erasures", "--kms", test.url, backup)
			assertWrapped(true)
			w.MustRun("keys", "unwrap")
			assertWrapped(false)
			w.Env = nil
			assertExit(t, w.Run("audit", "verify"), 0, "verified")
		})
	}
}

func TestWrapWarnsIfRunningNodeLacksKMSKey(t *testing.T) {
	t.Parallel()
	w := startWithLoadedKeyring(t)
	localKey := "base64key://" + base64.URLEncoding.EncodeToString(bytes.Repeat([]byte{7}, 32))
	assertExit(t, w.Run("keys", "wrap", localKey), 0, "is wrapped", "the running node cannot read the wrapped keyring")

	w.Env = []string{"WRIT_KMS_URL=" + localKey}
	w.Restart()
	if result := w.Run("keys", "wrap"); result.Stderr != "" {
		t.Errorf("with a node that has the KMS key, writ keys wrap printed %s, expected no warning", result)
	}
}
