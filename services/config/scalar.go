package config

import (
	"encoding"
	"encoding/json/v2"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// decodeScalar decodes n into v. Its error messages never quote a string value, which may be a secret.
func (d *decoder) decodeScalar(n *node, v reflect.Value, location keyPath) {
	if n.kind != scalarNode {
		d.reportProblem(n.line, location, "expected a single value, found %s; quote a value that contains ': ', brackets or braces", n.describeKind())
		return
	}
	if n.findEmptyValue() != nil {
		d.reportProblem(n.line, location, missingValueMessage)
		return
	}
	if n.isNull() && !d.isConfiguration() {
		return
	}
	if n.isNull() {
		d.reportProblem(n.line, location, "the value is null; set a value, or quote %s if it is literal text", n.text)
		return
	}
	text, err := d.resolveText(n.text, v.Type(), location)
	if err == nil {
		err = d.setScalar(v, text)
	}
	if err != nil {
		d.reportProblem(n.line, location, "%v", err)
	}
}

// resolveText expands the variables in text, checks it against the field's enum, and resolves it if it is a path.
func (d *decoder) resolveText(text string, t reflect.Type, location keyPath) (_ string, err error) {
	switch isExpression := t == reflect.TypeFor[Expr](); {
	case !d.isConfiguration():
	case strings.TrimSpace(text) == "" && (isExpression || location.recorded && location.name != "prefix"):
		return "", errors.New("the value is empty; set a value, or remove the key")
	case isExpression:
	case location.recorded && strings.Contains(text, "${"):
		return "", errors.New("variables are not allowed in the policy, which is written to the log; write the literal value")
	default:
		if text, err = expandVariables(text, d.env.LookupVariable); err != nil {
			return "", err
		}
	}
	if enumValues := location.listEnumValues(); len(enumValues) > 0 && !slices.Contains(enumValues, text) {
		// The message omits text, which may be an expanded secret.
		return "", fmt.Errorf("the value must be one of %s; %s", strings.Join(enumValues, ", "), SuggestName(text, enumValues, "choose one"))
	}
	if !d.isConfiguration() || location.tag.Get("path") != "file" || text == "" || filepath.IsAbs(text) {
		return text, nil
	}
	if text == "~" || strings.HasPrefix(text, "~/") {
		home, err := d.env.FindHomeDirectory()
		return filepath.Join(home, text[1:]), err
	}
	return filepath.Join(d.env.Directory, text), nil
}

// setScalar parses text into v. Its errors omit text and the parse errors that quote it, because text may be an expanded secret.
func (d *decoder) setScalar(v reflect.Value, text string) error {
	if target, ok := v.Addr().Interface().(encoding.TextUnmarshaler); ok {
		return target.UnmarshalText([]byte(text))
	}
	switch v.Kind() {
	case reflect.String:
		v.SetString(text)
	case reflect.Bool:
		i := slices.Index([]string{"false", "true", "no", "yes", "off", "on"}, strings.ToLower(text))
		if i < 0 {
			return errors.New("expected true or false") // text may be a secret
		}
		v.SetBool(i%2 == 1)
	case reflect.Int:
		i, err := strconv.Atoi(strings.TrimSuffix(strings.ReplaceAll(text, "_", ""), ".0"))
		if err != nil {
			return errors.New("expected an integer; write only digits") // err quotes text, which may be a secret
		}
		if i <= 0 && d.isConfiguration() {
			return errors.New("the value must be at least 1, but is zero or negative; remove the key to use the default")
		}
		v.SetInt(int64(i))
	default:
		if text == "null" || json.Unmarshal([]byte(text), v.Addr().Interface()) != nil {
			return fmt.Errorf("expected a number in the range of %s; write only digits", v.Kind())
		}
	}
	return nil
}

// expandVariables replaces ${NAME} and ${NAME:-default} in text with the values from lookupVariable, and $${ with ${.
func expandVariables(text string, lookupVariable func(string) (string, bool)) (string, error) {
	var out strings.Builder
	var unsetNames []string
	for {
		before, after, found := strings.Cut(text, "${")
		if out.WriteString(before); !found {
			break
		}
		if strings.HasSuffix(before, "$") {
			out.WriteByte('{')
			text = after
			continue
		}
		reference, rest, closed := strings.Cut(after, "}")
		name, fallback, hasDefault := strings.Cut(reference, ":-")
		if !closed || !isIdentifierText(name, "_") || strings.Contains(fallback, "${") {
			// The message omits reference, whose default value may be a secret.
			return "", errors.New("malformed variable reference; write ${NAME} or ${NAME:-default}, or $${ for a literal ${")
		}
		value, set := lookupVariable(name)
		if hasDefault && value == "" {
			value = fallback
		} else if !set {
			unsetNames = append(unsetNames, name)
		}
		out.WriteString(value)
		text = rest
	}
	if len(unsetNames) > 0 {
		return "", fmt.Errorf("environment variable not set: %s; set it, or write ${%s:-default}", strings.Join(unsetNames, ", "), unsetNames[0])
	}
	return out.String(), nil
}

// isIdentifierText reports whether s is non-empty and consists only of ASCII letters, digits and extraCharacters.
func isIdentifierText(s, extraCharacters string) bool {
	return s != "" && strings.Trim(s, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"+extraCharacters) == ""
}
