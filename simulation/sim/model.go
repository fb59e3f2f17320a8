package sim

import (
	"slices"
	"time"

	"writ/events"
	"writ/projections"
)

// model is the expected state, derived from the durable log and the plaintext requests. It shares no code with the projections or
// the decision core, and uses linear searches where they use indexes.
type model struct {
	requestsByID map[string]*request
	opsByID      map[string]*operation
	acceptedOps  []*operation
	// opsByKey holds, for each scoped key, the operation that started with it or to which a call with it was attached.
	opsByKey map[string]*operation
	// recordedCommands holds the IDs of commands that have a record, and appliedActions those of actions that were not refused.
	// reportedWork holds the work that has a final report.
	recordedCommands, appliedActions map[string]bool
	reportedWork                     map[events.Ref]bool
	lastRecordTime                   events.Time

	// configuration has been active since the record configuredRef. requestedConfigurations lists all that the operator has sent.
	configuration
	configuredRef           events.Ref
	requestedConfigurations []configuration
	recordedRetention       time.Duration
	// catalogSource is what the ingress compiles its catalog from.
	catalogSource *events.CatalogSource
	// wasObjectTypeRenamed is true once an object type has been renamed. The model cannot predict object versions after that.
	wasObjectTypeRenamed bool
	// usedRootGrants holds the IDs of the root grants that the log records.
	usedRootGrants map[string]bool
	// listedContractVersion and pinnedContractVersion are editions of the contract of the tool pay.
	listedContractVersion, pinnedContractVersion int
	pauses                                       []events.Pause
	delegatesByID                                map[string]*holder
	standingApprovals                            []*standingApproval
	// inFlightByGrant holds the operations that were in flight when each grant was revoked.
	inFlightByGrant map[string][]*operation
	taintedSubjects map[string]bool

	// lookupsByWork holds the tool server's lookup results by work ID. factsByRef holds the same results by the record that stores
	// them.
	lookupsByWork, factsByRef map[events.Ref]order
	// viewedByCommand and viewedByEdit hold the order that an approver had viewed before approving or editing a call.
	viewedByCommand map[string]order
	viewedByEdit    map[*request]order
	// versionsByObject counts each object's starts and settlements. lastChangeByObject holds the record of the most recent one.
	versionsByObject   map[string]uint64
	lastChangeByObject map[string]events.Ref
	leasesByObject     map[string]*operation
	// unauthorizedOp is the previous operation that was refused because its object was missing or belonged to another subject.
	unauthorizedOp *events.Op
}

// operation is one accepted call.
type operation struct {
	*request
	serverRecord
	id string
	// states lists every state that the operation has had, ending with the current one.
	states          []events.State
	reason          events.Reason
	acceptedRef     events.Ref
	contractVersion int
	eventCount      int
	// policyAtAcceptance and policyAtStart are the policies that were active at the records acceptedRef and startedRef.
	policyAtAcceptance, policyAtStart policyEdits
	startedRef                        events.Ref
	// wasTokenInvalid is true if the caller's token was expired, revoked or untrusted when the operation was accepted.
	wasTokenInvalid bool
	// wasClockCorrected is true if the log's clock was set back after the operation was accepted.
	wasClockCorrected bool
	// isChargeExpired is true if the operation's quota charge had expired before the clock was set back.
	isChargeExpired bool
	// issuerWasRemoved is true if an edit removed the caller's issuer after the operation was accepted. That ends the operation's
	// handle, even if the issuer is added again.
	issuerWasRemoved bool

	// lookupRef is the record that assigned the most recent lookup, and lookupResult is that lookup's result.
	lookupRef    events.Ref
	lookupResult order
	// approvalRequestedAt is the time of the first approval request.
	approvalRequestedAt events.Time
	votes               []vote
	// standingApprover is the user whose standing approval started the operation.
	standingApprover *holder

	// usedStandingApproval is the standing approval that the current start has used.
	usedStandingApproval *standingApproval
	// wasDeferred is true if the operation has waited for its server or its lookup. revertedStartCount counts the attempts before that.
	wasDeferred        bool
	revertedStartCount int

	// startCount counts the attempts. resendCount counts the retries made while the tool was declared to deduplicate.
	startCount, resendCount int
	startedAt, settledAt    events.Time
	settledRef              events.Ref
	// wasResolved is true if a user ever resolved the operation manually. writ must accept such a resolution even if it is wrong.
	isInDoubt, wasResolved, hasAlarm, isCancelled bool
	// wasOutcomeReceived is true if the caller has received the outcome. deliveredRef is the record of that delivery.
	wasOutcomeReceived bool
	deliveredRef       events.Ref
	// hasResult is true if the log stores a result. recipients lists the holders to which a record handed it over.
	hasResult  bool
	recipients []*holder
}

