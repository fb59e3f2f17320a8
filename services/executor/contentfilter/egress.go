package contentfilter

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"code.dny.dev/ssrf"

	"writ/services/config"
)

// egressPolicy decides which hosts are reachable. Its check methods return a description of the denied destination, or "" if it is
// allowed.
type egressPolicy struct {
	allow, deny hostList
	// isExplicit is set if the operator configured a policy. The policy then also applies to URLs embedded in text.
	isExplicit   bool
	publicOnly   bool
	ssrfGuard    *ssrf.Guardian
	upstreamHost string
	resolve      func(ctx context.Context, network, host string) ([]netip.Addr, error)
}

type hostList struct {
	names  []string
	ranges []netip.Prefix
}

func newEgressPolicy(cfg config.URLs) (e *egressPolicy, err error) {
	e = &egressPolicy{
		publicOnly: cfg.Private == "deny", ssrfGuard: ssrf.New(),
		resolve: net.DefaultResolver.LookupNetIP,
	}
	e.isExplicit = e.publicOnly || len(cfg.Allow)+len(cfg.Deny) > 0
	if e.allow, err = parseHostList("allow", cfg.Allow); err != nil {
		return nil, err
	}
	e.deny, err = parseHostList("deny", cfg.Deny)
	return e, err
}

func parseHostList(key string, entries []string) (l hostList, err error) {
	for _, entry := range entries {
		if p, err := netip.ParsePrefix(entry); err == nil {
			l.ranges = append(l.ranges, p)
		} else if a, err := netip.ParseAddr(entry); err == nil {
			l.ranges = append(l.ranges, netip.PrefixFrom(a.Unmap(), a.Unmap().BitLen()))
		} else if entry == "" || strings.ContainsFunc(entry, func(r rune) bool {
			return r > 127 || !isLetter(byte(r)) && !isDigit(byte(r)) && !strings.ContainsRune("*.-_", r)
		}) {
			return l, fmt.Errorf("results.urls.%s has %q: write a host in ASCII with no scheme, port or path, a pattern such as *.example.com, an address or a CIDR range", key, entry)
		} else {
			l.names = append(l.names, normalizeHost(entry))
		}
	}
	return l, nil
}

func normalizeHost(host string) string { return strings.TrimRight(strings.ToLower(host), ".") }

func (l hostList) hasName(name string) bool {
	return slices.ContainsFunc(l.names, func(pattern string) bool {
		ok, _ := path.Match(pattern, name) // parseHostList rejects malformed patterns.
		return ok
	})
}

func (l hostList) hasAddress(a netip.Addr) bool {
	return slices.ContainsFunc(l.ranges, func(p netip.Prefix) bool { return p.Contains(a) })
}

// exemptUpstream exempts the host of endpoint, the upstream's own URL, from the allow and deny lists.
func (e *egressPolicy) exemptUpstream(endpoint string) {
	if u, err := url.Parse(endpoint); err == nil {
		e.upstreamHost = normalizeHost(u.Hostname())
	}
}

const (
	metadataHostDenial = "a link-local or cloud metadata address, which needs an entry in results.urls.allow"
	listedHostDenial   = "a host that results.urls.deny lists"
	unlistedHostDenial = "a host that results.urls.allow does not list"
	privateHostDenial  = "a private address, which results.urls.private denies"
)

// isMetadataAddress reports whether a is link-local or is a metadata service of Alibaba, Azure, AWS or Google.
func isMetadataAddress(a netip.Addr) bool {
	return a.IsLinkLocalUnicast() || slices.Contains([]string{"100.100.100.200", "168.63.129.16", "fd00:ec2::254", "fd20:ce::254"}, a.String())
}

// normalizeAddress strips the zone of a and unwraps an IPv4-mapped or NAT64 address.
func normalizeAddress(a netip.Addr) netip.Addr {
	a = a.WithZone("").Unmap()
	if b := a.As16(); ssrf.IPv6NAT64Prefix.Contains(a) {
		return netip.AddrFrom4([4]byte(b[12:]))
	}
	return a
}

// checkHost checks host without resolving it.
func (e *egressPolicy) checkHost(host string) string {
	name := normalizeHost(host)
	if a, err := netip.ParseAddr(name); err == nil {
		return e.checkAddress(name, a)
	}
	switch {
	case name == "localhost" || strings.HasSuffix(name, ".localhost"):
		return e.checkAddress(name, netip.AddrFrom4([4]byte{127, 0, 0, 1}))
	case e.deny.hasName(name):
		return listedHostDenial
	case name == "metadata.google.internal" && !slices.Contains(e.allow.names, name):
		return metadataHostDenial
	case e.hasAllowList() && !e.allow.hasName(name):
		return unlistedHostDenial
	}
	return ""
}

func (e *egressPolicy) hasAllowList() bool { return len(e.allow.names)+len(e.allow.ranges) > 0 }

// checkAddress checks a, an address of the host name. An allowed name does not allow a private address, because the name's owner
// controls what it resolves to.
func (e *egressPolicy) checkAddress(name string, a netip.Addr) string {
	switch a = normalizeAddress(a); {
	case e.deny.hasName(name) || e.deny.hasAddress(a):
		return listedHostDenial
	case e.allow.hasAddress(a):
		return ""
	case isMetadataAddress(a):
		return metadataHostDenial
	case e.publicOnly && e.ssrfGuard.SafeAddr(a) != nil:
		return privateHostDenial
	case e.hasAllowList() && !e.allow.hasName(name):
		return unlistedHostDenial
	}
	return ""
}

// checkConnection checks address, to which host has resolved.
func (e *egressPolicy) checkConnection(host, address string) string {
	destination, err := netip.ParseAddrPort(address)
	if err != nil {
		return "an address that is not IP"
	}
	name, a := normalizeHost(host), normalizeAddress(destination.Addr())
	if name == e.upstreamHost && !isMetadataAddress(a) {
		return ""
	}
	return e.checkAddress(name, a)
}

// DialContext connects to address if the egress policy allows it. It checks each IP address after name resolution and before any
// packet is sent, which prevents DNS rebinding.
func (f *Filter) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	d := net.Dialer{Timeout: 10 * time.Second, Control: func(_, resolved string, _ syscall.RawConn) error {
		if denial := f.egress.checkConnection(host, resolved); denial != "" {
			return newRefusal("writ does not connect to %s", denial)
		}
		return nil
	}}
	return d.DialContext(ctx, network, address)
}
