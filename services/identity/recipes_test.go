package identity

import (
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"writ/services/config"
	"writ/services/config/configfile"
	"writ/simulation/testutil"
)

// loadRecipes returns the issuers in the manual's recipes, by name.
func loadRecipes(t *testing.T) map[string]config.Issuer {
	issuersByName := map[string]config.Issuer{}
	page := regexp.MustCompile(`\$\{\w+\}`).ReplaceAllString(string(testutil.Must(os.ReadFile("../../docs/issuers.md"))), strings.Repeat("s", 32))
	for _, block := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(page, -1) {
		file, err := configfile.Parse("writ.yaml", []byte(block[1]))
		testutil.RequireNoError(t, err)
		for name, issuer := range file.Identity.Issuers {
			issuersByName[name] = issuer
		}
	}
	return issuersByName
}

func TestRecipesMapDocumentedTokens(t *testing.T) {
	recipes, idp := loadRecipes(t), newFakeProvider(t)
	for _, c := range []struct {
		name, issuer string
		isIDToken    bool
		claims       claimSet
		// expected is the subject, the workload and the roles, or "" for a refusal.
		expected string
	}{
		{"user", "okta", false, claimSet{"aud": "api://default", "sub": "dana@example.com", "uid": "00u1", "cid": "0oa2", "scp": []string{"openid"}, "groups": []string{"finance"}}, "00u1 0oa2 finance"},
		{"service", "okta", false, claimSet{"aud": "api://default", "sub": "0oa2", "cid": "0oa2"}, "0oa2 0oa2"},
		{"sign-in", "okta", true, claimSet{"sub": "00u1"}, "00u1"},
		{"version 2 user", "entra", false, claimSet{"aud": "CLIENT_ID", "sub": "pairwise", "oid": "o1", "azp": "app2", "azpacr": "0", "scp": "use", "roles": []string{"finance"}}, "o1 app2 finance"},
		{"version 2 service", "entra", false, claimSet{"aud": "CLIENT_ID", "oid": "o2", "azp": "app2", "azpacr": "1", "idtyp": "app"}, "app2 app2"},
		{"version 1 service", "entra", false, claimSet{"aud": "CLIENT_ID", "oid": "o2", "appid": "app1", "appidacr": "1", "idtyp": "app"}, "app1 app1"},
		{"ID token without a nonce, as a bearer token", "entra", false, claimSet{"aud": "CLIENT_ID", "oid": "o1", "roles": []string{"finance"}}, ""},
		{"sign-in", "entra", true, claimSet{"oid": "o1", "roles": []string{"finance"}}, "o1 finance"},
		{"user", "auth0", false, claimSet{"aud": []string{testBaseURL + "/mcp", idp.URL + "/userinfo"}, "sub": "auth0|1", "azp": "c1", "https://writ.example.com/roles": []string{"finance"}}, "auth0|1 c1 finance"},
		{"service", "auth0", false, claimSet{"sub": "c1@clients", "azp": "c1", "gty": "client-credentials"}, "c1 c1"},
		{"sign-in", "auth0", true, claimSet{"sub": "auth0|1"}, "auth0|1"},
		{"user", "keycloak", false, claimSet{"aud": []string{testBaseURL + "/mcp", "account"}, "typ": "Bearer", "sub": "f1", "azp": "app", "realm_access": claimSet{"roles": []string{"finance"}}}, "f1 app finance"},
		{"service", "keycloak", false, claimSet{"typ": "Bearer", "sub": "f2", "azp": "app", "client_id": "app"}, "app app"},
		{"sign-in", "keycloak", true, claimSet{"typ": "ID", "sub": "f1", "azp": "writ-console"}, "f1 writ-console"},
		{"sign-in", "google", true, claimSet{"sub": "1", "email": "dana@example.com", "hd": "example.com"}, "dana@example.com"},
		{"sign-in from another domain", "google", true, claimSet{"sub": "2", "email": "erin@example.org"}, ""},
		{"another project's service account", "google", false, claimSet{"sub": "3", "azp": "3", "email": "bot@other.iam.gserviceaccount.com"}, ""},
	} {
		issuer := recipes[c.issuer]
		issuer.URL = idp.URL
		if c.claims["client_id"] == nil {
			c.claims["client_id"] = nil
		}
		v := newTestVerifier(issuer)
		principal, err := v.Verify(t.Context(), idp.signToken("JWT", c.claims))
		if c.isIDToken {
			c.claims["aud"], c.claims["nonce"] = issuer.SignIn.ClientID, "n"
			principal, err = v.state.Load().issuers[0].verifyIDToken(t.Context(), idp.signToken("JWT", c.claims), "n")
		}
		actual := ""
		if err == nil {
			actual = strings.Join(slices.DeleteFunc(append([]string{principal.Subject, principal.Workload}, principal.Roles...), func(s string) bool { return s == "" }), " ")
		}
		if actual != c.expected || errors.Is(err, ErrUnavailable) {
			t.Errorf("%s, %s: got %q, %v; expected %q", c.issuer, c.name, actual, err, c.expected)
		}
	}
}
