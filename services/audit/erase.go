package audit

import (
	"cmp"
	"context"
	"slices"

	"writ/events"
	"writ/events/auditapi"
	"writ/services/decide"
)

// maxKeysPerErasure is the maximum number of key IDs in one erasure record.
const maxKeysPerErasure = 2048

func (s *Service) eraseSubject(ctx context.Context, principal *events.Principal, h *logSnapshot, tenant, subject string) (*auditapi.EraseResult, error) {
	if subject == "" {
		return nil, newInvalidRequest("an erasure requires a subject")
	}
	holds, err := s.fetchLegalHolds(ctx)
	if err != nil {
		return nil, err
	}
	act := events.NewAdminAct(actErasureRequested, principal).WithScope(tenant, subject)
	// The leader checks the holds again when it records the erasure.
	if refusal := decide.CheckLegalHolds(holds.Holds, tenant, subject); refusal != nil {
		return nil, cmp.Or(s.recordAct(ctx, act.WithDetail("result", "refused by a legal hold")), error(refusal))
	}
	requestedAt := events.Now()
	keys, err := s.vault.PrepareErasure(ctx, tenant, subject)
	if err != nil {
		return nil, err
	}
	if len(keys) == 0 {
		// Distinguish a misspelled subject from one whose payloads are already erased.
		hasRecords, err := h.hasRecords(tenant, subject)
		if err != nil {
			return nil, err
		}
		if !hasRecords {
			return nil, &events.Refusal{Code: events.NotFound, Detail: "tenant " + tenant + " has no records of subject " + subject + ", so nothing was erased"}
		}
	}
	if err := s.recordAct(ctx, act); err != nil {
		return nil, err
	}
	return &auditapi.EraseResult{Tenant: tenant, Subject: subject, DestroyedKeyCount: len(keys)}, s.eraseKeys(ctx, events.Erasure{Tenant: tenant, Subject: subject, KeyIDs: keys, RequestedAt: requestedAt}, 0)
}

// eraseKeys records the erasure before it destroys the keys, so that every destroyed key has a record. If it is interrupted
// between the two steps, the instance that next indexes the record completes the erasure.
func (s *Service) eraseKeys(ctx context.Context, request events.Erasure, legalHoldsVersion uint64) error {
	batches := slices.Collect(slices.Chunk(request.KeyIDs, maxKeysPerErasure))
	if len(batches) == 0 && request.Subject != "" { // record it anyway, because a backup may still contain the subject's keys
		batches = append(batches, nil)
	}
	for _, keyIDs := range batches {
		if s.opts.RecordErasure == nil {
			return newNotPermitted("an erasure must be recorded in the log: start `writ serve` first")
		}
		erasure := new(request)
		erasure.KeyIDs = keyIDs
		if err := s.opts.RecordErasure(ctx, erasure, legalHoldsVersion); err != nil {
			return err
		}
		if err := s.applyErasure(ctx, erasure); err != nil {
			return err
		}
	}
	return nil
}

// applyErasure adds a recorded erasure to the node's erasure list and destroys its keys. Every instance applies every erasure, so
// that each node has a complete list for a restore.
func (s *Service) applyErasure(ctx context.Context, e *events.Erasure) error {
	if err := s.opts.Erasures.Add(e); err != nil {
		return err
	}
	return s.vault.DestroyKeys(ctx, e.KeyIDs)
}
