// Package auditapi defines the public API of the audit service: its record, request and response types, a client, and printers for
// the responses. It performs no I/O except through the functions and writers that the caller supplies.
package auditapi

import (
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"writ/events"
)

// RecordID identifies a log record. Its text form is PARTITION:ENTRY.INDEX.
type RecordID struct {
	Partition int
	Ref       events.Ref
}

func (id RecordID) String() string { return fmt.Sprintf("%d:%s", id.Partition, id.Ref) }

// MarshalText implements encoding.TextMarshaler.
func (id RecordID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *RecordID) UnmarshalText(b []byte) error {
	partitionText, rest, _ := strings.Cut(string(b), ":")
	seqText, indexText, _ := strings.Cut(rest, ".")
	partition, partitionErr := strconv.ParseUint(partitionText, 10, 16)
	seq, seqErr := strconv.ParseUint(seqText, 10, 48)
	index, indexErr := strconv.ParseUint(indexText, 10, 16)
	if err := cmp.Or(partitionErr, seqErr, indexErr); err != nil {
		return fmt.Errorf("invalid record ID %.80q (%w): expected PARTITION:ENTRY.INDEX, such as 0:12.3", b, errors.Unwrap(err))
	}
	if index >= events.MaxRecords {
		return fmt.Errorf("invalid record ID %.80q: the index is %d, expected less than %d", b, index, events.MaxRecords)
	}
	*id = RecordID{Partition: int(partition), Ref: events.NewRef(seq, int(index))}
	return nil
}

// Record is the audit view of one decision. A decision that changes several operations produces one Record per operation, all with
// the same RecordID. Each Record repeats the operation's attributes as of that decision, so it can be read without the others.
type Record struct {
	RecordID RecordID    `json:"record"`
	Time     events.Time `json:"time"`
	// Events lists the kinds of the decision's events, in order.
	Events []events.Kind `json:"events"`
	// Summary describes Events in one sentence. Its wording may change between releases, and it may contain user-supplied text.
	Summary string `json:"summary"`

	// ID is the operation ID. PreviousState and State are the operation's states before and after the decision.
	ID            string        `json:"id"`
	Tool          string        `json:"tool"`
	PreviousState events.State  `json:"previous,omitempty"`
	State         events.State  `json:"state"`
	Reason        events.Reason `json:"reason"`
	Detail        string        `json:"detail,omitempty"`
	// Decision is the latest decision on the call: allow, approve, deny, or replay if the response was an earlier operation's
	// outcome.
	Decision string `json:"decision,omitempty"`
	Rule     string `json:"rule,omitempty"`

	Tenant     string   `json:"tenant,omitempty"`
	Subject    string   `json:"subject,omitempty"`
	Workload   string   `json:"workload,omitempty"`
	Actor      string   `json:"actor,omitempty"`
	Delegators []string `json:"delegators,omitempty"`
	GrantID    string   `json:"grant,omitempty"`
	// Principal is the sender of the command, if the command is an action such as an approval.
	Principal string `json:"by,omitempty"`
	// Channel is the interface that Principal used: cli, console or api. ChannelHost lists the agent hosts inside which the
	// command ran.
	Channel     events.Channel `json:"channel,omitempty"`
	ChannelHost string         `json:"channel_host,omitempty"`
	// Host lists the agent hosts that sent the call.
	Host string `json:"host,omitempty"`
	// Issuer is the OpenID Connect issuer of Principal's token or, if Principal is empty, of the caller's token.
	Issuer string `json:"issuer,omitempty"`

	// RunHash and TurnHash are keyed hashes of the call's run and turn. Run is the run's name. It is empty after an erasure, and
	// in an export that does not disclose SealedRun, from which it is read.
	Run       string        `json:"run,omitempty"`
	SealedRun events.Sealed `json:"-"`
	RunHash   events.Hash   `json:"run_hash,omitzero"`
	TurnHash  events.Hash   `json:"turn_hash,omitzero"`

	Trace          string          `json:"trace,omitempty"`
	Correlation    string          `json:"correlation,omitempty"`
	IdempotencyKey string          `json:"idempotency_key,omitempty"`
	Protocol       events.Protocol `json:"door,omitempty"`
	IsEffect       bool            `json:"effect,omitzero"`
	Upstream       string          `json:"upstream,omitempty"`
	// ContractRevision is the revision of the pinned contract. ServerRevision is the name and version that the tool server
	// reported.
	ContractRevision string      `json:"contract_revision,omitempty"`
	ServerRevision   string      `json:"server_revision,omitempty"`
	Fingerprint      events.Hash `json:"fingerprint,omitzero"`
	// Object is a keyed hash of the object's type and ID.
	Object events.Hash `json:"object,omitzero"`
	// OnceKey is a keyed hash of the tool and the values of its once key.
	OnceKey events.Hash `json:"once,omitzero"`
	// RelatedOpID is the operation that this one repeats, compensates, replaces or conflicts with.
	RelatedOpID string `json:"related,omitempty"`
	PlanID      string `json:"plan,omitempty"`

	// ApprovalID is the approval that was requested or consumed. Approvers are the users who voted for it.
	ApprovalID string   `json:"approval,omitempty"`
	Approvers  []string `json:"approvers,omitempty"`
	// VoidApprovers are the users whose votes for the approval were not counted.
	VoidApprovers []string `json:"void_approvers,omitempty"`

	// ResultClass classifies the tool's response: ok, error, withheld, not_sent, rejected, unknown, needs_input or undone.
	ResultClass string `json:"result_class,omitempty"`
	// LatencyMillis is the time from the call's acceptance to this record.
	LatencyMillis float64 `json:"latency_ms,omitzero"`
	Usage         Usage   `json:"usage,omitzero"`

	IssuedGrant      *events.Grant            `json:"issued,omitempty"`
	RevokedID        string                   `json:"revoked,omitempty"`
	StandingApproval *events.StandingApproval `json:"standing,omitempty"`
	Erasure          *events.Erasure          `json:"erasure,omitempty"`
	AdminAct         *events.AdminAct         `json:"admin_act,omitempty"`
	LegalHold        *events.LegalHold        `json:"legal_hold,omitempty"`
	RefusalCounts    *events.RefusalCounts    `json:"refusals,omitempty"`

	// Payloads are this record's payloads. They are set only if disclosure was requested and authorized.
	Payloads []Payload `json:"payloads,omitempty"`
}