type vote struct {
	voter       *holder
	viewedOrder order
	ref         events.Ref
}

type standingApproval struct {
	id              string
	approver, owner *holder
	limits
	isIssued, isRevoked bool
	useCount            int
	// bankHostIndex and contractVersion identify the server and contract that the approval was given for.
	bankHostIndex, contractVersion int
}

func newModel() *model {
	return &model{
		catalogSource: new(events.CatalogSource), usedRootGrants: map[string]bool{},
		requestsByID: map[string]*request{}, opsByID: map[string]*operation{}, opsByKey: map[string]*operation{},
		recordedCommands: map[string]bool{}, appliedActions: map[string]bool{}, reportedWork: map[events.Ref]bool{},
		delegatesByID: map[string]*holder{}, inFlightByGrant: map[string][]*operation{}, taintedSubjects: map[string]bool{},
		lookupsByWork: map[events.Ref]order{}, factsByRef: map[events.Ref]order{}, viewedByCommand: map[string]order{}, viewedByEdit: map[*request]order{},
		versionsByObject: map[string]uint64{}, lastChangeByObject: map[string]events.Ref{}, leasesByObject: map[string]*operation{},
	}
}

func (op *operation) getState() events.State { return op.states[len(op.states)-1] }

func (op *operation) isInState(states ...events.State) bool {
	return slices.Contains(states, op.getState())
}

func (op *operation) isInFlight() bool { return op.isInState(events.Started, events.OutcomeUnknown) }

func (op *operation) hasTakenEffect() bool {
	return op.isInState(events.Committed, events.ResponseLost)
}

// holdsClaim reports whether, according to the log, op took effect or may have.
func (op *operation) holdsClaim() bool {
	return op.startCount > 0 && (op.isInDoubt || !op.isInState(events.NotStarted, events.Failed))
}

func (op *operation) setState(s events.State) { op.states = append(op.states, s) }

// findOtherOps returns the operations, other than op, for which match returns true.
func (m *model) findOtherOps(op *operation, match func(*operation) bool) (matches []*operation) {
	for _, other := range m.acceptedOps {
		if other != op && match(other) {
			matches = append(matches, other)
		}
	}
	return matches
}

func (m *model) findStandingApproval(id string) *standingApproval {
	if i := slices.IndexFunc(m.standingApprovals, func(s *standingApproval) bool { return s.id == id }); i >= 0 {
		return m.standingApprovals[i]
	}
	return nil
}

// eventContext is one event of a durable record, with the operation that it refers to, if any.
type eventContext struct {
	*partition
	ref events.Ref
	*events.Record
	event *events.Event
	op    *operation
}

// observeRecord checks r against the model, and then applies r to the model.
func (p *partition) observeRecord(ref events.Ref, r *events.Record) {
	if r.Time < p.lastRecordTime && r.Events[0].Kind != events.ClockCorrected {
		p.reportViolation(StateMatchesLog, "record %s has an earlier timestamp than its predecessor", ref)
	}
	p.lastRecordTime, p.recordedCommands[r.Command.ID] = r.Time, true
	if report := r.Command.Report; report != nil && isFinalReport(report) {
		p.reportedWork[report.WorkID] = true
	}
	p.checkActionIdempotent(r)
	p.checkSealedResult(r)
	p.checkRecordTenant(ref, r)
	for i := range r.Events {
		s := eventContext{p, ref, r, &r.Events[i], p.opsByID[r.Events[i].OpID]}
		p.recordCoverage("event", string(s.event.Kind))
		p.recordCoverage("state", string(s.event.State))
		p.recordCoverage("reason", string(s.event.Reason))
		if s.event.OpID == "" {
			s.observeNonOpEvent()
			continue
		}
		if s.event.Kind == events.CallAccepted {
			s.op = s.observeAcceptance()
			s.checkRunAcceptance()
		}
		s.checkOwner()
		s.observeOpEvent()
		p.reactToEvent(s.op, s.event)
	}
}

