package workerpool

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"strings"
	"time"

	"writ/bus/workerrpc"
	"writ/events"
	"writ/events/api"
	"writ/events/canon"
	"writ/services/decide/catalog"
)

// maxSessions limits the sessions of one pool.
const maxSessions = 256

// session is one registration of a worker. Pool.mu guards its fields.
type session struct {
	id string
	// tools is sorted by name.
	tools           []events.Contract
	revisionsByName map[string]string
	concurrency     int
	// grantID identifies the token that was last authorized for the session.
	grantID        string
	heartbeatTimer *time.Timer
	isDraining     bool
	hasEnded       bool
	// jobCount counts the delivered calls that have not finished. lastReservation orders the sessions by their last use.
	jobCount        int
	lastReservation uint64

	// newestPoll is the only poll that may deliver jobs. openPoll equals it while it accepts reservations, and is otherwise nil.
	newestPoll, openPoll *poll
	// cursor numbers the last batch that was not empty. unacknowledged is that batch until a poll presents cursor.
	cursor          uint64
	unacknowledged  *batch
	cancelledJobIDs []string
}

func (s *session) servesCall(c *call) bool {
	revision, isListed := s.revisionsByName[c.Name]
	return !s.isDraining && isListed && revision == c.Revision
}

// canReserve reports whether s has an open poll with capacity for c. A call that exceeds the batch size is sent alone.
func (s *session) canReserve(c *call) bool {
	open := s.openPoll
	return open != nil && len(open.calls) < api.MaxWorkerBatchCount && (s.concurrency == 0 || s.countLoad() < s.concurrency) &&
		(len(open.calls) == 0 || open.byteCount+len(c.Args) <= api.MaxWorkerBatchBytes)
}

// countLoad returns the number of delivered and reserved calls. s must have an open poll.
func (s *session) countLoad() int { return s.jobCount + len(s.openPoll.calls) }

func (s *session) isLessLoaded(other *session) bool {
	return cmp.Or(cmp.Compare(s.countLoad(), other.countLoad()), cmp.Compare(s.lastReservation, other.lastReservation)) < 0
}

// Register starts a session, and returns its ID and its tools.
func (p *Pool) Register(ctx context.Context, principal *events.Principal, registration *api.WorkerRegistration) (sessionID string, tools []events.Contract, err error) {
	if err := p.opts.Authorize(ctx, principal); err != nil {
		return "", nil, err
	}
	s := &session{id: p.opts.NewSessionID(), concurrency: registration.Concurrency, grantID: principal.GrantID}
	if err := s.parseTools(registration.Tools); err != nil {
		return "", nil, &events.Refusal{Code: events.InvalidRequest, Detail: canon.EscapeInvisible(canon.Truncate(err.Error(), 300))}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isClosed {
		return "", nil, workerrpc.NewRetryRefusal("the executor no longer serves the upstream")
	} else if len(p.sessions) >= maxSessions {
		return "", nil, &events.Refusal{Code: events.Overloaded, Detail: fmt.Sprintf("the executor has reached its limit of %d workers for the upstream", maxSessions), RetryAfter: 1000}
	}
	s.heartbeatTimer = time.AfterFunc(api.WorkerHeartbeatTimeout, func() {
		p.EndSession(s.id, fmt.Sprintf("the worker sent no heartbeat for %s", api.WorkerHeartbeatTimeout))
	})
	p.sessions = append(p.sessions, s)
	return s.id, s.tools, nil
}

// parseTools sets s.tools and s.revisionsByName from MCP tool definitions.
func (s *session) parseTools(definitions []jsontext.Value) error {
	s.revisionsByName = make(map[string]string, len(definitions))
	for i, definition := range definitions {
		contract, err := catalog.ParseContract(definition)
		if err != nil {
			return fmt.Errorf("tools[%d] is not a valid tool definition: %w", i, err)
		}
		if s.revisionsByName[contract.Name] != "" {
			return fmt.Errorf("tools[%d] repeats the name %q", i, contract.Name)
		}
		s.tools, s.revisionsByName[contract.Name] = append(s.tools, contract), contract.Revision
	}
	slices.SortFunc(s.tools, func(a, b events.Contract) int { return strings.Compare(a.Name, b.Name) })
	return nil
}

// Unregister ends a session, if it exists.
func (p *Pool) Unregister(ctx context.Context, principal *events.Principal, sessionID string) error {
	_, err := p.authorizeSession(ctx, principal, sessionID)
	if err == nil {
		p.EndSession(sessionID, "the worker unregistered before it sent the result")
	}
	return err
}

// authorizeSession returns the session with sessionID, or nil if it has ended, provided that principal may serve the upstream. It
// skips Options.Authorize for the session's own token, which every poll checks.
func (p *Pool) authorizeSession(ctx context.Context, principal *events.Principal, sessionID string) (*session, error) {
	p.mu.Lock()
	s := p.findSession(sessionID)
	isAuthorized := s != nil && s.grantID == principal.GrantID
	p.mu.Unlock()
	if isAuthorized {
		return s, nil
	}
	return s, p.opts.Authorize(ctx, principal)
}

// findSession returns the session with sessionID, or nil. The caller holds p.mu.
func (p *Pool) findSession(sessionID string) *session {
	if i := slices.IndexFunc(p.sessions, func(s *session) bool { return s.id == sessionID }); i >= 0 {
		return p.sessions[i]
	}
	return nil
}

// EndSession ends a session, if it exists. Its unfinished calls have an unknown outcome, which detail explains.
func (p *Pool) EndSession(sessionID, detail string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s := p.findSession(sessionID); s != nil {
		p.endSession(s, detail)
	}
}

// endSession is EndSession for a caller that holds p.mu.
func (p *Pool) endSession(s *session, detail string) {
	s.hasEnded = true
	s.heartbeatTimer.Stop()
	s.openPoll.wake()
	p.sessions = slices.DeleteFunc(p.sessions, func(other *session) bool { return other == s })
	for _, c := range p.deliveredByJobID {
		if c.session == s {
			p.failCall(c, detail)
		}
	}
	p.dispatchQueue()
	p.opts.OnChange()
}
