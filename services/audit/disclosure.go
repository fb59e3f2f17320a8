package audit

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"

	"writ/events"
	"writ/events/auditapi"
)

// The kinds of administrative act that the audit service records.
const (
	actExported         events.AdminActKind = "log_exported"
	actDisclosed        events.AdminActKind = "payloads_disclosed"
	actErasureRequested events.AdminActKind = "erasure_requested"
)

// recordAct records act, unless the service has no means to.
func (s *Service) recordAct(ctx context.Context, act events.AdminAct) error {
	if s.opts.RecordAdminAct == nil {
		return nil
	}
	if err := s.opts.RecordAdminAct(ctx, act); err != nil {
		return fmt.Errorf("record the act %s: %w", act.Kind, err)
	}
	return nil
}

// serveExport records an export, and then writes it to w.
func (s *Service) serveExport(ctx context.Context, principal *events.Principal, req *auditapi.Request, w io.Writer) error {
	if err := s.recordExport(ctx, principal, req); err != nil {
		return err
	}
	return s.writeExport(ctx, req, w)
}

// recordExport records an export before its first byte is written. An export without payloads does not depend on its record, so
// that a log can be verified while its disk is full.
func (s *Service) recordExport(ctx context.Context, principal *events.Principal, req *auditapi.Request) error {
	if req.Disclose {
		return s.recordAct(ctx, events.NewAdminAct(actDisclosed, principal).WithScope(req.Tenant, req.Subject).WithDetail("request", string(req.Topic)))
	}
	if err := s.recordAct(ctx, events.NewAdminAct(actExported, principal).WithScope(req.Tenant, "")); err != nil {
		s.opts.Logger.Warn("an export is not recorded", "error", err)
	}
	return nil
}

// disclosedPayloads summarizes the payloads of one tenant in one response.
type disclosedPayloads struct {
	count int
	// subject and opID are empty unless all payloads have the same value.
	subject, opID string
	first, last   auditapi.RecordID
}

// recordDisclosure records one act for each tenant that has a decrypted payload in records. It must return before they are sent.
func (s *Service) recordDisclosure(ctx context.Context, principal *events.Principal, topic auditapi.Topic, records []auditapi.Record) error {
	var payloadsByTenant map[string]*disclosedPayloads
	for i := range records {
		r := &records[i]
		for _, payload := range r.Payloads {
			if payload.MissingReason != "" {
				continue
			}
			d := getOrCreate(&payloadsByTenant, r.Tenant)
			if d.count++; d.count == 1 {
				d.subject, d.opID, d.first = r.Subject, r.ID, r.RecordID
			}
			if d.last = r.RecordID; d.subject != r.Subject {
				d.subject = ""
			}
			if d.opID != r.ID {
				d.opID = ""
			}
		}
	}
	for _, tenant := range slices.Sorted(maps.Keys(payloadsByTenant)) {
		d := payloadsByTenant[tenant]
		act := events.NewAdminAct(actDisclosed, principal).WithScope(tenant, d.subject).WithDetail("request", string(topic)).
			WithDetail("payloads", strconv.Itoa(d.count)).WithDetail("from", d.first.String()).WithDetail("to", d.last.String())
		act.OpID = d.opID
		if err := s.recordAct(ctx, act); err != nil {
			return err
		}
	}
	return nil
}

// searchWithDisclosure serves a TopicRecords request, and records any disclosure.
func (s *Service) searchWithDisclosure(ctx context.Context, principal *events.Principal, req *auditapi.Request) (*auditapi.Page, error) {
	page, err := s.longPoll(ctx, principal, req.Query)
	if err != nil {
		return nil, err
	}
	return page, s.recordDisclosure(ctx, principal, req.Topic, page.Records)
}

// explainWithDisclosure serves a TopicExplain request, and records any disclosure.
func (s *Service) explainWithDisclosure(ctx context.Context, principal *events.Principal, h *logSnapshot, req *auditapi.Request) (*auditapi.OperationHistory, error) {
	history, err := h.buildOpHistory(&req.Query)
	if err != nil {
		return nil, err
	}
	// ShownPayloads repeats payloads of Records, which always has the record of the call.
	return history, s.recordDisclosure(ctx, principal, req.Topic, history.Records)
}
