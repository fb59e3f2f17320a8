package events

// Event stores one boolean and one ID whose meanings depend on Event.Kind. This file names each meaning.
// A getter is valid only for the kinds that it lists, and each With method returns a copy of e with that value set.

// BindsKey reports whether a CallAccepted or CallAttached event binds the call's idempotency key to the operation.
func (e *Event) BindsKey() bool { return e.KindSpecificFlag }

// WithBindsKey sets the value of [Event.BindsKey].
func (e Event) WithBindsKey(bindsKey bool) Event { return e.withFlag(bindsKey) }

// IsQuorumMet reports whether the votes satisfy every quorum after an OpApproved or ApprovalWithdrawn event.
func (e *Event) IsQuorumMet() bool { return e.KindSpecificFlag }

// WithQuorumMet sets the value of [Event.IsQuorumMet].
func (e Event) WithQuorumMet(isMet bool) Event { return e.withFlag(isMet) }

// IsWorkerStopped reports whether the worker of a WorkEnded event has stopped sending to the tool.
func (e *Event) IsWorkerStopped() bool { return e.KindSpecificFlag }

// WithWorkerStopped sets [Event.IsWorkerStopped] to true.
func (e Event) WithWorkerStopped() Event { return e.withFlag(true) }

// HasResult reports whether the Report in the record of an OpSettled event holds the operation's result.
func (e *Event) HasResult() bool { return e.KindSpecificFlag }

// WithResult sets the value of [Event.HasResult].
func (e Event) WithResult(hasResult bool) Event { return e.withFlag(hasResult) }

// PinsAll reports whether a ToolsListed event pins every listed contract, as it does for a server's first listing.
func (e *Event) PinsAll() bool { return e.KindSpecificFlag }

// WithPinsAll sets the value of [Event.PinsAll].
func (e Event) WithPinsAll(pinsAll bool) Event { return e.withFlag(pinsAll) }

// IsWorkerDead reports whether the worker of a WorkerLeft event is known to have terminated.
func (e *Event) IsWorkerDead() bool { return e.KindSpecificFlag }

// WithWorkerDead sets [Event.IsWorkerDead] to true.
func (e Event) WithWorkerDead() Event { return e.withFlag(true) }

// RelatedOpID returns the predecessor of the operation of a CallAccepted event, or the operation
// that conflicts with or replaces the operation of an OpSettled event. It is empty if there is none.
func (e *Event) RelatedOpID() string { return e.KindSpecificID }

// WithRelatedOpID sets the value of [Event.RelatedOpID].
func (e Event) WithRelatedOpID(opID string) Event { return e.withID(opID) }

// ApprovalID returns the approval that an OpStarted event consumes, or that a StandingApprovalRevoked event revokes.
func (e *Event) ApprovalID() string { return e.KindSpecificID }

// WithApprovalID sets the value of [Event.ApprovalID].
func (e Event) WithApprovalID(approvalID string) Event { return e.withID(approvalID) }

// GrantID returns the grant that a GrantRevoked event revokes.
func (e *Event) GrantID() string { return e.KindSpecificID }

// WithGrantID sets the value of [Event.GrantID].
func (e Event) WithGrantID(grantID string) Event { return e.withID(grantID) }

// WorkerID returns the worker of a WorkerLeft event.
func (e *Event) WorkerID() string { return e.KindSpecificID }

// WithWorkerID sets the value of [Event.WorkerID].
func (e Event) WithWorkerID(workerID string) Event { return e.withID(workerID) }

// VoterSubject returns the subject whose vote a VoteVoided event voids.
func (e *Event) VoterSubject() string { return e.KindSpecificID }

// WithVoterSubject sets the value of [Event.VoterSubject].
func (e Event) WithVoterSubject(subject string) Event { return e.withID(subject) }

func (e Event) withFlag(flag bool) Event {
	e.KindSpecificFlag = flag
	return e
}

func (e Event) withID(id string) Event {
	e.KindSpecificID = id
	return e
}
