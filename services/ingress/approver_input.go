package ingress

import (
	"context"
	"fmt"
	"strings"

	"writ/events"
	"writ/events/api"
)

// maxEditedArgsBytes limits the edited arguments that a view includes.
const maxEditedArgsBytes = 64 << 10

// hasApproverInput reports whether an approver wrote a message on op or edited its arguments.
func hasApproverInput(op *events.Op) bool { return isEdited(op) || len(op.GetDetails().Messages) > 0 }

// isEdited reports whether op was replaced by an approver's edit, or is such a replacement.
func isEdited(op *events.Op) bool {
	return op.Reason == events.ApprovalEdited || op.GetDetails().IsEdit
}

// ReadMessage returns the messages of op's approvers, separated by line breaks, without checking who may read them. It omits a
// message that is erased or unreadable, so that the operation's state is always reported.
func (s *Service) ReadMessage(ctx context.Context, op *events.Op) string {
	var messages []string
	for _, ref := range op.GetDetails().Messages {
		record, err := s.Policy.ReadRecord(ctx, op.Tenant, ref.Record)
		if err != nil {
			continue
		}
		if message, err := s.Vault.Open(record.Command.FindMessage()); err == nil {
			messages = append(messages, string(message))
		}
	}
	return strings.Join(messages, "\n")
}

// readEditedArgs returns the arguments that an approver substituted in op, or nil if they are too large, erased or unreadable.
func (s *Service) readEditedArgs(ctx context.Context, op *events.Op) []byte {
	editRef := op.CallRef
	if op.Reason == events.ApprovalEdited {
		editRef = op.GetDetails().ReplacementRef
	}
	record, err := s.Policy.ReadRecord(ctx, op.Tenant, editRef)
	if err != nil || record.Command.Call.Args.Size > maxEditedArgsBytes {
		return nil
	}
	args, _ := s.Vault.Open(record.Command.Call.Args) // Operation.Edited still reports the edit.
	return args
}

// addApproverInput adds the approvers' message and the edited arguments to view, for a reader who may view the arguments.
func (s *Service) addApproverInput(ctx context.Context, view *OperationView) {
	if view.Message = s.ReadMessage(ctx, view.Op); view.Edited {
		view.EditedArgs = s.readEditedArgs(ctx, view.Op)
	}
	setAdvice(view)
}

// addApproverInputForCaller calls addApproverInput if principal, which has fetched view, may also read the operation's arguments.
// A message may quote them.
func (s *Service) addApproverInputForCaller(ctx context.Context, principal *events.Principal, view *OperationView) {
	if view.WithheldBy != "" || !hasApproverInput(view.Op) && view.Steps == nil {
		return
	}
	if !hasApproverInput(view.Op) || s.canReadApproverInput(ctx, principal, view.Op) {
		s.addApproverInput(ctx, view)
	}
}

// canReadApproverInput reports whether principal may read the arguments of op, or those that an approver's edit replaced them with.
func (s *Service) canReadApproverInput(ctx context.Context, principal *events.Principal, op *events.Op) bool {
	if op.GrantID == principal.GrantID {
		return true
	}
	argsOpID := op.ID
	if op.Reason == events.ApprovalEdited {
		argsOpID = op.GetDetails().SuccessorID
	}
	_, _, err := s.PeekOperation(ctx, principal, argsOpID)
	return err == nil
}

// FormatApproverNotice returns the sentences that tell a model how approvers changed op and what they wrote, or "".
func FormatApproverNotice(op *api.Operation) string {
	var sentences []string
	if op.EditedArgs != nil {
		sentences = append(sentences, fmt.Sprintf("An approver changed the arguments to %s.", op.EditedArgs))
	} else if op.Edited {
		sentences = append(sentences, "An approver changed the arguments.")
	}
	if op.Message != "" {
		sentences = append(sentences, `The approver wrote: "`+op.Message+`".`)
	}
	for i := range op.Steps {
		if step := &op.Steps[i]; step.Message != "" {
			sentences = append(sentences, "The approver of step "+step.Name+` wrote: "`+step.Message+`".`)
		}
	}
	return strings.Join(sentences, " ")
}
