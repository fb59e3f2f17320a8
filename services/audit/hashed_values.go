package audit

import (
	"encoding/hex"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"strings"

	"writ/events"
	"writ/services/decide"
)

// hashSet holds the hashes that the log may have for a searched value. It has the zero hash if an export does not disclose a hash
// key that was needed.
type hashSet map[events.Hash]bool

// contains reports whether h is set and is in s.
func (s hashSet) contains(h events.Hash) bool { return !h.IsZero() && s[h] }

// isUnresolved reports whether hash keys were needed, and none was disclosed.
func (s hashSet) isUnresolved() bool { return len(s) == 1 && s[events.Hash{}] }

// parseHash returns the hash that text shows, or the zero hash if it shows none.
func parseHash(text string) (h events.Hash) {
	if raw, err := hex.DecodeString(text); err == nil && len(raw) == len(h) {
		return events.Hash(raw)
	}
	return h
}

// addHashFunc adds the hashes of value in tenant to hashes. An empty tenant means all tenants.
type addHashFunc func(hashes hashSet, tenant, value string) error

// resolveHashes returns the hashes of each of values, and those that the values show in hex.
func resolveHashes(tenant string, values []string, addHashes addHashFunc) (hashSet, error) {
	hashes := hashSet{}
	for _, value := range values {
		if h := parseHash(value); !h.IsZero() {
			hashes[h] = true
		}
		if err := addHashes(hashes, tenant, value); err != nil {
			return nil, err
		}
	}
	return hashes, nil
}

// addObjectHashes is the addHashFunc of an object, whose value is TYPE:ID, or an ID of any configured type.
func (l *logSnapshot) addObjectHashes(hashes hashSet, tenant, value string) error {
	tenants, err := l.listTenants(tenant)
	if err != nil {
		return err
	}
	objectTypes, err := l.listScopes(scopeObjectType)
	for _, tenant := range tenants {
		if objectType, id, hasType := strings.Cut(value, ":"); hasType {
			hashes[decide.HashObject(l.vault, tenant, objectType, id)] = true
		}
		for objectType := range objectTypes {
			hashes[decide.HashObject(l.vault, tenant, objectType.Name, value)] = true
		}
	}
	return err
}

// addOnceHashes is the addHashFunc of a once key, whose value is its only part, or a JSON array of its parts.
func (l *logSnapshot) addOnceHashes(hashes hashSet, tenant, value string) error {
	tenants, err := l.listTenants(tenant)
	if err != nil {
		return err
	}
	tools, err := l.listScopes(scopeOnce)
	parts := parseOnceParts(value)
	for _, tenant := range tenants {
		for tool := range tools {
			hashes[decide.HashOnceKey(l.vault, tenant, tool.Upstream, tool.Name, []string{value})] = true
			if parts != nil {
				hashes[decide.HashOnceKey(l.vault, tenant, tool.Upstream, tool.Name, parts)] = true
			}
		}
	}
	return err
}

// parseOnceParts returns the elements of value if it is a non-empty JSON array of strings and numbers, and otherwise nil.
func parseOnceParts(value string) (parts []string) {
	var elements []jsontext.Value
	if json.Unmarshal([]byte(value), &elements) != nil {
		return nil
	}
	for _, element := range elements {
		switch element.Kind() {
		case '"':
			text, _ := jsontext.AppendUnquote(nil, element) // Unmarshal has validated the string.
			parts = append(parts, string(text))
		case '0':
			parts = append(parts, string(element))
		default:
			return nil
		}
	}
	return parts
}

// addRunHashes is the addHashFunc of a run, whose value is its name.
func (l *logSnapshot) addRunHashes(hashes hashSet, tenant, value string) error {
	subjects, err := l.listScopes(scopeRun)
	for subject := range subjects {
		if isUnsetOrEqual(tenant, subject.Tenant) {
			hashes[decide.HashRun(l.vault, subject.Tenant, subject.Name, value)] = true
		}
	}
	return err
}
