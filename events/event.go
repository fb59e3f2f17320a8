package events

import "fmt"

// Ref is the position of a record in its partition's log. Refs increase along the log, and zero is not a valid Ref.
type Ref uint64

// MaxRecords is the maximum number of records in one entry.
const MaxRecords = 1 << 12

// NewRef returns the Ref of the record at index in the entry with sequence seq.
func NewRef(seq uint64, index int) Ref { return Ref(seq*MaxRecords + uint64(index)) }

// Seq returns the sequence of the entry that contains the record.
func (r Ref) Seq() uint64 { return uint64(r) / MaxRecords }

// Index returns the record's index in its entry.
func (r Ref) Index() int { return int(r % MaxRecords) }

func (r Ref) String() string { return fmt.Sprintf("%d.%d", r.Seq(), r.Index()) }

// Record is one decision: the command, the decision time and the resulting events. Together with the preceding state, that is
// sufficient to replay the decision.
type Record struct {
	// Tenant is the tenant of the operation, grant or approval that the record changes, or otherwise the sender's tenant. It is
	// empty for a record that all tenants share, which never refers to an operation. It is encoded first, so that the audit
	// service can read it without decoding the other fields.
	Tenant string `msgpack:"n"`
	// Time decreases along a log only in a record with a ClockCorrected event.
	Time    Time    `msgpack:"t"`
	Command Command `msgpack:"c"`
	Events  []Event `msgpack:"e"`
	// Rules is the version of the decision rules. Zero means Rules1. It never decreases along a log.
	Rules int `msgpack:"v,omitempty"`
}

// ListWorkerIDs returns the IDs of the workers to which r assigns work.
func (r *Record) ListWorkerIDs() []string {
	var workerIDs []string
	for i := range r.Events {
		if w := r.Events[i].Work; w != nil {
			workerIDs = append(workerIDs, w.WorkerID)
		}
	}
	return workerIDs
}

// Kind is the type of an Event, which determines the fields that are set.
type Kind string

// The kinds of event that apply to the operation Event.OpID.
const (
	// CallAccepted creates an operation from the record's Call. It sets Upstream, Revision, IsEffect, RelatedOpID and BindsKey.
	// For an edited call, Approval carries the vote of the approver who edited it.
	CallAccepted Kind = "accepted"
	// CallAttached resolves the record's Call to an earlier operation, and sets BindsKey. Reason is ResultWithheld if the caller
	// received only the state, and AlreadyDone if it received a duplicate notice.
	CallAttached Kind = "attached"
	// OpQueued adds the operation to Queue until DueAt. It sets Reason, Detail and Claim.
	OpQueued Kind = "queued"
	// OpDeferred ends the work WorkID, which did not reach the tool, and makes the operation pending until DueAt. It sets Reason and
	// Detail. A started operation releases its claim, and gets its approval back. It requires Format2.
	OpDeferred Kind = "deferred"
	// WorkAssigned assigns Work other than the tool call itself, such as a lookup, to a worker.
	WorkAssigned Kind = "assigned"
	// FactsFound completes a lookup, whose result is in the record's Report.
	FactsFound Kind = "facts"
	// ApprovalRequested makes the operation await Approval. It sets Rule and Claim.
	ApprovalRequested Kind = "held"
	// OpApproved adds the sender's vote, and sets IsQuorumMet.
	OpApproved Kind = "approved"
	// ApprovalWithdrawn removes the sender's vote, and sets IsQuorumMet.
	ApprovalWithdrawn Kind = "withdrawn"
	// VoteVoided sets Vote.VoidReason to Detail in the vote of VoterSubject.
	VoteVoided Kind = "vote_voided"
	// OpStarted authorizes the worker of Work to call the tool. It sets Rule, Claim and ApprovalID. In observe mode, Reason is the
	// refusal that enforcement would have produced. State is OutcomeUnknown if the operation has that state, and keeps it.
	OpStarted Kind = "started"
	// WorkEnded ends the work WorkID without settling the operation, which is next due at DueAt. It sets IsWorkerStopped. Reason
	// is set if the request may have reached the tool.
	WorkEnded Kind = "work_ended"
	// WorkExtended extends the worker's report deadline to DueAt.
	WorkExtended Kind = "work_extended"
	// OpSettled sets the operation's State, Reason and Detail, and ends the work WorkID. It sets HasResult and RelatedOpID.
	OpSettled Kind = "settled"
	// OpMarkedInDoubt marks a failed operation as in doubt, so that it retains its once key and its budget charge.
	OpMarkedInDoubt Kind = "doubted"
	// AlarmRaised records that a late outcome contradicted a resolution, and AlarmCleared that a user acknowledged the alarm.
	AlarmRaised  Kind = "alarm"
	AlarmCleared Kind = "alarm_cleared"
	// OpCancelled records that the caller cancelled a started operation. Work is set if the worker may abort the call.
	OpCancelled Kind = "cancelled"
	// InputRequested and InputProvided record one round of a server's input requests and the caller's responses.
	InputRequested Kind = "input_asked"
	InputProvided  Kind = "input_given"
	// OutcomeFetched records that the outcome was returned to the sender.
	OutcomeFetched Kind = "fetched"
	// OutcomeDelivered records that a gateway wrote the outcome to the operation's caller.
	OutcomeDelivered Kind = "delivered"
	// SubjectTainted records that the operation's subject has read from an untrusted source.
	SubjectTainted Kind = "tainted"
	// HandleChanged stores Handle under the hash Claim.Handle.
	HandleChanged Kind = "handle"
	// LeaseReleased ends the lease that the operation acquired.
	LeaseReleased Kind = "lease_released"
	// OriginalRead records that the sender received the operation's unfiltered result. It requires Format2.
	OriginalRead Kind = "original_read"
)

