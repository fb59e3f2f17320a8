package upstream

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"

	"writ/bus/inflight"
	"writ/services/config"
)

// HTTPClient sends plain HTTP requests to an upstream, with the same credentials, egress policy and delivery tracking as an MCP
// request. It is safe for concurrent use.
type HTTPClient struct {
	endpoint *endpoint
	budget   *inflight.Budget
}

// HTTPRequest is one request of an HTTPClient.
type HTTPRequest struct {
	Method string
	URL    *url.URL
	// Header is added to the configured headers, and replaces those with the same name.
	Header http.Header
	Body   []byte
}

// HTTPResponse is a response whose body has been read.
type HTTPResponse struct {
	Status int
	Header http.Header
	Body   []byte
	// BodyErr, if set, is the reason why Body is nil although the server sent one. It contains no text from the server.
	BodyErr error
}

// attemptFlagKey is the context key of a *bool that is set once net/http has made an attempt to send the request.
type attemptFlagKey struct{}

var errRepeatedAttempt = errors.New("net/http attempted to send the request again")

// NewHTTPClient returns a client for cfg.URL. It opens no connection.
func NewHTTPClient(cfg config.Upstream, opts Options) (*HTTPClient, error) {
	e, err := newEndpoint(cfg, opts)
	if err != nil {
		return nil, err
	}
	e.header.Del("Content-Type")
	e.header.Del("Accept")
	// If a reused connection breaks, net/http resends a GET, and any request with an Idempotency-Key. It calls Proxy before each
	// attempt, and an error from Proxy aborts the request.
	selectProxy := e.transport.Proxy
	e.transport.Proxy = func(r *http.Request) (*url.URL, error) {
		isAttempted := r.Context().Value(attemptFlagKey{}).(*bool)
		if *isAttempted {
			return nil, errRepeatedAttempt
		}
		*isAttempted = true
		return selectProxy(r)
	}
	return &HTTPClient{endpoint: e, budget: opts.Budget}, nil
}

// Send sends request at most once on behalf of call, and follows no redirect. If no complete response arrives, it returns nil and
// a failure whose outcome is NotSent or Unknown.
func (c *HTTPClient) Send(ctx context.Context, call *Request, request HTTPRequest) (response *HTTPResponse, failure Response) {
	header, err := c.endpoint.buildHeaders(ctx, call.Authorization)
	if err != nil {
		return nil, Response{Outcome: NotSent, Detail: noCredentialDetail}
	}
	maps.Copy(header, request.Header)
	target := *c.endpoint
	target.url = request.URL
	resp, sent, err := target.sendRequest(context.WithValue(ctx, attemptFlagKey{}, new(bool)), request.Method, header, request.Body)
	if !sent {
		return nil, Response{Outcome: NotSent, Detail: describeNetworkError(ctx, err)}
	}
	if err == nil {
		defer func() { _ = resp.Body.Close() }()
		response = &HTTPResponse{Status: resp.StatusCode, Header: resp.Header}
		err = c.readBody(ctx, call, resp.Body, response)
	}
	if err != nil {
		return nil, Response{Outcome: Unknown, Detail: describeNetworkError(ctx, err)}
	}
	return response, Response{}
}

// NewSizeError returns the error of a result that exceeds maxBytes.
func NewSizeError(maxBytes int) error {
	return fmt.Errorf("the result is larger than %d bytes (results.max_bytes); request less data", maxBytes)
}

// resultCopyCount is the number of copies of a body in its tool result: the text and the structured content.
const resultCopyCount = 2

// readBody sets response.Body or response.BodyErr, and stops reading at call.MaxBytes. It returns an error if the connection breaks.
func (c *HTTPClient) readBody(ctx context.Context, call *Request, body io.Reader, response *HTTPResponse) (err error) {
	maxBytes := cmp.Or(call.MaxBytes, DefaultMaxBytes)
	isBudgeted := c.budget != nil && call.Loader != nil
	maxUnspooledBytes := maxBytes
	if isBudgeted {
		maxUnspooledBytes = min(maxBytes, inflight.MaxUnreservedBytes)
	}
	start, err := io.ReadAll(io.LimitReader(body, int64(maxUnspooledBytes)+1))
	switch {
	case err != nil:
		return err
	case len(start) <= maxUnspooledBytes:
		response.Body = start
		return nil
	case len(start) > maxBytes:
		response.BodyErr = NewSizeError(maxBytes)
		return nil
	}
	spool := c.budget.NewResultSpool(ctx, inflight.Owner{Tenant: call.Tenant, Subject: call.Subject}, maxBytes)
	defer spool.Close()
	size, err := io.Copy(spool, io.LimitReader(io.MultiReader(bytes.NewReader(start), body), int64(maxBytes)+1))
	if err != nil {
		return err
	}
	if size > int64(maxBytes) {
		response.BodyErr = NewSizeError(maxBytes)
		return nil
	}
	spool.ReserveExtra((resultCopyCount - 1) * int(size))
	if response.Body, err = call.Loader.LoadResult(spool); err != nil {
		response.BodyErr = errors.New(spoolErrorDetail)
	}
	return nil
}

// Close closes the client's idle connections.
func (c *HTTPClient) Close() { c.endpoint.transport.CloseIdleConnections() }
