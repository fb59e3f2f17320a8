package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"writ/bus/eventlog"
	"writ/events"
	"writ/events/auditapi"
)

// maxTenantLoad limits the total weight of the requests in flight for one tenant, or for all operators together. An export or a
// replay weighs heavyRequestWeight, and any other request weighs 1.
const (
	maxTenantLoad      = 128
	heavyRequestWeight = 32
)

// minPollInterval prevents a long poll from repeating its search for every entry of a busy log.
const minPollInterval = 100 * time.Millisecond

func newInvalidRequest(format string, args ...any) error {
	return &events.Refusal{Code: events.InvalidRequest, Detail: fmt.Sprintf(format, args...)}
}

func newNotPermitted(detail string) error {
	return &events.Refusal{Code: events.NotPermitted, Detail: detail}
}

// toRefusal converts err to the *events.Refusal that clients receive.
func toRefusal(err error) *events.Refusal {
	var refusal *events.Refusal
	var corruption *eventlog.CorruptionError
	switch {
	case errors.As(err, &refusal):
		return refusal
	case errors.As(err, &corruption):
		return &events.Refusal{Code: auditapi.ReasonCorrupt, Detail: corruption.Error()}
	}
	return &events.Refusal{Code: auditapi.ReasonUnavailable, Detail: err.Error()}
}

// ServeRequest is the auditapi.Client of this instance. Every error is an *events.Refusal.
func (s *Service) ServeRequest(ctx context.Context, principal *events.Principal, original *auditapi.Request, w io.Writer) error {
	req := *original
	req.Disclose = req.Disclose || req.Topic == auditapi.TopicReceipt // A receipt contains the operation's payload keys.
	if err := authorizeRequest(principal, &req); err != nil {
		return err
	}
	release, err := s.admitRequest(principal, req.Topic)
	if err != nil {
		return err
	}
	defer release()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()
	if err := s.dispatchRequest(ctx, principal, &req, w); err != nil {
		return toRefusal(err)
	}
	return nil
}

// authorizeRequest returns a refusal if principal may not make req. Otherwise it narrows req's filter to the records that
// principal may read.
func authorizeRequest(principal *events.Principal, req *auditapi.Request) error {
	if req.Topic == auditapi.TopicRecords && principal != nil && req.Tenant != principal.Tenant {
		req.Tenant = cmp.Or(strings.TrimSpace(req.Tenant), req.Tenant)
	}
	switch {
	case principal == nil || principal.Tenant == "":
		return &events.Refusal{Code: events.IdentityRequired, Detail: "reading the audit log requires a verified token"}
	case principal.IsOperator():
		return nil
	case principal.Delegated:
		return newNotPermitted("a delegated token cannot read the audit log")
	case req.Disclose || req.Topic == auditapi.TopicErase:
		return newNotPermitted("only the operator may disclose or erase payloads")
	case req.Topic == auditapi.TopicPlaceHold || req.Topic == auditapi.TopicReleaseHold:
		return newNotPermitted("only the operator may place or release a legal hold")
	case req.Topic == auditapi.TopicReplay:
		return newNotPermitted("only the operator may replay the live log: ask the operator for an export made with --disclose, and replay that file")
	case !isUnsetOrEqual(req.Tenant, principal.Tenant):
		return newNotPermitted(fmt.Sprintf("this token can read only its own tenant, %q", principal.Tenant))
	}
	req.Tenant = principal.Tenant
	switch {
	case principal.HasRole(events.RoleAuditor), req.Topic == auditapi.TopicKeys:
		return nil
	case req.Topic != auditapi.TopicRecords && req.Topic != auditapi.TopicExplain:
		return newNotPermitted(fmt.Sprintf("the audit request %q requires a token with the auditor role, or an operator token", req.Topic))
	case principal.Subject == "" || !isUnsetOrSpellingOf(req.Subject, principal.Subject) || !principal.IsUser && (principal.Actor == "" || !isUnsetOrSpellingOf(req.Actor, principal.Actor)):
		return newNotPermitted("this token can read only the records of its own subject and actor")
	}
	req.Subject, req.Actor = principal.Subject, cmp.Or(principal.Actor, req.Actor)
	req.RequiredSubject, req.RequiredActor = principal.Subject, principal.Actor
	return nil
}

func isUnsetOrSpellingOf(value, name string) bool {
	return value == "" || slices.Contains(listSpellings(value), name)
}

// admitRequest adds the request's weight to its tenant's load, or refuses it as overloaded. The caller must call release when the
// request ends.
func (s *Service) admitRequest(principal *events.Principal, topic auditapi.Topic) (release func(), err error) {
	loadKey, weight := principal.Tenant, 1
	if principal.IsOperator() {
		loadKey = ""
	}
	if topic == auditapi.TopicExport || topic == auditapi.TopicReplay {
		weight = heavyRequestWeight
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.ctx.Err() != nil:
		return nil, toRefusal(fmt.Errorf("the audit service is stopping: %w", s.ctx.Err()))
	case s.loadByTenant[loadKey]+weight > maxTenantLoad:
		return nil, &events.Refusal{Code: events.Overloaded, Detail: "the audit service is at its limit of concurrent requests for this tenant", RetryAfter: 1000}
	}
	s.loadByTenant[loadKey] += weight
	s.activeRequests.Add(1)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.loadByTenant[loadKey] -= weight; s.loadByTenant[loadKey] == 0 {
			delete(s.loadByTenant, loadKey)
		}
		s.activeRequests.Done()
	}, nil
}

