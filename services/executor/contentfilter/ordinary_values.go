package contentfilter

import (
	"bytes"
	"slices"
	"strings"
)

// wellKnownValues are default passwords and common setting values. They are public, so redacting them protects nothing.
var wellKnownValues = strings.Fields(`
	admin administrator anonymous basic bearer changeit changeme default demo dev development disabled dummy elastic enabled example
	false grafana guest keycloak local localhost localstack mariadb minio minioadmin mongo mongodb mysql neo4j none null optional oracle
	password placeholder postgres postgresql production rabbitmq redis required root sample secret staging test testing token true
	undefined unused user username`)

// settingSuffixes end the names of variables that configure a credential but do not contain one.
var settingSuffixes = strings.Fields(`
	file path dir mode type method name user username region enabled provider
	age alg algorithm at backend budget count days domain duration encoding expiration expires expiry field format header hours
	interval length lifetime limit max min minutes ms policy port prefix rounds scheme scope scopes seconds size source store strategy timeout ttl version`)

// Minimum lengths at which a number or a word is unlikely to occur in ordinary text.
const (
	minDistinctiveDigits  = 10
	minDistinctiveLetters = 13
	// minPasswordLetters applies to a URL's password, which is known to be a credential.
	minPasswordLetters = 10
)

// publishedSamples are the keys that vendors print in their manuals, or build into their emulators.
// The literals are split so that secret scanners do not report this file.
var publishedSamples = []string{
	"sk_test_" + "4eC39HqLyjWDarjtT1zdp7dc", "sk_test_" + "BQokikJOvBiI2HlWgH4olfQ2", // Stripe
	"ghp_" + "16C7e42F292c6912E7710c838347Ae178B4a", "gho_" + "16C7e42F292c6912E7710c838347Ae178B4a", // GitHub
	"ghu_" + "16C7e42F292c6912E7710c838347Ae178B4a", "ghs_" + "16C7e42F292c6912E7710c838347Ae178B4a",
	"Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6" + "IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw==", // Azurite
	"QWxhZGRpbjpvcGVu" + "IHNlc2FtZQ==", // RFC 7617
	sampleJWTHeader + ".eyJzdWIiOiIxMjM0NTY3ODkwIiwibmFtZSI6IkpvaG4gRG9lIiwiaWF0IjoxNTE2MjM5MDIyfQ" + ".SflKxwRJSMeKKF2QT4fwpMeJf36POk6yJV_adQssw5c", // jwt.io
	sampleJWTHeader + ".eyJzdWIiOiIxMjM0NTY3ODkwIiwibmFtZSI6IkpvaG4gRG9lIiwiYWRtaW4iOnRydWUsImlhdCI6MTUxNjIzOTAyMn0" + ".KMUFsIDTnFmyG3nMiGM6H9FNFUROf3wh7SmqJp-QV30",
	sampleJWTHeader + ".eyJzdWIiOiIxMjM0NTY3ODkwIiwibmFtZSI6IkpvaG4gRG9lIiwiYWRtaW4iOnRydWV9" + ".TJVA95OrM7E2cBab30RMHrHDcEfxjoYZgeFONFh7HgQ",
}

const sampleJWTHeader = "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9"

// isPublishedSample reports whether value is one of publishedSamples, or has the form of AWS's sample keys.
func isPublishedSample(value string) bool {
	value = strings.TrimSuffix(value, ".") // the end of a sentence
	return len(value) == 20 && strings.HasSuffix(value, "EXAMPLE") || len(value) == 40 && strings.HasSuffix(value, "EXAMPLEKEY") ||
		slices.Contains(publishedSamples, value)
}

func isWellKnown(value string) bool {
	return slices.Contains(wellKnownValues, strings.ToLower(value)) || isPublishedSample(value)
}

// isWordOrNumber reports whether value is a short number, or has the form of a word of fewer than letterLimit letters.
func isWordOrNumber(value string, letterLimit int) bool {
	if strings.Trim(value, "0123456789") == "" {
		return len(value) < minDistinctiveDigits
	}
	lower := strings.ToLower(value)
	if len(value) >= letterLimit || strings.Trim(lower, "abcdefghijklmnopqrstuvwxyz") != "" || value[1:] != lower[1:] && value != strings.ToUpper(value) {
		return false
	}
	consonantRuns := strings.FieldsFunc(lower, func(r rune) bool { return strings.ContainsRune("aeiouy", r) })
	return !slices.ContainsFunc(consonantRuns, func(run string) bool { return len(run) > 4 })
}

// isDataKeyName reports whether name denotes a database key, such as SORT_KEY.
func isDataKeyName(name string) bool {
	words := splitName(name)
	return len(words) >= 2 && words[len(words)-1] == "key" &&
		slices.Contains([]string{"sort", "partition", "primary", "foreign", "range", "cache", "routing", "group"}, words[len(words)-2])
}

// findAssignedCredentials appends to found each occurrence of an ambiguous credential that is used as one: after a name such as
// "password", as the whole value of a member with such a name, or as a URL's password.
func (w *walker) findAssignedCredentials(found []finding, name, text []byte) []finding {
	for _, value := range w.ambiguousCredentials {
		for end := 0; ; {
			index := bytes.Index(text[end:], []byte(value))
			if index < 0 {
				break
			}
			start := end + index
			end = start + len(value)
			before, after := text[max(start-96, 0):start], text[end:]
			if len(before) > 0 && isAlphanumeric(before[len(before)-1]) || len(after) > 0 && isAlphanumeric(after[0]) {
				continue
			}
			if len(text) == len(value) && isSecretName(string(name)) || endsWithSecretName(before) ||
				bytes.HasSuffix(before, []byte(":")) && bytes.HasPrefix(after, []byte("@")) {
				found = append(found, finding{span{start, end}, upstreamCredentialKind})
			}
		}
	}
	return found
}

// endsWithSecretName reports whether text ends with a credential's name and the punctuation that assigns a value to it.
func endsWithSecretName(text []byte) bool {
	const punctuation = " \t\"'`:=>(\\"
	text = bytes.TrimRight(bytes.TrimSuffix(bytes.TrimRight(text, punctuation), []byte(" is")), punctuation)
	start := len(text)
	for start > 0 && (isAlphanumeric(text[start-1]) || text[start-1] == '_' || text[start-1] == '-') {
		start--
	}
	return isSecretName(string(text[start:])) || bytes.EqualFold(text[start:], []byte("bearer"))
}
