package events

// State is the lifecycle state of an operation.
type State string

// The states of an operation.
const (
	// Pending means that the operation was accepted and waits for a lookup, its object, an executor or its server. It may still run.
	Pending          State = "pending"
	AwaitingApproval State = "awaiting_approval"
	// NotStarted means that the operation provably did not run, and never will.
	NotStarted State = "not_started"
	Started    State = "started"
	Committed  State = "committed"
	// Failed means that the tool returned an error, which does not prove that the call had no effect.
	Failed State = "failed"
	// ResponseLost means that the operation took effect, but that its result is unavailable.
	ResponseLost   State = "response_lost"
	OutcomeUnknown State = "outcome_unknown"
	Compensated    State = "compensated"
)

// States lists every State.
var States = []State{Pending, AwaitingApproval, NotStarted, Started, Committed, Failed, ResponseLost, OutcomeUnknown, Compensated}

// IsUnstarted reports whether the operation has not started yet, and still may.
func (s State) IsUnstarted() bool { return s == Pending || s == AwaitingApproval }

// IsRunning reports whether the operation has no outcome yet.
func (s State) IsRunning() bool { return s.IsUnstarted() || s == Started }

// HasTakenEffect reports whether the operation is known to have taken effect, and has not been compensated.
func (s State) HasTakenEffect() bool { return s == Committed || s == ResponseLost }

// Op is the projected state of an operation. It contains no payloads, only the Refs of the records that do.
type Op struct {
	ID       string `msgpack:"i"`
	Tenant   string `msgpack:"t,omitempty"`
	Subject  string `msgpack:"s,omitempty"`
	Actor    string `msgpack:"a,omitempty"`
	GrantID  string `msgpack:"g,omitempty"`
	Tool     string `msgpack:"o,omitempty"`
	Upstream string `msgpack:"u,omitempty"`
	Revision string `msgpack:"v,omitempty"`
	IsEffect bool   `msgpack:"e,omitempty"`

	Fingerprint Hash `msgpack:"f,omitempty,omitzero"`
	KeyHash     Hash `msgpack:"k,omitempty,omitzero"`
	// Target is a hash of the tool and the server for which the operation was accepted. For a plan it covers all its tools and
	// their revisions. It is zero in format 1.
	Target Hash `msgpack:"tg,omitempty,omitzero"`

	State  State  `msgpack:"S"`
	Reason Reason `msgpack:"R,omitempty"`
	Detail string `msgpack:"D,omitempty"`
	// Rule is the policy rule that decided the call. It is empty if a built-in check or the default decided.
	Rule    string `msgpack:"U,omitempty"`
	Created Time   `msgpack:"C"`
	Updated Time   `msgpack:"M"`

	// CallRef is the record that created the operation, and LastRef the newest record that changed it.
	CallRef Ref `msgpack:"c"`
	LastRef Ref `msgpack:"l"`
	// ResultRef is the record whose Report holds the result. It is zero if no result can be returned.
	ResultRef Ref `msgpack:"r,omitempty"`
	// AttemptCount is the number of times that the operation was started since it was last deferred.
	AttemptCount int `msgpack:"n,omitempty"`
	// HoldsClaim reports that the operation holds its once key, and that its cost is charged to its grants.
	HoldsClaim bool `msgpack:"h,omitempty"`

	// Work is the currently assigned work, or nil.
	Work *Work `msgpack:"w,omitempty"`
	// UnreportedAttempts lists the call attempts that no report has ended. An attempt's EndDeadline is set once its worker is
	// known to be dead, or has sent a Report with MayCompleteLate.
	UnreportedAttempts []Work `msgpack:"x,omitempty"`
	// DueAt is the time at which the operation needs an Advance command, unless another event changes it first.
	DueAt Time `msgpack:"d,omitempty"`

	// Details is nil until one of its fields is set. Read it with GetDetails.
	Details *OpDetails `msgpack:"m,omitempty"`
}

