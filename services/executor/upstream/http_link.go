package upstream

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"writ/bus/inflight"
	"writ/events"
	"writ/events/mcpwire"
)

// httpLink is the link to a server that uses Streamable HTTP or HTTP+SSE. It represents one session if the server uses sessions.
type httpLink struct {
	*endpoint
	// multiplexer routes the messages of a legacy session's standalone stream.
	multiplexer
	budget  *inflight.Budget
	cookies cookieJars
	// isShared is set if the link's session serves several subjects.
	isShared bool
	// The handshake sets revision, redirectCount and usesSSE, and may replace endpoint, before the link is shared.
	revision      string
	redirectCount int
	usesSSE       bool
	// sessionID is nil unless the response to initialize has a session ID. A later response may replace the ID.
	sessionID atomic.Pointer[string]
	// streamDone is nil unless the standalone stream is open or opening. It is closed when that stream ends.
	streamDone atomic.Pointer[chan struct{}]
	isClosed   atomic.Bool
	// lastConfirmedAt is when the server last confirmed that the session exists, in Unix nanoseconds.
	lastConfirmedAt atomic.Int64
}

const (
	// maxOversizedReadBytes limits how much of an oversized response is read to determine its outcome.
	maxOversizedReadBytes = 32 << 20
	// auxiliaryTimeout limits pings, cancellations, notifications and subscription requests.
	auxiliaryTimeout = 5 * time.Second

	noCredentialDetail = "writ has no valid credential for the server; an operator may need to log in to it again"
)

var readerPool = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, 16<<10) }}

func (l *httpLink) hasSession() bool { return l.usesSSE || l.sessionID.Load() != nil }

func (l *httpLink) buildHeaders(ctx context.Context, r *Request) (http.Header, error) {
	h, err := l.endpoint.buildHeaders(ctx, r.Authorization)
	if err != nil {
		return nil, err
	}
	if l.revision != "" {
		h[mcpwire.HeaderRevision] = []string{l.revision}
	}
	if id := l.sessionID.Load(); id != nil {
		h[mcpwire.HeaderSession] = []string{*id}
	}
	return h, nil
}

// sendWithCookies is sendRequest with the cookies of scope. It decodes the response's body.
func (l *httpLink) sendWithCookies(ctx context.Context, method string, header http.Header, body []byte, scope Scope) (resp *http.Response, sent bool, err error) {
	l.addCookies(header, scope)
	if resp, sent, err = l.sendRequest(ctx, method, header, body); err == nil {
		l.storeCookies(resp, scope)
		decodeBody(resp)
	}
	return resp, sent, err
}

// followRedirect reports whether resp, a response during the handshake, is a redirect that l follows. If so, it closes resp and
// moves l to the new URL.
func (l *httpLink) followRedirect(resp *http.Response) bool {
	next := l.resolveRedirect(resp)
	if next == nil || l.redirectCount >= maxRedirects {
		return false
	}
	_ = resp.Body.Close()
	l.endpoint, l.redirectCount = next, l.redirectCount+1
	return true
}

func (l *httpLink) roundTrip(ctx context.Context, x *exchange) Response {
	h, err := l.buildHeaders(ctx, x.request)
	if err != nil {
		return Response{Outcome: NotSent, needsLogin: true, Detail: noCredentialDetail}
	}
	x.request.SetTraceHeaders(h)
	if l.revision == mcpwire.ModernRevision {
		h[mcpwire.HeaderMethod] = []string{x.method}
		if x.name != "" {
			h[mcpwire.HeaderName] = []string{mcpwire.EncodeHeader(x.name)}
		}
		mcpwire.SetParamHeaders(h, x.headerMirrors, x.request.Args)
	}
	streamDone := l.streamDone.Load()
	if l.hasSession() {
		x.isClaimed.Store(true)
		l.addPending(x)
		defer l.abandonExchange(x)
	}
	resp, sent, err := l.sendWithCookies(ctx, http.MethodPost, h, x.encodeRequest(), x.request.Scope) //nolint:bodyclose // readResponse closes it
	if !sent {
		return Response{Outcome: NotSent, Detail: describeNetworkError(ctx, err)}
	}
	var r Response
	if err == nil {
		if x.isHandshake() && l.followRedirect(resp) {
			return l.roundTrip(ctx, x)
		}
		if id := resp.Header.Get(mcpwire.HeaderSession); id != "" && isSuccess(resp.StatusCode) && !l.usesSSE && (x.method == mcpwire.Initialize || l.hasSession()) {
			l.sessionID.Store(&id)
		}
		if streamDone != nil && (resp.StatusCode == http.StatusAccepted || l.usesSSE && isSuccess(resp.StatusCode)) {
			drainBody(resp.Body, resp.Body)
			r, err = l.awaitStreamResponse(ctx, x, *streamDone)
		} else {
			r, err = l.readResponse(ctx, x, resp)
		}
		if err == nil {
			return r
		}
	}
	if ctx.Err() == nil {
		l.lastConfirmedAt.Store(0)
		if x.method == "ping" && l.hasSession() {
			l.isClosed.Store(true)
		}
	}
	// On the modern revision, closing the connection is the cancellation.
	if m, ok := x.buildCancellation(); ok && ctx.Err() != nil && l.revision != mcpwire.ModernRevision {
		go l.postMessage(context.WithoutCancel(ctx), m)
	}
	return Response{Detail: describeNetworkError(ctx, err)}
}

