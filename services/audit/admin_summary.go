package audit

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"writ/events"
	"writ/events/auditapi"
)

// maxUnreportedActDelay is the longest time between an act and its record that a summary omits.
const maxUnreportedActDelay = 10 * time.Second

// findAuthor returns the author of s's administrative act or legal hold, or nil.
func findAuthor(s *events.System) *events.Author {
	if s == nil {
		return nil
	}
	if s.AdminAct != nil {
		return &s.AdminAct.Author
	}
	if hold := cmp.Or(s.PlaceLegalHold, s.ReleaseLegalHold); hold != nil {
		return &hold.Author
	}
	return nil
}

// describeAdminCommand sets the fields of described for an administrative act, a legal hold or refusal counts.
func describeAdminCommand(described *auditapi.Record, s *events.System) {
	described.AdminAct, described.LegalHold, described.RefusalCounts = s.AdminAct, cmp.Or(s.PlaceLegalHold, s.ReleaseLegalHold), s.RefusalCounts
	if act := described.AdminAct; act != nil {
		described.Subject, described.RelatedOpID = act.Subject, act.OpID
	} else if hold := described.LegalHold; hold != nil {
		described.Subject = hold.Subject
	}
	if author := findAuthor(s); author != nil {
		described.Issuer, described.Channel, described.ChannelHost = author.Issuer, author.Channel, author.ChannelHost
	}
}

func summarizeAdminAct(act *events.AdminAct, recordedAt events.Time) string {
	phrase := strings.ReplaceAll(string(act.Kind), "_", " ") + formatClause(" by ", act.Author.Name) + formatClause(" for ", act.Subject) + formatClause(", operation ", act.OpID)
	if recordedAt.Sub(act.Time) > maxUnreportedActDelay {
		phrase += " at " + act.Time.String()
	}
	var details []string
	for _, detail := range act.Details {
		details = append(details, detail.Name+" "+detail.Value)
	}
	return phrase + formatClause(": ", strings.Join(details, ", "))
}

func summarizeLegalHold(verb string, hold *events.LegalHold) string {
	return fmt.Sprintf("%s %s the legal hold %q on %s", hold.Author.Name, verb, hold.Matter, cmp.Or(hold.Subject, "all of tenant "+hold.Tenant))
}

func summarizeRefusalCounts(counts *events.RefusalCounts) string {
	var phrases []string
	for _, c := range counts.Counts {
		phrases = append(phrases, fmt.Sprintf("%d as %s%s%s", c.Count, c.Reason, formatClause(" for ", c.Tool), formatClause(", ", c.Cause)))
	}
	return "requests refused since " + counts.Since.String() + ": " + strings.Join(phrases, "; ")
}
