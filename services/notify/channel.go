package notify

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"writ/bus/retry"
	"writ/events"
)

// notification reports one reason why an operation needs a user's attention, or the change of a passkey.
type notification struct {
	// id is stable across attempts and restarts, so that receivers can discard duplicates.
	id string
	// eventType is the type member of a webhook payload.
	eventType string
	// statusText completes a sentence whose subject is the tool call.
	statusText string
	tenant     string
	// Exactly one of op and passkey is set.
	op      *events.Op
	passkey *events.Passkey
}

func newNotification(op *events.Op) notification {
	n := notification{op: op, tenant: op.Tenant, eventType: "operation.unsettled", statusText: "has an unknown outcome"}
	timestamp := op.Created
	switch details := op.GetDetails(); {
	case op.State == events.AwaitingApproval:
		n.eventType, n.statusText = "approval.requested", "is awaiting approval"
		if details.Approval != nil {
			timestamp = details.Approval.Expires // A renewed approval request gets a new ID.
		}
	case details.HasAlarm:
		n.eventType, n.statusText = "operation.alarm", "has a reported outcome that contradicts its resolution"
	}
	_, typeSuffix, _ := strings.Cut(n.eventType, ".")
	n.id = fmt.Sprintf("%s_%s_%d", op.ID, typeSuffix, timestamp)
	return n
}

func buildNotifications(inbox []*events.Op) (notifications []notification) {
	for _, op := range inbox {
		notifications = append(notifications, newNotification(op))
	}
	return notifications
}

// sender delivers notifications to one destination.
type sender interface {
	// isAvailable reports whether the destination accepts a request now.
	isAvailable() bool
	// shouldNotify reports whether the destination is notified about tenant.
	shouldNotify(tenant string) bool
	// send delivers a non-empty prefix of due and returns its length, even if delivery fails.
	send(ctx context.Context, due []notification) (attemptedCount int, err error)
}

const (
	maxRetryDelay = 5 * time.Minute
	// maxSendDuration limits how long sendDue works from one snapshot of the inbox.
	maxSendDuration = 10 * time.Second
)

// channel is a sender and the delivery state of each notification in the inbox.
type channel struct {
	name, configKey string
	sender          sender
	// outcomes is nil unless the channel is a webhook that receives outcomes.
	outcomes *outcomeSender

	mu             sync.Mutex // guards the fields below
	deliveriesByID map[string]deliveryState
}

type deliveryState struct {
	isDelivered   bool
	backoff       retry.Backoff
	nextAttemptAt time.Time
}

func newChannel(name, configKey string, s sender) *channel {
	return &channel{name: name, configKey: configKey, sender: s}
}

// sendDue sends the notifications that are undelivered and whose retry delay has elapsed. It stops at the first failure.
// Each notification has its own backoff, so one that the receiver always rejects does not block the others.
func (c *channel) sendDue(ctx context.Context, notifications []notification, opts *Options) {
	start := time.Now()
	policy := retry.Policy{InitialDelay: min(opts.PollInterval, maxRetryDelay), MaxDelay: maxRetryDelay}
	var due []notification
	deliveriesByID := make(map[string]deliveryState, len(notifications))
	for _, n := range notifications {
		if !c.sender.shouldNotify(n.tenant) {
			continue
		}
		delivery, ok := c.deliveriesByID[n.id]
		if !ok {
			delivery.backoff = policy.NewBackoff()
		}
		if deliveriesByID[n.id] = delivery; !delivery.isDelivered && !start.Before(delivery.nextAttemptAt) {
			due = append(due, n)
		}
	}
	c.deliveriesByID = deliveriesByID
	for len(due) > 0 && time.Since(start) < maxSendDuration && c.sender.isAvailable() {
		attemptedCount, err := c.sender.send(ctx, due)
		for _, n := range due[:attemptedCount] {
			delivery := deliveriesByID[n.id]
			delivery.isDelivered, delivery.nextAttemptAt = err == nil, time.Now().Add(delivery.backoff.NextDelay())
			deliveriesByID[n.id] = delivery
		}
		if err != nil {
			if ctx.Err() == nil && !errors.Is(err, errEndpointGone) {
				opts.Logger.Warn("notification failed and will be retried", "channel", c.name, "notification", due[0].id, "error", err)
			}
			return
		}
		due = due[attemptedCount:]
	}
}
