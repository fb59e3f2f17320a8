package upstream

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"

	"writ/events/mcpwire"
)

// endpointEvent is the first event of the HTTP+SSE transport. Its data is the URL to which the client posts its messages.
const endpointEvent = "endpoint"

var (
	errNoStream            = errors.New("the server does not provide an event stream")
	errCrossOriginEndpoint = errors.New("the server's HTTP+SSE stream names a message endpoint at another origin, which must not receive the upstream's credentials")
)

// openEventStream sends a GET for the caller of r. lastEventID, if set, resumes an interrupted stream.
func (l *httpLink) openEventStream(ctx context.Context, r *Request, lastEventID string) (io.ReadCloser, error) {
	h, err := l.buildHeaders(ctx, r)
	if err != nil {
		return nil, err
	}
	h.Del("Content-Type")
	h.Set("Accept", mcpwire.EventStreamType)
	if lastEventID != "" {
		h.Set("Last-Event-Id", lastEventID)
	}
	resp, _, err := l.sendWithCookies(ctx, http.MethodGet, h, nil, r.Scope)
	if err != nil {
		return nil, err
	}
	if l.revision == "" && l.followRedirect(resp) {
		return l.openEventStream(ctx, r, lastEventID)
	}
	if resp.StatusCode != http.StatusOK || !isEventStream(resp) {
		_ = resp.Body.Close()
		return nil, &noStreamError{resp.StatusCode}
	}
	return resp.Body, nil
}

// noStreamError is the response to a GET that is not an event stream.
type noStreamError struct{ status int }

func (*noStreamError) Error() string { return errNoStream.Error() }

func (*noStreamError) Unwrap() error { return errNoStream }

// expectStream makes requests wait for a response on the standalone stream, until the next readStandaloneStream returns.
func (l *httpLink) expectStream() {
	if l.streamDone.Load() == nil {
		l.streamDone.Store(new(make(chan struct{})))
	}
}

func (l *httpLink) endStream() {
	l.lastConfirmedAt.Store(0)
	close(*l.streamDone.Swap(nil))
}

// readStandaloneStream reads a legacy session's standalone event stream until it fails.
func (l *httpLink) readStandaloneStream(ctx context.Context) error {
	l.expectStream()
	body, err := l.openEventStream(ctx, &Request{}, "")
	if err != nil {
		close(*l.streamDone.Swap(nil))
		return err
	}
	defer l.endStream()
	return l.routeEvents(l.newReader(bufio.NewReader(body)), body)
}

// routeEvents routes the messages of a standalone stream until it fails, and closes body.
func (l *httpLink) routeEvents(reader *mcpwire.Reader, body io.Closer) error {
	defer func() { _ = body.Close() }()
	defer l.spooler.discardSpool()
	err := skipByteOrderMark(reader.Input)
	for err == nil {
		var frame mcpwire.Frame
		if frame, err = reader.ReadEvent(); err == nil {
			l.routeFrame(frame, l.usesSSE)
		}
	}
	return err
}

// switchToSSE opens the stream of the HTTP+SSE transport, which carries every response and lasts as long as the session. It returns
// errNoStream if the server does not use that transport. ctx limits the attempt, and sessionCtx the stream.
func (l *httpLink) switchToSSE(ctx, sessionCtx context.Context) (err error) {
	streamCtx, cancel := context.WithCancel(sessionCtx)
	defer context.AfterFunc(ctx, cancel)()
	defer func() {
		if err != nil {
			cancel()
		}
	}()
	body, err := l.openEventStream(streamCtx, &Request{}, "")
	if err != nil {
		return err
	}
	reader := l.newReader(bufio.NewReader(body))
	var frame mcpwire.Frame
	if err = skipByteOrderMark(reader.Input); err == nil {
		frame, err = reader.ReadEvent()
	}
	messageURL, parseErr := l.url.Parse(strings.TrimSpace(string(frame.Text)))
	switch {
	case err != nil || !reader.HasEventType(endpointEvent) || parseErr != nil:
		err = errNoStream
	case messageURL.Scheme != l.url.Scheme || messageURL.Host != l.url.Host:
		err = errCrossOriginEndpoint
	}
	if err != nil {
		l.spooler.discardSpool()
		_ = body.Close()
		return err
	}
	next := *l.endpoint
	next.url = messageURL
	l.endpoint, l.usesSSE, l.redirectCount = &next, true, maxRedirects
	l.expectStream()
	go func() {
		defer cancel()
		_ = l.routeEvents(reader, body) // The session ends with its stream, whatever the cause.
		l.isClosed.Store(true)
		l.endStream()
	}()
	return nil
}

// awaitStreamResponse waits for the response to x on the standalone stream, after the server has accepted the request without
// responding to it. streamDone is closed when that stream ends.
func (l *httpLink) awaitStreamResponse(ctx context.Context, x *exchange, streamDone <-chan struct{}) (Response, error) {
	select {
	case r := <-x.responses:
		return x.loadResponse(r), nil
	case <-streamDone:
	case <-ctx.Done():
	}
	l.removePending(x.id)
	select {
	case r := <-x.responses:
		return x.loadResponse(r), nil
	default:
		return Response{}, io.ErrUnexpectedEOF
	}
}

// abandonExchange unregisters x, and frees a response that the standalone stream delivered and nobody received.
func (l *httpLink) abandonExchange(x *exchange) {
	l.removePending(x.id)
	select {
	case r := <-x.responses:
		if r.spooledResponse != nil {
			r.spooledResponse.spool.Close()
		}
	default:
	}
}
