package audit

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"writ/bus"
	"writ/events"
	"writ/events/api"
	"writ/events/auditapi"
	"writ/events/codec"
)

// requestSubject is the subject on which other services send audit requests. The response is sent to the reply subject in chunks,
// each acknowledged before the next is sent, so memory use does not depend on its size.
const requestSubject = "writ.audit.ask"

// FeedVerb is the bus API verb to which a caller sends an auditapi.Query, to receive an auditapi.Page.
const FeedVerb = "audit"

// Message types of a response. The type is the first byte of each message.
const (
	messageData      = 'd'
	messageHeartbeat = 'a'
	messageEnd       = 'z'
	messageRefusal   = 'r'
)

const (
	maxChunkBytes = 1 << 20
	// The service sends a heartbeat every heartbeatInterval. A client fails after heartbeatTimeout without any message.
	heartbeatInterval = 2 * time.Second
	heartbeatTimeout  = 15 * time.Second
	// chunkAckTimeout is how long the service waits for the client to acknowledge the chunks of one write.
	chunkAckTimeout   = 5 * time.Minute
	maxFeedQueryBytes = 16 << 10
)

// requestMessage is the msgpack body of a message on requestSubject.
type requestMessage struct {
	Principal *events.Principal `msgpack:"By"`
	Request   *auditapi.Request
}

// NewClient returns a client that sends each request over conn to any one audit instance. conn must be in the services' NATS
// account.
func NewClient(conn *nats.Conn) auditapi.Client {
	return func(ctx context.Context, principal *events.Principal, req *auditapi.Request, w io.Writer) error {
		inbox, err := conn.SubscribeSync(conn.NewInbox())
		if err != nil {
			return toRefusal(err)
		}
		defer func() { _ = inbox.Unsubscribe() }()
		if err := conn.PublishRequest(requestSubject, inbox.Subject, codec.Encode(&requestMessage{principal, req})); err != nil {
			return toRefusal(err)
		}
		for {
			if done, err := receiveChunk(ctx, inbox, w); done || err != nil {
				return err
			}
		}
	}
}

// receiveChunk receives and acknowledges one response message, and writes its data to w. It reports whether the response is
// complete.
func receiveChunk(ctx context.Context, inbox *nats.Subscription, w io.Writer) (done bool, err error) {
	receiveCtx, cancel := context.WithTimeout(ctx, heartbeatTimeout)
	defer cancel()
	msg, err := inbox.NextMsgWithContext(receiveCtx)
	switch {
	case ctx.Err() != nil:
		return false, ctx.Err()
	case err != nil:
		return false, toRefusal(fmt.Errorf("no audit service responded on %s (timeout %s): %w", requestSubject, heartbeatTimeout, err))
	case len(msg.Data) == 0:
		return false, toRefusal(fmt.Errorf("no audit service responded on %s: received an empty message, expected at least 1 byte", requestSubject))
	case msg.Data[0] == messageEnd:
		return true, nil
	case msg.Data[0] == messageRefusal:
		refusal, err := codec.Decode[events.Refusal](msg.Data[1:])
		if err != nil {
			return false, err
		}
		return false, refusal
	case msg.Data[0] == messageData:
		if _, err := w.Write(msg.Data[1:]); err != nil {
			return false, err
		}
	}
	return false, msg.Respond(nil)
}

// subscribe serves requests from services and from callers until stop is called.
func (s *Service) subscribe() (stop func(), err error) {
	conn, err := s.opts.Bus.Connect("audit")
	if err != nil {
		return nil, err
	}
	var stopFeed func()
	subscription, err := conn.QueueSubscribe(requestSubject, "audit", func(msg *nats.Msg) { go s.serveMessage(conn, msg) })
	if err == nil {
		if err = conn.Flush(); err == nil {
			stopFeed, err = s.opts.Bus.ServeCallers([]string{FeedVerb}, func(r bus.Request) { go s.serveFeedQuery(r) })
		}
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("subscribe to audit requests: %w", err)
	}
	// The connection stays open until the bus closes, so that requests in flight still receive their responses.
	return func() {
		stopFeed()
		_ = subscription.Drain() // fails only if the subscription is already closed
	}, nil
}

func (s *Service) serveMessage(conn *nats.Conn, msg *nats.Msg) {
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	go func() {
		for events.Sleep(ctx, heartbeatInterval) {
			if _, err := conn.Request(msg.Reply, []byte{messageHeartbeat}, heartbeatInterval); errors.Is(err, nats.ErrNoResponders) {
				cancel()
			}
		}
	}()
	q, err := codec.Decode[requestMessage](msg.Data)
	if err == nil {
		err = s.ServeRequest(ctx, q.Principal, q.Request, &chunkWriter{ctx, conn, msg.Reply})
	}
	finalMessage := []byte{messageEnd}
	if err != nil {
		finalMessage = append([]byte{messageRefusal}, codec.Encode(toRefusal(err))...)
	}
	_ = msg.Respond(finalMessage) // fails only if the connection is closed, and then the client times out
}

type chunkWriter struct {
	ctx   context.Context
	conn  *nats.Conn
	inbox string
}

func (w *chunkWriter) Write(b []byte) (int, error) {
	ctx, cancel := context.WithTimeout(w.ctx, chunkAckTimeout)
	defer cancel()
	for chunk := range slices.Chunk(b, maxChunkBytes) {
		if _, err := w.conn.RequestWithContext(ctx, w.inbox, append([]byte{messageData}, chunk...)); err != nil {
			return 0, fmt.Errorf("the client did not acknowledge a response chunk of %d bytes (timeout %s): %w", len(chunk), chunkAckTimeout, err)
		}
	}
	return len(b), nil
}

// serveFeedQuery responds to a caller's query with an auditapi.Page or an api.RefusalResponse.
func (s *Service) serveFeedQuery(r bus.Request) {
	req := &auditapi.Request{Topic: auditapi.TopicRecords}
	var page bytes.Buffer
	var err error
	if len(r.Data) > maxFeedQueryBytes {
		err = newInvalidRequest("the query is %d bytes long, and the maximum is %d", len(r.Data), maxFeedQueryBytes)
	} else if err = json.Unmarshal(r.Data, &req.Query, json.RejectUnknownMembers(true)); err != nil {
		err = newInvalidRequest("decode the query: %v", err)
	} else if err = s.ServeRequest(s.ctx, r.Principal, req, &page); err == nil && page.Len() > bus.MaxPayload {
		err = newInvalidRequest("the page is %d bytes long, and the maximum for one message is %d: lower the query's limit", page.Len(), bus.MaxPayload)
	}
	if err != nil {
		page.Reset()
		_ = auditapi.WriteJSONLine(&page, api.RefusalResponse{Refusal: toRefusal(err)}) // writing to a buffer cannot fail
	}
	_ = r.Respond(page.Bytes()) // on failure, the caller times out and retries
}
