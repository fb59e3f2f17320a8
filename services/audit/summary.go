package audit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"writ/events"
	"writ/events/auditapi"
)

// summarize returns the human-readable summary of ownEvents, the events of r that record covers.
func summarize(record *auditapi.Record, r *events.Record, ownEvents []events.Event) string {
	var phrases []string
	for i := range ownEvents {
		describe := summarizeOpEvent
		if ownEvents[i].OpID == "" {
			describe = summarizeNonOpEvent
		}
		if phrase := describe(record, r, &ownEvents[i]); phrase != "" {
			phrases = append(phrases, phrase)
		}
	}
	if len(phrases) == 0 {
		return strings.ReplaceAll(string(ownEvents[0].Kind), "_", " ")
	}
	return strings.Join(phrases, "; ")
}

func formatCaller(record *auditapi.Record) string {
	if record.Actor == "" {
		return cmp.Or(record.Subject, "an unidentified caller")
	}
	return strings.Join(append(slices.Clone(record.Delegators), record.Actor), " > ") + " (for " + record.Subject + ")"
}

// formatClause returns prefix followed by value, or "" if value is empty.
func formatClause[S ~string](prefix string, value S) string {
	if value == "" {
		return ""
	}
	return prefix + string(value)
}

// formatRuleClause returns a clause that names rule. An unnamed rule is already called "rule N", so the word is not repeated.
func formatRuleClause(prefix, rule string) string {
	return formatClause(prefix, events.FormatRule(rule))
}

var phraseByJob = map[events.Job]string{
	events.JobCall:      "reassigned to another planner",
	events.JobLookup:    "lookup started",
	events.JobReconcile: "reconciliation started: querying the upstream for the outcome",
	events.JobClose:     "closing the handle",
}

var phraseByKind = map[events.Kind]string{
	events.FactsFound:       "lookup returned facts",
	events.OpMarkedInDoubt:  "in doubt: the call failed, but may have had an effect",
	events.AlarmRaised:      "ALARM: a late report contradicts the recorded outcome",
	events.InputRequested:   "the tool requested input",
	events.InputProvided:    "input provided",
	events.OutcomeFetched:   "the caller fetched the outcome",
	events.OutcomeDelivered: "the outcome was delivered to the caller",
	events.SubjectTainted:   "the subject is now tainted: it has read from an untrusted source",
	events.LeaseReleased:    "lease released",
	events.WorkExtended:     "report deadline extended: the executor is waiting for memory to read the result",
}

func summarizeOpEvent(record *auditapi.Record, r *events.Record, e *events.Event) string {
	switch e.Kind {
	case events.CallAccepted:
		return formatCaller(record) + " called " + record.Tool + formatClause(", after operation ", e.RelatedOpID())
	case events.CallAttached:
		if e.Reason == events.ResultWithheld {
			return formatCaller(record) + " repeated the call and received only the existing operation's state: the tool did not run again"
		}
		return formatCaller(record) + " repeated the call and received the existing operation: the tool did not run again"
	case events.OpQueued:
		return "queued" + formatClause(": ", e.Reason)
	case events.OpDeferred:
		return "deferred: " + string(e.Reason) + formatClause(", ", e.Detail)
	case events.WorkAssigned:
		return phraseByJob[e.Work.Job]
	case events.ApprovalRequested:
		return "awaiting approval" + formatRuleClause(", required by ", e.Rule)
	case events.OpApproved:
		if !e.IsQuorumMet() {
			return record.Principal + " approved" + formatSignatureClause(r) + ", and more approvers are needed"
		}
		return record.Principal + " approved" + formatSignatureClause(r)
	case events.VoteVoided:
		return "the vote of " + e.VoterSubject() + " is void: " + e.Detail
	case events.ApprovalWithdrawn:
		return record.Principal + " withdrew their approval"
	case events.OpStarted:
		if e.State == events.OutcomeUnknown {
			return "sent again, because the tool deduplicates"
		}
		return "started" + formatRuleClause(" under ", e.Rule) + formatClause(", approved by ", strings.Join(record.Approvers, " and ")) +
			formatClause(", although enforce mode would have returned ", e.Reason)
	case events.WorkEnded:
		return "no outcome yet" + formatClause(": ", cmp.Or(string(e.Reason), e.Detail))
	case events.OpSettled:
		return summarizeSettlement(record, e)
	case events.OriginalRead:
		return record.Principal + " read the original result"
	case events.AlarmCleared:
		return record.Principal + " acknowledged the alarm"
	case events.OpCancelled:
		return "cancelled" + formatClause(" by ", record.Principal)
	case events.HandleChanged:
		if e.Handle.Closed {
			return "handle closed"
		}
		return "handle state is now " + cmp.Or(e.Handle.State, "open")
	}
	return phraseByKind[e.Kind]
}