// readResponse reads the response to x. A legacy server may close an event stream early and expect a GET for the rest, which does
// not repeat the call.
func (l *httpLink) readResponse(ctx context.Context, x *exchange, resp *http.Response) (Response, error) {
	buffer := readerPool.Get().(*bufio.Reader)
	defer func() { buffer.Reset(nil); readerPool.Put(buffer) }()
	reader := mcpwire.Reader{Input: buffer, Limit: func() int { return x.maxResultBytes() + maxEnvelopeBytes }, MaxDiscardBytes: maxOversizedReadBytes, RetryDelay: time.Second}
	var spooler *frameSpooler
	if resp.ContentLength < 0 || resp.ContentLength > inflight.MaxUnreservedBytes {
		spooler = &frameSpooler{budget: l.budget, ctx: ctx, owner: inflight.Owner{Tenant: x.request.Tenant, Subject: x.request.Subject}}
		spooler.attachReader(&reader)
		defer spooler.discardSpool()
	}
	buffer.Reset(resp.Body)
	if err := skipByteOrderMark(buffer); err != nil {
		_ = resp.Body.Close()
		return Response{}, err
	}
	if !isSuccess(resp.StatusCode) || !isEventStream(resp) {
		defer func() { _ = resp.Body.Close() }()
		frame, err := reader.ReadBody()
		if err != nil {
			return Response{}, err
		}
		frame, err = spooler.detachSpool(frame).loadFrame(x)
		return describeLoadError(l.classifyHTTPResponse(x, resp.StatusCode, frame), err), nil
	}
	for {
		r, err := l.readEvents(x, &reader, spooler, resp.Body)
		if err == nil || reader.LastEventID == "" || l.revision == mcpwire.ModernRevision || !events.Sleep(ctx, max(reader.RetryDelay, 10*time.Millisecond)) {
			return r, err
		}
		body, err := l.openEventStream(ctx, x.request, reader.LastEventID)
		if err != nil {
			return Response{}, err
		}
		resp.Body = body
		buffer.Reset(body)
	}
}

func isSuccess(status int) bool { return status/100 == 2 }

// drainBody reads the short remainder of body from input, and closes it. A connection is reusable only if its body was read to EOF.
func drainBody(input io.Reader, body io.Closer) {
	timer := time.AfterFunc(20*time.Millisecond, func() { _ = body.Close() })
	_, _ = io.CopyN(io.Discard, input, 4<<10)
	timer.Stop()
	_ = body.Close()
}

func isEventStream(resp *http.Response) bool {
	return strings.HasPrefix(strings.ToLower(resp.Header.Get("Content-Type")), "text/event-stream")
}

// readEvents reads body until the response to x, and closes it.
func (l *httpLink) readEvents(x *exchange, reader *mcpwire.Reader, spooler *frameSpooler, body io.ReadCloser) (Response, error) {
	defer func() { _ = body.Close() }()
	defer spooler.discardSpool()
	for {
		frame, err := reader.ReadEvent()
		if err != nil {
			return Response{}, err
		}
		var recipient *exchange
		if frame.Overflowed && x.isResponse(mcpwire.Split(frame.Text).ToMessage(), frame) {
			recipient = x
		}
		frame, err = spooler.detachSpool(frame).loadFrame(recipient)
		m := mcpwire.Split(frame.Text).ToMessage()
		switch {
		case x.isHandshake() && reader.HasEventType(endpointEvent):
			return Response{Outcome: Refused, Detail: "the server responded to a POST with the stream of the HTTP+SSE transport", mayUseSSE: true}, nil
		case x.isResponse(m, frame):
			l.lastConfirmedAt.Store(time.Now().UnixNano())
			if !frame.TooLarge {
				drainBody(reader.Input, body)
			}
			return describeLoadError(x.classifyMessage(m, frame.TooLarge), err), nil
		case m.Method != "" && !frame.TooLarge:
			l.handleMessage(m, x)
		}
	}
}

// isResponse reports whether m is the response to x. An oversized frame without an ID counts, because its ID may follow the point
// where reading stopped.
func (x *exchange) isResponse(m mcpwire.Message, frame mcpwire.Frame) bool {
	return m.IsResponse() && (parseRequestID(m.ID) == x.id || m.ID == nil && frame.TooLarge)
}

