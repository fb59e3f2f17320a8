package ingress_test

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"writ/services/ingress"
)

func TestCheckOrigin(t *testing.T) {
	const publicURL, loopbackIP, externalIP = "https://writ.example", "127.0.0.1", "192.0.2.1"
	for _, test := range []struct {
		name, listenerIP, host, origin string
		// The header that each policy refuses, or "" if it accepts the request.
		wantSameOrigin, wantLoopback string
	}{
		{"no Origin", loopbackIP, "127.0.0.1:8080", "", "", ""},
		{"same origin", loopbackIP, "localhost:8080", "http://localhost:8080", "", ""},
		{"public URL behind proxy", loopbackIP, "writ.example", publicURL, "", ""},
		{"other loopback port", loopbackIP, "localhost:8080", "http://localhost:3000", "Origin", ""},
		{"foreign origin", loopbackIP, "localhost:8080", "https://other.example", "Origin", "Origin"},
		{"opaque origin", loopbackIP, "localhost:8080", "null", "Origin", "Origin"},
		{"DNS rebinding", loopbackIP, "other.example", "http://other.example", "Host", "Host"},
		{"IP literal behind proxy", loopbackIP, externalIP, "", "", "Host"},
		{"alias on external listener", externalIP, "alias.example", "", "", ""},
		{"alias origin on external listener", externalIP, "alias.example", "https://alias.example", "", "Origin"},
	} {
		t.Run(test.name, func(t *testing.T) {
			ctx := context.WithValue(t.Context(), http.LocalAddrContextKey, &net.TCPAddr{IP: net.ParseIP(test.listenerIP)})
			r := httptest.NewRequestWithContext(ctx, http.MethodPost, "/", nil)
			if r.Host = test.host; test.origin != "" {
				r.Header.Set("Origin", test.origin)
			}
			for policy, want := range map[ingress.OriginPolicy]string{ingress.AllowSameOrigin: test.wantSameOrigin, ingress.AllowLoopbackOrigins: test.wantLoopback} {
				refusal := ingress.CheckOrigin(r, publicURL, policy)
				if (refusal == nil) != (want == "") || refusal != nil && !strings.Contains(refusal.Detail, want+" header") {
					t.Errorf("policy %d: got refusal %v, want refused header %q", policy, refusal, want)
				}
			}
		})
	}
}
