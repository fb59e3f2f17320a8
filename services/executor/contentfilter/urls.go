package contentfilter

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	whatwg "github.com/nlnwa/whatwg-url/url"

	"writ/events"
	"writ/events/canon"
)

// networkSchemes are the URL schemes that address a host. Others, such as an upstream's own resource scheme, do not.
var networkSchemes = []string{"http", "https", "ws", "wss", "ftp", "gopher", "dict", "ldap"}

var scriptURLPrefixes = []string{"javascript:", "vbscript:", "data:text/html", "data:application/xhtml"}

// maxURLBytes limits how much of a URL is parsed. No legitimate host name ends beyond it.
const maxURLBytes = 4096

// parseScheme returns the scheme of text as a browser parses it, ignoring leading whitespace and embedded line breaks.
func parseScheme[Text string | []byte](text Text) string {
	var scheme [16]byte
	n := 0
	for i := range len(text) {
		switch c := text[i]; {
		case c == ':':
			return strings.ToLower(string(scheme[:n]))
		case c == '\t' || c == '\n' || c == '\r' || c <= ' ' && n == 0:
		case n < len(scheme) && (isLetter(c) || c == '-'):
			scheme[n] = c
			n++
		default:
			return ""
		}
	}
	return ""
}

// parseHosts returns the host of link under the WHATWG URL standard and, if different, under RFC 3986. The upstream may use either
// parser.
func parseHosts(link string) (hosts []string) {
	for parseScheme(link) == "view-source" {
		_, link, _ = strings.Cut(link, ":")
	}
	if !slices.Contains(networkSchemes, parseScheme(link)) {
		return nil
	}
	if end := strings.IndexAny(link[min(len(link), maxURLBytes):], "/?#"); end >= 0 {
		link = link[:maxURLBytes+end]
	}
	if u, err := whatwg.Parse(link); err == nil {
		hosts = append(hosts, strings.Trim(u.Hostname(), "[]"))
	}
	// Go's parser rejects a backslash before the @, which other parsers treat as part of the user name.
	firstWord, _, _ := strings.Cut(strings.TrimSpace(link), " ")
	if u, err := url.Parse(strings.ReplaceAll(firstWord, `\`, "%5C")); err == nil && u.Host != "" {
		if w, err := whatwg.Parse("http://" + u.Host); err == nil {
			hosts = append(hosts, strings.Trim(w.Hostname(), "[]"))
		} else {
			hosts = append(hosts, u.Hostname())
		}
	}
	return slices.Compact(hosts)
}

// findURLs yields the range of each URL in text.
func findURLs(text []byte) iter.Seq[span] {
	return func(yield func(span) bool) {
		for offset := 0; ; {
			i := bytes.Index(text[offset:], []byte("://"))
			if i < 0 {
				return
			}
			s := span{offset + i, offset + i + 3}
			for s.start > offset && isLetter(text[s.start-1]) {
				s.start--
			}
			offset = s.end // A URL may contain another, such as a redirect target.
			for s.end < min(len(text), offset+maxURLBytes) && text[s.end] > ' ' && !strings.ContainsRune("\"'<>`)", rune(text[s.end])) {
				s.end++
			}
			s.end = offset + len(bytes.TrimRight(text[offset:s.end], `.,;:!?\`))
			if !yield(s) {
				return
			}
		}
	}
}

// checkLink checks a URL in a result. It resolves no names, because an upstream could use DNS queries to exfiltrate data.
func (e *egressPolicy) checkLink(link string) string {
	scheme := parseScheme(link)
	_, rest, _ := strings.Cut(link, ":")
	start := scheme + ":" + strings.ToLower(strings.TrimSpace(rest[:min(len(rest), 64)]))
	if slices.ContainsFunc(scriptURLPrefixes, func(s string) bool { return strings.HasPrefix(start, s) }) {
		return "a script"
	}
	for _, host := range parseHosts(link) {
		if denial := e.checkHost(host); denial != "" {
			return denial
		}
	}
	return ""
}

// maxResolvedHosts limits the DNS lookups for one call's arguments.
const maxResolvedHosts = 64

// checkTargetURL checks a URL that a call passes to the upstream. If the policy restricts addresses, it resolves each host that is
// not yet in resolvedHosts.
func (e *egressPolicy) checkTargetURL(ctx context.Context, link string, resolvedHosts *[]string) string {
	hosts := parseHosts(link)
	if e.isExplicit && len(hosts) == 0 && slices.Contains(networkSchemes, parseScheme(link)) {
		return "a host that writ cannot parse"
	}
	if parseScheme(strings.TrimPrefix(strings.ToLower(link[:min(len(link), 64)]), "view-source:")) == "file" && (e.publicOnly || e.hasAllowList()) {
		return "a local file, which results.urls does not allow"
	}
	for _, host := range hosts {
		denial := e.checkHost(host)
		if _, err := netip.ParseAddr(host); err != nil && denial == "" && (e.publicOnly || len(e.deny.ranges) > 0) && !slices.Contains(*resolvedHosts, host) {
			if *resolvedHosts = append(*resolvedHosts, host); len(*resolvedHosts) > maxResolvedHosts {
				return fmt.Sprintf("more than %d hosts, the limit for one call", maxResolvedHosts)
			}
			denial = e.checkResolvedHost(ctx, host)
		}
		if denial != "" {
			return denial
		}
	}
	return ""
}

func (e *egressPolicy) checkResolvedHost(ctx context.Context, host string) string {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	addresses, err := e.resolve(ctx, "ip", host)
	if err != nil {
		return "a host that writ could not resolve"
	}
	for _, a := range addresses {
		if denial := e.checkAddress(normalizeHost(host), a); denial != "" {
			return denial
		}
	}
	return ""
}

// CheckArguments rejects args that contain a redaction marker, which would overwrite the real value, or a URL that the egress
// policy denies. The error text is written for a model.
func (f *Filter) CheckArguments(ctx context.Context, args []byte) error {
	return f.checkArguments(ctx, args, false)
}

// CheckRestorableArguments is like CheckArguments but allows markers, for a call whose markers Restore replaces.
func (f *Filter) CheckRestorableArguments(ctx context.Context, args []byte) error {
	return f.checkArguments(ctx, args, true)
}

func (f *Filter) checkArguments(ctx context.Context, args []byte, allowMarkers bool) error {
	if len(args) == 0 {
		return nil
	}
	w := f.newWalker(args)
	defer w.releaseToPool()
	var resolvedHosts []string
	w.visit = func(name, text []byte) error {
		if !allowMarkers && events.HasRedactionMarker(text) {
			return newRefusal("%s %s", describeArgument(name), events.RedactionAdvice)
		}
		if denial := f.egress.checkArgument(ctx, name, text, &resolvedHosts); denial != "" {
			return newRefusal("%s points to %s", describeArgument(name), denial)
		}
		return nil
	}
	return w.walkDocument(inArguments)
}

func describeArgument(name []byte) string {
	if len(name) == 0 {
		return "an argument"
	}
	return "the argument " + canon.EscapeInvisible(canon.Truncate(string(name), 64))
}

func (e *egressPolicy) checkArgument(ctx context.Context, name, text []byte, resolvedHosts *[]string) string {
	scheme := parseScheme(text)
	link := ""
	switch {
	case slices.Contains(networkSchemes, scheme) || scheme == "view-source" || scheme == "file":
		link = string(text)
	case isURLName(name) && len(text) > 0 && !bytes.Contains(text, []byte("://")) && !strings.ContainsRune("./#?", rune(text[0])) &&
		!slices.Contains([]string{"about", "data", "mailto", "urn"}, scheme):
		link = "http://" + string(text) // Browser tools complete a bare host.
	case isURLName(name) && bytes.HasPrefix(text, []byte("//")):
		link = "http:" + string(text)
	}
	denial := ""
	if link != "" {
		denial = e.checkTargetURL(ctx, link, resolvedHosts)
	}
	if denial == "" && e.isExplicit {
		for s := range findURLs(text) {
			if denial = e.checkTargetURL(ctx, string(text[s.start:s.end]), resolvedHosts); denial != "" {
				break
			}
		}
	}
	return denial
}

func isURLName(name []byte) bool {
	name = bytes.TrimSuffix(name, []byte("s"))
	return len(name) >= 3 && bytes.EqualFold(name[len(name)-3:], []byte("url"))
}
