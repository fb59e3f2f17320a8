package ingress

import (
	"cmp"
	"context"
	"unicode/utf8"

	"writ/events"
	"writ/events/api"
	"writ/services/decide"
	"writ/services/policyclient"
)

// MaxCommentBytes limits a comment: a caller's justification, an approver's message or a user's note.
const MaxCommentBytes = 4 << 10

// checkComment refuses a comment that is too long or is not UTF-8. field is its name in the refusal.
func checkComment(field, text string) error {
	if len(text) > MaxCommentBytes {
		return newInvalidRequest("%s is %d bytes long, and the limit is %d", field, len(text), MaxCommentBytes)
	}
	if !utf8.ValidString(text) {
		return newInvalidRequest("%s is not valid UTF-8", field)
	}
	return nil
}

// checkFormat2Comment is checkComment for a comment that only log format 2 can store.
func checkFormat2Comment(tools *policyclient.Catalog, field, text string) error {
	if text == "" {
		return nil
	}
	return cmp.Or(checkComment(field, text), requireFormat2(tools, field))
}

// setComments seals the justification and the edit message of r into prepared.
func (s *Service) setComments(tools *policyclient.Catalog, prepared *preparedCall, r *Request) (err error) {
	if r.Justification == "" && r.EditMessage == "" {
		return nil
	}
	if err := cmp.Or(checkFormat2Comment(tools, "justification", r.Justification), checkFormat2Comment(tools, "message", r.EditMessage)); err != nil {
		return err
	}
	caller, options := prepared.ResolveCaller(), new(*prepared.Call.GetOptions())
	prepared.Call.Options = options
	if options.Justification, err = s.SealText(caller, prepared.ID, []byte(r.Justification)); err != nil {
		return err
	}
	options.EditMessage, err = s.SealText(caller, prepared.ID, []byte(r.EditMessage))
	return err
}

// AttachComments seals author's note and message, each of which may be empty, into action. They are sealed under the subject of
// the operation action.Target, not under their author, so that they are erased with that subject's payloads.
func (s *Service) AttachComments(ctx context.Context, author *events.Principal, action *events.Action, note, message string) error {
	if note == "" && message == "" {
		return nil
	}
	if err := checkComment("note", note); err != nil {
		return err
	}
	tools, err := s.Policy.LoadCatalog(ctx)
	if err != nil {
		return err
	}
	if err := checkFormat2Comment(tools, "message", message); err != nil {
		return err
	}
	target, err := s.Policy.Query(ctx, author, events.Query{Topic: events.TopicOp, OpID: action.Target})
	if err != nil {
		return err
	}
	owner := &events.Principal{Tenant: target.Op.Tenant, Subject: target.Op.Subject}
	if action.Text, err = s.SealText(owner, target.Op.ID, []byte(note)); err != nil {
		return err
	}
	action.Message, err = s.SealText(owner, target.Op.ID, []byte(message))
	return err
}

// readNotes returns the notes on op that principal may read. It omits a note that is erased or unreadable.
func (s *Service) readNotes(ctx context.Context, principal *events.Principal, op *events.Op) (notes []api.Note) {
	for _, ref := range op.GetDetails().NoteRefs {
		record, err := s.Policy.ReadRecord(ctx, op.Tenant, ref)
		if err != nil || !decide.CanReadNote(principal, record.Command.Principal) {
			continue
		}
		if text, err := s.Vault.Open(record.Command.Action.Text); err == nil {
			notes = append(notes, api.Note{Author: record.Command.Principal.Subject, CreatedAt: record.Time, Text: string(text)})
		}
	}
	return notes
}
