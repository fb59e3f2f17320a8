package auditapi

import (
	"fmt"
	"strings"

	"writ/events"
	"writ/events/canon"
)

// PasskeyReport is the result of verifying the passkey signatures of a log.
type PasskeyReport struct {
	// SignatureCount is the number of valid signatures. KeptCount of them are from a key that the auditor has kept, or that such a
	// key of the same subject has confirmed.
	SignatureCount int `json:"signatures"`
	KeptCount      int `json:"by_kept_keys"`
	// ComparedCount is the number of signatures that were compared with their call's arguments and facts. UndisclosedCount is the
	// number whose payloads are erased or not disclosed.
	ComparedCount    int `json:"calls_compared"`
	UndisclosedCount int `json:"calls_undisclosed"`
	// UnsignedCount is the number of approvals, edits, standing approvals and resolutions without a signature.
	UnsignedCount int `json:"unsigned"`
	// Failures lists the signatures and keys that are invalid or untrusted. Notices lists what rests on the operator's word alone.
	Failures []PasskeyFinding `json:"failures,omitempty"`
	Notices  []PasskeyFinding `json:"notices,omitempty"`
	// OmittedCount is the number of failures and notices that exceed the limit of their list.
	OmittedCount int `json:"omitted,omitzero"`
	// Keys has the last state of each passkey, in the order of enrolment.
	Keys []events.Passkey `json:"-"`
}

// PasskeyFinding describes one record.
type PasskeyFinding struct {
	Record RecordID `json:"record"`
	Detail string   `json:"detail"`
}

// String returns the report as lines of text. It is empty if r is nil.
func (r *PasskeyReport) String() string {
	if r == nil {
		return ""
	}
	var b strings.Builder
	fmt.Fprintf(&b, "passkeys: %d valid signatures, %d of them by kept keys and %d compared with their calls; %d unsigned decisions\n",
		r.SignatureCount, r.KeptCount, r.ComparedCount, r.UnsignedCount)
	if r.KeptCount < r.SignatureCount {
		fmt.Fprintf(&b, "not established: who holds the keys of %d signatures. Keep the approvers' keys, and pass them with --approver-keys\n", r.SignatureCount-r.KeptCount)
	}
	if r.UndisclosedCount > 0 {
		fmt.Fprintf(&b, "not established: that the calls of %d signatures have the signed arguments. Unless they are erased, verify an export made with --disclose\n", r.UndisclosedCount)
	}
	for _, finding := range r.Notices {
		fmt.Fprintf(&b, "notice: record %s: %s\n", finding.Record, canon.EscapeInvisible(finding.Detail))
	}
	for _, finding := range r.Failures {
		fmt.Fprintf(&b, "FAILED: record %s: %s\n", finding.Record, canon.EscapeInvisible(finding.Detail))
	}
	if r.OmittedCount > 0 {
		fmt.Fprintf(&b, "%d more findings are omitted\n", r.OmittedCount)
	}
	return b.String()
}
