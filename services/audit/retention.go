package audit

import (
	"context"
	"slices"
	"time"

	"writ/events"
)

const (
	sweepInterval      = time.Hour
	sweepRetryInterval = 10 * time.Second
	// maxClockDrift is how far the wall clock may diverge from the monotonic clock between two sweeps without counting as a jump.
	maxClockDrift = time.Minute
)

// RetentionSource supplies the policy service's state to a retention sweep.
type RetentionSource interface {
	// GetRetention returns the recorded retention, or zero while none is recorded.
	GetRetention(ctx context.Context) (time.Duration, error)
	// ListLiveOperations returns the operations, in all partitions, that may still need work.
	ListLiveOperations(ctx context.Context) ([]*events.Op, error)
}

// clockMonitor measures how long the wall clock has run without a jump.
type clockMonitor struct {
	lastWallTime events.Time
	// lastUptime and steadySince are readings of the monotonic clock.
	lastUptime, steadySince time.Duration
}

// isSteady records a reading of both clocks, and reports whether they have agreed for at least confirmationPeriod.
func (m *clockMonitor) isSteady(wallTime events.Time, uptime time.Duration) bool {
	if drift := wallTime.Sub(m.lastWallTime) - (uptime - m.lastUptime); drift.Abs() > maxClockDrift {
		m.steadySince = uptime
	}
	m.lastWallTime, m.lastUptime = wallTime, uptime
	return uptime-m.steadySince >= confirmationPeriod
}

// retentionLoop runs retention sweeps until ctx is done.
func (s *Service) retentionLoop(ctx context.Context) {
	var clock clockMonitor
	startTime := time.Now()
	for delay := time.Duration(0); s.opts.RecordErasure != nil && s.opts.Retention != nil && events.Sleep(ctx, delay); {
		delay = sweepInterval
		now := events.Now()
		if err := s.sweepExpired(ctx, now, clock.isSteady(now, time.Since(startTime))); err != nil && ctx.Err() == nil {
			s.opts.Logger.Warn("retention sweep failed", "error", err)
			delay = sweepRetryInterval
		}
	}
}

// sweepExpired erases the payloads that are older than the recorded retention, except those of live operations and
// legal holds. If isClockSteady is false, it measures their age from the log's confirmed time instead of now. Two instances may record an erasure of the same keys,
// which is harmless.
func (s *Service) sweepExpired(ctx context.Context, now events.Time, isClockSteady bool) error {
	retention, err := s.opts.Retention.GetRetention(ctx)
	if err != nil || retention == 0 {
		return err
	}
	h, err := s.takeSnapshot(ctx)
	if err != nil {
		return err
	}
	if !isClockSteady {
		now = min(now, h.getConfirmedTime())
	}
	cutoff := now.Add(-retention)
	if cutoff <= 0 {
		return nil
	}
	keys, err := s.vault.ListExpiredKeys(ctx, cutoff.Time())
	if err != nil || len(keys) == 0 {
		return err
	}
	inUse, err := s.findKeysInUse(ctx, h, cutoff)
	if err != nil {
		return err
	}
	holds, err := s.fetchLegalHolds(ctx)
	if err != nil {
		return err
	}
	heldKeys, err := s.findHeldKeys(ctx, h, holds.Holds)
	if err != nil {
		return err
	}
	expiredCount := len(keys)
	if keys = slices.DeleteFunc(keys, func(key string) bool { return heldKeys[key] }); len(keys) < expiredCount {
		s.opts.Logger.Info("legal holds keep payloads that are past retention", "keys", expiredCount-len(keys))
	}
	return s.eraseKeys(ctx, events.Erasure{KeyIDs: slices.DeleteFunc(keys, func(key string) bool { return inUse[key] })}, holds.Version)
}

// getConfirmedTime returns the latest timeHistory.ConfirmedTime of any partition.
func (l *logSnapshot) getConfirmedTime() (confirmed events.Time) {
	for _, v := range l.views {
		confirmed = max(confirmed, v.openSegment.Times.ConfirmedTime)
	}
	return confirmed
}

// findKeysInUse returns the IDs of the sealing keys that are needed by live operations created before cutoff.
func (s *Service) findKeysInUse(ctx context.Context, h *logSnapshot, cutoff events.Time) (map[string]bool, error) {
	liveOps, err := s.opts.Retention.ListLiveOperations(ctx)
	if err != nil {
		return nil, err
	}
	inUse := map[string]bool{}
	for _, op := range liveOps {
		if op.Created > cutoff.Add(time.Hour) { // the margin covers arguments sealed before op.Created, and clock skew between nodes
			continue
		}
		keys, err := h.listSealingKeys(op.ID)
		if err == nil && op.Upstream == events.PlanUpstream { // a plan also reads the results of its finished steps
			keys, err = s.vault.ListKeys(ctx, op.Tenant, op.Subject)
		}
		if err != nil {
			return nil, err
		}
		for _, key := range keys {
			inUse[key] = true
		}
	}
	return inUse, nil
}

// listSealingKeys returns the key ID of every payload in the records of the operation opID.
func (l *logSnapshot) listSealingKeys(opID string) (keys []string, err error) {
	for _, v := range l.views {
		for r, err := range v.findRecords([]condition{{field: fieldID, term: hashTerm(opID), changesOnly: true}}, 0, v.countRecords(), false) {
			if err != nil {
				return nil, err
			}
			for _, payload := range r.ListPayloads() {
				keys = append(keys, payload.Sealed.KeyID)
			}
		}
	}
	return keys, nil
}
