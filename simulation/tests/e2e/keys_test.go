package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"writ/events/credential"
	"writ/simulation/testutil"
)

func TestOldSignaturesVerifyAfterRotation(t *testing.T) {
	b := startOnceKeyBank(t)
	b.call("committed", newIntentForID("pay", "before"))
	keyring := filepath.Join(b.DataDir, "keys", "keyring.json")
	oldKeyring, oldKey, oldExport, newExport := readFile(t, keyring), b.MustRun("audit", "key"), b.getSiblingPath("old"), b.getSiblingPath("new")
	checkpointFile := b.WriteFile("kept.txt", b.MustRun("audit", "checkpoint")+"\n")
	b.MustRun("audit", "export", oldExport)
	getJWTHeader := func(token string) string { return token[:strings.Index(token, ".")] }

	assertExit(t, b.Run("keys", "rotate", "--prepare"), 0, "Generation 2 is prepared", "signs with generation 1")
	if getJWTHeader(b.MintAgentToken("ann", "clerk")) != getJWTHeader(b.token) {
		t.Error("a prepared key was used for signing before the rotation")
	}
	assertContains(t, b.MustRun("audit", "key"), oldKey+"\n")
	assertExit(t, b.Run("keys", "rotate"), 0, "signs with generation 2")
	fresh := b.MintAgentToken("ann", "clerk")
	if getJWTHeader(fresh) == getJWTHeader(b.token) || strings.Count(string(b.SendHTTP("", http.MethodGet, credential.KeysPath, "").Body), `"kid"`) != 2 {
		t.Error("want a new key for tokens, and both for tool servers")
	}
	b.assertState("committed")(b.ConnectBus(fresh).Call(b.ctx, newIntentForID("pay", "after")))
	assertExit(t, b.Run("backup", b.getSiblingPath("backup")), 0, "2 sealing keys")

	for _, restart := range []func(){func() {}, b.Restart} {
		restart()
		assertContains(t, b.callMCP("committed", "pay", `{"id":"before"}`, `"writ/key":"pay before"`).Text, "before")
		keys := b.WriteFile("keys.txt", b.MustRun("audit", "key"))
		b.MustRun("audit", "export", newExport)
		assertExit(t, b.Run("audit", "export", oldExport), 1, "never overwrites")
		assertExit(t, b.Run("audit", "verify", oldExport, "--key", oldKey), 0)
		assertExit(t, b.Run("audit", "verify", oldExport, "--key", keys), 0)
		assertExit(t, b.Run("audit", "verify", newExport, "--key", keys, "--checkpoint", checkpointFile), 0)
		assertExit(t, b.Run("audit", "verify", newExport, "--key", oldKey), 0, "vouches for")
		assertExit(t, b.Run("audit", "prove", "--checkpoint", checkpointFile), 0)
		testutil.RequireNoError(t, os.Remove(newExport))
	}
	b.assertCommitCount("pay", "before", 1)

	testutil.RequireNoError(t, os.WriteFile(keyring, oldKeyring, 0o600))
	assertExit(t, b.Run("keys", "reload"), 1, "lacks keys")
	assertExit(t, b.Run("keys", "rotate", "--data", t.TempDir()), 1, "no keyring exists")
}
