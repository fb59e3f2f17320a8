package contentfilter

import (
	"bytes"
	"encoding/base64"
	"encoding/json/jsontext"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"writ/services/config"
)

// RedactDefinition redacts the upstream's credentials in raw, the JSON definition of a server or tool, which is recorded unsealed
// and shown to models. It returns nil if the redacted JSON is invalid.
func (f *Filter) RedactDefinition(raw []byte) []byte {
	for _, secret := range slices.Concat(f.credentials, f.listAddedCredentials(), f.findAccountTokens(raw)) {
		if bytes.Contains(raw, []byte(secret)) {
			if raw = bytes.ReplaceAll(raw, []byte(secret), []byte(markerStart+upstreamCredentialKind+"]")); !jsontext.Value(raw).IsValid(allowInvalidUTF8) {
				return nil
			}
		}
	}
	return raw
}

// ListCredentials returns every encoding of the upstream's credentials.
func (f *Filter) ListCredentials() []string {
	return slices.Concat(f.credentials, f.listAddedCredentials(), f.ambiguousCredentials)
}

// upstreamCredentialKind is the kind that a redaction marker shows for an upstream's credential.
const upstreamCredentialKind = "upstream-credential"

// credential is one encoding of a configured secret.
type credential struct {
	text string
	// isAmbiguous is set if text could also be an ordinary word or number.
	isAmbiguous bool
}

func (f *Filter) addCredentials(credentials []credential) {
	for _, c := range credentials {
		list := &f.credentials
		if c.isAmbiguous {
			list = &f.ambiguousCredentials
		}
		if !slices.Contains(*list, c.text) {
			*list = append(*list, c.text)
		}
	}
}

// extractUpstreamSecrets returns the credentials in the URL, environment, headers and command of u.
func extractUpstreamSecrets(u config.Upstream) []credential {
	credentials := extractSecrets("url", u.URL)
	for _, valuesByName := range []map[string]string{u.Env, u.Headers} {
		for name, value := range valuesByName {
			credentials = append(credentials, extractSecrets(name, value)...)
		}
	}
	for i, arg := range u.Command {
		if name, value, ok := strings.Cut(arg, "="); ok && !strings.Contains(name, "://") {
			credentials = append(credentials, extractSecrets(name, value)...)
		} else if strings.Contains(arg, "://") || i > 0 && strings.HasPrefix(u.Command[i-1], "-") && !strings.HasPrefix(arg, "-") && isSecretName(u.Command[i-1]) {
			credentials = append(credentials, extractSecrets(u.Command[max(i-1, 0)], arg)...)
		}
	}
	slices.SortFunc(credentials, func(a, b credential) int { return strings.Compare(a.text, b.text) })
	return credentials
}

// extractSecrets returns every encoding of every secret in a configured value. name is empty if unknown.
func extractSecrets(name, value string) (credentials []credential) {
	if u, err := url.Parse(value); err == nil && u.Host != "" {
		if password, ok := u.User.Password(); ok && password != u.User.Username() {
			credentials = encodePassword(password)
		} else if ok && !isWellKnown(password) {
			credentials = []credential{{text: u.User.String() + "@"}} // Without the user name, this password is a common word.
		}
		for key, values := range u.Query() {
			credentials = append(credentials, extractSecrets(key, values[0])...)
		}
		for part := range strings.SplitSeq(u.Path, "/") {
			if measureMixedRun(part) >= 20 {
				credentials = append(credentials, credential{text: part})
			}
		}
		return credentials
	}
	secret := trimAuthScheme(value)
	if secret == value && !isSecret(name, value) || len(secret) < 4 || isWellKnown(secret) {
		return nil
	}
	if pair, err := base64.StdEncoding.DecodeString(secret); err == nil && strings.HasPrefix(strings.ToLower(value), "basic ") {
		_, password, _ := strings.Cut(string(pair), ":")
		credentials = encodePassword(password)
	}
	return append(credentials, encodeSecret(secret, secret == value && isWordOrNumber(secret, minDistinctiveLetters))...)
}

// encodePassword returns every encoding of a password from a URL or from basic authentication.
func encodePassword(password string) []credential {
	if !isSecret("password", password) || isWellKnown(password) {
		return nil
	}
	return encodeSecret(password, isWordOrNumber(password, minPasswordLetters))
}

// encodeSecret returns secret verbatim, URL-escaped, JSON-escaped and base64-encoded. Only the verbatim form can be ambiguous.
func encodeSecret(secret string, isAmbiguous bool) (credentials []credential) {
	quoted := quote(secret)
	for _, text := range [...]string{secret, url.QueryEscape(secret), string(quoted[1 : len(quoted)-1]), base64.RawStdEncoding.EncodeToString([]byte(secret))} {
		credentials = append(credentials, credential{text, isAmbiguous && text == secret})
	}
	return credentials
}

// trimAuthScheme returns the token of an Authorization header value, and any other value unchanged.
func trimAuthScheme(value string) string {
	scheme, token, _ := strings.Cut(value, " ")
	for _, knownScheme := range [...]string{"bearer", "basic", "token"} {
		if strings.EqualFold(scheme, knownScheme) {
			return strings.TrimSpace(token)
		}
	}
	return value
}

// isSecret reports whether the setting name=value is a credential. A false positive would cause redactions in every result that
// mentions value.
func isSecret(name, value string) bool {
	isPath := (filepath.IsAbs(value) || strings.HasPrefix(value, "./") || strings.HasPrefix(value, "~/")) && measureMixedRun(value) < 20
	switch {
	case isPath || isPublicName(name):
		return false
	case isSecretName(name) && !isDataKeyName(name):
		return len(value) >= 6
	case name != "":
		return measureMixedRun(value) >= 20
	}
	return len(value) >= 8 && measureMixedRun(value) >= 6 || len(value) >= 12 && !strings.ContainsAny(value, " /,.")
}

// isPublicName reports whether name is that of a setting that looks like a credential but is public and appears in results.
func isPublicName(name string) bool {
	return slices.ContainsFunc([]string{"_SHA", "_COMMIT", "_REVISION", "PROJECT_KEY", "PUBLIC_KEY"}, func(suffix string) bool {
		return strings.HasSuffix(strings.ToUpper(name), suffix)
	})
}

func splitName(name string) []string {
	return strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return r == '_' || r == '-' })
}

func isSecretName(name string) bool {
	words := splitName(name)
	if len(words) == 0 || slices.Contains(settingSuffixes, words[len(words)-1]) {
		return false
	}
	return slices.ContainsFunc(words, func(word string) bool {
		return word == "pat" || word == "auth" || word == "pass" ||
			slices.ContainsFunc([]string{"key", "token", "secret", "password", "passwd", "pwd", "passphrase", "authorization", "credential", "credentials", "cookie"},
				func(suffix string) bool { return strings.HasSuffix(word, suffix) })
	})
}

// measureMixedRun returns the length of the longest alphanumeric run in value that has both a letter and a digit.
func measureMixedRun(value string) (maxLength int) {
	for _, run := range strings.FieldsFunc(value, func(r rune) bool { return r > 127 || !isAlphanumeric(byte(r)) }) {
		if b := []byte(run); slices.ContainsFunc(b, isDigit) && slices.ContainsFunc(b, isLetter) {
			maxLength = max(maxLength, len(run))
		}
	}
	return maxLength
}
