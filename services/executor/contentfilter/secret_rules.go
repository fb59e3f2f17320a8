package contentfilter

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/pelletier/go-toml/v2"
	gitleaks "github.com/zricethezav/gitleaks/v8/config"
)

// ruleSource is a rule in the gitleaks configuration format.
type ruleSource struct {
	ID, Regex, Path string
	Entropy         float64
	SecretGroup     int
	Keywords        []string
	Allowlists      []allowlistSource
}

type allowlistSource struct {
	RegexTarget, Condition string
	Regexes, StopWords     []string
}

// Fragments that occur in many gitleaks regular expressions.
const (
	namePrefixPattern = `[\w.-]{0,50}?`
	valueEndPattern   = `(?:[\x60'"\s;]|\\[nr]|$)`
)

// placeholderPattern matches a value that a shell, template or program substitutes.
const placeholderPattern = `^\$(?:[A-Z_][A-Z\d_]*|[A-Za-z_]+)(?:$|[/:.])|\$\{|^\$\(|\{\{|^\{.*\}$|^<.*>$|^%\w+%$` +
	`|^(?:[\w.]+\.)?[A-Z]+\d?(?:_[A-Z]+\d?|_\d)+!?$|^(?:this|self|process|os|env|config|settings)\.[\w.]+$`

// mayContainSecretVariable is a prefilter for the variable names that the env-secret rule matches.
func mayContainSecretVariable(text []byte) bool {
	return slices.ContainsFunc([]string{
		"SECRET", "_PASS", "PASSW", "PASSPH", "_PWD", "TOKEN", "API_KEY", "APIKEY", "PRIVATE_KEY", "ACCESS_KEY", "SIGNING_KEY", "ENCRYPTION_KEY",
	}, func(s string) bool { return bytes.Contains(text, []byte(s)) })
}

// builtinRules cover secrets that gitleaks matches only with its generic rule, which has too many false positives in source code
// to be enabled by default.
var builtinRules = []ruleSource{
	{ID: "url-password", Keywords: []string{"://"}, Entropy: 2.9,
		Regex: `://[^\s:/"'<>]{0,64}:([^\s/"'<>\\]{8,128})@[\w\[]`,
		// Allow example passwords, and a port number that precedes an email address.
		Allowlists: []allowlistSource{{Regexes: []string{placeholderPattern, `^\D*(?i:pass|pwd|secret|token|key|example|change)\D*$`, `^\d{2,5}(?:\?\w+=|,)`}}}},
	{ID: "bearer-token", Keywords: []string{"bearer ", "basic "}, Entropy: 3.5,
		Regex:      `(?i)authorization[\\"':=\[\s]{1,16}(?:bearer|basic) ([\w.~+/|-]{16,}=*)`,
		Allowlists: []allowlistSource{{Regexes: []string{placeholderPattern}}}},
	// With another scheme, no scheme or no header name, only digits distinguish a token from an identifier.
	{ID: "authorization", Keywords: []string{"authorization", "bearer "}, Entropy: 3.5,
		Regex:      `(?:(?i:authorization)["']?[:=][\s"'\[]{1,16}[A-Za-z]{3,8} |Authorization["']?[:=][\s"'\[]{1,16}|\bBearer )([\w.~+/|-]{24,}=*)`,
		Allowlists: []allowlistSource{{Regexes: []string{placeholderPattern}}}},
	{ID: "aws-secret-key", Keywords: []string{"secret_access_key", "secretaccesskey"}, Entropy: 4,
		Regex: `(?i)secret_?access_?key[\\"':= ]{1,8}([a-z0-9/+]{40})(?:[^\w/+]|$)`},
	// Only a shell assignment may have spaces in its value. In other syntaxes such a value is message text.
	{ID: "env-secret", Keywords: []string{"secret", "_pass", "passw", "passph", "_pwd", "token", "_key", "apikey"}, Entropy: 3,
		Regex: `(?:SECRET|PASSW(?:OR)?D|PASSPHRASE|_PASS|_PWD|TOKEN|(?:API|SECRET|PRIVATE|ACCESS|SIGNING|ENCRYPTION)_?KEY)` +
			`(?:_(?:BASE|PROD|PRODUCTION|LIVE|STAGING|TEST|DEV|OLD|NEW|\d+))?(?:="([^"\n]{10,})"|='([^'\n]{10,})'` +
			`|["']?[ \t]*[:=][ \t]*(?:"([^"\s]{10,})"|'([^'\s]{10,})')|(?:=["']?|":|:[ \t]|[ \t]+=)[ \t]*([^\s"'\\\x60]{9,}[^\s"'\\\x60,;}]))`,
		// Allow paths, URLs, lists, constants and code.
		Allowlists: []allowlistSource{{Regexes: []string{placeholderPattern, `^(?:~|\.{0,2})/|^https?://|^[\[({=]|^0x[\da-fA-F]{1,8}$|^\d+,|^ ?\+ `, `^[\w.]+[(\[](?:.*[()\[\]])?$`}},
			{RegexTarget: "match", Regexes: []string{`[ \t]=[ \t]*["']?[a-z]+\d?(?:[._][A-Za-z]+\d?|_\d)+["']?$`}}}},
	// A truncated key file lacks the END line that the gitleaks rule requires. Its lines may have line numbers or diff prefixes.
	{ID: "private-key", Keywords: []string{"-----begin"},
		Regex: `-----BEGIN[ A-Z0-9]{0,30}PRIVATE KEY-----(?:(?:\s|\\[nr])+(?:[^\n]{1,80}?[^A-Za-z0-9+/=]|[^A-Za-z0-9+/=])?[A-Za-z0-9+/=]{40,})+`},
}

