package config

import "testing"

func TestTargetIgnoresOnlyCredentials(t *testing.T) {
	for _, c := range []struct {
		first, second       string
		clustered, wantSame bool
	}{
		{first: "url: 'https://h/mcp?api_key=a&v=1'", second: "url: 'https://h/mcp?api_key=b&v=1'", wantSame: true},
		{first: "url: 'https://u:a@h/mcp'", second: "url: 'https://u:b@h/mcp'", wantSame: true},
		{first: "url: 'https://h/token/0123456789abcdef/mcp'", second: "url: 'https://h/token/fedcba9876543210/mcp'", wantSame: true},
		{first: "url: 'https://h', headers: {Authorization: Bearer a}", second: "url: 'https://h', headers: {Authorization: Bearer b}", wantSame: true},
		{first: "command: [s, --token, a, --api-key=a], env: {DB: 'pg://u:a@h/d'}", second: "command: [s, --token, b, --api-key=b], env: {DB: 'pg://u:b@h/d'}", wantSame: true},
		{first: "command: [s], env: {STAGE: '${STAGE}'}", second: "command: [s], env: {STAGE: test}", wantSame: true},
		{first: "command: [s], env: {STAGE: '${STAGE}'}", second: "command: [s], env: {STAGE: test}", clustered: true},
		{first: "url: 'https://h/mcp?project_key=a'", second: "url: 'https://h/mcp?project_key=b'"},
		{first: "url: 'https://h/0123456789abcdef01234/mcp'", second: "url: 'https://h/fedcba987654321001234/mcp'"},
		{first: "url: 'https://a:x@h/mcp'", second: "url: 'https://b:x@h/mcp'"},
		{first: "command: [s], env: {AWS_PROFILE: a}", second: "command: [s], env: {AWS_PROFILE: b}"},
		{first: "command: [s], env: {GOOGLE_APPLICATION_CREDENTIALS: /a}", second: "command: [s], env: {GOOGLE_APPLICATION_CREDENTIALS: /b}"},
		{first: "command: [s, --token=a, staging]", second: "command: [s, --token=a, production]"},
	} {
		computeTarget := func(upstream string) string {
			file, err := parseSample([]byte("upstreams: {u: {" + upstream + "}}"))
			if err != nil {
				t.Fatal(err)
			}
			file.Clustered = c.clustered
			return file.computeTarget("u")
		}
		if same := computeTarget(c.first) == computeTarget(c.second); same != c.wantSame {
			t.Errorf("%s and %s: same target is %t, expected %t", c.first, c.second, same, c.wantSame)
		}
	}
}
