package ingress

import (
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"writ/events"
)

// OriginPolicy selects the origins that CheckOrigin accepts in addition to writ's public URL.
type OriginPolicy int

const (
	// AllowSameOrigin accepts the origin that the request's Host header names. Another port on that host is another origin.
	AllowSameOrigin OriginPolicy = iota
	// AllowLoopbackOrigins accepts any port on a loopback host, which local MCP clients send.
	AllowLoopbackOrigins
)

// CheckOrigin returns a refusal if r comes from a page of another site, and otherwise nil. It accepts the exact
// origins in extraOrigins too. On a loopback listener it also checks the Host header, because a foreign name there indicates DNS rebinding.
func CheckOrigin(r *http.Request, publicURL string, policy OriginPolicy, extraOrigins ...string) *events.Refusal {
	local, _ := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	if local != nil && local.IP.IsLoopback() && !policy.allowsHost(r.Host, publicURL) {
		return &events.Refusal{Code: events.NotPermitted, Detail: "the Host header names another site; use " + publicURL + ", or set identity.url"}
	}
	for _, origin := range r.Header["Origin"] {
		if !slices.Contains(extraOrigins, origin) && !policy.allowsOrigin(origin, r.Host, publicURL) {
			return &events.Refusal{Code: events.NotPermitted, Detail: "the Origin header names another site; if writ is reached under that name, set identity.url; to let its pages call /v1, list it in cors.origins"}
		}
	}
	return nil
}

func (p OriginPolicy) allowsHost(host, publicURL string) bool {
	name := (&url.URL{Host: host}).Hostname()
	if address, err := netip.ParseAddr(name); err == nil && (p == AllowSameOrigin || address.IsLoopback()) || strings.EqualFold(name, "localhost") {
		return true
	}
	public, err := url.Parse(publicURL)
	return err == nil && strings.EqualFold(host, public.Host)
}

func (p OriginPolicy) allowsOrigin(origin, requestHost, publicURL string) bool {
	if p == AllowSameOrigin {
		return origin == "" || origin == publicURL || origin == "http://"+requestHost || origin == "https://"+requestHost
	}
	parsed, err := url.Parse(origin)
	return err == nil && p.allowsHost(parsed.Host, publicURL)
}
