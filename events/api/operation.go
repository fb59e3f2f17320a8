// Package api defines the JSON requests and responses of writ's bus API and HTTP API.
package api

import (
	"encoding/json/jsontext"

	"writ/events"
)

// Intent requests one tool call or one plan.
type Intent struct {
	Tool string         `json:"tool,omitempty"`
	Args jsontext.Value `json:"args,omitzero"`
	// Plan is set instead of Tool and Args.
	Plan *Plan `json:"plan,omitempty"`
	// Key is the idempotency key, which makes retries safe. It is required for an effect.
	Key string `json:"key,omitempty"`
	// Run is the caller's name for one conversation or task, scoped to the tenant and subject. Turn identifies one response of the
	// model within the run. Each requires the other.
	Run  string `json:"run,omitempty"`
	Turn string `json:"turn,omitempty"`
	// Seen lists the IDs of the run's operations that are in the model's context. Only those of the same tool are relevant.
	Seen []string `json:"seen,omitempty"`
	// DryRun requests the state that the call would reach. Nothing is recorded or executed, and Key stays unused.
	DryRun bool `json:"dry_run,omitzero"`
	// Justification is the caller's explanation of the call, of at most 4 KiB. Approvers see it as untrusted text. It is not part of
	// the call's identity, and reaches neither the rules nor the tool.
	Justification string `json:"justification,omitempty"`
	// Expect is the version that the tool's object must have.
	Expect *uint64 `json:"expect,omitempty"`
	// Lease requests a lease on the tool's object for a duration such as 30s.
	Lease string `json:"lease,omitempty"`
	// Fence is the fencing number of the lease that the caller holds.
	Fence uint64 `json:"fence,omitzero"`
	// Approval is the ID of the approval that the caller expects to cover the call.
	Approval    string `json:"approval,omitempty"`
	Correlation string `json:"correlation,omitempty"`
	Traceparent string `json:"traceparent,omitempty"`
	Tracestate  string `json:"tracestate,omitempty"`
	Baggage     string `json:"baggage,omitempty"`
}

// Operation is the caller's view of an operation.
type Operation struct {
	ID     string        `json:"id"`
	Tool   string        `json:"tool"`
	State  events.State  `json:"state"`
	Reason events.Reason `json:"reason"`
	// Detail describes the current state, and Next suggests the next action, for users and models. Their wording is not stable.
	Detail string `json:"detail,omitempty"`
	Next   string `json:"next,omitempty"`
	// Message is what the approver wrote to the caller. The messages of several approvers are separated by line breaks. Next quotes it.
	Message string `json:"message,omitempty"`
	// Edited reports that an approver changed the arguments. It is set on the replaced operation and on its replacement.
	// EditedArgs holds the new arguments, unless they exceed 64 KiB. Next quotes them.
	Edited     bool           `json:"edited,omitzero"`
	EditedArgs jsontext.Value `json:"edited_args,omitzero"`
	// Replayed reports that an earlier call created the operation, so this call executed nothing.
	Replayed bool `json:"replayed,omitzero"`
	// Run is the run in which the operation was created.
	Run string `json:"run,omitempty"`
	// Unseen lists the run's effects that blocked the call, oldest first. It is set with the reason unseen_effect.
	Unseen []*Operation `json:"unseen,omitempty"`
	// DryRun reports that this is the response to a dry run. ID is then empty, unless an existing operation would answer the call.
	DryRun bool `json:"dry_run,omitzero"`
	// Version and Fence are the version and the fencing number of the tool's object, if the tool has one.
	Version *uint64 `json:"version,omitempty"`
	Fence   uint64  `json:"fence,omitzero"`
	// Result is the tool's MCP result, and Error the server's JSON-RPC error.
	Result jsontext.Value `json:"result,omitzero"`
	Error  jsontext.Value `json:"error,omitzero"`
	// Object is the current state of the object on which the call had a conflict.
	Object jsontext.Value `json:"object,omitzero"`
	// Differs lists, as JSON pointers, the fields in which the call differs from the earlier call with the same key.
	Differs []string `json:"differs,omitempty"`
	// Since lists the subject's later effects at the same upstream. It is set with the reason already_done.
	Since []events.EffectRef `json:"since,omitempty"`
	// Expires is the expiry time of the approval request.
	Expires events.Time `json:"expires,omitzero"`
	// RetryAt is the time at which the call fits its quotas again. It is set with the reason quota_exceeded, unless the amount can
	// never fit.
	RetryAt events.Time `json:"retry_at,omitzero"`
	// LoginURL is the console page on which the subject connects an account. It is set with the reason login_required.
	LoginURL string `json:"login_url,omitempty"`
	// Earlier is the ID of the operation that this one repeats, compensates, replaces or conflicts with.
	Earlier string `json:"earlier,omitempty"`
	// Successor is the ID of the operation that replaces or repeats this one. Compensation is the ID of the newest attempt to
	// compensate it.
	Successor    string `json:"successor,omitempty"`
	Compensation string `json:"compensation,omitempty"`
	// Steps holds the current status of each step of a plan.
	Steps []StepStatus `json:"steps,omitempty"`
	// Alarm reports that a late outcome contradicted a resolution.
	Alarm bool `json:"alarm,omitzero"`
}

