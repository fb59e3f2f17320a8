package auditapi

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"time"

	"writ/events"
)

// Client sends req to the audit service on behalf of an authenticated principal and writes the response to w. The service decides
// which records principal may read. If it refuses or cannot serve req, the error is an *events.Refusal.
type Client func(ctx context.Context, principal *events.Principal, req *Request, w io.Writer) error

// Fetch sends req and decodes the response as a single JSON value of type T.
func Fetch[T any](ctx context.Context, c Client, principal *events.Principal, req *Request) (*T, error) {
	var buf bytes.Buffer
	if err := c(ctx, principal, req, &buf); err != nil {
		return nil, err
	}
	response := new(T)
	if err := json.Unmarshal(buf.Bytes(), response); err != nil {
		return nil, fmt.Errorf("decode audit response: %w", err)
	}
	return response, nil
}

// Search returns one page of the records that match q and that principal may read.
func (c Client) Search(ctx context.Context, principal *events.Principal, q Query) (*Page, error) {
	return Fetch[Page](ctx, c, principal, &Request{Topic: TopicRecords, Query: q})
}

// Explain returns the history of the operation opID, without payloads.
func (c Client) Explain(ctx context.Context, principal *events.Principal, opID string) (*OperationHistory, error) {
	return Fetch[OperationHistory](ctx, c, principal, &Request{Topic: TopicExplain, Op: opID})
}

// FetchStats returns statistics from since until now. The principal must be the operator or an auditor. The step is rounded up to
// a multiple of ten seconds.
func (c Client) FetchStats(ctx context.Context, principal *events.Principal, since time.Time, step time.Duration) (*Stats, error) {
	return Fetch[Stats](ctx, c, principal, &Request{Topic: TopicStats, Since: events.FromTime(since), StepSeconds: int(step.Seconds())})
}

// OpenStream sends req and returns a reader of the response. A refusal is returned as the reader's error. The caller must call
// stop.
func (c Client) OpenStream(ctx context.Context, principal *events.Principal, req *Request) (response io.Reader, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	r, w := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		w.CloseWithError(c(ctx, principal, req, w))
	}()
	return r, func() {
		cancel()
		_ = r.Close() // PipeReader.Close always returns nil
		<-done
	}
}

// WatchReplay sends a TopicReplay request, calls onUpdate for each intermediate update, and returns the final update, which has
// Summary set.
func (c Client) WatchReplay(ctx context.Context, principal *events.Principal, req *Request, onUpdate func(*ReplayUpdate) error) (*ReplayUpdate, error) {
	r, stop := c.OpenStream(ctx, principal, req)
	defer stop()
	for decoder := jsontext.NewDecoder(r); ; {
		var update ReplayUpdate
		err := json.UnmarshalDecode(decoder, &update)
		var refusal *events.Refusal
		switch {
		case errors.As(err, &refusal):
			return nil, refusal
		case err != nil:
			return nil, fmt.Errorf("read audit response stream: %w", err)
		case update.Failure != nil:
			return nil, update.Failure
		case update.Summary != nil:
			return &update, nil
		}
		if err := onUpdate(&update); err != nil {
			return nil, err
		}
	}
}
