package console

import (
	"net/http"
	"slices"
	"strings"

	"writ/services/ingress"
)

// preflightHeaders are the headers of the response to a preflight request. Credentials are never allowed, so a browser sends no
// cookie that a page could use.
var preflightHeaders = map[string]string{
	"Access-Control-Allow-Methods": "GET, POST",
	"Access-Control-Allow-Headers": "Authorization, Content-Type, Last-Event-ID, Traceparent, Tracestate, Baggage",
	"Access-Control-Max-Age":       "600",
}

// SetCORSOrigins replaces the origins of the other sites whose pages may call the HTTP API. There are none at first.
func (c *Console) SetCORSOrigins(origins []string) { c.corsOrigins.Store(&origins) }

// admitOrigin checks the Origin and Host of r, and reports whether r remains to be served. It responds itself to a refused request
// and to a preflight request. A request from a configured origin loses its session credentials, so it needs a bearer token.
func (c *Console) admitOrigin(w http.ResponseWriter, r *http.Request) bool {
	var corsOrigins []string
	if configured := c.corsOrigins.Load(); configured != nil && strings.HasPrefix(r.URL.Path, "/v1/") {
		corsOrigins = *configured
	}
	if len(corsOrigins) > 0 {
		w.Header().Add("Vary", "Origin")
	}
	if refusal := ingress.CheckOrigin(r, c.Identity.URL(), ingress.AllowSameOrigin, corsOrigins...); refusal != nil {
		c.writeError(w, r, refusal)
		return false
	}
	origin := r.Header.Get("Origin")
	if !slices.Contains(corsOrigins, origin) || ingress.CheckOrigin(r, c.Identity.URL(), ingress.AllowSameOrigin) == nil {
		return true
	}
	r.Header.Del("Cookie")
	r.Header.Del(sessionKeyHeader)
	w.Header().Set("Access-Control-Allow-Origin", origin)
	if r.Method != http.MethodOptions {
		w.Header().Set("Access-Control-Expose-Headers", "Retry-After, WWW-Authenticate")
		return true
	}
	for name, value := range preflightHeaders {
		w.Header().Set(name, value)
	}
	w.WriteHeader(http.StatusNoContent)
	return false
}