// OpDetails holds the rarely set fields of an Op.
type OpDetails struct {
	// Claim lists the resources that the operation acquires when it starts.
	Claim `msgpack:",inline,flatten"`
	// QuotaChargeIndexes holds the index of each of Quotas among the charges of its key, once they have been charged.
	QuotaChargeIndexes []uint64 `msgpack:"qi,omitempty"`
	// ObjectVersion is the version of the claimed object at the operation's last change.
	ObjectVersion uint64 `msgpack:"V,omitempty"`
	Fence         uint64 `msgpack:"N,omitempty"`
	// FactsRef is the record whose Report holds the last lookup result, and LookupRef the record that assigned that lookup.
	// LookupRef is zero if the lookup must be repeated before the operation starts.
	FactsRef  Ref `msgpack:"F,omitempty"`
	LookupRef Ref `msgpack:"K,omitempty"`
	// Queue is the name of the queue in which the operation waits.
	Queue    string    `msgpack:"Q,omitempty"`
	Approval *Approval `msgpack:"A,omitempty"`
	// DeferredRef is the last record that deferred the operation, and DeferralCount the number of such records.
	DeferredRef   Ref `msgpack:"df,omitempty"`
	DeferralCount int `msgpack:"dc,omitempty"`
	// ResendCount is the number of attempts that started while the outcome was unknown.
	ResendCount int `msgpack:"rs,omitempty"`
	// StartedAt is the time of the first attempt. It may be zero if that is Op.Created.
	StartedAt Time `msgpack:"sa,omitempty"`
	// PreviousLeaseExpires is the expiry of the lease that the operation renewed.
	PreviousLeaseExpires Time `msgpack:"pl,omitempty"`
	// ApprovalRequestedAt is the time at which Approval.Expires was set. A clock correction uses it to decide whether to move that deadline.
	ApprovalRequestedAt Time `msgpack:"aa,omitempty"`
	// DeadlineSetAt is the same for a plan's Deadline, and for the expiry of CreatedHandle.
	DeadlineSetAt Time `msgpack:"da,omitempty"`
	// Undelivered reports that the caller has not received the outcome. It is tracked only for operations that awaited approval or
	// have ConfirmsDelivery.
	Undelivered bool `msgpack:"L,omitempty"`
	// ConfirmsDelivery and RepeatsCommitted are copied from the Event fields of the same names.
	ConfirmsDelivery bool `msgpack:"cd,omitempty"`
	RepeatsCommitted bool `msgpack:"rd,omitempty"`
	// PredecessorID is the operation that this one repeats, compensates, replaces or conflicts with.
	PredecessorID string `msgpack:"E,omitempty"`
	// Compensates reports that the operation compensates PredecessorID.
	Compensates bool `msgpack:"Z,omitempty"`
	// IsEdit reports that the operation is an approver's edit of PredecessorID.
	IsEdit bool `msgpack:"ie,omitempty"`
	// ReplacementRef is the record of the edit that replaced the operation.
	ReplacementRef Ref `msgpack:"rr,omitempty"`
	// Messages locates the message of the denial or edit that ended the operation, or else those of its current votes.
	Messages []MessageRef `msgpack:"ms,omitempty"`
	// NoteRefs lists the newest records that changed the operation and have a user's note, oldest first.
	NoteRefs []Ref `msgpack:"nr,omitempty"`
	// UntrustedResultRefs lists the records of the newest untrusted results that the subject had read when approval was requested,
	// oldest first. It is only displayed: no decision reads it.
	UntrustedResultRefs []Ref `msgpack:"ur,omitempty"`
	// SuccessorID is the operation that replaced this one, or the newest attempt to repeat it. CompensationID is the newest
	// attempt to compensate it.
	SuccessorID    string `msgpack:"X,omitempty"`
	CompensationID string `msgpack:"P,omitempty"`
	// PlanID is the plan of which the operation is a step.
	PlanID string `msgpack:"I,omitempty"`
	// Run is nil for an operation outside any run.
	Run *RunDetails `msgpack:"ru,omitempty"`
	// Deadline is the time after which a plan starts no more steps.
	Deadline Time `msgpack:"T,omitempty"`
	// Cancelled reports that the caller has cancelled the operation.
	Cancelled bool `msgpack:"B,omitempty"`
	// InputRef is the record whose Report holds the server's pending input requests, and InputRound is their round number.
	InputRef   Ref `msgpack:"J,omitempty"`
	InputRound int `msgpack:"O,omitempty"`
	// StoppedAt is the last time at which a worker reported that it stopped sending with the outcome unknown.
	StoppedAt Time `msgpack:"W,omitempty"`
	// InDoubt reports that the operation failed, and retains its once key or budget charge until it is shown to have had no
	// effect.
	InDoubt bool `msgpack:"Y,omitempty"`
	// ReconcileAttempts is the number of reconciliation attempts, and EvidenceRef the record whose Report holds the last
	// reconciliation response.
	ReconcileAttempts int `msgpack:"q,omitempty"`
	EvidenceRef       Ref `msgpack:"ev,omitempty"`
	// IsRPCError reports that the result is a JSON-RPC error object.
	IsRPCError bool `msgpack:"rp,omitempty"`
	// ResultRecovered reports that the result is the RecoveredResult of a reconciliation's Report.
	ResultRecovered bool `msgpack:"rc,omitempty"`
	// HasAlarm reports that a late outcome contradicted a resolution, and that no user has acknowledged the alarm.
	HasAlarm bool `msgpack:"al,omitempty"`
	// CreatedHandle is the hash of the handle that the operation created, while that handle is open.
	CreatedHandle Hash `msgpack:"md,omitempty,omitzero"`
	// CloserOpID is the newest operation that closes CreatedHandle. CloseAttempts is the number of JobClose jobs that have ended,
	// whether or not they submitted such an operation.
	CloserOpID    string `msgpack:"cr,omitempty"`
	CloseAttempts int    `msgpack:"ca,omitempty"`
	// ClosesHandle reports that the operation closes the handle that PredecessorID created.
	ClosesHandle bool `msgpack:"cs,omitempty"`
	// OriginalResultRef is the record whose Report holds a result that was filtered or withheld.
	OriginalResultRef Ref `msgpack:"og,omitempty"`
}

