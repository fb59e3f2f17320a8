package contentfilter

import (
	"encoding/base64"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"net/url"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"writ/services/config"
	"writ/simulation/testutil"
)

func TestEveryRuleCompiles(t *testing.T) {
	rules := map[*secretRule]bool{}
	for _, bucket := range loadSecretRules().buckets {
		for _, k := range bucket {
			k.rule.compile()
			rules[k.rule] = true
		}
	}
	if len(rules) < 200 {
		t.Errorf("got %d rules, want at least 200", len(rules))
	}
}

var secretSamples = []struct{ before, secret, after string }{
	{"", githubToken, ""},
	{"", "AKIA" + "Q3ZR7LMX2VTB5NCK", ""},
	{"", "sk_live" + "_" + randomToken[:24], ","},
	{"(", "AIza" + randomToken[:35], ")"},
	{"", "xoxb" + "-1234567890123-9876543210987-" + randomToken[:24], ""},
	{"", "eyJhbGciOiJIUzI1NiJ9" + strings.Repeat(randomToken, 9) + ".eyJzdWIiOiIx" + strings.Repeat(randomToken, 30) + "." + randomToken, ""},
	{"", "-----BEGIN RSA PRIVATE" + " KEY-----\n" + strings.Repeat(randomToken+"\n", 60) + "-----END RSA PRIVATE KEY-----", ""},
	{"", "-----BEGIN PRIVATE" + " KEY-----\n" + randomToken + "\n" + randomToken, "\n..."},
	{`{\"datadog_key\": \"`, strings.ToLower(randomToken), `\"}`},
	{"aws_secret_access_key = ", randomToken, ""},
	{"DB_PASSWORD=", "tr0ub4dor&3xyz", ""},
	{"postgres://app:", "Zr3LmX0vTb7N", "@db/shop"},
	{"Authorization: Bearer ", randomToken, ""},
	{"A_PASSWORD=", "Sup3r$S3cret(99", ", and so on"},
	{"B_PASSWORD='", "$2b$correct horse 9 battery", "'"},
	{"C_PASSWORD: ", "Geheim-Pässw0rt,1;2;3;4;5;6", ""},
	{"SECRET_KEY = '", "insecure-x$(9&k^w!z", "'"},
	{"mysql://ann@shop:", "Long3r$p@ss!word", "@db/shop"},
	{"\x1b[32m", "AKIA" + "Q3ZR7LMX2VTB5NCL", "\x1b[0m"},
	{"", "-----BEGIN PRIVATE" + " KEY-----\n-" + randomToken + "\nkey.pem:3:" + randomToken, "\n..."},
	{"Authorization: Token ", randomToken, ""},
	{"Authorization: Bearer ", "12|" + randomToken, ""},
	{`{"name": "Authorization", "value": "Bearer `, randomToken, `"}`},
	{"MYSQL_PWD   = ", "tr0ub4dor&3xyz", ""},
	{"SECRET_KEY_BASE:  ", randomToken, ""},
	{"", "-----BEGIN RSA PRIVATE" + " KEY-----\n" + strings.Repeat(randomToken[:32]+"\n", 60) + "-----END RSA PRIVATE KEY-----", ""},
	{"D_PASSWORD=", "K7_X92QD_L0PZ7W", ""},
	{"E_PASSWORD=", "0x9f86d081884c7d65", ""},
	{"amqp://app:", "correcthorsebattery", "@queue"},
}

func TestSecretsAreRedactedAtAnyOffset(t *testing.T) {
	filler := rapid.Custom(func(t *rapid.T) string {
		return strings.Repeat(rapid.SampledFrom([]string{"word ", "é\n", "token key secret ", "sha 0123456789abcdef0123 "}).Draw(t, "word"), rapid.IntRange(0, 200).Draw(t, "n"))
	})
	rapid.Check(t, func(t *rapid.T) {
		text := ""
		samples := rapid.SliceOfN(rapid.SampledFrom(secretSamples), 1, 4).Draw(t, "samples")
		for _, s := range samples {
			text += filler.Draw(t, "filler") + s.before + s.secret + s.after + "\n"
		}
		released := filterEscapedText(t, config.Results{}, text)
		for _, s := range samples {
			for _, part := range []string{s.secret[:12], s.secret[len(s.secret)-12:]} {
				if strings.Contains(released, part) {
					t.Fatalf("secret fragment %s was not redacted in %s", part, released)
				}
			}
		}
	})
}