func (c eventContext) observeAcceptance() *operation {
	if c.op != nil {
		c.reportViolation(AtMostOnce, "%s was accepted twice", c.event.OpID)
	}
	op := &operation{request: c.requestsByID[c.event.OpID], id: c.event.OpID, states: []events.State{events.Pending}, acceptedRef: c.ref, contractVersion: c.pinnedContractVersion, policyAtAcceptance: c.policyEdits}
	op.wasTokenInvalid = op.caller.isInvalidAt(c.Time)
	c.opsByID[op.id], c.acceptedOps = op, append(c.acceptedOps, op)
	if c.event.Approval != nil {
		op.approvalRequestedAt, op.votes = c.opsByID[op.opts.EditsOpID].approvalRequestedAt, []vote{{op.editor, c.viewedByEdit[op.request], c.ref}}
	}
	return op
}

func (c eventContext) observeOpEvent() {
	op, event := c.op, c.event
	if op.eventCount++; op.eventCount > maxEventsPerOp {
		c.reportViolation(Liveness, "%s has more than %d events, which indicates a livelock", op.id, maxEventsPerOp)
	}
	switch event.Kind {
	case events.CallAttached, events.OutcomeFetched:
		op.eventCount--
		c.observeHandover()
	case events.OutcomeDelivered:
		if op.deliveredRef = c.ref; !op.wasOutcomeReceived {
			c.reportViolation(AtMostOnce, "%s is recorded as delivered, but its caller never received the outcome", op.id)
		}
	case events.OpQueued:
		op.setState(events.Pending)
	case events.OpDeferred:
		c.checkDeferral()
		c.observeDeferral()
	case events.WorkAssigned:
		if event.Work.Job == events.JobLookup {
			op.setState(events.Pending)
		}
		if event.Work.Job == events.JobReconcile && c.isAtOtherServer(op) {
			c.reportViolation(NoGuessedOutcome, "%s is reconciled at a different upstream server than the one it was sent to", op.id)
		}
	case events.FactsFound:
		op.lookupRef, op.lookupResult = event.WorkID, c.lookupsByWork[event.WorkID]
		c.factsByRef[c.ref] = op.lookupResult
	case events.ApprovalRequested:
		if op.setState(events.AwaitingApproval); op.approvalRequestedAt == 0 {
			op.approvalRequestedAt = c.Time
		}
	case events.OpApproved, events.ApprovalWithdrawn:
		c.observeVote()
	case events.OpStarted:
		c.checkStart()
		c.observeStart()
	case events.OpSettled:
		c.checkSettlement()
		c.checkQuotaRefusal()
		c.checkEarlyRefusal()
		c.observeSettlement()
	case events.OpMarkedInDoubt:
		op.isInDoubt = true
	case events.AlarmRaised, events.AlarmCleared:
		op.hasAlarm = event.Kind == events.AlarmRaised
	case events.OpCancelled:
		op.isCancelled = true
	case events.LeaseReleased:
		delete(c.leasesByObject, op.formatObjectKey())
	case events.SubjectTainted:
		op.eventCount--
		c.taintedSubjects[op.caller.scopeKey("")] = true
	}
}

func (c eventContext) observeHandover() {
	c.checkEntitlement()
	if c.event.Kind == events.CallAttached {
		c.checkRunAttachment()
	}
	if r := c.requestsByID[c.Command.ID]; c.event.Kind == events.CallAttached && r.key != "" && c.op.holdsClaim() {
		c.opsByKey[r.caller.scopeKey(r.key)] = c.op
	}
}

func (c eventContext) observeVote() {
	op, voter := c.op, c.findHolder(c.Command.Principal)
	op.votes = slices.DeleteFunc(op.votes, func(v vote) bool { return v.voter.Subject == voter.Subject })
	if c.event.Kind == events.OpApproved {
		viewedOrder, wasViewed := c.viewedByCommand[c.Command.ID]
		if !wasViewed {
			viewedOrder = op.lookupResult
		}
		op.votes = append(op.votes, vote{voter, viewedOrder, c.ref})
		c.checkVoter(voter)
	}
	if op.setState(events.AwaitingApproval); c.event.IsQuorumMet() {
		op.setState(events.Pending)
	}
}

func (c eventContext) incrementObjectVersion() {
	if object := c.op.formatObjectKey(); object != "" && c.op.isEffect() {
		c.versionsByObject[object]++
		c.lastChangeByObject[object] = c.ref
	}
}

