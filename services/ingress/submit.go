package ingress

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"writ/bus"
	"writ/bus/transport"
	"writ/events"
	"writ/events/api"
	"writ/services/policyclient"
)

const (
	// maxPendingCalls limits the calls on one node that await their first response.
	maxPendingCalls = 8192
	// tenantShareFactor reserves capacity for other tenants. A call is refused once its tenant's pending calls reach
	// tenantShareFactor times the unused part of maxPendingCalls, so one tenant can use at most 15/16 of it.
	tenantShareFactor = 15
)

// Submit sends r as a call without blocking, and calls done once. With wait, the response comes when the operation
// needs its caller, or after transport.LongPollTimeout. Without it, the response comes as soon as the call is recorded.
// done must not block, and r must not change until done is called.
func (s *Service) Submit(principal *events.Principal, r *Request, wait bool, done func(*OperationView, error)) {
	if r.ID == "" {
		r.ID = events.NewID()
	}
	if s.Tracer != nil && !r.HasSpan {
		r, done = s.startSubmitSpan(principal, r, done)
	}
	done = s.reportIfOverloaded(principal, r, done)
	tools, route := s.Policy.CachedCatalog(), s.Policy.FindCachedRoute(r.resolveTenant(principal))
	switch unusedCount := maxPendingCalls - s.pendingCallCount.Load(); {
	case unusedCount <= 0:
		done(nil, s.shedCall("too many calls are in flight on this node", 250))
	case route != nil && route.PendingCallCount.Load() >= tenantShareFactor*unusedCount:
		done(nil, s.shedCall("too many calls are in flight for this tenant", 250))
	case !s.Bus.HasCapacity():
		done(nil, s.shedForStorage("a NATS server is low on space or has unsafe settings; run writ doctor"))
	case route == nil || tools == nil || r.mayStorePayload() || r.mayNeedAccount(tools, principal):
		go s.resolveAndSendCall(0, principal, r, wait, done)
	default:
		s.sendCall(tools, route, principal, r, wait, done)
	}
}

// SubmitAndWait calls Submit, and blocks until the response arrives.
func (s *Service) SubmitAndWait(principal *events.Principal, r *Request, wait bool) (op *OperationView, err error) {
	responded := make(chan struct{})
	s.Submit(principal, r, wait, func(result *OperationView, resultErr error) { op, err = result, resultErr; close(responded) })
	<-responded
	return op, err
}

// RunCall submits r, and returns when its operation has ended, awaits approval or requests input.
// If ctx is done after the first response, RunCall returns the operation's latest known state.
func (s *Service) RunCall(ctx context.Context, principal *events.Principal, r *Request) (*OperationView, error) {
	var op *OperationView
	errs := make(chan error, 1)
	s.Submit(principal, r, true, func(result *OperationView, err error) { op = result; errs <- err })
	select {
	case err := <-errs:
		if err != nil || op.Op.NeedsCaller() {
			return op, err
		}
		return s.AwaitOperation(ctx, principal, op, (*events.Op).NeedsCaller)
	case <-ctx.Done():
		return nil, fmt.Errorf("operation %s: %w: %w", r.ID, transport.ErrNoResponse, ctx.Err())
	}
}

// SubmitInternalCall records a call that one of writ's own services makes for principal, without waiting for its outcome.
func (s *Service) SubmitInternalCall(principal *events.Principal, intent api.Intent, protocol events.Protocol, options *events.CallOptions) error {
	_, err := s.SubmitAndWait(principal, &Request{Intent: intent, Protocol: protocol, Options: options}, false)
	return err
}

// resolveAndSendCall is the blocking path of Submit. It resolves the route and a catalog of at least minVersion, and then calls sendCall.
func (s *Service) resolveAndSendCall(minVersion uint64, principal *events.Principal, r *Request, wait bool, done func(*OperationView, error)) {
	s.pendingCallCount.Add(1)
	defer s.pendingCallCount.Add(-1)
	route, err := s.Policy.ResolveRoute(s.ctx, r.resolveTenant(principal))
	if err == nil && r.mayStorePayload() {
		err = s.checkRejectedBytes(principal)
	}
	if err == nil {
		err = s.Policy.SyncCatalog(s.ctx, route, minVersion)
	}
	if err != nil {
		done(nil, s.refuseUnsentCall(err))
		return
	}
	s.sendCall(s.Policy.CachedCatalog(), route, principal, r, wait, done)
}

