package audit

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"writ/events"
	"writ/events/auditapi"
)

// opState is the state of one operation, reconstructed from its records up to some position.
type opState struct {
	auditapi.Record
	acceptedAt      events.Time
	compensatesOpID string
	// callRecord is the record that accepted the call. decisionPosition is the position of the latest decision on the call.
	callRecord       *storedRecord
	decisionPosition int64
	// factsRef is the record of the latest lookup result. shownFactsRef is the one that approvers were shown.
	factsRef, shownFactsRef events.Ref
	// startRefs are the records that started an attempt.
	startRefs      []events.Ref
	neededApproval bool
}

// groupByOp yields each run of consecutive events with the same operation ID. An event without an operation ID forms its own run.
func groupByOp(recordEvents []events.Event) iter.Seq[[]events.Event] {
	return func(yield func([]events.Event) bool) {
		for start, i := 0, 1; i <= len(recordEvents); i++ {
			if i == len(recordEvents) || recordEvents[i].OpID != recordEvents[start].OpID || recordEvents[i].OpID == "" {
				if !yield(recordEvents[start:i]) {
					return
				}
				start = i
			}
		}
	}
}

// isReadOnlyEvent reports whether e refers to its operation without changing it.
func isReadOnlyEvent(e *events.Event) bool {
	return e.Kind == events.CallAttached || e.Kind == events.OutcomeFetched || e.Kind == events.OutcomeDelivered || e.Kind == events.SubjectTainted
}

// getTransition returns the state and reason that e gives its operation, and whether e is a state transition.
func getTransition(e *events.Event) (events.State, events.Reason, bool) {
	switch e.Kind {
	case events.CallAccepted, events.OpQueued, events.OpDeferred:
		return events.Pending, e.Reason, true
	case events.WorkAssigned:
		return events.Pending, "", e.Work.Job == events.JobLookup
	case events.OpApproved:
		return events.Pending, "", e.IsQuorumMet()
	case events.ApprovalRequested:
		return events.AwaitingApproval, events.ApprovalRequired, true
	case events.OpStarted:
		return events.Started, e.Reason, e.State != events.OutcomeUnknown
	case events.OpSettled:
		return e.State, e.Reason, true
	}
	return "", "", false
}

// extractTraceID returns the trace ID of a W3C traceparent value. Any other string is returned unchanged.
func extractTraceID(traceparent string) string {
	if len(traceparent) >= 55 && traceparent[2] == '-' && traceparent[35] == '-' {
		return traceparent[3:35]
	}
	return traceparent
}

// getSender returns the name of the principal that sent r's command. It returns "" if the sender is the tool's caller or one of
// writ's services.
func getSender(r *events.Record) string {
	switch c := &r.Command; {
	case c.System != nil && c.System.ExtractConfigure() != nil:
		return c.System.ExtractConfigure().Author
	case c.System != nil && c.System.KeyRevocation != nil:
		return c.System.KeyRevocation.Author
	case c.System != nil && c.System.Restore != nil:
		return c.System.Restore.Author
	case findAuthor(c.System) != nil:
		return findAuthor(c.System).Name
	case c.Principal == nil, c.Fetch != nil, c.Call != nil && c.ResolveCaller() == c.Principal:
		return ""
	default:
		return cmp.Or(c.Principal.Actor, c.Principal.Subject)
	}
}