// Usage holds the resources that an operation has consumed.
type Usage struct {
	ToolMillis    float64         `json:"tool_ms,omitzero"`
	ArgumentBytes int             `json:"argument_bytes,omitzero"`
	ResultBytes   int             `json:"result_bytes,omitzero"`
	AttemptCount  int             `json:"attempts,omitzero"`
	Cost          []events.Amount `json:"cost,omitempty"`
	// Quotas lists the charges of a call that started, or those that a refused or waiting call would have made.
	Quotas []events.QuotaCharge `json:"quotas,omitempty"`
}

// Payload is a sealed part of a record, decrypted for disclosure.
type Payload struct {
	// Name is arguments, facts, result, note or objects.
	Name  string         `json:"name"`
	Value jsontext.Value `json:"value,omitzero"`
	// MissingReason is set if Value is not: "erased", or "sealed" if an export does not disclose the payload.
	MissingReason string `json:"missing,omitempty"`
}

// OperationHistory holds all records that concern one operation, from the delegation of authority to the outcome.
type OperationHistory struct {
	// Authority holds the records that issued the caller's grants, outermost first, and any records that revoked them.
	Authority []Record `json:"authority"`
	// Configuration is the record that activated the policy under which the call was last decided. Its Principal is the author.
	Configuration *Record `json:"configuration,omitempty"`
	// Rule is the definition, in that configuration, of the rule that decided the call.
	Rule jsontext.Value `json:"rule,omitzero"`
	// Approval holds the records of the standing approval or plan approval that the call consumed.
	Approval []Record `json:"approval,omitempty"`
	// ShownPayloads are the payloads last shown to approvers. They are set only if disclosure was requested.
	ShownPayloads []Payload `json:"shown,omitempty"`
	// Records are the operation's own records, oldest first.
	Records []Record `json:"records"`
	// OmittedCount is the number of records dropped from the middle of Records to bound its length.
	OmittedCount int `json:"omitted,omitzero"`
}