// filterEscapedText escapes text as an upstream might, filters it, and returns the unescaped result.
func filterEscapedText(t *rapid.T, cfg config.Results, text string) string {
	jsonDepth := rapid.IntRange(0, 2).Draw(t, "levels of JSON")
	isURLEncoded := rapid.Bool().Draw(t, "in a URL")
	if isURLEncoded {
		text = strings.ReplaceAll(url.QueryEscape(text), "+", "%20")
	}
	for range jsonDepth {
		text = string(testutil.Must(json.Marshal(text, jsontext.EscapeForHTML(true))))
		if rapid.Bool().Draw(t, "PHP and Python escaping") {
			text = strings.NewReplacer("/", `\/`, "ä", `\u00e4`, "ë", `\u00eb`).Replace(text)
		}
	}
	out := filterToolResult(cfg, buildTextResult(text))
	var result struct {
		Content []struct {
			Text string `json:"text"`
		} `json:"content"`
	}
	if err := json.Unmarshal(out.Result, &result); err != nil {
		t.Fatalf("%v (withheld %q)", err, out.WithheldReason)
	}
	text = result.Content[0].Text
	for range jsonDepth {
		if err := json.Unmarshal([]byte(text), &text); err != nil {
			t.Fatalf("%v: %s", err, text)
		}
	}
	if isURLEncoded {
		return testutil.Must(url.PathUnescape(text))
	}
	return text
}

func TestSecretInBinaryFileWithholdsResult(t *testing.T) {
	utf16Text := strings.Join(strings.Split("key: "+githubToken+"\n", ""), "\x00") + "\x00"
	for _, file := range []string{"SQLite format 3\x00\x10\x00" + githubToken, "%PDF-1.4\n(" + githubToken + ")", "\x00\x00\x01 " + githubToken, "\xff\xfe" + utf16Text} {
		for _, data := range [][]byte{[]byte(file), buildZip("file", 1, []byte(file))} {
			if out := filterToolResult(config.Results{}, buildBlobResult(unknownMediaType, data)); !strings.Contains(out.WithheldReason, "github-pat") {
				t.Errorf("%q: withheld %q, want github-pat as the reason", file, out.WithheldReason)
			}
		}
	}
	if out := filterToolResult(config.Results{}, buildTextResult(utf16Text)); !strings.Contains(string(out.Result), markerStart) {
		t.Errorf("got %s, want the secret in UTF-16 text redacted", out.Result)
	}
}

func TestSecretRulesMatchMemberName(t *testing.T) {
	result := `{"structuredContent":{"SecretAccessKey":"` + randomToken + `","auth":"Xq8Zr3LmX0vTb7Nc","DB_PASSWORD":"Sup3r$S3c!et99"}}`
	for mode, want := range map[string]int{"keep": 0, "redact": 2, "strict": 3} {
		if got := string(filterToolResult(config.Results{Secrets: mode}, result).Result); strings.Count(got, markerStart) != want {
			t.Errorf("%s: got %s, want %d markers", mode, got, want)
		}
	}
}

func TestUpstreamCredentialsAreRedacted(t *testing.T) {
	filter := testutil.Must(NewForUpstream(config.Upstream{
		Results: config.Results{Secrets: "keep"},
		Command: []string{"server", "--api-key", "from-a-flag", "/srv/work"},
		URL:     "https://shop.example/mcp?token=from-the-url",
		Headers: map[string]string{"Authorization": "Bearer shop", "Accept-Language": "en-GB"},
		Env: map[string]string{
			"DB_PASSWORD": `pa"ss word`, "DATABASE_URL": "postgres://app:opensesame@db/app", "OTHER": randomToken,
			"LOG_LEVEL": "warn", "NODE_ENV": "production", "AWS_REGION": "eu-central-1", "KEY_FILE": "keys/a.pem", "MODEL": "large-2025-11-25",
			"GITHUB_SHA": "9fceb02d0ae598e95dc970b7", "JIRA_PROJECT_KEY": "BACKEND",
		},
	}))
	filterText := func(text string) string {
		return string(filter.FilterResult(t.Context(), Input{Result: []byte(buildTextResult(text)), Credential: "Bearer per-call"}).Result)
	}
	for _, secret := range []string{
		"shop", "from-a-flag", "from-the-url", "opensesame", "per-call", randomToken,
		`pa"ss word`, `pa\"ss word`, url.QueryEscape(`pa"ss word`), base64.RawStdEncoding.EncodeToString([]byte("opensesame")),
	} {
		if got := filterText("<" + secret + ">"); got != buildTextResult("<"+markerStart+"upstream-credential]>") {
			t.Errorf("credential %s: got %s, want it redacted", secret, got)
		}
	}
	settings := "warn production eu-central-1 keys/a.pem large-2025-11-25 en-GB /srv/work 9fceb02d0ae598e95dc970b7 BACKEND-12"
	if got := filterText(settings); got != buildTextResult(settings) {
		t.Errorf("got %s, want the settings unchanged", got)
	}
}
