// Package busapi serves the bus protocol: the NATS request verbs with which agent runtimes submit
// calls and plans, follow operations and manage grants. Package bus/client is its Go client.
package busapi

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"time"

	"writ/bus"
	"writ/bus/inflight"
	"writ/events"
	"writ/events/api"
	"writ/services/ingress"
)

// memoryTimeout limits the wait for the memory of a request or its result. It is below the 5 s after which a client resends a request.
const memoryTimeout = 2 * time.Second

// Options configures a Server.
type Options struct {
	Bus     *bus.Bus
	Ingress *ingress.Service
	// Delegate exchanges a caller's authority for a narrower token.
	Delegate func(context.Context, *events.Principal, events.Delegation) (*events.Token, error)
	// Logger may be nil.
	Logger *slog.Logger
}

// Server is one instance of the bus API.
type Server struct {
	Options
	// ctx is the parent of every long poll.
	ctx         context.Context
	cancel      context.CancelFunc
	unsubscribe func()
	// sendResponse is bus.Request.Respond, except in tests.
	sendResponse func(r bus.Request, data []byte) error
	limiter      requestLimiter
}

func newServer(ctx context.Context, opts Options) *Server {
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	s := &Server{Options: opts, sendResponse: bus.Request.Respond}
	s.ctx, s.cancel = context.WithCancel(ctx)
	return s
}

// Start serves callers' requests until ctx is done.
func Start(ctx context.Context, opts Options) (s *Server, err error) {
	s = newServer(ctx, opts)
	if err := s.subscribe(ctx, s.buildHandlers()); err != nil {
		return nil, err
	}
	// Workers have their own Server, which is not drained, because the calls in flight need their heartbeats and results.
	workerServer := newServer(ctx, opts)
	return s, workerServer.subscribe(ctx, workerServer.buildWorkerHandlers())
}

// subscribe serves the verbs in handlersByVerb until ctx is done or s.unsubscribe is called.
func (s *Server) subscribe(ctx context.Context, handlersByVerb map[string]func(bus.Request)) (err error) {
	if s.unsubscribe, err = s.Bus.ServeCallers(slices.Collect(maps.Keys(handlersByVerb)), func(r bus.Request) { handlersByVerb[r.Verb](r) }); err == nil {
		context.AfterFunc(ctx, s.unsubscribe)
	}
	return err
}

// Drain stops accepting requests, and ends the long polls. Calls that are in flight still get their response.
func (s *Server) Drain() {
	s.unsubscribe()
	s.cancel()
}

// serveAsync calls serve on a new goroutine, or refuses r if the limits on open requests are reached.
func (s *Server) serveAsync(r bus.Request, serve func()) {
	if len(r.Data) > inflight.MaxUnreservedBytes {
		s.serveLargeAsync(r, serve)
		return
	}
	if err := s.limiter.acquire(r); err != nil {
		s.refuseOverloaded(r, err)
		return
	}
	go func() {
		defer s.limiter.release(r)
		serve()
	}()
}

// refuseOverloaded responds to r with refusal, and reports r if it is a call.
func (s *Server) refuseOverloaded(r bus.Request, refusal error) {
	if r.Verb == api.VerbCall || r.Verb == api.VerbSubmit {
		s.Ingress.ReportOverloadedRequest(r.Principal)
	}
	s.respondError(r, refusal)
}

// serveLargeAsync calls serve on a new goroutine once the memory budget covers r, or refuses r.
func (s *Server) serveLargeAsync(r bus.Request, serve func()) {
	budget, owner, size := s.Ingress.MemoryBudget, inflight.NewOwner(r.Principal), len(r.Data)
	bufferReservation, ok := budget.TryAcquire(inflight.Buffer, owner, size)
	if !ok {
		s.refuseOverloaded(r, inflight.NewOverloadedError(size))
		return
	}
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), memoryTimeout)
		defer cancel()
		reservation, err := budget.Acquire(ctx, inflight.Request, owner, size)
		if bufferReservation.Release(); err != nil {
			s.refuseOverloaded(r, inflight.NewOverloadedError(size))
			return
		}
		defer reservation.Release()
		serve()
	}()
}

// newHandler returns a handler that decodes the request, calls serve on a new goroutine, and sends its result. serve may block until its context is done.
func newHandler[In, Out any](s *Server, serve func(context.Context, *events.Principal, In) (*Out, error)) func(bus.Request) {
	return func(r bus.Request) {
		s.serveAsync(r, func() {
			ctx, cancel := context.WithTimeout(s.ctx, api.LongPollTimeout)
			defer cancel()
			var input In
			var output *Out
			err := decodeRequest(r, &input)
			if err == nil {
				output, err = serve(ctx, r.Principal, input)
			}
			s.respond(r, output, err)
		})
	}
}
