package bus

import (
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"writ/events"
	"writ/events/api"
)

const (
	requestSubjectPrefix = api.RequestSubjectPrefix
	inboxSubjectPrefix   = api.InboxSubjectPrefix
	// maxReplyLength bounds a reply subject. Otherwise a caller could make writ send a protocol line so long that the server
	// closes writ's connection.
	maxReplyLength = 256
	// Requests queued for one verb's handler are dropped beyond these limits, and callers retry.
	maxQueuedRequests     = 1 << 16
	maxQueuedRequestBytes = 8 * MaxPayload
)

// CallerID returns the subject token that represents a bearer token: the first 32 hex digits of its SHA-256.
func CallerID(token string) string { return api.CallerID(token) }

// Request is a message that a caller published to writ.v1.<caller>.<verb>.
type Request struct {
	// Principal is shared between requests and must not be modified.
	Principal *events.Principal
	Verb      string
	Data      []byte
	// Header holds the message's NATS headers. It may be nil.
	Header nats.Header

	conn         *nats.Conn
	replySubject string
}

// Respond sends data to the caller's inbox. It may be called any number of times, from any goroutine, including after the handler
// has returned.
func (r Request) Respond(data []byte) error { return r.conn.Publish(r.replySubject, data) }

// ServeCallers calls handle for this node's share of callers' requests for verbs, until stop is called. Each verb's requests
// arrive in order on one goroutine, so handle must not block. A request is dropped unless its reply subject is in the sender's
// inbox and its token is unexpired. After stop, Request.Respond works until the bus closes.
func (b *Bus) ServeCallers(verbs []string, handle func(Request)) (stop func(), err error) {
	conn, err := b.connectAccount(callersAccount, "callers")
	if err != nil {
		return nil, err
	}
	subs, err := b.subscribeVerbs(conn, verbs, handle)
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("serve callers: %w", err)
	}
	return func() {
		for _, sub := range subs {
			_ = sub.Unsubscribe() // fails only if the subscription has already ended
		}
	}, nil
}

func (b *Bus) subscribeVerbs(conn *nats.Conn, verbs []string, handle func(Request)) (subs []*nats.Subscription, err error) {
	for _, verb := range verbs {
		sub, err := conn.QueueSubscribe(requestSubjectPrefix+"*."+verb, "writ", func(msg *nats.Msg) {
			if request, ok := b.parseRequest(conn, msg); ok {
				handle(request)
			}
		})
		if err != nil {
			return nil, err
		}
		if err := sub.SetPendingLimits(maxQueuedRequests, maxQueuedRequestBytes); err != nil {
			return nil, err
		}
		subs = append(subs, sub)
	}
	return subs, conn.FlushTimeout(DefaultTimeout)
}

// parseRequest converts msg to a Request, and reports whether it is valid. The caller ID in the subject is trusted, because the
// server permits a connection to publish only under its own ID.
func (b *Bus) parseRequest(conn *nats.Conn, msg *nats.Msg) (Request, bool) {
	callerID, verb, _ := strings.Cut(msg.Subject[len(requestSubjectPrefix):], ".")
	if !isCallerInbox(msg.Reply, callerID) {
		return Request{}, false
	}
	now := time.Now()
	principal, err := b.principals.lookupPrincipal(callerID, now)
	if err != nil {
		b.opts.Logger.Warn("dropped a request whose principal could not be read", "error", err)
		return Request{}, false
	}
	return Request{Principal: principal, Verb: verb, Data: msg.Data, Header: msg.Header, conn: conn, replySubject: msg.Reply}, !isExpired(principal, now)
}

func isCallerInbox(replySubject, callerID string) bool {
	rest, hasPrefix := strings.CutPrefix(replySubject, inboxSubjectPrefix)
	ownerID, suffix, _ := strings.Cut(rest, ".")
	return hasPrefix && ownerID == callerID && suffix != "" && len(replySubject) <= maxReplyLength &&
		!strings.ContainsFunc(suffix, func(r rune) bool { return r <= ' ' || r > '~' || r == '*' || r == '>' })
}

func isExpired(p *events.Principal, now time.Time) bool {
	return p.Expires != 0 && p.Expires <= events.FromTime(now)
}
