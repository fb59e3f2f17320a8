// Package bridge implements the stdio transport of `writ connect`. It reads MCP messages from an agent host, forwards each to a
// gateway over HTTP, and writes the responses back.
package bridge

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"writ/events"
	"writ/events/agenthost"
	"writ/events/mcpwire"
)

// LocateFunc returns the URL of a gateway's MCP endpoint and a bearer token for it. It may start the server. Run calls it before
// the first request, and again whenever the server is unreachable or rejects the token. Calls are never concurrent.
type LocateFunc func(ctx context.Context) (url, token string, err error)

// ErrServerDown is wrapped by a LocateFunc's error when the server is not running but may be restarted. Run retries such an error
// up to maxAttempts times.
var ErrServerDown = errors.New("writ is not running")

// Host describes the agent host that started this process.
type Host struct {
	// Kinds lists the kinds of agent host.
	Kinds string
	// CallTimeout is how long the host waits for a response, or 0 if that is unknown. If it is set, the gateway may hold a request
	// for that long, so EOF cancels the requests in flight.
	CallTimeout time.Duration
}

// Run serves MCP on in and out, in whichever protocol revision the client uses, by forwarding each message to a gateway. It
// survives server restarts, and never resends a tools/call that the server may have received. It returns when ctx is done, or when
// in reaches EOF and every request has a response.
func Run(ctx context.Context, in io.Reader, out io.Writer, locate LocateFunc, host Host) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	b := &bridge{
		locate: locate, host: host, out: out, stop: cancel, cancelsByRequestID: map[string]context.CancelFunc{}, sessionSettings: map[string]mcpwire.Message{},
		// Keep-alives are disabled so that a stopped server always causes a dial error, which is safe to retry.
		transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true},
	}
	b.streamCtx, b.cancelStreams = context.WithCancel(ctx)
	readDone := make(chan error, 1)
	go func() { readDone <- b.readMessages(ctx, in) }()
	select {
	case err := <-readDone:
		return err
	case <-ctx.Done():
		return nil
	}
}

type bridge struct {
	locate    LocateFunc
	host      Host
	transport *http.Transport
	stop      context.CancelFunc
	// streamCtx is cancelled at EOF, to close the notification streams.
	streamCtx     context.Context
	cancelStreams context.CancelFunc

	writeMu sync.Mutex
	out     io.Writer

	// capabilities is nil until the client has declared its capabilities.
	capabilities atomic.Pointer[[]byte]

	endpointMu sync.Mutex
	endpoint   *endpoint

	mu                  sync.Mutex
	revision, sessionID string
	cancelsByRequestID  map[string]context.CancelFunc
	// sessionSettings holds the legacy subscribe requests by resource URI, and the log level request under "". They are sent again
	// after a server restart.
	sessionSettings  map[string]mcpwire.Message
	headerArgsByTool map[string][]mcpwire.ParamHeader
}

type endpoint struct{ url, token string }

const (
	maxInFlightRequests = 256
	maxAttempts         = 20
	retryDelay          = 500 * time.Millisecond
	// maxResponseBytes only protects against a server other than writ, which limits its own results.
	maxResponseBytes = 1 << 30
)

func (b *bridge) readMessages(ctx context.Context, in io.Reader) error {
	var requests sync.WaitGroup
	defer requests.Wait()
	defer b.cancelStreams()
	lines := mcpwire.Reader{Input: bufio.NewReaderSize(in, 64<<10), Limit: func() int { return mcpwire.MaxRequestBytes }}
	for {
		frame, err := lines.ReadLine()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("read an MCP message from the client: %w", err)
		}
		message := mcpwire.Split(frame.Text).ToMessage()
		b.recordCapabilities(message)
		switch {
		case len(bytes.TrimSpace(frame.Text)) == 0:
		case frame.TooLarge:
			b.writeError(message.ID, mcpwire.CodeInvalidRequest, mcpwire.RequestTooLargeMessage)
		case bytes.TrimSpace(frame.Text)[0] == '[':
			requests.Go(func() { b.forwardBatch(ctx, frame.Text) })
		case message.Method == mcpwire.Initialize: // Forwarded synchronously, because later requests need the session ID.
			b.forwardMessage(ctx, message, frame.Text)
		case message.Method == mcpwire.Cancelled:
			requests.Go(func() { b.handleCancellation(ctx, message, frame.Text) })
		default:
			if ctx, done := b.registerRequest(ctx, message); done != nil {
				requests.Go(func() { defer done(); b.forwardMessage(ctx, message, frame.Text) })
			}
		}
	}
}

