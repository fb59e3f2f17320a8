package api

import "net"

// IsLoopback reports whether host is localhost or a loopback IP address, to which a secret may be sent without TLS.
func IsLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }
