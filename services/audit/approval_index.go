package audit

import (
	"context"
	"strings"

	"writ/events"
)

// approvalTerm is the term, in fieldEvent, of every record for which auditapi.Record.ConcernsApproval may be true.
var approvalTerm = hashTerm("any approval")

// indexApprovalEvent indexes e if it gives, ends or uses an approval. The last two are also indexed under the approvers.
func (p *partitionIndex) indexApprovalEvent(ctx context.Context, r *events.Record, e *events.Event) error {
	s := p.openSegment
	switch {
	case e.Kind == events.OpApproved, e.Kind == events.ApprovalWithdrawn, e.Kind == events.StandingApprovalIssued, e.Kind == events.StandingApprovalRevoked:
	case e.Kind == events.CallAccepted && getSender(r) != "": // An edited call has its editor's vote.
	case e.Kind == events.VoteVoided:
		s.addPosting(fieldSender, hashTerm(e.VoterSubject()), s.RecordCount)
	case e.Kind == events.OpStarted && e.ApprovalID() != "" && e.ApprovalID() != e.OpID:
		approvers, err := p.findApprovers(ctx, e.ApprovalID())
		if err != nil {
			return err
		}
		for _, approver := range approvers {
			s.addPosting(fieldSender, hashTerm(approver), s.RecordCount)
		}
	default:
		return nil
	}
	s.addPosting(fieldEvent, approvalTerm, s.RecordCount)
	return nil
}

// findApprovers returns the approvers of a standing approval or a plan's approval. It reads the log once per segment.
func (p *partitionIndex) findApprovers(ctx context.Context, approvalID string) ([]string, error) {
	if approvers, isCached := p.approversByApprovalID[approvalID]; isCached {
		return approvers, nil
	}
	approvalID = strings.Clone(approvalID)
	approval, err := p.getLookupView(ctx).findApproval(approvalID, p.openSegment.getEndPosition())
	if err == nil {
		p.approversByApprovalID[approvalID] = approval.approvers
	}
	return approval.approvers, err
}