// MessageRef locates the message that the approver Subject wrote to an operation's caller.
type MessageRef struct {
	Subject string `msgpack:"s"`
	Record  Ref    `msgpack:"r"`
}

// IsZero reports whether d is nil. It overrides the promoted Claim.IsZero, with which the encoder would omit every OpDetails that
// has an empty Claim.
func (d *OpDetails) IsZero() bool { return d == nil }

var emptyDetails OpDetails

// GetDetails returns op.Details, or a shared empty value if that is nil. The caller must not modify the result.
func (op *Op) GetDetails() *OpDetails {
	if op.Details == nil {
		return &emptyDetails
	}
	return op.Details
}

// IsUnsettled reports whether op's outcome is unknown or in doubt, pending a resolution or a reconciliation.
func (op *Op) IsUnsettled() bool { return op.State == OutcomeUnknown || op.GetDetails().InDoubt }

// NeedsReview reports whether op awaits approval, is unsettled or has an alarm. The inbox lists these operations.
func (op *Op) NeedsReview() bool {
	return op.State == AwaitingApproval || op.IsUnsettled() || op.GetDetails().HasAlarm
}

// NeedsCaller reports whether op has ended, or is blocked on an approval or on input from its caller.
func (op *Op) NeedsCaller() bool {
	return !op.State.IsRunning() || op.State == AwaitingApproval || op.GetDetails().InputRef != 0
}

// ExtractResult returns op's result from r, which must be the record at op.ResultRef.
func (op *Op) ExtractResult(r *Record) Sealed {
	if op.GetDetails().ResultRecovered {
		return r.Command.Report.RecoveredResult
	}
	return r.Command.Report.Result
}

// IsLive reports whether op is running, needs review, has assigned work or has an open handle.
func (op *Op) IsLive() bool {
	return op.State.IsRunning() || op.NeedsReview() || op.Work != nil || !op.GetDetails().CreatedHandle.IsZero()
}

// Claim lists the resources that an operation acquires when it starts.
type Claim struct {
	Object  Hash     `msgpack:"ob,omitempty,omitzero"`
	OnceKey Hash     `msgpack:"on,omitempty,omitzero"`
	Handle  Hash     `msgpack:"ha,omitempty,omitzero"`
	Cost    []Amount `msgpack:"co,omitempty"`
	// Quotas lists the charge for each quota that covers the call.
	Quotas []QuotaCharge `msgpack:"qs,omitempty"`
	// LeaseExpires is the expiry time of the lease on Object, or zero if no lease was requested.
	LeaseExpires Time `msgpack:"le,omitempty"`
	// RenewsLease reports that the caller already holds the lease, so its fencing number is unchanged.
	RenewsLease bool `msgpack:"re,omitempty"`
}

// IsZero reports whether c has no object, once key, handle, cost or quota charge.
func (c Claim) IsZero() bool {
	return c.Object.IsZero() && c.Handle.IsZero() && !c.IsConsumable()
}

// IsConsumable reports whether c has a once key, cost or quota charge, which are released only if the call had no effect.
func (c Claim) IsConsumable() bool {
	return !c.OnceKey.IsZero() || len(c.Cost) > 0 || len(c.Quotas) > 0
}

// Amount is an exact decimal in a named budget.
type Amount struct {
	Budget string `msgpack:"b" json:"budget"`
	Value  string `msgpack:"v" json:"value"`
}

// Job is the type of a Work assignment.
type Job uint8

// The job types. JobInput and JobCancel apply to a JobCall that is in flight, and have no Report of their own.
const (
	JobCall Job = iota + 1
	JobLookup
	JobReconcile
	JobClose
	JobInput
	JobCancel
)

// Work is the assignment of one job to one worker instance.
type Work struct {
	Job      Job    `msgpack:"j"`
	WorkerID string `msgpack:"w"`
	// ID is the record that assigned the work. It is zero in an Event.
	ID Ref `msgpack:"i,omitempty"`
	// StartDeadline is the time after which the worker must not begin the job, and EndDeadline the time by which it must have
	// stopped.
	StartDeadline Time `msgpack:"s,omitempty"`
	EndDeadline   Time `msgpack:"e,omitempty"`
	// CatalogVersion is the version of the catalog under which the work was assigned.
	CatalogVersion uint64 `msgpack:"v,omitempty"`
	// CallRef is the record that created the operation. It is zero if that record also assigned the work.
	CallRef Ref `msgpack:"c,omitempty"`
	// FactsRef and ResultRef are copied from the operation if the job needs them.
	FactsRef  Ref `msgpack:"f,omitempty"`
	ResultRef Ref `msgpack:"r,omitempty"`
	// ApprovalID, ObjectVersion and Fence are passed to the tool server for its own final check.
	ApprovalID    string `msgpack:"a,omitempty"`
	ObjectVersion uint64 `msgpack:"n,omitempty"`
	Fence         uint64 `msgpack:"x,omitempty"`
}
