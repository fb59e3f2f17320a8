package events

// OriginalPayloadName is the name of Report.OriginalResult in Record.ListPayloads. The audit service never discloses that payload.
const OriginalPayloadName = "original"

// FindOriginalRef returns the record whose Report has op's unfiltered result, or zero.
func (op *Op) FindOriginalRef() Ref { return max(op.GetDetails().OriginalResultRef, op.ResultRef) }

// SelectOriginalResult returns the effect's result before content filtering. It is zero if that result was not stored.
func (r *Report) SelectOriginalResult() Sealed {
	switch {
	case r.Filtered:
		return r.OriginalResult
	case !r.RecoveredResult.IsZero():
		return r.RecoveredResult
	}
	return r.Result
}