// Inspection is a user's view of an operation, including its arguments and the inputs of its decision.
type Inspection struct {
	Operation `json:",inline"`
	Caller    *events.Principal `json:"caller,omitzero"`
	Upstream  string            `json:"upstream,omitempty"`
	Revision  string            `json:"revision,omitempty"`
	Effect    bool              `json:"effect,omitzero"`
	Key       string            `json:"key,omitempty"`
	// Args holds the exact argument bytes that the tool receives. Facts holds the results of the named lookups; the object's
	// lookup result is in Operation.Object.
	Args  jsontext.Value `json:"args,omitzero"`
	Facts jsontext.Value `json:"facts,omitzero"`
	// Justification is the caller's explanation of the call. It is untrusted text.
	Justification string `json:"justification,omitempty"`
	// ArgumentSources lists the values in Args that also occur in untrusted results. Only a user gets it.
	ArgumentSources []ArgumentSource `json:"argument_sources,omitempty"`
	// PreviousContent is set only while the operation awaits approval, and only for a user who may read the call that it is from.
	PreviousContent *PreviousContent `json:"previous_content,omitempty"`
	// Notes lists the newest notes on the operation, oldest first. The operator gets all of them, and another user only their own.
	Notes []Note `json:"notes,omitempty"`
	// Evidence is the response to the last reconciliation attempt.
	Evidence jsontext.Value   `json:"evidence,omitzero"`
	Rule     string           `json:"rule,omitempty"`
	Approval *events.Approval `json:"approval,omitempty"`
	Cost     []events.Amount  `json:"cost,omitempty"`
	// Quotas lists the call's charge for each quota that covers it.
	Quotas  []events.QuotaCharge `json:"quotas,omitempty"`
	Plan    string               `json:"plan,omitempty"`
	Created events.Time          `json:"created,omitzero"`
	Updated events.Time          `json:"updated,omitzero"`
	// Identical is an earlier duplicate of the operation. It is set only while the operation awaits approval.
	Identical *DuplicateOperation `json:"identical,omitempty"`
	// Denied is the last duplicate that was denied. It is set only while the operation awaits approval.
	Denied *DuplicateOperation `json:"denied,omitempty"`
	// CallerGone reports that the agent host no longer waits for the response. It is set only while the operation awaits approval.
	CallerGone bool `json:"caller_gone,omitzero"`
	// CompensationProgress is the status of the operation Operation.Compensation.
	CompensationProgress *Progress `json:"compensation_progress,omitempty"`
	// RestoresRedacted reports that the tool receives the file's current values instead of the redaction markers in Args.
	RestoresRedacted bool `json:"restores_redacted,omitzero"`
	// Erased reports that the operation's payloads were erased.
	Erased bool `json:"erased,omitzero"`
}
