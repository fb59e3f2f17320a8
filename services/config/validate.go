package config

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
)

const notHTTPURLMessage = "the value is not an HTTP URL; write it as https://HOST/PATH"

func isHTTPURL(rawURL string) bool {
	parsed, err := url.Parse(rawURL)
	return err == nil && parsed.Hostname() != "" && (parsed.Scheme == "http" || parsed.Scheme == "https")
}

// Validate returns the problems in the upstream's connection settings, joined.
func (u *Upstream) Validate() error {
	if u.Worker != nil {
		return u.validateWorker()
	}
	var problems []error
	reportIf := func(isInvalid bool, path, message string) {
		if isInvalid {
			problems = append(problems, Problem{Path: path, Message: message})
		}
	}
	isCommand := len(u.Command) > 0
	if err := u.validateREST(); err != nil {
		return err
	}
	if isCommand && u.URL != "" {
		return errors.New("an upstream requires exactly one of command, url and worker, but has both command and url")
	}
	if !isCommand && u.URL == "" {
		return errors.New("an upstream requires exactly one of command, url and worker, but has none")
	}
	reportIf(!isCommand && !isHTTPURL(u.URL), "url", notHTTPURLMessage)
	reportIf(isCommand && u.Command[0] == "", "command", "the program name is empty; list the program first, then its arguments")
	reportIf(isCommand && len(u.Headers) > 0, "headers", "headers does not apply to a command; use env")
	reportIf(!isCommand && len(u.Env) > 0, "env", "env does not apply to a url; use headers")
	reportIf(!isCommand && u.Cwd != "", "cwd", "cwd does not apply to a url; remove the key")
	reportIf(!isCommand && u.Sandbox != "", "sandbox", "sandbox does not apply to a url; remove the key")
	reportIf(isCommand && u.CAFile != "", "ca_file", "ca_file does not apply to a command; set NODE_EXTRA_CA_CERTS or SSL_CERT_FILE in env")
	for i, root := range u.Roots {
		reportIf(!filepath.IsAbs(root), fmt.Sprintf("roots[%d]", i), fmt.Sprintf("%q is a relative path; write an absolute path", root))
	}
	seen := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(u.Headers)) {
		reportIf(!isIdentifierText(name, "!#$%&'*+-.^_`|~"), "headers."+name, "invalid header name; use letters, digits and dashes")
		reportIf(seen[strings.ToLower(name)], "headers."+name, "duplicate header, since names are case-insensitive; remove one")
		reportIf(strings.ContainsAny(u.Headers[name], "\r\n\x00"), "headers."+name, "the value contains a line break or a NUL; remove it from the value or its variable")
		seen[strings.ToLower(name)] = true
	}
	return errors.Join(problems...)
}

// Validate returns a Problem for a prefix that agent hosts would reject, and for each undeclared handle kind.
func (p *UpstreamPolicy) Validate() error {
	var problems []error
	if p.Prefix != "" && !isIdentifierText(p.Prefix, "_-") {
		problems = append(problems, Problem{Path: "prefix", Message: "agent hosts reject tool names with this prefix; use only letters, digits, _ and -"})
	}
	checkHandleKind := func(path, kind string) {
		if _, ok := p.Handles[kind]; !ok && kind != "" {
			hint := SuggestName(kind, slices.Collect(maps.Keys(p.Handles)), "add it under the upstream's handles")
			problems = append(problems, Problem{Path: path, Message: fmt.Sprintf("unknown handle kind %q; %s", kind, hint)})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Tools)) {
		if creates := p.Tools[name].Creates; creates != nil {
			checkHandleKind("tools."+name+".creates.handle", creates.Handle)
		}
		if uses := p.Tools[name].Uses; uses != nil {
			checkHandleKind("tools."+name+".uses.handle", uses.Handle)
		}
	}
	return errors.Join(problems...)
}

// Validate returns a Problem if the rule has approvers but does not require approval.
func (r *Rule) Validate() error {
	if r.Decision != Approve && r.Approvers.IsRestrictive() {
		return Problem{Path: "approvers", Message: fmt.Sprintf("approvers has no effect with then: %s; write then: approve, or remove approvers", r.Decision)}
	}
	return nil
}

// Validate returns a Problem if Count exceeds the number of possible approvers.
func (a *Approvers) Validate() error {
	approverCount := max(1, len(slices.Compact(slices.Sorted(slices.Values(a.Subjects)))))
	if a.Role == "" && a.Count > approverCount {
		return Problem{Path: "count", Message: fmt.Sprintf("count is %d, but the number of possible approvers is %d; set a role, or list more subjects", a.Count, approverCount)}
	}
	return nil
}