func summarizeSettlement(record *auditapi.Record, e *events.Event) string {
	state := strings.ReplaceAll(string(e.State), "_", " ")
	switch {
	case e.Reason == events.ApprovalDenied:
		return record.Principal + " denied the call"
	case e.Reason == events.Resolved:
		return record.Principal + " resolved the operation as " + state
	case e.State == events.Compensated:
		return state + formatClause(" by ", e.RelatedOpID())
	}
	return state + formatClause(": ", e.Reason) + formatClause(", ", cmp.Or(e.Detail, formatRuleClause("by ", e.Rule)))
}

// phraseByVerb has the wording of the verbs whose stored value is not self-explanatory.
var phraseByVerb = map[events.Verb]string{
	events.CreateStandingApproval: "create a standing approval",
	events.RevokeStandingApproval: "revoke standing approval",
}

func summarizeNonOpEvent(record *auditapi.Record, r *events.Record, e *events.Event) string {
	action, system := r.Command.Action, r.Command.System
	switch e.Kind {
	case events.ActionRefused:
		phrase := "was refused"
		if action != nil {
			phrase = "may not " + cmp.Or(phraseByVerb[action.Verb], string(action.Verb)) + formatClause(" ", action.Target)
		}
		return fmt.Sprintf("%s %s: %s%s", cmp.Or(record.Principal, formatCaller(record)), phrase, e.Reason, formatClause(", ", e.Detail))
	case events.GrantIssued:
		return summarizeGrant(record, e.Grant)
	case events.GrantRevoked:
		return record.Principal + " revoked grant " + e.GrantID() + " and every grant delegated from it"
	case events.SubjectRevoked:
		return summarizeSubjectRevocation(record.Principal, action)
	case events.StandingApprovalIssued:
		s := e.StandingApproval
		return fmt.Sprintf("%s approved up to %d calls of %s%s until %s", s.Approver.Subject, s.MaxUses, strings.Join(s.Tools, ", "), formatClause(" when ", s.Condition), s.Expires) + formatSignatureClause(r)
	case events.StandingApprovalRevoked:
		return record.Principal + " revoked standing approval " + action.Target
	case events.CallsPaused, events.CallsResumed:
		pause := action.Pause
		return record.Principal + " " + string(e.Kind) + " calls" + formatClause(" to ", pause.Tool) + formatClause(" by ", pause.Actor) + formatClause(" for ", pause.Subject) + formatClause(" in tenant ", pause.Tenant)
	case events.PasskeyEnrolled, events.PasskeyConfirmed, events.PasskeyRemoved:
		return summarizePasskeyEvent(r, e)
	case events.HostConnected:
		return summarizeHostConnections(system.Hosts)
	case events.TermOpened:
		return "policy service " + system.LeaderID + " became the leader"
	case events.Configured:
		return summarizeConfigured(record.Principal)
	case events.ToolsListed:
		phrase := fmt.Sprintf("upstream %s listed %d tools", e.Upstream, len(findToolListing(r, e.Upstream).Tools))
		if e.PinsAll() {
			phrase += ", pinned automatically on first listing"
		} else if len(e.PinnedNames) > 0 {
			phrase += fmt.Sprintf(", of which %d new ones were pinned automatically", len(e.PinnedNames))
		}
		return phrase
	case events.ToolsPinned:
		var names []string
		for _, c := range action.Revisions {
			names = append(names, c.Name)
		}
		return record.Principal + " pinned " + strings.Join(names, ", ") + " of " + e.Upstream
	case events.WorkerJoined:
		if len(system.Worker.Upstreams) == 0 {
			return "worker " + system.Worker.ID + " registered, with no upstreams to execute calls for"
		}
		if unreachable := system.Worker.UnreachableUpstreams; len(unreachable) > 0 {
			return "executor " + system.Worker.ID + " cannot list the tools of " + strings.Join(unreachable, ", ")
		}
		if slices.Contains(system.Worker.Upstreams, events.PlanUpstream) {
			return "worker " + system.Worker.ID + " registered to run plans"
		}
		return "worker " + system.Worker.ID + " registered to execute calls for " + strings.Join(system.Worker.Upstreams, ", ")
	case events.WorkerLeft:
		return "worker " + e.WorkerID() + " was deregistered"
	case events.TenantAssigned:
		return fmt.Sprintf("tenant %s was assigned to log partition %d", r.Tenant, e.Partition)
	case events.PartitionsAdded:
		return fmt.Sprintf("the log now has %d partitions", system.PartitionCount)
	case events.SharedConfigCopied:
		return "configuration, contracts and pauses copied from partition 0"
	case events.ClockCorrected:
		return fmt.Sprintf("the clock was set back by %s, from %s", system.PreviousClock.Sub(r.Time).Round(time.Second), system.PreviousClock)
	case events.FormatUpgraded:
		return fmt.Sprintf("the log switched to format %d", system.Format)
	case events.KeysRevoked:
		return fmt.Sprintf("%s revoked the keyring at %s: all earlier tokens, grants and standing approvals are invalid", record.Principal, system.KeyRevocation.Time)
	case events.LogRestored:
		phrase := fmt.Sprintf("%s restored the log from a backup: records after %s are lost", record.Principal, system.Restore.GapStart)
		if system.Restore.ErasuresUnknown {
			phrase += ", and erasures after that time were not reapplied"
		}
		return phrase
	case events.AdminActRecorded:
		return summarizeAdminAct(system.AdminAct, r.Time)
	case events.RefusalsCounted:
		return summarizeRefusalCounts(system.RefusalCounts)
	case events.LegalHoldPlaced:
		return summarizeLegalHold("placed", system.PlaceLegalHold)
	case events.LegalHoldReleased:
		return summarizeLegalHold("released", system.ReleaseLegalHold)
	case events.KeysErased:
		return fmt.Sprintf("payloads %s erased (keys destroyed: %d)", cmp.Or(formatClause("of ", record.Subject), "past retention"), len(record.Erasure.KeyIDs))
	}
	return ""
}