// classifyHTTPResponse converts an HTTP response that is not an event stream to a Response.
func (l *httpLink) classifyHTTPResponse(x *exchange, status int, frame mcpwire.Frame) Response {
	m := mcpwire.Split(frame.Text).ToMessage()
	if m.ID == nil && isSuccess(status) && !frame.TooLarge {
		m = l.routeBatch(x, frame.Text)
	}
	hasRPCResponse := x.isResponse(m, frame)
	if hasRPCResponse && isSuccess(status) {
		l.lastConfirmedAt.Store(time.Now().UnixNano())
		return x.classifyMessage(m, frame.TooLarge)
	}
	r := Response{Detail: fmt.Sprintf("the server responded with HTTP %d %s and no MCP result", status, http.StatusText(status))}
	if hasRPCResponse && m.Error != nil {
		// The request reached the server's dispatcher, regardless of status.
		if r = x.classifyError(m.Error); status >= 500 {
			r.Outcome = Unknown
		}
	}
	r.mayUseSSE = !hasRPCResponse && (status == http.StatusBadRequest || status == http.StatusNotFound || status == http.StatusMethodNotAllowed)
	// A server that has lost a session responds with 404, as MCP specifies, or with one of the other statuses.
	if status == http.StatusNotFound || status == http.StatusBadRequest || status == http.StatusGone || status >= 500 {
		l.lastConfirmedAt.Store(0)
		isUnknownMethod := hasRPCResponse && mcpwire.ParseErrorCode(m.Error) == mcpwire.CodeNoMethod
		if l.hasSession() && !isUnknownMethod && (status == http.StatusNotFound || x.method == "ping") {
			l.isClosed.Store(true)
			r.Detail = "the server has ended writ's session; the next call opens a new one"
		}
	}
	switch status {
	case http.StatusBadRequest, http.StatusNotFound:
	case http.StatusTemporaryRedirect, http.StatusPermanentRedirect:
		r.Detail += "; writ does not follow this redirect, so configure the final URL"
	case http.StatusUnauthorized, http.StatusForbidden:
		r.needsLogin = true
		r.Detail += "; writ renews tokens automatically, so if this persists, the operator must check the upstream's auth and headers, or the login must be renewed, with writ login or on the accounts page"
	case http.StatusMethodNotAllowed, http.StatusNotAcceptable, http.StatusProxyAuthRequired, http.StatusRequestEntityTooLarge,
		http.StatusUnsupportedMediaType, http.StatusMisdirectedRequest, http.StatusTooManyRequests, http.StatusRequestHeaderFieldsTooLarge:
	default:
		return r
	}
	if !hasRPCResponse {
		r.Outcome = Refused // rejected by the HTTP layer before dispatch
	}
	return r
}

// routeBatch handles the requests and notifications in text, if that is a JSON-RPC batch, and returns its response to x.
func (l *httpLink) routeBatch(x *exchange, text []byte) (response mcpwire.Message) {
	for _, element := range mcpwire.SplitArray(text) {
		if m := mcpwire.Split(element).ToMessage(); x.isResponse(m, mcpwire.Frame{}) {
			response = m
		} else if m.Method != "" {
			l.handleMessage(m, x)
		}
	}
	return response
}

// mayHaveExpired reports whether the server has not confirmed the session in the last 5 seconds.
func (l *httpLink) mayHaveExpired() bool {
	return l.sessionID.Load() != nil && time.Since(time.Unix(0, l.lastConfirmedAt.Load())) > 5*time.Second
}

func (l *httpLink) postMessage(ctx context.Context, m mcpwire.Message) {
	l.sendBestEffort(ctx, http.MethodPost, m.Append(nil))
}

func (l *httpLink) sendBestEffort(ctx context.Context, method string, body []byte) {
	ctx, cancel := context.WithTimeout(ctx, auxiliaryTimeout)
	defer cancel()
	if h, err := l.buildHeaders(ctx, &Request{}); err == nil {
		if resp, _, err := l.sendWithCookies(ctx, method, h, body, Scope{}); err == nil {
			_ = resp.Body.Close()
		}
	}
}

func (l *httpLink) setRevision(revision string) { l.revision = revision }

func (l *httpLink) checkHealth() error {
	if l.isClosed.Load() {
		return fmt.Errorf("the HTTP session has ended (MCP revision %q)", l.revision) // sessionID is omitted because it is a credential.
	}
	return nil
}

func (l *httpLink) close() {
	if !l.isClosed.Swap(true) && l.sessionID.Load() != nil {
		ctx, cancel := context.WithTimeout(context.Background(), stopGracePeriod)
		defer cancel()
		l.sendBestEffort(ctx, http.MethodDelete, nil)
	}
}
