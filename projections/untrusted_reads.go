package projections

import (
	"slices"

	"writ/events"
)

// maxUntrustedResults is the number of a subject's newest untrusted results that an approval request refers to.
const maxUntrustedResults = 16

// recordTaint records that op's subject has read op's untrusted result, or the input requests in the current record.
func (a recordApplier) recordTaint(op *events.Op) {
	key := formatSubjectKey(op.Tenant, op.Subject)
	*a.taintTimes.getForUpdate(key) = a.Time
	ref := op.ResultRef
	if ref == 0 {
		ref = op.GetDetails().InputRef
	}
	if ref == 0 {
		return
	}
	// Operations share the stored slice, so it is replaced and never modified.
	refs := a.untrustedResults.getForUpdate(key)
	updated := append(slices.DeleteFunc(slices.Clone(*refs), func(other events.Ref) bool { return other == ref }), ref)
	*refs = updated[max(0, len(updated)-maxUntrustedResults):]
}

// attachUntrustedResults stores in op, which requests approval, the untrusted results that its subject has read. Later reads cannot
// displace them.
func (a recordApplier) attachUntrustedResults(op *events.Op) {
	if details := ensureDetails(op); details.UntrustedResultRefs == nil {
		details.UntrustedResultRefs = derefOrZero(a.untrustedResults.get(formatSubjectKey(op.Tenant, op.Subject)))
	}
}
