package decide

import (
	"fmt"
	"slices"

	"writ/events"
)

// The limits of legal holds.
const (
	maxLegalHolds          = 4096
	maxLegalHoldFieldBytes = 256
)

func (d *decisionBuilder) placeLegalHold(hold *events.LegalHold) *events.Refusal {
	holds := d.State.LegalHolds().Holds
	switch fieldBytes := max(len(hold.Tenant), len(hold.Subject), len(hold.Matter)); {
	case hold.Tenant == "" || hold.Matter == "":
		return newRefusal(events.InvalidRequest, "a legal hold requires a tenant and a matter")
	case fieldBytes > maxLegalHoldFieldBytes:
		return newRefusal(events.InvalidRequest, fmt.Sprintf("the tenant, subject and matter of a legal hold may have at most %d bytes each, got %d", maxLegalHoldFieldBytes, fieldBytes))
	case slices.ContainsFunc(holds, hold.HasSameIdentity):
		return nil
	case len(holds) >= maxLegalHolds:
		return newRefusal(events.InvalidState, fmt.Sprintf("there are %d legal holds, which is the maximum; hold the whole tenant instead", len(holds)))
	}
	refusal := d.checkFormat2("a legal hold")
	if refusal == nil {
		d.Tenant = hold.Tenant
		d.emitEvent(events.Event{Kind: events.LegalHoldPlaced})
	}
	return refusal
}

func (d *decisionBuilder) releaseLegalHold(hold *events.LegalHold) {
	if slices.ContainsFunc(d.State.LegalHolds().Holds, hold.HasSameIdentity) {
		d.Tenant = hold.Tenant
		d.emitEvent(events.Event{Kind: events.LegalHoldReleased})
	}
}

// recordErasure records s.Erasure unless a legal hold may cover it. Keys are destroyed only after this record, so the log's order
// decides a race between a hold and an erasure.
func (d *decisionBuilder) recordErasure(s *events.System) *events.Refusal {
	holds, erasure := d.State.LegalHolds(), s.Erasure
	switch {
	case s.IsErasureReapplied:
	case erasure.Subject != "":
		if refusal := CheckLegalHolds(holds.Holds, erasure.Tenant, erasure.Subject); refusal != nil {
			return refusal
		}
	case holds.Version > s.LegalHoldsVersion:
		return newRefusal(events.InvalidState, fmt.Sprintf("a legal hold was placed during the retention sweep: the holds have version %d, expected %d", holds.Version, s.LegalHoldsVersion))
	}
	d.Tenant = erasure.Tenant
	d.emitEvent(events.Event{Kind: events.KeysErased})
	return nil
}

// CheckLegalHolds refuses the erasure of subject in tenant if one of holds covers it.
func CheckLegalHolds(holds []events.LegalHold, tenant, subject string) *events.Refusal {
	for _, hold := range holds {
		if hold.Covers(tenant, subject) {
			return newRefusal(events.InvalidState, fmt.Sprintf("the payloads of %s in tenant %s cannot be erased: they are under the legal hold %q, which %s placed at %s",
				subject, tenant, hold.Matter, hold.Author.Name, hold.PlacedAt))
		}
	}
	return nil
}
