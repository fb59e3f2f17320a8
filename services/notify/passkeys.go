package notify

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"time"

	"writ/events"
	"writ/events/canon"
)

// passkeyRetryWindow is how long the notification of a passkey's change stays due.
const passkeyRetryWindow = time.Hour

// listPasskeyNotifications returns a notification for each recent enrolment, confirmation and removal of a passkey.
func (s *Service) listPasskeyNotifications(ctx context.Context) (notifications []notification) {
	if s.opts.ListPasskeyChanges == nil {
		return nil
	}
	changes, err := s.opts.ListPasskeyChanges(ctx)
	if err != nil { // The previous list is used again, so that the channels retain their delivery state.
		s.opts.Logger.Debug("reading the changes of passkeys failed", "error", err)
		changes = s.passkeyChanges
	}
	s.passkeyChanges = changes
	for _, key := range changes {
		if events.Now() > key.UpdatedAt.Add(passkeyRetryWindow) {
			continue
		}
		change := "confirmed"
		if key.RemovedAt != 0 {
			change = "removed"
		} else if key.VoucherKeyID == "" && !key.HasIDToken {
			change = "enrolled"
		}
		id := fmt.Sprintf("%s_%s_%d", key.ID, change, key.UpdatedAt)
		notifications = append(notifications, notification{id: id, tenant: key.Tenant, eventType: "passkey." + change, statusText: "was " + change, passkey: &key})
	}
	return notifications
}

// formatPasskeyTitle returns the headline of n, which reports the change of a passkey.
func formatPasskeyTitle(n notification) string {
	return "writ: a passkey of " + sanitizeName(n.passkey.Subject) + " " + n.statusText
}

func (s *webhookSender) buildPasskeyBody(n notification) ([]byte, error) {
	if s.Format != "slack" {
		return encodePayload(n.eventType, n.passkey.UpdatedAt, n.passkey)
	}
	text := fmt.Sprintf("Passkey %s of %s %s. It is %s.", n.passkey.ID, n.passkey.Subject, n.statusText, n.passkey.DescribeVoucher())
	return json.Marshal(slackMessage{formatPasskeyTitle(n), []slackBlock{{"section", slackText{"plain_text", canon.Truncate(canon.EscapeInvisible(text), 2900)}}}})
}