func summarizeConfigured(author string) string {
	return "configuration loaded" + formatClause(" by ", author)
}

func summarizeGrant(record *auditapi.Record, g *events.Grant) string {
	switch holder := cmp.Or(g.Actor, g.Workload); {
	case g.ParentID == "" && holder == "":
		return "recorded the user token of " + g.Subject + " as root grant " + g.ID
	case g.ParentID == "":
		return "recorded the token of " + holder + formatClause(", acting for ", g.Subject) + ", as root grant " + g.ID
	}
	phrase := record.Principal + " delegated " + cmp.Or(strings.Join(g.Tools, ", "), "its tools") + " to " + g.Actor + formatClause(" when ", g.Condition)
	if g.MaxCalls > 0 {
		phrase += fmt.Sprintf(", for %d calls", g.MaxCalls)
	}
	if g.Expires != 0 {
		phrase += ", until " + g.Expires.String()
	}
	return phrase + ", as grant " + g.ID
}

// setChannel records the channel of a user's action in record and appends it to the summary.
func setChannel(record *auditapi.Record, command *events.Command) {
	if command.IsUserAction() {
		record.Channel, record.ChannelHost = command.Principal.Channel, command.Principal.ChannelHost
	}
	if record.Channel != "" {
		record.Summary += " (via " + string(record.Channel) + formatClause(", inside ", record.ChannelHost) + ")"
	}
}

func summarizeHostConnections(connections []events.HostConnection) string {
	var phrases []string
	for _, connection := range connections {
		if connection.Upstream == "" {
			connection.Upstream = "the configured upstreams"
		}
		phrases = append(phrases, "host "+connection.Kind+" connected to "+connection.Upstream)
	}
	return strings.Join(phrases, "; ")
}