// registerRequest records a request's cancel function under its ID. The caller must call done when the request ends. If
// maxInFlightRequests are already in flight, it writes an error response and returns a nil done.
func (b *bridge) registerRequest(ctx context.Context, message mcpwire.Message) (_ context.Context, done func()) {
	if message.ID == nil || message.Method == "" {
		return ctx, func() {}
	}
	if message.Method == mcpwire.Listen || b.host.CallTimeout > 0 {
		ctx = b.streamCtx
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.cancelsByRequestID) >= maxInFlightRequests {
		b.writeError(message.ID, mcpwire.CodeInternal, "too many requests are in flight; nothing was sent")
		return nil, nil
	}
	ctx, cancel := context.WithCancel(ctx)
	b.cancelsByRequestID[string(message.ID)] = cancel
	return ctx, func() {
		cancel()
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.cancelsByRequestID, string(message.ID))
	}
}

func (b *bridge) handleCancellation(ctx context.Context, message mcpwire.Message, text []byte) {
	b.mu.Lock()
	cancelRequest, isLegacySession := b.cancelsByRequestID[string(mcpwire.Split(message.Params).Get("requestId"))], b.sessionID != ""
	b.mu.Unlock()
	if isLegacySession {
		b.forwardMessage(ctx, message, text)
	}
	if cancelRequest != nil {
		cancelRequest()
	}
}

// forwardMessage sends one message to the gateway, with retries, and writes every message of the response to the client.
func (b *bridge) forwardMessage(ctx context.Context, message mcpwire.Message, text []byte) {
	b.forwardMessageTo(ctx, message, text, b.writeMessage)
}

// forwardMessageTo is forwardMessage with write in place of the client.
func (b *bridge) forwardMessageTo(ctx context.Context, message mcpwire.Message, text []byte, write func(text []byte)) {
	var err error
	acknowledged, hasListedTools := false, false
	for attempt := 0; attempt < maxAttempts || message.Method == mcpwire.Listen; attempt++ {
		hasHeaderMismatch := false
		err = b.roundTrip(ctx, http.MethodPost, message, text, func(response mcpwire.Message, text []byte) {
			switch {
			case response.Method == mcpwire.Acknowledged && acknowledged:
				b.notifyListsChanged(mcpwire.Split(response.Params))
			case message.Method == mcpwire.CallTool && !hasListedTools && mcpwire.ParseErrorCode(response.Error) == mcpwire.CodeHeaderMismatch:
				hasHeaderMismatch = true
			default:
				acknowledged = acknowledged || response.Method == mcpwire.Acknowledged
				b.recordSessionState(message, response)
				write(text)
			}
		})
		var permanent *permanentError
		switch {
		case hasHeaderMismatch:
			hasListedTools = true
			b.loadHeaderArgs(ctx, message)
		case err == nil || ctx.Err() != nil:
			return
		case errors.As(err, &permanent) || errors.Is(err, errConnectionLost) && message.Method == mcpwire.CallTool:
			reportFailure(message, err, write)
			return
		case attempt > 0 && !events.Sleep(ctx, retryDelay):
			return
		}
	}
	reportFailure(message, err, write)
}

func reportFailure(message mcpwire.Message, err error, write func(text []byte)) {
	switch {
	case message.Method != "" && message.ID == nil, message.IsResponse():
	case message.Method == mcpwire.CallTool && errors.Is(err, errConnectionLost):
		write(encodeError(message.ID, mcpwire.CodeInternal, "The connection to writ broke during the call, so it may or may not have run. "+
			"To find out, send exactly the same call again: writ recognizes a repeat."))
	default:
		write(encodeError(message.ID, mcpwire.CodeInternal, "Nothing ran: "+err.Error()))
	}
}

var errConnectionLost = errors.New("the connection to writ was interrupted")

// permanentError is a failure that a retry would not fix.
type permanentError struct{ text string }

func (e *permanentError) Error() string { return e.text }

// roundTrip makes one HTTP request and calls onMessage for each message of the response. errConnectionLost is the only error after
// which the server may have processed the request.
func (b *bridge) roundTrip(ctx context.Context, method string, message mcpwire.Message, text []byte, onMessage func(mcpwire.Message, []byte)) error {
	gateway, err := b.resolveEndpoint(ctx, nil)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, method, gateway.url, bytes.NewReader(text))
	if err != nil {
		return &permanentError{err.Error()}
	}
	req.Header = b.buildHeader(message, gateway)
	resp, err := b.transport.RoundTrip(req)
	if opErr := new(net.OpError); errors.As(err, &opErr) && opErr.Op == "dial" {
		_, _ = b.resolveEndpoint(ctx, gateway)
		return fmt.Errorf("connect to writ: %w", err)
	} else if err != nil {
		return fmt.Errorf("%w: %w", errConnectionLost, err)
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode == http.StatusServiceUnavailable && resp.Header.Get("Retry-After") != "" {
		return fmt.Errorf("writ is starting or stopping (HTTP %d, Retry-After: %s)", resp.StatusCode, resp.Header.Get("Retry-After"))
	}
	if resp.StatusCode == http.StatusUnauthorized {
		if refreshed, _ := b.resolveEndpoint(ctx, gateway); refreshed != nil && *refreshed != *gateway {
			return fmt.Errorf("writ rejected the bearer token with HTTP %d, and the server's URL or token has changed since the request", resp.StatusCode)
		}
	}
	if message.Method == mcpwire.Initialize {
		b.mu.Lock()
		b.sessionID = resp.Header.Get(mcpwire.HeaderSession)
		b.mu.Unlock()
	}
	return readResponse(resp, onMessage)
}

