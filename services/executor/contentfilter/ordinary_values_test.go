package contentfilter

import (
	"strings"
	"testing"

	"writ/services/config"
	"writ/simulation/testutil"
)

func TestRedactionDistinguishesCredentialsFromOrdinaryValues(t *testing.T) {
	filter := testutil.Must(NewForUpstream(config.Upstream{Env: map[string]string{
		"POSTGRES_PASSWORD": "postgres", "TOKEN_LIMIT": "100000", "SORT_KEY": "created_at", "AUTH_STRATEGY": "client_credentials",
		"DATABASE_URL": "postgres://app:search@db/app", "ADMIN_PASSWORD": "sunshine", "PIN_SECRET": "482913",
		"API_TOKEN": "xkqzvbtw", "DB_PASSWORD": "hunter22", "AWS_SECRET_ACCESS_KEY": "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY",
	}}))
	unchanged := []string{
		"POSTGRES_PASSWORD=postgres", "TOKEN_LIMIT=100000", "postgres://postgres:postgres@db", "order by created_at", "client_credentials",
		"search for sunshine in order 482913", "aws_access_key_id = AKIAIOSFODNN7" + "EXAMPLE", "aws_secret_access_key = wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY",
	}
	for _, sample := range publishedSamples {
		unchanged = append(unchanged, "API_TOKEN="+sample, "Authorization: Bearer "+sample)
	}
	for _, text := range unchanged {
		if got := redactText(filter, text); got != text {
			t.Errorf("redactText(%q) = %q, want it unchanged", text, got)
		}
	}
	for text, secret := range map[string]string{
		"ADMIN_PASSWORD=sunshine": "sunshine", `{\"password\": \"sunshine\"}`: "sunshine", "the password is sunshine.": "sunshine", "--password sunshine": "sunshine",
		"postgres://app:search@db/app": "search", "PIN_SECRET: 482913": "482913", "got xkqzvbtw": "xkqzvbtw", "got hunter22": "hunter22",
	} {
		if got := redactText(filter, text); got != strings.Replace(text, secret, markerStart+upstreamCredentialKind+"]", 1) {
			t.Errorf("redactText(%q) = %q, want the credential redacted", text, got)
		}
	}
	if got := string(filter.FilterMessage([]byte(`{"password":"sunshine","secret":482913,"weather":"sunshine","rows":482913}`))); strings.Count(got, markerStart) != 2 ||
		!strings.HasSuffix(got, `"weather":"sunshine","rows":482913}`) {
		t.Errorf("got %s, want only password and secret redacted", got)
	}
	const definition = `{"name":"search_postgres","inputSchema":{"enum":["postgres","sunshine"],"maximum":100000}}`
	if got := string(filter.RedactDefinition([]byte(definition))); got != definition {
		t.Errorf("got %s, want the definition unchanged", got)
	}
}
