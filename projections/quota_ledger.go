package projections

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"writ/events"
)

// expiryBatchSize is the maximum number of expired charges that one record deletes from one ledger.
const expiryBatchSize = 32

// QuotaLedger holds the charges of one quota, for all its keys. They form a linked list in time order, so the expired charges of
// idle keys are found without a scan.
type QuotaLedger struct {
	ID     string        `msgpack:"i"`
	Window time.Duration `msgpack:"w"`
	// ExpiredThrough is the cutoff at the last change of Window, so that a longer window revives no expired charge.
	ExpiredThrough events.Time `msgpack:"x,omitempty"`
	// OldestKey and NewestKey are the keys of the charges at the ends of the list. OldestKey is zero if the list is empty.
	OldestKey events.Hash `msgpack:"o"`
	NewestKey events.Hash `msgpack:"n"`
	// OldestAt and NewestAt are the times of those charges.
	OldestAt events.Time `msgpack:"O,omitempty"`
	NewestAt events.Time `msgpack:"N,omitempty"`
	// ExceededAt is the time of the newest call that exceeded the quota.
	ExceededAt events.Time `msgpack:"e,omitempty"`
}

// computeCutoff returns the time up to which, inclusive, charges have expired at now.
func (l *QuotaLedger) computeCutoff(now events.Time) events.Time {
	return max(l.ExpiredThrough, now.Add(-l.Window))
}

// HasLiveCharges reports whether any charge, including a refunded one, is in the window at now.
func (l *QuotaLedger) HasLiveCharges(now events.Time) bool {
	return !l.OldestKey.IsZero() && l.NewestAt > l.computeCutoff(now)
}

// FindQuotaLedger returns the ledger with id, or nil.
func (s *State) FindQuotaLedger(id string) *QuotaLedger {
	for _, ledger := range s.meta.QuotaLedgers {
		if ledger.ID == id {
			return ledger
		}
	}
	return nil
}

// ensureQuotaLedger returns the ledger with id, creating it with window if necessary.
func (s *State) ensureQuotaLedger(id string, window time.Duration) *QuotaLedger {
	ledger := s.FindQuotaLedger(id)
	if ledger == nil {
		ledger = &QuotaLedger{ID: id, Window: window}
		s.meta.QuotaLedgers = append(s.meta.QuotaLedgers, ledger)
	}
	return ledger
}

// bindQuotaLedgers applies the quota bindings of a new configuration. An unbound ledger remains until its charges have expired.
func (s *State) bindQuotaLedgers() {
	bindings := s.catalogSource.QuotaBindings
	s.meta.QuotaLedgers = removeFunc(s.meta.QuotaLedgers, func(ledger *QuotaLedger) bool {
		return ledger.OldestKey.IsZero() && !slices.ContainsFunc(bindings, func(b events.QuotaBinding) bool { return b.LedgerID == ledger.ID })
	})
	for _, binding := range bindings {
		window := time.Duration(binding.WindowMicros) * time.Microsecond
		if ledger := s.ensureQuotaLedger(binding.LedgerID, window); ledger.Window != window {
			ledger.ExpiredThrough, ledger.Window = ledger.computeCutoff(s.meta.Clock), window
		}
	}
}

// AddQuotaCharges charges the operation created at callRef at the time of the last record, and returns the index of each charge.
// Apply calls it for every start. A what-if replay also calls it, for the quotas of the proposed policy.
func (s *State) AddQuotaCharges(callRef events.Ref, charges []events.QuotaCharge) (indexes []uint64) {
	for i := range charges {
		charge := &charges[i]
		ledger := s.FindQuotaLedger(charge.LedgerID)
		if ledger == nil {
			window, err := events.ParseDuration(charge.Window)
			if err != nil {
				s.setError(fmt.Errorf("parse the window of the quota %q: %w", charge.Name, err))
			}
			ledger = s.ensureQuotaLedger(charge.LedgerID, window)
		}
		if ledger.OldestKey.IsZero() {
			ledger.OldestKey, ledger.OldestAt = charge.Key, s.meta.Clock
		} else {
			previousIndex := derefOrZero(s.quotaAccounts.get(formatHashKey(ledger.NewestKey))).NextIndex - 1
			s.quotaNodes.getForUpdate(formatQuotaNodeKey(ledger.NewestKey, 0, previousIndex)).NextKey = charge.Key
		}
		ledger.NewestKey, ledger.NewestAt = charge.Key, s.meta.Clock
		indexes = append(indexes, s.appendQuotaCharge(charge.Key, &quotaNode{Time: s.meta.Clock, Amount: charge.Amount, CallRef: callRef}))
	}
	return indexes
}

// setHoldsQuotaCharges charges op when it first holds its claim, and later refunds or reinstates those charges.
func (s *State) setHoldsQuotaCharges(op *events.Op, isHeld bool) {
	switch details := op.GetDetails(); {
	case len(details.Quotas) == 0:
	case details.QuotaChargeIndexes == nil:
		details.QuotaChargeIndexes = s.AddQuotaCharges(op.CallRef, details.Quotas)
	default:
		s.SetQuotaChargesHeld(op.CallRef, details.Quotas, details.QuotaChargeIndexes, isHeld)
	}
}

// recordExceededQuotas sets ExceededAt in the ledger of each of charges that exceeds its quota.
func (s *State) recordExceededQuotas(charges []events.QuotaCharge) {
	for i := range charges {
		if !charges[i].IsExceeded() {
			continue
		}
		if ledger := s.FindQuotaLedger(charges[i].LedgerID); ledger != nil {
			ledger.ExceededAt = s.meta.Clock
		}
	}
}

// deleteExpiredCharges deletes from each ledger up to maxCount charges that have expired at now.
func (s *State) deleteExpiredCharges(now events.Time, maxCount int) {
	for _, ledger := range s.meta.QuotaLedgers {
		for count := 0; count < maxCount && !ledger.OldestKey.IsZero() && ledger.OldestAt <= ledger.computeCutoff(now); count++ {
			if ledger.OldestKey = s.removeOldestQuotaCharge(ledger.OldestKey).NextKey; !ledger.OldestKey.IsZero() {
				oldestIndex := derefOrZero(s.quotaAccounts.get(formatHashKey(ledger.OldestKey))).FirstIndex
				ledger.OldestAt = s.readQuotaNode(ledger.OldestKey, 0, oldestIndex).Time
			}
		}
	}
}

// correctQuotaCharges dates the charges that were made while the clock was ahead to c.now, so that each counts for one more window.
// Charges that had expired stay expired.
func (s *State) correctQuotaCharges(c clockCorrection) {
	if len(s.meta.QuotaLedgers) == 0 {
		return
	}
	s.deleteExpiredCharges(c.now.Add(c.offset), math.MaxInt)
	for _, ledger := range s.meta.QuotaLedgers {
		ledger.ExpiredThrough = 0
		c.clampTimestamps(&ledger.OldestAt, &ledger.NewestAt, &ledger.ExceededAt)
	}
	var keys []string
	for key, node := range s.quotaNodes.scanRange("", strings.Repeat("\xff", len(events.Hash{})+1)) {
		if node.Time > c.now {
			keys = append(keys, key)
		}
	}
	for _, key := range keys {
		c.clampTimestamps(&s.quotaNodes.getForUpdate(key).Time)
	}
}
