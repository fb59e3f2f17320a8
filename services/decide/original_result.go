package decide

import (
	"writ/events"
	"writ/events/canon"
	"writ/services/decide/catalog"
	"writ/services/decide/expr"
)

// readOriginal records that the sender receives the unfiltered result of op.
func (d *decisionBuilder) readOriginal(op *events.Op) *events.Refusal {
	principal, ref := d.cmd.Principal, op.FindOriginalRef()
	switch {
	case !principal.IsUser || principal.Delegated || !principal.IsOperator() && principal.Subject != op.Subject:
		return newRefusal(events.NotPermitted, "reading an original result requires an operator token, or the user token of the operation's subject")
	case principal.ChannelHost != "":
		return newHostRefusal(principal.ChannelHost, "read an original result")
	case op.Upstream == events.PlanUpstream:
		return newRefusal(events.InvalidRequest, "operation "+op.ID+" is a plan, and a plan has no original result; name one of its steps")
	case !op.IsEffect:
		return newRefusal(events.InvalidRequest, "writ stores the original result only of an effect, and operation "+op.ID+" is a read")
	case ref == 0:
		return newRefusal(events.InvalidState, "the operation has no result: its state is "+string(op.State))
	}
	record := d.readRecord(ref)
	original := record.Command.Report.SelectOriginalResult()
	switch {
	case record.Rules < events.Rules2:
		return newRefusal(events.InvalidState, "the result of operation "+op.ID+" was recorded in log format 1, which stores no original results")
	case original.IsZero():
		return newRefusal(events.InvalidState, "the original result was not stored: the result of operation "+op.ID+" exceeded results.max_bytes, or could not be written")
	}
	result := d.openPayload(original)
	if d.PayloadErased {
		return newRefusal(events.Erased, "the result of operation "+op.ID+" has been erased")
	}
	if !principal.IsOperator() && !d.passesRelease(op, result) {
		return newRefusal(events.ResultWithheld, "the release condition of "+op.Tool+" withholds the result of operation "+op.ID+" from its subject")
	}
	d.emitEvent(events.Event{Kind: events.OriginalRead, OpID: op.ID})
	return nil
}

// passesRelease reports whether the release condition of the tool of op is true for the sender and result.
func (d *decisionBuilder) passesRelease(op *events.Op, result []byte) bool {
	c := d.loadRecordedCall(op)
	if c.tool == nil || c.tool.Release == nil {
		return c.tool != nil
	}
	senderCall := d.newHandoverEvaluation(op, d.cmd.Principal)
	senderCall.vars.Result = expr.NewResultDoc(result)
	return senderCall.satisfiesCondition(c.tool.Release) && op.State != events.Failed
}

// ListDisplayedFacts returns the canonical JSON of the parts of a lookup result that an approval is bound to.
func ListDisplayedFacts(tool *catalog.Tool, vars *expr.Vars) []string {
	parts := [][]byte{vars.Object.JSON(), vars.Facts.JSON()}
	if object := tool.Object; object != nil && object.Display != nil {
		if part, err := object.Display.EvalJSON(vars); err == nil {
			parts = [][]byte{part}
		}
	}
	var texts []string
	for _, part := range parts {
		if canonical, err := canon.Canonicalize(part); err == nil {
			part = canonical
		}
		texts = append(texts, string(part))
	}
	return texts
}

// listUnredactedParts returns the hash of the unredacted lookup result if the content filter changed a displayed part. An approval
// requested in format 1 stays bound to the redacted result only.
func (c *callEvaluation) listUnredactedParts() []string {
	details := c.getDetails()
	if details.FactsRef == 0 || c.tools.Format < events.Format2 {
		return nil
	}
	hash := c.readRecord(details.FactsRef).Command.Report.UnredactedHash
	if hash.IsZero() || details.Approval != nil && details.Approval.FactsRef != 0 && c.readRecord(details.Approval.FactsRef).Rules < events.Rules2 {
		return nil
	}
	return []string{hash.String()}
}
