package identity

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/oauth2"

	"writ/events/keyring"
	"writ/services/config"
	"writ/simulation/testutil"
)

func TestSlowRenewalRefusesCallsAndKeepsRotatedToken(t *testing.T) {
	t.Parallel()
	var requestCount atomic.Int32
	unblocked := make(chan struct{})
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requestCount.Add(1)
		<-unblocked
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprint(w, `{"access_token":"renewed","refresh_token":"rotated","token_type":"Bearer","expires_in":3600}`)
	}))
	defer issuer.Close()
	dataDir, upstream := t.TempDir(), config.Upstream{URL: shopURL}
	files, loginID := newLoginFiles(dataDir), ComputeLoginID("shop", upstream)
	testutil.RequireNoError(t, files.saveLogin(loginID, &storedLogin{
		Client: oauthClient{TokenURL: issuer.URL, ID: "writ"}, Token: &oauth2.Token{AccessToken: "expired", RefreshToken: "first", Expiry: time.Unix(1, 0)},
	}))
	// Each call has its own Credentials, like a separate process.
	getAuthorization := func() (string, error) {
		credentials := NewCredentials(NewIssuer(keyring.New()), "", dataDir, &config.File{Upstreams: map[string]config.Upstream{"shop": upstream}})
		// This joins a renewal in progress, which uses dataDir.
		t.Cleanup(func() { _, _, _ = credentials.renewals.Do(loginID, func() (any, error) { return nil, nil }) })
		return credentials.GetAuthorization(t.Context(), "shop", Claims{})
	}
	for range 2 {
		if _, err := getAuthorization(); err == nil || !strings.Contains(err.Error(), "did not renew the login within") {
			t.Errorf("got %v, want an error that names the timeout", err)
		}
	}
	close(unblocked)
	testutil.WaitUntil(t, "the renewed token", func() bool {
		authorization, _ := getAuthorization()
		return authorization == "Bearer renewed"
	})
	if got := testutil.Must(files.readFile(loginID)).Token.RefreshToken; got != "rotated" || requestCount.Load() != 1 {
		t.Errorf("got the refresh token %q after %d requests, want the rotated one after 1", got, requestCount.Load())
	}
}

func TestAccountIdentityMatchesOnlyKnownAccounts(t *testing.T) {
	encodeToken := func(claims string) string {
		return base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"RS256"}`)) + "." + base64.RawURLEncoding.EncodeToString([]byte(claims)) + ".c2ln"
	}
	for name, c := range map[string]struct {
		first, second string
		want          bool
	}{
		"same account":    {encodeToken(`{"sub":"a","org":"x","iat":1,"jti":"1"}`), encodeToken(`{"org":"x","sub":"a","iat":2,"jti":"2"}`), true},
		"other subject":   {encodeToken(`{"sub":"a"}`), encodeToken(`{"sub":"b"}`), false},
		"other workspace": {encodeToken(`{"sub":"a","org":"x"}`), encodeToken(`{"sub":"a","org":"y"}`), false},
		"no subject":      {encodeToken(`{"iss":"i"}`), encodeToken(`{"iss":"i"}`), false},
		"opaque":          {"opaque", "opaque", false},
	} {
		if got := describeAccountIdentity(c.first) == describeAccountIdentity(c.second); got != c.want {
			t.Errorf("%s: the identities are equal: %t, want %t", name, got, c.want)
		}
	}
}
