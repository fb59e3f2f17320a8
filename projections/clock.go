package projections

import (
	"strings"
	"time"

	"writ/events"
)

// clockCorrection adjusts stored times after the log's time has been set back by offset, to now.
type clockCorrection struct {
	now    events.Time
	offset time.Duration
}

// shiftDeadlines subtracts c.offset from each non-zero deadline, which preserves its remaining duration.
func (c clockCorrection) shiftDeadlines(deadlines ...*events.Time) {
	for _, deadline := range deadlines {
		if *deadline != 0 {
			*deadline = deadline.Add(-c.offset)
		}
	}
}

// clampTimestamps limits each of timestamps, which refer to past events, to c.now.
func (c clockCorrection) clampTimestamps(timestamps ...*events.Time) {
	for _, timestamp := range timestamps {
		*timestamp = min(*timestamp, c.now)
	}
}

// correctClock applies a ClockCorrected event. An item with a timestamp after the record's time was created while the clock was
// ahead, so its deadline is shifted back. Older deadlines are correct. Taints and repeat windows are not shifted: they only
// restrict calls, and the new time could be the incorrect one.
func (a recordApplier) correctClock(previousClock events.Time) {
	c := clockCorrection{now: a.Time, offset: previousClock.Sub(a.Time)}
	for _, op := range a.ListLiveOps(func(op *events.Op) bool { return op.Updated > c.now }) {
		a.correctOp(c, op)
	}
	standingApprovals := *a.standingApprovals.getForUpdate("")
	for i := range standingApprovals {
		if s := &standingApprovals[i]; s.Approver.Time > c.now {
			c.shiftDeadlines(&s.Expires)
			c.clampTimestamps(&s.Approver.Time)
		}
	}
	a.correctGrants(c)
	a.correctLeases(c)
	a.correctQuotaCharges(c)
}

func (a recordApplier) correctOp(c clockCorrection, op *events.Op) {
	details, previousDueAt := op.GetDetails(), op.DueAt
	c.shiftDeadlines(&op.DueAt)
	// correctDeadline shifts deadline if setAt shows that it was set while the clock was ahead. Otherwise it restores a DueAt that equals deadline.
	correctDeadline := func(deadline *events.Time, setAt events.Time) {
		if setAt > c.now {
			c.shiftDeadlines(deadline)
		} else if *deadline == previousDueAt {
			op.DueAt = previousDueAt
		}
	}
	if details.Approval != nil {
		correctDeadline(&details.Approval.Expires, details.ApprovalRequestedAt)
	}
	if !details.CreatedHandle.IsZero() {
		correctDeadline(&a.handles.getForUpdate(formatHashKey(details.CreatedHandle)).Expires, details.DeadlineSetAt)
	}
	if op.Details != nil {
		correctDeadline(&details.Deadline, details.DeadlineSetAt)
		c.clampTimestamps(&details.StartedAt, &details.StoppedAt, &details.ApprovalRequestedAt, &details.DeadlineSetAt)
	}
	if op.Work != nil {
		c.shiftDeadlines(&op.Work.StartDeadline, &op.Work.EndDeadline)
	}
	c.clampTimestamps(&op.Created, &op.Updated)
	a.ops.put(op.ID, op)
}

// correctGrants shifts the expiry of each delegated grant that was issued with its own TTL while the clock was ahead.
func (a recordApplier) correctGrants(c clockCorrection) {
	var ids []string
	for g := range a.grants.scan("", "") {
		if g.ParentID == "" || g.Created <= c.now {
			continue
		}
		if parent := a.FindGrant(g.ParentID); parent != nil && parent.Expires != g.Expires {
			ids = append(ids, g.ID)
		}
	}
	for _, id := range ids {
		g := a.grants.getForUpdate(id)
		c.shiftDeadlines(&g.Expires)
		c.clampTimestamps(&g.Created)
	}
}

// correctLeases shifts the expiry of every lease that is unexpired at c.now.
func (a recordApplier) correctLeases(c clockCorrection) {
	var keys []string
	for key, object := range a.objects.scanRange("", strings.Repeat("\xff", len(events.Hash{})+1)) {
		if object.LeaseExpires > c.now {
			keys = append(keys, key)
		}
	}
	for _, key := range keys {
		c.shiftDeadlines(&a.objects.getForUpdate(key).LeaseExpires)
	}
}