// The kinds of event that apply to no single operation. Most take their data from the record's command.
const (
	// ActionRefused records the Reason and Detail of a refused action.
	ActionRefused           Kind = "refused"
	GrantIssued             Kind = "granted"  // sets Grant
	GrantRevoked            Kind = "revoked"  // sets GrantID
	StandingApprovalIssued  Kind = "standing" // sets StandingApproval
	StandingApprovalRevoked Kind = "standing_revoked"
	CallsPaused             Kind = "paused"
	CallsResumed            Kind = "resumed"
	TermOpened              Kind = "epoch"
	Configured              Kind = "configured"
	// ToolsListed stores the command's ToolListing for Upstream, and sets PinsAll.
	ToolsListed  Kind = "offered"
	ToolsPinned  Kind = "pinned"
	WorkerJoined Kind = "worker_joined"
	// WorkerLeft removes the worker WorkerID, and sets IsWorkerDead.
	WorkerLeft Kind = "worker_left"
	KeysErased Kind = "erased"
	// These kinds record the command's System.AdminAct, RefusalCounts, PlaceLegalHold and ReleaseLegalHold. They require Format2.
	AdminActRecorded  Kind = "admin_act"
	RefusalsCounted   Kind = "refusals_counted"
	LegalHoldPlaced   Kind = "legal_hold_placed"
	LegalHoldReleased Kind = "legal_hold_released"
	// TenantAssigned permanently assigns the record's tenant to Partition.
	TenantAssigned     Kind = "placed"
	PartitionsAdded    Kind = "partitions_added"
	SharedConfigCopied Kind = "mirrored"
	// LogRestored invalidates all earlier credentials and standing approvals, and pauses all effects.
	LogRestored Kind = "restored"
	// KeysRevoked revokes all earlier grants and standing approvals. It records the command's System.KeyRevocation.
	KeysRevoked Kind = "keys_revoked"
	// ClockCorrected sets the log's time back from System.PreviousClock to Record.Time, and shifts the open deadlines by the same
	// offset.
	ClockCorrected Kind = "clock_corrected"
	// FormatUpgraded sets CatalogSource.Format to the command's System.Format.
	FormatUpgraded Kind = "format_upgraded"
	// HostConnected records the command's System.Hosts. It requires Format2.
	HostConnected Kind = "host_connected"
)

// Event is one state change. It never contains a payload.
type Event struct {
	Kind     Kind   `msgpack:"k"`
	OpID     string `msgpack:"o,omitempty"`
	Upstream string `msgpack:"u,omitempty"`
	Revision string `msgpack:"v,omitempty"`
	IsEffect bool   `msgpack:"e,omitempty"`
	State    State  `msgpack:"s,omitempty"`
	Reason   Reason `msgpack:"r,omitempty"`
	Detail   string `msgpack:"d,omitempty"`
	Rule     string `msgpack:"l,omitempty"`
	// KindSpecificID and KindSpecificFlag store values whose meaning depends on Kind. Use the named accessors, such as RelatedOpID
	// and HasResult, except in code that handles every kind alike.
	KindSpecificID   string `msgpack:"x,omitempty"`
	KindSpecificFlag bool   `msgpack:"f,omitempty"`
	Queue            string `msgpack:"q,omitempty"`
	DueAt            Time   `msgpack:"t,omitempty"`
	WorkID           Ref    `msgpack:"i,omitempty"`

	Partition int `msgpack:"p,omitempty"`
	// Target is the operation's Op.Target, in a CallAccepted event.
	Target Hash `msgpack:"tg,omitempty,omitzero"`
	// RunScopes identifies, with CallAccepted, the tools of its run for which the effect answers and blocks later calls.
	RunScopes []Hash `msgpack:"ru,omitempty"`
	// PinSourceUpstream is the upstream whose pins a ToolsListed event copies to Upstream.
	PinSourceUpstream string `msgpack:"pf,omitempty"`
	// PinnedNames lists the new tools that a ToolsListed event pins.
	PinnedNames []string `msgpack:"pn,omitempty"`

	// ConfirmsDelivery reports, with ApprovalRequested or OpStarted, that only OutcomeDelivered marks the outcome as delivered.
	ConfirmsDelivery bool `msgpack:"cd,omitempty"`
	// RepeatsCommitted reports, with CallAccepted, that RelatedOpID is an identical effect that committed within the repeat
	// window.
	RepeatsCommitted bool `msgpack:"rc,omitempty"`

	Work             *Work             `msgpack:"w,omitempty"`
	Claim            *Claim            `msgpack:"c,omitempty"`
	Approval         *Approval         `msgpack:"a,omitempty"`
	Handle           *Handle           `msgpack:"h,omitempty"`
	Grant            *Grant            `msgpack:"g,omitempty"`
	StandingApproval *StandingApproval `msgpack:"n,omitempty"`
	Passkey          *Passkey          `msgpack:"pk,omitempty"`
	// Settings holds the settings that a Configured event applies.
	Settings *Settings `msgpack:"se,omitempty"`
	// QuotaBindings holds the bindings that a Configured event applies.
	QuotaBindings []QuotaBinding `msgpack:"qb,omitempty"`
}