func toMillis(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// loadOperation reconstructs the operation id from its records before beforePosition. If there are none, the result's callRecord
// is nil.
func (v *partitionView) loadOperation(id string, beforePosition int64) (*opState, error) {
	var records []*storedRecord
	for r, err := range v.findRecords([]condition{{fieldID, hashTerm(id), true}}, 0, beforePosition, true) {
		if err != nil {
			return nil, err
		}
		records = append(records, r)
		if slices.ContainsFunc(r.Events, func(e events.Event) bool { return e.Kind == events.CallAccepted && e.OpID == id }) {
			break
		}
	}
	op := &opState{ID: id}
	for _, r := range slices.Backward(records) {
		opEvents := filterEventsByOp(r.Record, id)
		if len(opEvents) == 0 {
			changes, err := v.listOpChanges(r)
			if err != nil {
				return nil, err
			}
			if i := slices.IndexFunc(changes, func(c opChange) bool { return c.op.ID == id }); i >= 0 {
				opEvents = changes[i].events
			}
		}
		op.applyRecord(r, opEvents)
	}
	return op, nil
}

func filterEventsByOp(r *events.Record, id string) []events.Event {
	return slices.DeleteFunc(slices.Clone(r.Events), func(e events.Event) bool { return e.OpID != id })
}

// opChange holds one record's events for one operation, and the operation's state after them.
type opChange struct {
	op     *opState
	events []events.Event
}

// listOpChanges returns an opChange for each operation that r affects, including an operation that r compensates.
func (v *partitionView) listOpChanges(r *storedRecord) ([]opChange, error) {
	var changes []opChange
	addChange := func(id string, opEvents []events.Event) (op *opState, err error) {
		op = &opState{ID: id}
		if opEvents[0].Kind != events.CallAccepted {
			if op, err = v.loadOperation(id, r.position); err != nil {
				return nil, err
			}
		}
		op.applyRecord(r, opEvents)
		changes = append(changes, opChange{op, opEvents})
		return op, nil
	}
	for _, e := range r.Events {
		if e.OpID == "" || slices.ContainsFunc(changes, func(c opChange) bool { return c.op.ID == e.OpID }) {
			continue
		}
		op, err := addChange(e.OpID, filterEventsByOp(r.Record, e.OpID))
		if err == nil && op.compensatesOpID != "" && op.State.HasTakenEffect() != op.PreviousState.HasTakenEffect() {
			compensatedEvent := events.Event{Kind: events.OpSettled, OpID: op.compensatesOpID, State: events.Committed}.WithRelatedOpID(op.ID)
			if op.State.HasTakenEffect() {
				compensatedEvent.State = events.Compensated
			}
			_, err = addChange(op.compensatesOpID, []events.Event{compensatedEvent})
		}
		if err != nil {
			return nil, err
		}
	}
	return changes, nil
}

// applyRecord updates op with opEvents, the events of r that belong to op.
func (op *opState) applyRecord(r *storedRecord, opEvents []events.Event) {
	op.PreviousState = op.State
	if report := r.Command.Report; report != nil && report.OpID == op.ID {
		op.applyReport(report)
	}
	for i := range opEvents {
		e := &opEvents[i]
		if state, reason, isTransition := getTransition(e); isTransition && (e.Kind != events.OpStarted || op.Usage.AttemptCount == 0) {
			op.State, op.Reason, op.Detail = state, reason, e.Detail
		}
		if e.Claim != nil && !e.Claim.Object.IsZero() {
			op.Object = e.Claim.Object
		}
		if e.Claim != nil && !e.Claim.OnceKey.IsZero() {
			op.OnceKey = e.Claim.OnceKey
		}
		if e.Claim != nil && len(e.Claim.Quotas) > 0 {
			op.Usage.Quotas = e.Claim.Quotas
		}
		op.applyEvent(r, e)
	}
	op.LatencyMillis = toMillis(r.Time.Sub(op.acceptedAt))
}

func (op *opState) applyEvent(r *storedRecord, e *events.Event) {
	switch e.Kind {
	case events.CallAccepted:
		op.callRecord, op.acceptedAt = r, r.Time
		op.Upstream, op.ContractRevision, op.IsEffect, op.RelatedOpID = e.Upstream, e.Revision, e.IsEffect, e.RelatedOpID()
		if call := r.Command.Call; call != nil {
			op.compensatesOpID, op.PlanID = call.GetOptions().CompensatesOpID, call.GetOptions().PlanID
		}
		setCaller(&op.Record, &r.Command)
		op.applyVotes(e.Approval)
	case events.FactsFound:
		op.factsRef = r.recordID.Ref
	case events.ApprovalRequested:
		op.Decision, op.Rule, op.decisionPosition = "approve", e.Rule, r.position
		op.ApprovalID, op.neededApproval, op.shownFactsRef = op.ID, true, cmp.Or(e.Approval.FactsRef, op.factsRef)
		op.applyVotes(e.Approval)
	case events.OpApproved:
		op.removeVoter(r.Command.Principal.Subject)
		op.Approvers = append(op.Approvers, r.Command.Principal.Subject)
	case events.VoteVoided:
		op.removeVoter(e.VoterSubject())
		op.VoidApprovers = append(op.VoidApprovers, e.VoterSubject())
	case events.ApprovalWithdrawn:
		op.removeVoter(r.Command.Principal.Subject)
	case events.OpDeferred:
		op.Usage.AttemptCount, op.Usage.Cost, op.Usage.Quotas = 0, nil, nil
	case events.OpStarted:
		op.startRefs = append(op.startRefs, r.recordID.Ref)
		if op.Usage.AttemptCount++; op.Usage.AttemptCount == 1 {
			op.Decision, op.Rule, op.ApprovalID, op.decisionPosition = "allow", e.Rule, e.ApprovalID(), r.position
		}
		if e.Claim != nil {
			op.Usage.Cost = e.Claim.Cost
		}
	case events.OpSettled:
		op.Rule, op.RelatedOpID = cmp.Or(e.Rule, op.Rule), cmp.Or(e.RelatedOpID(), op.RelatedOpID)
		if op.Usage.AttemptCount == 0 {
			op.Decision, op.decisionPosition = "deny", r.position
		}
		if e.Reason == events.ResultWithheld {
			op.ResultClass = "withheld"
		}
	}
}

func (op *opState) applyVotes(approval *events.Approval) {
	if op.Approvers, op.VoidApprovers = nil, nil; approval == nil {
		return
	}
	for _, vote := range approval.Votes {
		if vote.VoidReason == "" {
			op.Approvers = append(op.Approvers, vote.Subject)
		} else {
			op.VoidApprovers = append(op.VoidApprovers, vote.Subject)
		}
	}
}

// removeVoter removes subject from both lists of voters. It copies the lists, because earlier audit records share them.
func (op *opState) removeVoter(subject string) {
	isSubject := func(voter string) bool { return voter == subject }
	op.Approvers = slices.DeleteFunc(slices.Clone(op.Approvers), isSubject)
	op.VoidApprovers = slices.DeleteFunc(slices.Clone(op.VoidApprovers), isSubject)
}

var resultClassByOutcome = map[events.Outcome]string{
	events.Succeeded: "ok", events.Errored: "error", events.NotSent: "not_sent", events.Rejected: "rejected",
	events.Indeterminate: "unknown", events.NeedsInput: "needs_input", events.PlanCompensated: "undone",
}

// applyReport records the result of the tool call. It ignores reports of lookups and reconciliation attempts.
func (op *opState) applyReport(report *events.Report) {
	if report.Outcome != events.ResultPending && slices.Contains(op.startRefs, report.WorkID) {
		op.ResultClass, op.Usage.ResultBytes = resultClassByOutcome[report.Outcome], report.Result.Size
		op.Usage.ToolMillis = toMillis(time.Duration(report.DurationMicros) * time.Microsecond)
	}
}

// setCaller copies the caller and the call's attributes from c to described.
func setCaller(described *auditapi.Record, c *events.Command) {
	if caller := c.ResolveCaller(); caller != nil {
		described.Subject, described.Workload, described.Actor = caller.Subject, caller.Workload, caller.Actor
		described.Host = caller.Host
		described.Delegators, described.GrantID, described.Issuer = caller.Delegators, caller.GrantID, caller.Issuer
	}
	if call := c.Call; call != nil {
		described.Tool, described.Fingerprint, described.IdempotencyKey, described.Protocol = call.Tool, call.Fingerprint, call.Key, call.Protocol
		described.Trace, described.Correlation, described.Usage.ArgumentBytes = extractTraceID(call.Traceparent), call.CorrelationID, call.Args.Size
		run := cmp.Or(call.Run, new(events.Run))
		described.SealedRun, described.RunHash, described.TurnHash = run.Name, run.Hash, run.TurnHash
	}
}
