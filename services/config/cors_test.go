package config

import (
	"strings"
	"testing"
)

func TestCORSOriginsMustBeExact(t *testing.T) {
	for origin, wantProblem := range map[string]string{
		"https://app.example.com": "", "http://127.0.0.1:3000": "", "http://[::1]:3000": "",
		"*": "not an origin", "null": "not an origin", "https://*.example.com": "not an origin", "app.example.com": "not an origin",
		"https://app.example.com/": "write https://app.example.com", "https://App.example.com:443": "write https://app.example.com",
	} {
		err := (&CORS{Origins: []string{origin}}).Validate()
		if (err == nil) != (wantProblem == "") || err != nil && !strings.Contains(err.Error(), wantProblem) {
			t.Errorf("%s: got error %v, want %q", origin, err, wantProblem)
		}
	}
}
