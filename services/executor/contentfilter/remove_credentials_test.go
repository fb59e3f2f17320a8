package contentfilter

import (
	"encoding/base64"
	"strings"
	"testing"
)

func TestRemoveCredentials(t *testing.T) {
	const secret, marker = "s3cr3t-value-0123456789", markerStart + upstreamCredentialKind + "]"
	for input, expected := range map[string]string{
		`{"a": 1.50, "a":"ann@example.com", "b":[null]}`: `{"a": 1.50, "a":"ann@example.com", "b":[null]}`,
		`{"text":"x ` + secret + ` y"}`:                  `{"text":"x ` + marker + ` y"}`,
		`{"\u0073` + secret[1:] + `":true}`:              `{"` + marker + `":true}`,
		`{"pin":987654321}`:                              `{"pin":"` + marker + `"}`,
		`{not JSON ` + secret:                            `"{not JSON ` + marker + `"`,
	} {
		if actual := string(RemoveCredentials([]byte(input), nil, "Bearer "+secret, "987654321")); actual != expected {
			t.Errorf("RemoveCredentials(%s) = %s, expected %s", input, actual, expected)
		}
	}
	for _, prefix := range []string{"a", "ab", "abc"} {
		blob := `{"blob":"` + base64.StdEncoding.EncodeToString([]byte(prefix+secret+"suffix")) + `"}`
		if actual := string(RemoveCredentials([]byte(blob), nil, secret)); !strings.Contains(actual, marker) {
			t.Errorf("prefix %q: got %s, want the secret redacted", prefix, actual)
		}
	}
}
