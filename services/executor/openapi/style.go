package openapi

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"strings"

	"github.com/cockroachdb/apd/v3"
	"github.com/getkin/kin-openapi/openapi3"
	"golang.org/x/net/http/httpguts"

	"writ/events/mcpwire"
	"writ/services/decide/expr"
)

func getKind(value []byte) jsontext.Kind { return jsontext.Value(value).Kind() }

// isUndefined reports whether value is absent or null. Neither is sent as a parameter or as a form field.
func isUndefined(value []byte) bool { return value == nil || getKind(value) == 'n' }

// formatScalar returns the text of a JSON string, number or boolean. A number is exact and has no exponent, because a server that
// parses an integer could read 1e3 as 1.
func formatScalar(value []byte) (string, error) {
	switch getKind(value) {
	case '"':
		return mcpwire.Unquote(value), nil
	case 't', 'f':
		return string(value), nil
	case '0':
		if len(value) <= expr.MaxDigits {
			if number, _, err := apd.NewFromString(string(value)); err == nil && max(number.Exponent, -number.Exponent) <= expr.MaxDigits {
				number.Reduce(number)
				return number.Text('f'), nil
			}
		}
		return "", fmt.Errorf("a number has more than %d digits", expr.MaxDigits)
	}
	return "", errors.New("the value contains null, an array or an object where its style requires a string, a number or a boolean")
}

// encodeAsJSONString returns the JSON string whose text is value without white space.
func encodeAsJSONString(value []byte) []byte {
	compact := jsontext.Value(value).Clone()
	_ = compact.Compact() // Arguments are valid JSON.
	return mcpwire.Quote(string(compact))
}

// escapeText percent-encodes every byte of text except the unreserved characters of RFC 3986 and those in extraCharacters.
func escapeText(text, extraCharacters string) string {
	const hexDigits = "0123456789ABCDEF"
	escaped := make([]byte, 0, len(text))
	for _, c := range []byte(text) {
		if isAlphanumeric(rune(c)) || strings.IndexByte("-._~", c) >= 0 || strings.IndexByte(extraCharacters, c) >= 0 {
			escaped = append(escaped, c)
		} else {
			escaped = append(escaped, '%', hexDigits[c>>4], hexDigits[c&15])
		}
	}
	return string(escaped)
}

// escapeValue percent-encodes one string of a value. Even with allowReserved, it encodes the characters that separate parameters.
func (s serialization) escapeValue(text string) string {
	if s.AllowsReserved {
		return escapeText(text, ":/?@!$'()*,")
	}
	return escapeText(text, "")
}

// joinValue returns a scalar, the elements of an array or the members of an object as one string. It applies escape to each key and
// scalar, and writes keySeparator after a key and delimiter between items. An item must not contain a separator after escaping,
// because the server would split it.
func joinValue(value []byte, escape func(string) string, keySeparator, delimiter string) (string, error) {
	kind := getKind(value)
	if kind != '[' && kind != '{' {
		text, err := formatScalar(value)
		return escape(text), err
	}
	members := mcpwire.Split(value)
	for _, element := range mcpwire.SplitArray(value) {
		members = append(members, mcpwire.Member{Value: element})
	}
	var items []string
	byteCount := 0
	for _, member := range members {
		if isUndefined(member.Value) && kind == '{' {
			continue
		}
		text, err := formatScalar(member.Value)
		if err != nil {
			return "", err
		}
		key, item := escape(member.Name), escape(text)
		if strings.Contains(item, delimiter) || strings.Contains(key, delimiter) || strings.Contains(key, keySeparator) {
			return "", fmt.Errorf("an item contains %q, which its style uses as a delimiter", delimiter)
		}
		if kind == '{' {
			item = key + keySeparator + item
		}
		if byteCount += len(item); byteCount > maxFormBytes {
			return "", newEncodedSizeError(maxFormBytes)
		}
		items = append(items, item)
	}
	return strings.Join(items, delimiter), nil
}

// formatPathValue returns value in the style simple, label or matrix, percent-encoded.
func (p *parameter) formatPathValue(value []byte) (string, error) {
	prefix, keySeparator, delimiter := "", ",", ","
	if p.Explode {
		keySeparator = "="
	}
	switch p.Style {
	case openapi3.SerializationLabel:
		if prefix = "."; p.Explode {
			delimiter = "."
		}
	case openapi3.SerializationMatrix:
		if prefix = ";" + escapeText(p.Name, "") + "="; p.Explode && getKind(value) == '{' {
			prefix = ";"
		}
		if p.Explode {
			delimiter = prefix
		}
	}
	text, err := joinValue(value, p.escapeValue, keySeparator, delimiter)
	if err == nil && text == "" {
		err = errors.New("a path parameter must not be empty")
	}
	return prefix + text, err
}

// formatHeaderValue returns value in the style simple, which is not percent-encoded in a header.
func (p *parameter) formatHeaderValue(value []byte) (string, error) {
	keySeparator := ","
	if p.Explode {
		keySeparator = "="
	}
	text, err := joinValue(value, func(text string) string { return text }, keySeparator, ",")
	if err == nil && !httpguts.ValidHeaderFieldValue(text) {
		err = errors.New("a header must not contain a line break or another control character")
	}
	return text, err
}
