package contentfilter

import (
	"encoding/base64"
	"encoding/json/jsontext"
	"errors"
	"io"
	"slices"

	"writ/services/config"
)

// minEncodedSecretLength is the length below which a secret's base64 forms could occur by chance.
const minEncodedSecretLength = 12

// RemoveCredentials returns raw with secrets and the credentials of filters redacted, and no other change. It never withholds: if
// raw is not JSON, it is returned as a JSON string.
func RemoveCredentials(raw []byte, filters []*Filter, secrets ...string) []byte {
	merged := &Filter{cfg: config.Results{Secrets: "keep"}}
	for _, filter := range filters {
		merged.credentials = append(merged.credentials, filter.findAccountTokens(raw)...)
		merged.credentials, merged.ambiguousCredentials = append(merged.credentials, filter.credentials...), append(merged.ambiguousCredentials, filter.ambiguousCredentials...)
	}
	w := merged.newWalker(raw, secrets...)
	defer w.releaseToPool()
	w.isLookup = true // do not redact personal data or links
	for _, secret := range slices.Clone(w.secrets) {
		w.secrets = append(w.secrets, listBase64Forms(secret)...)
	}
	redactText := func(name, text []byte) []byte {
		found, _ := w.findSensitiveText(name, text) // only the secret rules fail, and "keep" skips them
		if len(found) == 0 {
			return nil
		}
		return quote(w.redactFindings(text, found))
	}
	w.dec.Reset(w.input, allowInvalidUTF8, jsontext.AllowDuplicateNames(true))
	var previous []byte // the member name, if the current token is a member's value
	for {
		if kind := w.dec.PeekKind(); kind != '"' && kind != '0' {
			if _, err := w.dec.ReadToken(); errors.Is(err, io.EOF) {
				return w.applyEdits(span{0, len(raw)})
			} else if err != nil {
				break
			}
			previous = nil
			continue
		}
		text, err := w.dec.ReadValue()
		if err != nil {
			break
		}
		location := span{w.offset() - len(text), w.offset()}
		if text = raw[location.start:location.end]; text[0] == '"' {
			text, _ = jsontext.AppendUnquote(nil, text) // the only error is invalid UTF-8, which is replaced
		}
		if redacted := redactText(previous, text); redacted != nil {
			w.replaceRange(location, redacted)
		}
		previous = text
	}
	if redacted := redactText(nil, raw); redacted != nil {
		return redacted
	}
	return quote(raw)
}

// listBase64Forms returns the encodings of secret inside base64 data, one for each of the three byte alignments.
func listBase64Forms(secret string) (forms []string) {
	if len(secret) < minEncodedSecretLength {
		return nil
	}
	for offset := range 3 {
		aligned := secret[offset:]
		forms = append(forms, base64.StdEncoding.EncodeToString([]byte(aligned[:len(aligned)/3*3])))
	}
	return forms
}