// sendCall prepares r with tools and sends it. If the leader reports tools as stale, the call is prepared and sent again.
func (s *Service) sendCall(
	tools *policyclient.Catalog, route *policyclient.Route, principal *events.Principal, r *Request, wait bool, done func(*OperationView, error),
) {
	prepare := (*Service).prepareCall
	if r.DryRun {
		prepare = (*Service).prepareDryRun
	}
	call, err := prepare(s, tools, principal, r)
	if err == nil {
		err = s.bindAccounts(tools, call)
	}
	if err != nil {
		done(nil, s.refuseUnsentCall(err))
		return
	}
	call.Wait = wait && !r.DryRun
	s.pendingCallCount.Add(1)
	route.PendingCallCount.Add(1)
	route.Send(call.Command, func(response *events.Response, err error) {
		s.pendingCallCount.Add(-1)
		route.PendingCallCount.Add(-1)
		s.callCounters.countResponse(response, err)
		if !isAcceptedCall(response, r.ID) {
			s.chargeRejectedBytes(principal, call.Call.Args)
			s.chargeRejectedBytes(principal, call.Call.GetOptions().Meta)
			s.chargeRejectedBytes(principal, call.Call.GetOptions().Justification)
			s.chargeRejectedBytes(principal, call.Call.GetOptions().EditMessage)
		}
		switch {
		case err != nil:
			done(nil, fmt.Errorf("operation %s: %w", r.ID, err))
		case response.Refusal != nil:
			done(nil, response.Refusal)
		case response.CatalogStale:
			go s.resolveAndSendCall(tools.Version+1, principal, r, wait, done)
		case r.DryRun || call.isAnsweredInRun(response) || needsBlockingRead(response):
			go func() { done(s.buildCallView(call, response)) }()
		default:
			done(s.buildCallView(call, response))
		}
	})
}

// ConfirmDelivery records, without blocking, that op's outcome has reached its caller. The command is queued
// ahead of that caller's next call. If it is lost, an identical call gets the same outcome once more.
func (s *Service) ConfirmDelivery(op *events.Op) {
	if route, err := s.Policy.ResolveRoute(s.ctx, op.Tenant); err == nil {
		s.pendingCallCount.Add(1)
		route.Send(&events.Command{DeliveredOpID: op.ID}, func(*events.Response, error) { s.pendingCallCount.Add(-1) })
	}
}

// refuseUnsentCall converts an error that occurred before the call was sent into a refusal, because nothing ran.
func (s *Service) refuseUnsentCall(err error) error {
	if _, isRefusal := errors.AsType[*events.Refusal](err); isRefusal || s.ctx.Err() != nil {
		return err
	}
	detail := "writ could not store the call: " + err.Error()
	if s.Bus.IsTransient(err) {
		return s.shedForStorage(detail)
	}
	return s.shedCall(detail, 1000)
}

// shedForStorage refuses a call that cannot be stored. The detail is the node's own storage error, or else fallbackDetail.
func (s *Service) shedForStorage(fallbackDetail string) error {
	if err := s.Bus.CheckStorage(); errors.Is(err, bus.ErrWriteFailed) {
		return s.shedCall(bus.ErrWriteFailed.Error(), 5000) // The wrapped cause names a path on the server.
	} else if err != nil {
		return s.shedCall(err.Error(), 5000)
	}
	return s.shedCall(fallbackDetail, 5000)
}

// shedCall counts an overloaded call, and returns its refusal.
func (s *Service) shedCall(detail string, retryAfterMillis int) error {
	s.callCounters.overloadedCount.Add(1)
	return &events.Refusal{Code: events.Overloaded, Detail: detail, RetryAfter: retryAfterMillis}
}

// callCounters counts submitted calls by the kind of their response.
type callCounters struct{ respondedCount, overloadedCount, noResponseCount atomic.Uint64 }

func (c *callCounters) countResponse(response *events.Response, err error) {
	switch {
	case err != nil:
		c.noResponseCount.Add(1)
	case response.Refusal != nil && response.Refusal.Code == events.Overloaded:
		c.overloadedCount.Add(1)
	case !response.CatalogStale:
		c.respondedCount.Add(1)
	}
}

// CountCalls returns the number of calls since New that got an operation or a refusal,
// that were shed as overloaded, and that got no response from the policy service.
func (s *Service) CountCalls() (respondedCount, overloadedCount, noResponseCount uint64) {
	return s.callCounters.respondedCount.Load(), s.callCounters.overloadedCount.Load(), s.callCounters.noResponseCount.Load()
}

// PendingCallCount returns the number of calls that await their first response.
func (s *Service) PendingCallCount() int { return int(s.pendingCallCount.Load()) }
