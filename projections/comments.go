package projections

import (
	"slices"

	"writ/events"
)

// maxNoteRefs is the number of an operation's newest notes that it refers to. The audit has all of them.
const maxNoteRefs = 16

// recordMessage updates the approvers' messages of op for e. A message lasts as long as its vote, and a denial or an edit
// supersedes all earlier ones.
func (a recordApplier) recordMessage(op *events.Op, e *events.Event) {
	switch {
	case e.Kind == events.OpApproved || e.Kind == events.ApprovalWithdrawn:
		op.Details.Messages = removeFunc(op.Details.Messages, func(m events.MessageRef) bool { return m.Subject == a.Command.Principal.Subject })
	case e.Kind == events.VoteVoided || e.Kind == events.ApprovalRequested:
		removeMessagesWithoutVote(op)
		return
	case e.Kind != events.OpSettled || e.Reason != events.ApprovalDenied && e.Reason != events.ApprovalEdited:
		return
	case op.Details != nil:
		op.Details.Messages = nil
	}
	a.appendMessage(op)
}

// removeMessagesWithoutVote removes the messages of op whose votes are void or were discarded. It keeps the message of the edit that
// created op, because the edited arguments remain too.
func removeMessagesWithoutVote(op *events.Op) {
	op.Details.Messages = removeFunc(op.Details.Messages, func(m events.MessageRef) bool {
		return m.Record != op.CallRef && !slices.ContainsFunc(op.Details.Approval.Votes, func(v events.Vote) bool { return v.Subject == m.Subject && v.VoidReason == "" })
	})
}

// appendMessage adds the message in the record's command, if it has one, to the messages of op.
func (a recordApplier) appendMessage(op *events.Op) {
	if !a.Command.FindMessage().IsZero() {
		details := ensureDetails(op)
		details.Messages = append(details.Messages, events.MessageRef{Subject: a.Command.Principal.Subject, Record: a.ref})
	}
}

// recordNote adds the record to the notes of op if its command has a note on op.
func (a recordApplier) recordNote(op *events.Op) {
	action := a.Command.Action
	if action == nil || action.Text.IsZero() || action.Verb == events.Reply || action.Target != op.ID || slices.Contains(op.GetDetails().NoteRefs, a.ref) {
		return
	}
	details := ensureDetails(op)
	details.NoteRefs = append(details.NoteRefs, a.ref)
	details.NoteRefs = details.NoteRefs[max(0, len(details.NoteRefs)-maxNoteRefs):]
}
