package audit

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"writ/events"
	"writ/events/auditapi"
)

// LegalHoldStore reads and changes the legal holds in the policy service's state.
type LegalHoldStore interface {
	ListLegalHolds(ctx context.Context) (*events.LegalHolds, error)
	PlaceLegalHold(ctx context.Context, hold events.LegalHold) error
	ReleaseLegalHold(ctx context.Context, hold events.LegalHold) error
}

// fetchLegalHolds returns the active holds of all tenants.
func (s *Service) fetchLegalHolds(ctx context.Context) (*events.LegalHolds, error) {
	if s.opts.LegalHolds == nil {
		return nil, newNotPermitted("legal holds and erasures require a running server: start `writ serve` first")
	}
	return s.opts.LegalHolds.ListLegalHolds(ctx)
}

// listLegalHolds returns the holds of tenant, or of all tenants if tenant is empty.
func (s *Service) listLegalHolds(ctx context.Context, h *logSnapshot, tenant string) (*auditapi.LegalHoldList, error) {
	holds, err := s.fetchLegalHolds(ctx)
	if err != nil {
		return nil, err
	}
	list := &auditapi.LegalHoldList{Holds: slices.DeleteFunc(holds.Holds, func(hold events.LegalHold) bool { return !isUnsetOrEqual(tenant, hold.Tenant) })}
	if restoredAt := h.getRestoreTime(); restoredAt != 0 {
		list.Warning = fmt.Sprintf("the log was restored from a backup at %s, which undid any hold or release made after that backup", restoredAt)
	}
	return list, nil
}

// changeLegalHold serves TopicPlaceHold and TopicReleaseHold, and returns the tenant's holds after the change.
func (s *Service) changeLegalHold(ctx context.Context, principal *events.Principal, h *logSnapshot, req *auditapi.Request) (*auditapi.LegalHoldList, error) {
	hold := events.LegalHold{Tenant: cmp.Or(req.Tenant, events.DefaultTenant), Subject: req.Subject, Matter: req.Matter, Author: events.NewAuthor(principal)}
	holds, err := s.fetchLegalHolds(ctx)
	if err != nil {
		return nil, err
	}
	scope := "tenant " + hold.Tenant + formatClause(", subject ", hold.Subject)
	var warning string
	switch {
	case req.Topic == auditapi.TopicPlaceHold:
		// The subject may have records later, so a hold that matches nothing is still placed.
		if hasCalls, err := h.hasRecords(hold.Tenant, hold.Subject, events.LegalHoldPlaced, events.LegalHoldReleased); err != nil {
			return nil, err
		} else if !hasCalls {
			warning = "the log has no records of " + scope + ": check the spelling"
		}
		err = s.opts.LegalHolds.PlaceLegalHold(ctx, hold)
	case slices.ContainsFunc(holds.Holds, hold.HasSameIdentity):
		err = s.opts.LegalHolds.ReleaseLegalHold(ctx, hold)
	default:
		err = &events.Refusal{Code: events.NotFound, Detail: fmt.Sprintf("there is no legal hold %.80q on %s", hold.Matter, scope)}
	}
	if err != nil {
		return nil, err
	}
	list, err := s.listLegalHolds(ctx, h, hold.Tenant)
	if err == nil {
		list.Warning = warning
	}
	return list, err
}

// hasRecords reports whether the log has a record of subject in tenant, or of any subject if subject is empty, other than those
// whose first event is one of ignoredKinds.
func (l *logSnapshot) hasRecords(tenant, subject string, ignoredKinds ...events.Kind) (bool, error) {
	for q := (auditapi.Query{Tenant: tenant, Subject: subject, RequiredSubject: subject, Limit: 1}); ; {
		page, err := l.searchRecords(&q)
		if err != nil {
			return false, err
		}
		isFound := slices.ContainsFunc(page.Records, func(r auditapi.Record) bool { return !slices.Contains(ignoredKinds, r.Events[0]) })
		if q.Cursor = page.NextCursor; isFound || !page.HasMore {
			return isFound, nil
		}
	}
}

// tenantKeys is the set of sealing keys in one tenant's records before the positions in scanned.
type tenantKeys struct {
	keyIDs  map[string]bool
	scanned map[int]int64
}

// findHeldKeys returns the IDs of the sealing keys that holds cover.
func (s *Service) findHeldKeys(ctx context.Context, h *logSnapshot, holds []events.LegalHold) (map[string]bool, error) {
	heldKeys, keysByTenant := map[string]bool{}, map[string]*tenantKeys{}
	for _, hold := range holds {
		if hold.Subject == "" {
			keysByTenant[hold.Tenant] = cmp.Or(s.keysByHeldTenant[hold.Tenant], &tenantKeys{map[string]bool{}, map[int]int64{}})
			continue
		}
		keyIDs, err := s.vault.ListKeys(ctx, hold.Tenant, hold.Subject)
		if err != nil {
			return nil, err
		}
		for _, keyID := range keyIDs {
			heldKeys[keyID] = true
		}
	}
	s.keysByHeldTenant = keysByTenant
	for tenant, keys := range keysByTenant {
		if err := keys.scanRecords(h, tenant); err != nil {
			return nil, err
		}
		for keyID := range keys.keyIDs {
			heldKeys[keyID] = true
		}
	}
	return heldKeys, nil
}

// scanRecords adds the keys in tenant's records since the last scan. The key store identifies a key's owner only by a hash of its
// tenant and subject, so it cannot list a tenant's keys.
func (k *tenantKeys) scanRecords(h *logSnapshot, tenant string) error {
	for partition, v := range h.views {
		for r, err := range v.findRecords([]condition{{field: fieldTenant, term: hashTerm(tenant)}}, k.scanned[partition], v.countRecords(), false) {
			if err != nil {
				return err
			}
			for _, payload := range r.ListPayloads() {
				if r.Tenant == tenant { // The index may also return the records of another tenant.
					k.keyIDs[payload.Sealed.KeyID] = true
				}
			}
		}
		k.scanned[partition] = v.countRecords()
	}
	return nil
}