func (c eventContext) observeStart() {
	op := c.op
	if op.startCount++; op.startCount > 1 {
		if op.tool == "send" && c.variant != variantStrict {
			op.resendCount++
			c.recordCoverage("fault", "resent to a deduplicating tool")
		}
		return
	}
	op.setState(events.Started)
	op.startedAt, op.startedRef, op.policyAtStart = c.Time, c.ref, c.policyEdits
	c.recordCoverage("start", c.classifyStart())
	if op.wasDeferred {
		c.recordCoverage("start", map[bool]string{false: "of a deferred call", true: "of a deferred step"}[op.opts.PlanID != ""])
	}
	c.incrementObjectVersion()
	if op.key != "" {
		c.opsByKey[op.caller.scopeKey(op.key)] = op
	}
	if op.opts.LeaseSeconds != 0 {
		c.leasesByObject[op.formatObjectKey()] = op
	}
	if approval := c.findStandingApproval(c.event.ApprovalID()); approval != nil {
		approval.useCount++
		op.standingApprover, op.usedStandingApproval = approval.approver, approval
	}
}

// classifyStart returns the coverage label for an unusual start, or "" for an ordinary one.
func (c eventContext) classifyStart() string {
	switch op := c.op; {
	case c.isRepeatOfUnknown():
		return "over an unknown outcome"
	case op.editor != nil:
		return "as edited"
	case c.findStandingApproval(c.event.ApprovalID()) != nil:
		return "under a standing approval"
	case c.event.ApprovalID() != "" && c.event.ApprovalID() == op.opts.PlanID:
		return "under a plan's approval"
	case len(op.votes) > 1:
		return "with two approvers"
	case op.caller.parent != nil && op.caller.parent.parent != nil:
		return "two delegations down"
	case op.usesTool(handleTools):
		return "on a handle"
	}
	return ""
}

func (c eventContext) observeSettlement() {
	op := c.op
	op.setState(c.event.State)
	op.reason, op.isInDoubt, op.settledRef, op.settledAt = c.event.Reason, false, c.ref, c.Time
	op.hasResult = c.event.HasResult()
	op.wasResolved = op.wasResolved || c.event.Reason == events.Resolved
	if op.startCount > 0 {
		c.incrementObjectVersion()
	}
	if compensated := c.opsByID[op.opts.CompensatesOpID]; compensated != nil && op.hasTakenEffect() {
		compensated.setState(events.Compensated)
	} else if compensated != nil && op.startCount > 0 && compensated.isInState(events.Compensated) && slices.ContainsFunc(op.states, events.State.HasTakenEffect) {
		compensated.setState(events.Committed)
	}
}

func (c eventContext) observeNonOpEvent() {
	action, system := c.Command.Action, c.Command.System
	switch c.event.Kind {
	case events.GrantRevoked:
		h := c.delegatesByID[c.event.GrantID()]
		if h == nil {
			h = c.findHolder(&events.Principal{GrantID: c.event.GrantID()})
		}
		h.isRevoked = h.isRevoked || !h.IsOperator() || len(c.partitions) == 1
		c.inFlightByGrant[c.event.GrantID()] = c.findOtherOps(nil, func(op *operation) bool { return op.isInFlight() && op.caller.isWithinGrant(c.event.GrantID()) })
	case events.StandingApprovalIssued:
		approval := c.findStandingApproval(c.Command.ID)
		approval.isIssued, approval.bankHostIndex, approval.contractVersion = true, c.bankHostIndex, c.pinnedContractVersion
		c.checkVoter(approval.approver)
	case events.StandingApprovalRevoked:
		c.findStandingApproval(action.Target).isRevoked = true
	case events.CallsPaused:
		c.pauses = append(c.pauses, *action.Pause)
	case events.CallsResumed:
		c.pauses = slices.DeleteFunc(c.pauses, func(p events.Pause) bool { return p == *action.Pause })
	case events.GrantIssued:
		c.usedRootGrants[c.event.Grant.ID] = true
	case events.ClockCorrected:
		c.markExpiredCharges()
		c.observeClockCorrection()
	case events.Configured:
		c.observeConfiguration()
	case events.ToolsListed:
		if c.event.Upstream == "bank" {
			c.listedContractVersion = slices.IndexFunc(c.compilePolicy().listingsByContractVersion[:], func(listings []events.ToolListing) bool {
				return listings[0].Tools[3].Revision == system.ToolListings[0].Tools[3].Revision
			})
		}
	case events.ToolsPinned:
		c.pinnedContractVersion = c.listedContractVersion
	}
	switch c.event.Kind {
	case events.Configured, events.ToolsListed, events.ToolsPinned, events.FormatUpgraded:
		c.catalogSource = projections.BuildNextCatalogSource(c.catalogSource, &c.Command, c.event)
	}
}

// isFinalReport reports whether r completes its work item.
func isFinalReport(r *events.Report) bool {
	return r.Outcome != events.NeedsInput && r.Outcome != events.ResultPending
}
