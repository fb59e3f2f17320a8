// Package workerpool is the executor's transport to workers: programs that connect to writ and poll for the calls of one upstream.
// Package api specifies the protocol.
//
// A call is queued, then reserved by a poll, and then delivered. Until it is delivered it can return to the queue, and its outcome
// is NotSent. Once it is delivered it belongs to one session, and without a result its outcome is Unknown.
package workerpool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"writ/events"
	"writ/events/api"
	"writ/events/mcpwire"
	"writ/services/executor/upstream"
)

// ErrNoWorker means that the pool has no session.
var ErrNoWorker = errors.New("no worker is connected")

// Options configures a Pool. All fields are required.
type Options struct {
	NewSessionID func() string
	// Authorize returns a refusal unless principal may serve the upstream now.
	Authorize func(ctx context.Context, principal *events.Principal) error
	// OnChange is called when a session starts draining or ends. It must not block or call the Pool.
	OnChange func()
}

// Pool holds the sessions of one upstream's workers at one executor. It is safe for concurrent use.
type Pool struct {
	opts Options

	mu sync.Mutex
	// sessions is in the order of registration.
	sessions []*session
	// queue holds the calls that no poll has reserved, oldest first.
	queue []*call
	// deliveredByJobID holds the delivered calls that have not finished.
	deliveredByJobID map[string]*call
	reservationCount uint64
	isClosed         bool
}

// call is one request in the pool. Pool.mu guards its fields other than Request.
type call struct {
	upstream.Request
	// session is set once the call is delivered.
	session    *session
	isFinished bool
	responses  chan upstream.Response
}

// New returns a pool without sessions.
func New(opts Options) *Pool { return &Pool{opts: opts, deliveredByJobID: map[string]*call{}} }

// ListTools returns the tools of the newest session, or ErrNoWorker.
func (p *Pool) ListTools(context.Context) (events.ToolListing, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.sessions) == 0 {
		return events.ToolListing{}, ErrNoWorker
	}
	return events.ToolListing{Server: "worker", Capabilities: []byte(`{"tools":{}}`), Tools: p.sessions[len(p.sessions)-1].tools}, nil
}

// IsAvailable reports whether a session accepts new jobs.
func (p *Pool) IsAvailable() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(p.sessions, func(s *session) bool { return !s.isDraining })
}

// Do delivers r.WorkerCall to at most one worker, and returns its outcome. When ctx is done, Do notifies the worker and returns
// immediately.
func (p *Pool) Do(ctx context.Context, r upstream.Request) upstream.Response {
	if r.Method != mcpwire.CallTool {
		return upstream.Response{Outcome: upstream.NotSent, Detail: "a worker serves only tools, not " + r.Method}
	}
	c := &call{Request: r, responses: make(chan upstream.Response, 1)}
	p.mu.Lock()
	if !p.dispatchCall(c) {
		p.queue = append(p.queue, c)
	}
	p.mu.Unlock()
	startTimer := time.NewTimer(time.Until(r.WorkerCall.StartDeadline))
	defer startTimer.Stop()
	for {
		select {
		case response := <-c.responses:
			return response
		case <-startTimer.C:
			p.expireCall(c)
		case <-ctx.Done():
			p.cancelCall(c, upstream.DescribeContextError(ctx))
			return <-c.responses
		}
	}
}

// expireCall fails c unless it has been delivered.
func (p *Pool) expireCall(c *call) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if c.session == nil {
		p.failCall(c, startTimeoutDetail)
	}
}

const startTimeoutDetail = "no worker accepted the call before its start deadline"

// cancelCall fails c, and queues a cancellation for the worker that has it.
func (p *Pool) cancelCall(c *call, detail string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s := c.session; s != nil && !c.isFinished {
		s.cancelledJobIDs = append(s.cancelledJobIDs, c.WorkerCall.ID)
		s.openPoll.wake()
	}
	p.failCall(c, detail)
	p.dispatchQueue()
}

// failCall finishes c without a result. The caller holds p.mu.
func (p *Pool) failCall(c *call, detail string) {
	if c.session == nil {
		p.finishCall(c, upstream.Response{Outcome: upstream.NotSent, Detail: detail})
	} else {
		p.finishCall(c, upstream.Response{Outcome: upstream.Unknown, Detail: detail, MayCompleteLate: true})
	}
}

// finishCall makes Do return response, unless c has already finished. The caller holds p.mu.
func (p *Pool) finishCall(c *call, response upstream.Response) {
	if c.isFinished {
		return
	}
	c.isFinished = true
	if c.session != nil {
		c.session.jobCount--
		delete(p.deliveredByJobID, c.WorkerCall.ID)
	}
	c.responses <- response
}

// dispatchQueue applies dispatchCall to each queued call. The caller holds p.mu.
func (p *Pool) dispatchQueue() { p.queue = slices.DeleteFunc(p.queue, p.dispatchCall) }

// dispatchCall reserves c for the least loaded session that is polling, or fails c if no session serves its tool. It returns false
// if c must wait. The caller holds p.mu.
func (p *Pool) dispatchCall(c *call) bool {
	if c.isFinished {
		return true
	}
	var selected *session
	isServed := false
	for _, s := range p.sessions {
		if !s.servesCall(c) {
			continue
		}
		isServed = true
		if s.canReserve(c) && (selected == nil || s.isLessLoaded(selected)) {
			selected = s
		}
	}
	switch {
	case !isServed:
		p.failCall(c, "no connected worker serves the tool with its pinned contract")
	case selected == nil:
		return false
	default:
		p.reservationCount++
		selected.lastReservation = p.reservationCount
		selected.openPoll.reserveCall(c)
	}
	return true
}

// Complete passes each result to the call that awaits it. It returns those calls' WorkerCall.Recorded channels, and the results that
// no call awaits.
func (p *Pool) Complete(ctx context.Context, principal *events.Principal, completion *api.WorkerCompletion) (recorded []<-chan struct{}, unmatched []api.WorkerResult, err error) {
	if _, err := p.authorizeSession(ctx, principal, completion.Session); err != nil {
		return nil, nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, result := range completion.Results {
		c := p.deliveredByJobID[result.ID]
		if c == nil {
			unmatched = append(unmatched, result)
			continue
		}
		p.finishCall(c, ConvertResult(result, c.MaxBytes))
		if c.WorkerCall.Recorded != nil {
			recorded = append(recorded, c.WorkerCall.Recorded)
		}
	}
	p.dispatchQueue()
	return recorded, unmatched, nil
}

// ConvertResult returns the response that a valid result represents. maxBytes is the upstream's results.max_bytes.
func ConvertResult(result api.WorkerResult, maxBytes int) upstream.Response {
	switch {
	case result.Error != "":
		const detail = "the worker could not tell whether the call took effect"
		if len(result.Error) > maxBytes {
			result.Error = detail
		}
		return upstream.Response{Outcome: upstream.Unknown, Detail: detail, Error: mcpwire.EncodeError(mcpwire.CodeInternal, result.Error, nil)}
	case result.TooLarge:
		maxBytes = min(maxBytes, api.MaxWorkerBatchBytes)
	case len(result.Result) <= maxBytes:
		return upstream.Response{Outcome: upstream.Completed, Result: result.Result}
	}
	return upstream.Response{Outcome: upstream.TooLarge, Result: result.Result, Detail: fmt.Sprintf("the result is larger than %d bytes; request less data", maxBytes)}
}

// Close ends every session, and refuses further registrations.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.isClosed = true
	for len(p.sessions) > 0 {
		p.endSession(p.sessions[0], "writ stopped serving the upstream")
	}
}
