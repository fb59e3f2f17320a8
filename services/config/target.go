package config

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// HashParts returns 32 hex digits that identify a list of strings.
func HashParts(parts ...string) string {
	var encoded []byte
	for _, part := range parts {
		encoded = fmt.Appendf(encoded, "%d:%s", len(part), part)
	}
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:16])
}

// secretNamePattern matches the name of a parameter, flag, variable or header whose value is a credential.
//
// Unlike the content filter it ignores values: an account ID looks like a key, and omitting one from a target would
// make approvals valid for another account. Recorded targets depend on the pattern, so changing it invalidates approvals.
var secretNamePattern = regexp.MustCompile(`(?i)(^|[-_.])(key|pat|auth|sig|signature|authorization|cookie|credentials?)$|(api|access|secret|private)key$|(token|secret|password|passwd|passphrase)$`)

// resourceKeyPattern matches names such as project_key, which select a resource and are not credentials.
var resourceKeyPattern = regexp.MustCompile(`(?i)(project|space|workspace|account|tenant|org|partition|public)[-_.]?key$`)

// IsSecretName reports whether a parameter, flag, variable or header of that name holds a credential.
func IsSecretName(name string) bool {
	return secretNamePattern.MatchString(name) && !resourceKeyPattern.MatchString(name)
}

// RemoveURLSecrets returns rawURL without its password and without the query values and path segments that are named as credentials.
// Text that is not a URL is returned unchanged.
func RemoveURLSecrets(rawURL string) string {
	parsed, err := url.Parse(rawURL)
	if err != nil || parsed.Host == "" {
		return rawURL
	}
	if parsed.User != nil {
		parsed.User = url.User(parsed.User.Username())
	}
	parameters := slices.DeleteFunc(strings.Split(parsed.RawQuery, "&"), func(parameter string) bool {
		name, _, _ := strings.Cut(parameter, "=")
		return IsSecretName(name)
	})
	parsed.RawQuery = strings.Join(parameters, "&")
	const minSecretLength = 16 // A shorter segment, as in /auth/v2, is part of a route.
	segments := strings.Split(parsed.Path, "/")
	for i := len(segments) - 1; i > 0; i-- {
		if IsSecretName(segments[i-1]) && len(segments[i]) >= minSecretLength {
			segments[i] = ""
			parsed.Path, parsed.RawPath = strings.Join(segments, "/"), ""
		}
	}
	return parsed.String()
}

// removeSecret returns value without its credentials. A file path is returned unchanged, because it selects a profile.
func removeSecret(name, value string) string {
	if IsSecretName(name) && !strings.HasPrefix(value, "/") && !strings.HasPrefix(value, "./") && !strings.HasPrefix(value, "~/") {
		return ""
	}
	return RemoveURLSecrets(value)
}

// computeTarget returns the UpstreamPolicy.Target of a configured upstream.
func (f *File) computeTarget(upstreamName string) string {
	upstream := f.Upstreams[upstreamName]
	if upstream.Worker != nil {
		return upstream.Worker.computeAddress()
	}
	parts := []string{RemoveURLSecrets(upstream.URL), upstream.Cwd}
	for i, argument := range upstream.Command {
		if name, value, found := strings.Cut(argument, "="); found && !strings.Contains(name, "://") {
			argument = name + "=" + removeSecret(name, value)
		} else if i > 0 && strings.HasPrefix(upstream.Command[i-1], "-") && !strings.Contains(upstream.Command[i-1], "=") && !strings.HasPrefix(argument, "-") {
			argument = removeSecret(upstream.Command[i-1], argument)
		} else {
			argument = RemoveURLSecrets(argument)
		}
		parts = append(parts, argument)
	}
	settings := upstream.Env
	if f.Clustered {
		settings = f.unexpandedSettings[upstreamName]
	} else if upstream.URL != "" {
		settings = upstream.Headers
	}
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		if value := removeSecret(name, settings[name]); value != "" {
			parts = append(parts, "setting", name, value)
		}
	}
	return HashParts(parts...)
}

// readUnexpandedSettings returns each upstream's env and headers before variable expansion.
func readUnexpandedSettings(root *node) map[string]map[string]string {
	settings := map[string]map[string]string{}
	for i, section := range root.keys {
		if section.text != "upstreams" {
			continue
		}
		for j, upstreamName := range root.items[i].keys {
			upstream, values := root.items[i].items[j], map[string]string{}
			for k, key := range upstream.keys {
				if key.text == "env" || key.text == "headers" {
					for l, name := range upstream.items[k].keys {
						values[name.text] = upstream.items[k].items[l].text
					}
				}
			}
			settings[upstreamName.text] = values
		}
	}
	return settings
}
