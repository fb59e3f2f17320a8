package signin

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"writ/simulation/testutil"
)

// StartProvider starts npm's oidc-provider with an access token lifetime of seconds, and returns its URL.
func StartProvider(t *testing.T, seconds int, env ...string) string {
	cmd := exec.CommandContext(t.Context(), "node", testutil.RequireNodePath(t, "issuer.mjs"), fmt.Sprint(seconds))
	cmd.Env = append(os.Environ(), env...)
	_, errIn := cmd.StdinPipe()
	out, errOut := cmd.StdoutPipe()
	if err := cmp.Or(errIn, errOut, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	for lines := bufio.NewScanner(out); lines.Scan(); {
		if address, ok := strings.CutPrefix(lines.Text(), "issuer "); ok {
			go func() { _, _ = io.Copy(io.Discard, out) }()
			return address
		}
	}
	t.Fatal("the issuer did not start")
	return ""
}

// FormatIssuerConfig returns the identity section in which users sign in at issuerURL, a result of StartProvider, under the name corp.
func FormatIssuerConfig(issuerURL string) string {
	return fmt.Sprintf("identity: {issuers: {corp: {url: %q, claims: {subject: claims.customer, roles: claims.groups}, sign_in: {client_id: console}}}}\n", issuerURL)
}