// narrowKeywordsByRule replaces gitleaks keywords that are frequent in ordinary text.
var narrowKeywordsByRule = map[string][]string{
	"jwt":                      {".ey"},
	"vault-service-token":      {"hvs."},
	"sourcegraph-access-token": {"sgp_"},
	"lob-api-key":              {"lob"},
	"gocardless-api-token":     {"gocardless"},
	"intra42-client-secret":    {"s-s4t2"},
	"twilio-api-key":           strings.Fields("sk0 sk1 sk2 sk3 sk4 sk5 sk6 sk7 sk8 sk9 ska skb skc skd ske skf"),
	"azure-ad-client-secret":   strings.Fields("0q~ 1q~ 2q~ 3q~ 4q~ 5q~ 6q~ 7q~ 8q~ 9q~"),
}

// loadSecretRules parses the rules on first use. Each regular expression is compiled when its keyword first occurs.
var loadSecretRules = sync.OnceValue(func() *ruleSet {
	var file struct {
		Allowlist allowlistSource
		Rules     []ruleSource
	}
	if err := toml.Unmarshal([]byte(gitleaks.DefaultConfig), &file); err != nil {
		panic("parse the embedded gitleaks rules: " + err.Error())
	}
	set := new(ruleSet)
	// Drop the global gitleaks allowlist entry that exempts any secret containing "false".
	file.Allowlist.Regexes = slices.DeleteFunc(file.Allowlist.Regexes, func(r string) bool { return strings.Contains(r, "|false|") })
	for i, src := range append(file.Rules, builtinRules...) {
		// Skip rules that need a file name, and rules for public values.
		if src.Path != "" || strings.HasSuffix(src.ID, "-id") && !strings.Contains(src.ID, "access") || strings.Contains(src.ID, "-pub") {
			continue
		}
		if keywords, ok := narrowKeywordsByRule[src.ID]; ok {
			src.Keywords = keywords
		}
		src.Allowlists = append(src.Allowlists, file.Allowlist)
		set.addRule(newRule(src, i >= len(file.Rules)), src.Keywords)
	}
	return set
})

func newRule(src ruleSource, isBuiltin bool) *secretRule {
	r := &secretRule{id: src.ID, minEntropy: src.Entropy, secretGroup: src.SecretGroup, maxMatchBytes: 256}
	r.strictOnly = src.ID == "generic-api-key"
	r.prefilter = func(surroundingText []byte) bool { return hasRandomRun(surroundingText, minSecretLength) }
	matchesByName := strings.Contains(src.Regex, namePrefixPattern)
	switch src.ID {
	case "private-key":
		r.maxMatchBytes, r.prefilter = 16<<10, func([]byte) bool { return true }
		r.postfilter = func(key []byte) bool { return hasRandomRun(key[:min(len(key), 512)], 24) } // excludes code that mentions both delimiter lines
	case "url-password":
		r.prefilter = func(surroundingText []byte) bool { return bytes.IndexByte(surroundingText, '@') >= 0 }
	case "authorization":
		r.prefilter = func(surroundingText []byte) bool { return hasRandomRun(surroundingText, 24) }
		r.postfilter = func(token []byte) bool { return measureMixedRun(string(token)) >= 16 && countDigits(token) >= 2 }
	case "env-secret":
		r.prefilter = func(surroundingText []byte) bool {
			return mayContainSecretVariable(surroundingText) && bytes.ContainsAny(surroundingText, "=:")
		}
	case "twilio-api-key": // The rule's keywords also occur in "asked" and "skate".
		r.prefilter = func(surroundingText []byte) bool {
			return bytes.Contains(surroundingText[:min(len(surroundingText), 20)], []byte("SK"))
		}
	case "generic-api-key":
		r.prefilter = func(surroundingText []byte) bool { return hasRandomRun(surroundingText, 10) }
	}
	// A value matched only by the preceding name could be an identifier, so it must contain a digit.
	r.needsDigit = (matchesByName || isBuiltin) && src.ID != "private-key" && src.ID != "bearer-token" && src.ID != "url-password"
	// gitleaks scans files. In a result, a token can also end at a comma, a bracket or an escaped quote.
	endPattern := `(?:[^\w+/=-]|$)`
	if matchesByName {
		endPattern = `(?:[\x60'"\s;,&\\]|$)`
	}
	expr := strings.NewReplacer(
		namePrefixPattern, "", valueEndPattern, endPattern, `[\s'"]{0,3}`, `[\s'"\\]{0,3}`, `[\x60'"\s=]{0,5}`, `[\x60'"\s=\\]{0,5}`,
		`{64,}?KEY`, `{64,}?-----END[ A-Z0-9_-]{0,100}KEY`, // Do not match into the BEGIN line of the next key.
	).Replace(src.Regex)
	r.compile = sync.OnceValues(func() (*regexp.Regexp, []allowlist) {
		var allowlists []allowlist
		for _, a := range src.Allowlists {
			if a.Condition == "AND" { // These allowlists also require a file name.
				continue
			}
			list := allowlist{wholeMatch: a.RegexTarget != "", stopWords: a.StopWords}
			if len(a.Regexes) > 0 {
				list.pattern = regexp.MustCompile("(?:" + strings.Join(a.Regexes, ")|(?:") + ")")
			}
			allowlists = append(allowlists, list)
		}
		return regexp.MustCompile(expr), allowlists
	})
	return r
}
