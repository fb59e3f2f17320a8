// Package workerrpc carries the requests of the worker protocol from the node that authenticated them to the executor that holds
// the worker's session. It uses NATS in a cluster, and function calls on a single node.
package workerrpc

import (
	"context"
	"crypto/rand"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"writ/bus/transport"
	"writ/events"
	"writ/events/api"
)

const (
	// AnyPool addresses one arbitrary pool of an upstream.
	AnyPool = "any"
	// handlerTimeout limits a Handler. responseTimeout is longer, so that it expires only if the executor is unresponsive. Both are
	// below api.WorkerRequestTimeout.
	handlerTimeout  = api.WorkerRequestTimeout - 1500*time.Millisecond
	responseTimeout = api.WorkerRequestTimeout - 500*time.Millisecond
)

// ErrNoExecutor means that the addressed pool does not exist, or that its executor did not respond.
var ErrNoExecutor = NewRetryRefusal("no executor of the upstream responded")

// verbatimJSON passes arguments and results through unchanged.
var verbatimJSON = json.JoinOptions(jsontext.PreserveRawStrings(true), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// Request is a worker's request with its authenticated sender. Exactly one field other than Principal is set.
type Request struct {
	Principal      *events.Principal         `json:"principal"`
	Registration   *api.WorkerRegistration   `json:"registration,omitzero"`
	Poll           *api.WorkerPoll           `json:"poll,omitzero"`
	Completion     *api.WorkerCompletion     `json:"completion,omitzero"`
	Unregistration *api.WorkerUnregistration `json:"unregistration,omitzero"`
}

// Response has Session for a registration, and Batch for a poll.
type Response struct {
	Session *api.WorkerSession `json:"session,omitzero"`
	Batch   *api.WorkerBatch   `json:"batch,omitzero"`
}

// responseMessage is a Handler's return values on NATS.
type responseMessage struct {
	Response Response        `json:"response"`
	Refusal  *events.Refusal `json:"refusal,omitzero"`
	Error    string          `json:"error,omitempty"`
}

// Handler serves the requests for one pool. It is called concurrently.
type Handler func(context.Context, *Request) (Response, error)

// Address identifies the pool of workers that one executor has for an upstream.
type Address struct{ Upstream, PoolID string }

// NewAddress returns a unique address for a pool of upstream.
func NewAddress(upstream string) Address { return Address{upstream, rand.Text()} }

// NewSessionID returns an unguessable session ID from which ParseSessionID recovers a.
func (a Address) NewSessionID() string { return a.PoolID + "." + rand.Text() + "." + a.Upstream }

var sessionIDPattern = regexp.MustCompile(`^([A-Z2-7]{26,64})\.[A-Z2-7]{26,64}\.(.{1,256})$`)

// ParseSessionID returns the address of the pool that issued sessionID. The error is a refusal.
func ParseSessionID(sessionID string) (Address, error) {
	match := sessionIDPattern.FindStringSubmatch(sessionID)
	if match == nil {
		return Address{}, &events.Refusal{Code: events.InvalidRequest, Detail: "session is not an ID that a registration returned"}
	}
	return Address{Upstream: match[2], PoolID: match[1]}, nil
}

func (a Address) formatSubject() string {
	return fmt.Sprintf("writ.workers.%x.%s", a.Upstream, a.PoolID)
}

// Router delivers requests to pools. It is safe for concurrent use.
type Router struct {
	bus transport.PubSub

	mu sync.Mutex
	// localPools is in the order of registration. It is empty in a cluster.
	localPools []localPool
}

type localPool struct {
	Address
	handle Handler
}

// NewRouter returns a router that uses b if b is clustered.
func NewRouter(b transport.PubSub) *Router { return &Router{bus: b} }

// Serve calls handle for the requests to address, and for a share of those to its upstream's AnyPool, until ctx is done.
func (r *Router) Serve(ctx context.Context, address Address, handle Handler) error {
	handleWithTimeout := func(ctx context.Context, request *Request) (Response, error) {
		ctx, cancel := context.WithTimeout(ctx, handlerTimeout)
		defer cancel()
		return handle(ctx, request)
	}
	if !r.bus.IsClustered() {
		r.serveLocally(ctx, localPool{address, handleWithTimeout})
		return nil
	}
	for _, address := range []Address{address, {address.Upstream, AnyPool}} {
		sub, err := r.bus.Conn().QueueSubscribe(address.formatSubject(), "writ", func(msg *nats.Msg) { go serveMessage(ctx, msg, handleWithTimeout) })
		if err != nil {
			return err
		}
		context.AfterFunc(ctx, func() { _ = sub.Unsubscribe() }) // fails only if the connection is closed
	}
	return nil
}

func (r *Router) serveLocally(ctx context.Context, pool localPool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.localPools = append(r.localPools, pool)
	context.AfterFunc(ctx, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.localPools = slices.DeleteFunc(r.localPools, func(other localPool) bool { return other.Address == pool.Address })
	})
}

// findLocalHandler returns the handler of the newest local pool that matches address, or nil.
func (r *Router) findLocalHandler(address Address) Handler {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, pool := range slices.Backward(r.localPools) {
		if pool.Address == address || address == (Address{pool.Upstream, AnyPool}) {
			return pool.handle
		}
	}
	return nil
}

func serveMessage(ctx context.Context, msg *nats.Msg, handle Handler) {
	var request Request
	var message responseMessage
	err := json.Unmarshal(msg.Data, &request, verbatimJSON)
	if err == nil {
		message.Response, err = handle(ctx, &request)
	}
	if err != nil && !errors.As(err, &message.Refusal) {
		message.Error = err.Error()
	}
	if data, err := json.Marshal(&message, verbatimJSON); err == nil {
		_ = msg.Respond(data) // The worker resends a request whose response is lost.
	}
}

// Send delivers request to the pool at address, and returns what its Handler returned, or ErrNoExecutor.
func (r *Router) Send(ctx context.Context, address Address, request *Request) (Response, error) {
	if !r.bus.IsClustered() {
		if handle := r.findLocalHandler(address); handle != nil {
			return handle(ctx, request)
		}
		return Response{}, ErrNoExecutor
	}
	data, err := json.Marshal(request, verbatimJSON)
	if err != nil {
		return Response{}, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, responseTimeout, ErrNoExecutor)
	defer cancel()
	msg, err := r.bus.Conn().RequestWithContext(ctx, address.formatSubject(), data)
	if errors.Is(err, nats.ErrNoResponders) || err != nil && errors.Is(context.Cause(ctx), ErrNoExecutor) {
		return Response{}, ErrNoExecutor
	} else if err != nil {
		return Response{}, err
	}
	var message responseMessage
	switch err := json.Unmarshal(msg.Data, &message, verbatimJSON); {
	case err != nil:
		return Response{}, err
	case message.Refusal != nil:
		return Response{}, message.Refusal
	case message.Error != "":
		return Response{}, errors.New(message.Error)
	}
	return message.Response, nil
}

// NewRetryRefusal returns a refusal that makes a worker resend its request.
func NewRetryRefusal(detail string) error {
	return &events.Refusal{Code: events.NoAnswer, Detail: detail, RetryAfter: 250}
}

// NewSessionEndedRefusal returns the refusal that makes a worker register again.
func NewSessionEndedRefusal() error {
	return &events.Refusal{Code: events.NotFound, Detail: "the worker's session has ended: register again"}
}
