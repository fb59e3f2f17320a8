package upstream

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync/atomic"
	"syscall"
	"time"

	"writ/bus/cacerts"
	"writ/bus/fdlimit"
	"writ/services/config"
)

// endpoint sends HTTP requests to one URL, and tracks whether any byte of a request was written.
type endpoint struct {
	url              *url.URL
	header           http.Header
	transport        *http.Transport
	getAuthorization func(context.Context) (string, error)
	onUnauthorized   func(string)
}

func newEndpoint(cfg config.Upstream, opts Options) (*endpoint, error) {
	u, err := url.Parse(cfg.URL)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		// cfg.URL, and err, which quotes it, are omitted because the URL may contain a credential.
		return nil, errors.New("the upstream needs a command, or a url that starts with http:// or https://, has a host and is well-formed")
	}
	header := http.Header{"User-Agent": {"writ"}}
	if u.User != nil {
		password, _ := u.User.Password()
		header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(u.User.Username()+":"+password)))
	}
	for name, value := range cfg.Headers {
		header.Set(name, value)
	}
	// Either header would make net/http retry a POST automatically.
	header.Del("Idempotency-Key")
	header.Del("X-Idempotency-Key")
	header.Set("Content-Type", "application/json")
	header.Set("Accept", "application/json, text/event-stream")

	rootCAs, err := cacerts.LoadPool(cfg.CAFile)
	if err != nil {
		return nil, err
	}
	dial := opts.Dial
	if dial == nil {
		dial = (&net.Dialer{Timeout: 10 * time.Second}).DialContext
	}
	// HTTP/1.1 only: the HTTP/2 client repeats a request after some stream errors.
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	return &endpoint{url: u, header: header, getAuthorization: opts.GetAuthorization, onUnauthorized: opts.OnUnauthorized, transport: &http.Transport{
		Proxy:     http.ProxyFromEnvironment,
		Protocols: &protocols,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			c, err := dial(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return &countingConn{Conn: c}, nil
		},
		TLSClientConfig:     &tls.Config{RootCAs: rootCAs, ClientSessionCache: tls.NewLRUClientSessionCache(4)},
		TLSHandshakeTimeout: 10 * time.Second,
		// A request that races with the server's close of an idle connection has an unknown outcome. Common servers wait at least
		// two seconds, so writ closes first.
		IdleConnTimeout:        time.Second,
		MaxConnsPerHost:        fdlimit.MaxUpstreamConnections(),
		MaxIdleConnsPerHost:    1024,
		DisableCompression:     true,
		MaxResponseHeaderBytes: 64 << 10,
	}}, nil
}

// countingConn counts writes. It increments the count before each write.
type countingConn struct {
	net.Conn
	writeCount atomic.Int64
}

func (c *countingConn) Write(b []byte) (int, error) {
	c.writeCount.Add(1)
	n, err := c.Conn.Write(b)
	if n == 0 && err != nil {
		c.writeCount.Add(-1)
	}
	return n, err
}

// buildHeaders returns the configured headers. The Authorization header is authorization if set, else the value of
// e.getAuthorization if that is set.
func (e *endpoint) buildHeaders(ctx context.Context, authorization string) (http.Header, error) {
	if authorization == "" && e.getAuthorization != nil {
		var err error
		if authorization, err = e.getAuthorization(ctx); err != nil {
			return nil, err
		}
	}
	h := make(http.Header, len(e.header)+4)
	maps.Copy(h, e.header)
	if authorization != "" {
		h["Authorization"] = []string{authorization}
	}
	return h, nil
}

// sendRequest sends one request and follows no redirect. After an error, sent is false only if no byte of the request was written.
func (e *endpoint) sendRequest(ctx context.Context, method string, header http.Header, body []byte) (resp *http.Response, sent bool, err error) {
	var conn *countingConn
	var initialWriteCount int64
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
		sent = sent || conn != nil && conn.writeCount.Load() != initialWriteCount
		c := info.Conn
		for t, ok := c.(*tls.Conn); ok; t, ok = c.(*tls.Conn) {
			c = t.NetConn()
		}
		if conn, _ = c.(*countingConn); conn == nil {
			sent = true
			return
		}
		initialWriteCount = conn.writeCount.Load()
	}})
	req := http.Request{Method: method, URL: e.url, Host: header.Get("Host"), Header: header, ContentLength: int64(len(body))}
	if body != nil {
		// GetBody lets net/http retry on another connection only if the first was closed before any write.
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
		req.Body, _ = req.GetBody()
	}
	resp, err = e.transport.RoundTrip(req.WithContext(ctx))
	if err != nil && conn != nil {
		_ = conn.Close() // so that nothing is written after the count is read
		sent = sent || conn.writeCount.Load() != initialWriteCount
	}
	if err == nil && resp.StatusCode == http.StatusUnauthorized && e.onUnauthorized != nil {
		e.onUnauthorized(header.Get("Authorization"))
	}
	return resp, sent || err == nil, err
}

// maxRedirects limits the redirects that one handshake follows.
const maxRedirects = 3

// resolveRedirect returns the endpoint that resp redirects to, or nil. It returns nil for another origin, which must not receive
// the credentials.
func (e *endpoint) resolveRedirect(resp *http.Response) *endpoint {
	location, err := resp.Location()
	if resp.StatusCode != http.StatusTemporaryRedirect && resp.StatusCode != http.StatusPermanentRedirect ||
		err != nil || location.Scheme != e.url.Scheme || location.Host != e.url.Host {
		return nil
	}
	next := *e
	next.url = location
	return &next
}

// describeNetworkError describes err without the URL, which may contain a secret.
func describeNetworkError(ctx context.Context, err error) string {
	var dnsErr *net.DNSError
	var certificateErr *tls.CertificateVerificationError
	var opErr *net.OpError
	switch {
	case ctx.Err() != nil:
		return DescribeContextError(ctx)
	case errors.Is(err, syscall.ECONNREFUSED):
		return "the server refused the connection"
	case errors.As(err, &dnsErr):
		return "the server's host name could not be resolved"
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return "the server's TLS certificate is not trusted, because its certificate authority is unknown; name that authority's PEM file in the upstream's ca_file, or in NODE_EXTRA_CA_CERTS"
	case errors.As(err, new(x509.HostnameError)):
		return "the server's TLS certificate is not trusted, because it is for another host name"
	case errors.As(err, &certificateErr):
		return "the server's TLS certificate is not trusted: it has expired or is invalid"
	case errors.As(err, &opErr) && (opErr.Op == "dial" || opErr.Op == "proxyconnect"):
		return "the server could not be reached"
	}
	return "the connection to the server was lost"
}