func (s *Service) dispatchRequest(ctx context.Context, principal *events.Principal, req *auditapi.Request, w io.Writer) error {
	switch {
	case req.Topic == auditapi.TopicKeys:
		return newResponseWriter[[]string](w)(s.keys.Load().publicKeys, nil)
	case req.Topic == auditapi.TopicRecords:
		return newResponseWriter[*auditapi.Page](w)(s.searchWithDisclosure(ctx, principal, req))
	case req.Topic == auditapi.TopicExport && req.Subject != "" && !req.Disclose:
		return newInvalidRequest("subject requires disclose: it only limits which payloads an export discloses, and the export contains all of the tenant's records")
	case req.Topic == auditapi.TopicExport && req.Subject != "":
		req.Tenant = cmp.Or(req.Tenant, events.DefaultTenant)
	}
	if req.Topic == auditapi.TopicExport && principal.GrantID == "" {
		return s.serveExport(ctx, principal, req, w) // there is no grant to check, so verification works without the index
	}
	h, err := s.takeAuthorizedSnapshot(ctx, principal)
	if err != nil {
		return err
	}
	switch req.Topic {
	case auditapi.TopicExport:
		return s.serveExport(ctx, principal, req, w)
	case auditapi.TopicExplain:
		return newResponseWriter[*auditapi.OperationHistory](w)(s.explainWithDisclosure(ctx, principal, h, req))
	case auditapi.TopicHolds:
		return newResponseWriter[*auditapi.LegalHoldList](w)(s.listLegalHolds(ctx, h, req.Tenant))
	case auditapi.TopicPlaceHold, auditapi.TopicReleaseHold:
		return newResponseWriter[*auditapi.LegalHoldList](w)(s.changeLegalHold(ctx, principal, h, req))
	case auditapi.TopicStats:
		return newResponseWriter[*auditapi.Stats](w)(h.computeStats(req))
	case auditapi.TopicCheckpoints:
		return newResponseWriter[[]string](w)(s.signCheckpoints(h))
	case auditapi.TopicProve:
		return newResponseWriter[*auditapi.Proof](w)(s.buildProof(h, req))
	case auditapi.TopicReceipt:
		return s.writeReceipt(ctx, principal, h, req.Op, w)
	case auditapi.TopicErase:
		return newResponseWriter[*auditapi.EraseResult](w)(s.eraseSubject(ctx, principal, h, cmp.Or(req.Tenant, events.DefaultTenant), req.Subject))
	}
	return h.serveRequest(req, w)
}

// takeAuthorizedSnapshot returns a snapshot of the log. It returns a refusal if principal's grant is revoked, or if the token
// predates a restore, which may have lost its revocation.
func (s *Service) takeAuthorizedSnapshot(ctx context.Context, principal *events.Principal) (*logSnapshot, error) {
	h, err := s.takeSnapshot(ctx)
	if err != nil || principal.GrantID == "" {
		return h, err
	}
	for _, v := range h.views {
		if restoredAt := v.openSegment.RestoredAt; principal.IssuedAt < restoredAt {
			return nil, &events.Refusal{Code: events.GrantInvalid, Detail: "the log was restored at " + restoredAt.String() + ", which voided every token issued earlier; get a new token"}
		}
		grantRecords, grant, err := v.findGrant(principal.GrantID)
		if err != nil {
			return nil, err
		}
		if err := v.checkSubjectRevocation(principal, grantRecords); err != nil {
			return nil, err
		}
		if grant != nil && grant.RevokedAt != 0 {
			return nil, &events.Refusal{Code: events.GrantInvalid, Detail: "this token was revoked at " + grant.RevokedAt.String()}
		}
	}
	return h, nil
}

// longPoll searches once or, if q waits, until a record matches, auditapi.LongPollTimeout elapses, or principal's token expires.
func (s *Service) longPoll(ctx context.Context, principal *events.Principal, q auditapi.Query) (*auditapi.Page, error) {
	timeout := auditapi.LongPollTimeout
	if principal.Expires != 0 {
		timeout = min(timeout, principal.Expires.Sub(events.Now()))
	}
	pollCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for {
		entryAdded := s.watchNextEntry()
		h, err := s.takeAuthorizedSnapshot(ctx, principal)
		if err != nil {
			return nil, err
		}
		page, err := h.searchRecords(&q)
		if err != nil || !q.Wait || q.NewestFirst || len(page.Records) > 0 || page.HasMore || !events.Sleep(pollCtx, minPollInterval) {
			return page, err
		}
		select {
		case <-entryAdded:
			q.Cursor = page.NextCursor
		case <-pollCtx.Done():
			return page, nil
		}
	}
}
