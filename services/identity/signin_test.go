package identity

import (
	"net/url"
	"strings"
	"testing"
	"time"

	"writ/events"
	"writ/simulation/testutil"
)

func TestFinishSignInErrorNamesCause(t *testing.T) {
	verifier := newTestVerifier()
	signPendingToken := func(v *Verifier, ttl time.Duration) string {
		pending := &pendingSignIn{Issuer: "removed", State: "state-1", Expires: events.Now().Add(ttl)}
		return testutil.Must(signClaims(v.issuer.loadSignInSigner, pending))
	}
	for _, c := range []struct{ name, pendingToken, state, want string }{
		{"missing cookie", "", "state-1", "cookie is missing or invalid"},
		{"cookie of another installation", signPendingToken(newTestVerifier(), time.Hour), "state-1", "cookie is missing or invalid"},
		{"expired cookie", signPendingToken(verifier, -time.Second), "state-1", "not completed within 10 minutes"},
		{"state mismatch", signPendingToken(verifier, time.Hour), "state-2", "state parameter does not match"},
		{"unknown issuer", signPendingToken(verifier, time.Hour), "state-1", `no issuer named "removed"`},
	} {
		_, err := verifier.FinishSignIn(t.Context(), c.pendingToken, url.Values{"state": {c.state}})
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want an error that contains %q", c.name, err, c.want)
		}
	}
}