func readResponse(resp *http.Response, onMessage func(mcpwire.Message, []byte)) error {
	in := mcpwire.Reader{Input: bufio.NewReader(resp.Body), Limit: func() int { return maxResponseBytes }}
	readFrame := in.ReadBody
	isStream := resp.Header.Get("Content-Type") == mcpwire.EventStreamType
	if isStream {
		readFrame = in.ReadEvent
	}
	for resp.StatusCode != http.StatusAccepted {
		frame, err := readFrame()
		if err != nil || frame.TooLarge {
			return errConnectionLost
		}
		response := mcpwire.Split(frame.Text).ToMessage()
		if !isStream && (!response.IsResponse() || response.Error != nil && mcpwire.ParseErrorCode(response.Error) == 0) {
			if resp.StatusCode < 400 || resp.StatusCode >= 500 {
				return errConnectionLost
			}
			return &permanentError{fmt.Sprintf("writ returned HTTP %s: %.500s", resp.Status, bytes.TrimSpace(frame.Text))}
		}
		if onMessage(response, frame.Text); response.IsResponse() {
			break
		}
	}
	return nil
}

// resolveEndpoint returns the cached endpoint. It calls b.locate if there is none, or if the cached one is stale.
func (b *bridge) resolveEndpoint(ctx context.Context, stale *endpoint) (*endpoint, error) {
	b.endpointMu.Lock()
	defer b.endpointMu.Unlock()
	if b.endpoint == nil || b.endpoint == stale {
		b.endpoint = nil
		url, token, err := b.locate(b.withCapabilities(ctx))
		if errors.Is(err, ErrServerDown) {
			return nil, err
		} else if err != nil {
			return nil, &permanentError{err.Error()}
		}
		b.endpoint = &endpoint{url, token}
	}
	return b.endpoint, nil
}

func (b *bridge) buildHeader(message mcpwire.Message, gateway *endpoint) http.Header {
	h := http.Header{
		"Authorization": {"Bearer " + gateway.token}, "Content-Type": {"application/json"}, "Accept": {"application/json, " + mcpwire.EventStreamType},
	}
	if b.host.Kinds != "" {
		h.Set(agenthost.Header, b.host.Kinds)
	}
	if b.host.CallTimeout > 0 {
		h.Set(agenthost.TimeoutHeader, strconv.Itoa(int(b.host.CallTimeout.Seconds())))
	}
	params := mcpwire.Split(message.Params)
	revision := params.GetObject("_meta").GetString(mcpwire.MetaRevision)
	b.mu.Lock()
	defer b.mu.Unlock()
	if revision == "" {
		if b.sessionID != "" && message.Method != mcpwire.Initialize {
			h.Set(mcpwire.HeaderSession, b.sessionID)
			h.Set(mcpwire.HeaderRevision, b.revision)
		}
		return h
	}
	h.Set(mcpwire.HeaderRevision, mcpwire.EncodeHeader(revision))
	h.Set(mcpwire.HeaderMethod, mcpwire.EncodeHeader(message.Method))
	if name, ok := mcpwire.ExtractName(message.Method, params); ok {
		h.Set(mcpwire.HeaderName, mcpwire.EncodeHeader(name))
		mcpwire.SetParamHeaders(h, b.headerArgsByTool[name], params.Get("arguments"))
	}
	return h
}

func (b *bridge) writeMessage(text []byte) {
	mcpwire.ReplaceLineBreaks(text)
	b.writeMu.Lock()
	defer b.writeMu.Unlock()
	if _, err := b.out.Write(append(bytes.TrimSpace(text), '\n')); err != nil {
		b.stop()
	}
}

func (b *bridge) writeError(id []byte, code int, text string) {
	b.writeMessage(encodeError(id, code, text))
}

func encodeError(id []byte, code int, text string) []byte {
	return mcpwire.NewErrorResponse(id, mcpwire.EncodeError(code, text, nil)).Append(nil)
}
