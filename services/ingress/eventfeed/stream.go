package eventfeed

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"writ/bus/inflight"
	"writ/events"
	"writ/events/api"
	"writ/services/decide"
)

// The limits on open streams of one node.
const (
	maxStreams           = 4096
	maxStreamsPerSubject = 256
)

// Stream reads the events that one caller may see. It is not safe for concurrent use.
type Stream struct {
	service   *Service
	principal *events.Principal
	query     api.EventQuery
	cursor    cursor
}

// OpenStream returns principal's stream for query, or a refusal. The caller must close it.
func (s *Service) OpenStream(ctx context.Context, principal *events.Principal, query api.EventQuery) (*Stream, error) {
	if refusal := decide.CheckEventAccess(principal); refusal != nil {
		return nil, refusal
	}
	if _, err := s.opts.Policy.FetchGrantChain(ctx, principal); err != nil {
		return nil, err
	}
	route, err := s.opts.Policy.ResolveRoute(ctx, principal.Tenant)
	if err != nil {
		return nil, err
	}
	start, err := s.resolveCursor(ctx, route.Partition(), query.After)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	owner := inflight.NewOwner(principal)
	if s.streamCountsByOwner[owner] >= maxStreamsPerSubject || s.streamCount >= maxStreams {
		detail := fmt.Sprintf("too many event streams are open: the limits are %d for a subject and %d for a node", maxStreamsPerSubject, maxStreams)
		return nil, &events.Refusal{Code: events.Overloaded, Detail: detail, RetryAfter: 1000}
	}
	s.streamCountsByOwner[owner]++
	s.streamCount++
	return &Stream{s, principal, query, start}, nil
}

// Close releases the stream's share of the limits. Call it once.
func (st *Stream) Close() {
	s, owner := st.service, inflight.NewOwner(st.principal)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.streamCount--
	if s.streamCountsByOwner[owner]--; s.streamCountsByOwner[owner] == 0 {
		delete(s.streamCountsByOwner, owner)
	}
}

// Cursor returns the cursor with which another stream would continue this one.
func (st *Stream) Cursor() string { return st.cursor.String() }

// ReadPage returns the next events. It waits for them for at most PollTimeout, and may return none. It returns a refusal once the
// caller's credential is no longer valid.
func (st *Stream) ReadPage(ctx context.Context) (*api.EventPage, error) {
	timeout := PollTimeout
	if st.principal.Expires != 0 {
		timeout = min(timeout, st.principal.Expires.Sub(events.Now()))
	}
	candidates, next, err := st.service.readChanges(ctx, st.cursor, max(timeout, wakeDelay), st.isCandidate)
	if err != nil {
		return nil, err
	}
	// This check follows the read, so no event that was recorded after a revocation is returned.
	if _, err := st.service.opts.Policy.FetchGrantChain(ctx, st.principal); err != nil {
		return nil, err
	}
	visible, err := mapConcurrently(candidates, func(c *change) (api.OperationEvent, error) { return st.buildVisibleEvent(ctx, c) })
	if err != nil {
		return nil, err
	}
	st.cursor = next
	return &api.EventPage{Events: slices.DeleteFunc(visible, func(e api.OperationEvent) bool { return e.Cursor == "" }), Cursor: next.String()}, nil
}

// isCandidate reports whether c matches the query, and is visible to the caller or may be so. It sends no query to the leader.
func (st *Stream) isCandidate(c *change) (bool, error) {
	if !decide.CanSeeEvents(st.principal, &c.op.OpOwner, nil) && !decide.NeedsRootGrant(st.principal, &c.op.OpOwner) ||
		st.query.Correlation != "" && st.query.Correlation != c.op.correlation {
		return false, nil
	}
	if st.query.Run == "" {
		return true, nil
	}
	runName, err := st.service.openText(c.op.runName)
	return runName == st.query.Run, err
}

// buildVisibleEvent returns the event for c as the caller may see it, or the zero event.
func (st *Stream) buildVisibleEvent(ctx context.Context, c *change) (event api.OperationEvent, err error) {
	var root *events.Grant
	if decide.NeedsRootGrant(st.principal, &c.op.OpOwner) {
		root, err = st.service.loadRootGrant(ctx, st.cursor.partition, c)
	}
	if err != nil || !decide.CanSeeEvents(st.principal, &c.op.OpOwner, root) {
		return event, err
	}
	if event, err = st.service.buildEvent(ctx, st.cursor, c); err != nil || event.Message == "" || !decide.NeedsMessageCheck(st.principal, &c.op.OpOwner) {
		return event, err
	}
	fetch := &events.Fetch{OpID: c.OpID, Peek: true, ReusesArgs: true}
	if c.SuccessorID != "" {
		fetch.OpID = c.SuccessorID // The message of an edit concerns the new arguments.
	}
	_, err = st.service.opts.Policy.SendCommand(ctx, &events.Command{ID: events.NewID(), Principal: st.principal, Fetch: fetch})
	if refusal, isRefusal := errors.AsType[*events.Refusal](err); isRefusal && refusal.RetryAfter == 0 && refusal.Code != events.GrantInvalid {
		event.Message, err = "", nil
	}
	return event, err
}

// loadRootGrant returns the root of the grant of c's operation, or nil if that is not recorded.
func (s *Service) loadRootGrant(ctx context.Context, partition int, c *change) (*events.Grant, error) {
	cacheKey := [2]string{c.op.Tenant, c.op.GrantID}
	if root, isCached := s.rootsByGrantID.Get(cacheKey); isCached {
		return root, nil
	}
	_, root, err := s.fetchOp(ctx, partition, c.OpID)
	if root != nil {
		s.rootsByGrantID.Add(cacheKey, root)
	}
	return root, err
}
