package console

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"writ/events"
	"writ/services/console/render"
)

// maxProgressIDs limits the operations of one request for progress.
const maxProgressIDs = 100

type progressQuery struct {
	// IDs are operation IDs, separated by commas.
	IDs string `json:"ids,omitempty"`
}

type progressView struct{ Operations []operationProgress }

// operationProgress is the footer of a card that the user has answered.
type operationProgress struct {
	ID, Text              string
	State                 events.State
	Tone                  render.Tone
	HasEnded, CanWithdraw bool
}

// buildProgressView returns the current state of each operation in query. It opens no payload, so the inbox can poll it.
func (c *Console) buildProgressView(req *request, query *progressQuery) (*progressView, error) {
	ids := strings.FieldsFunc(query.IDs, func(r rune) bool { return r == ',' })
	if len(ids) > maxProgressIDs {
		return nil, newRefusal(events.InvalidRequest, fmt.Sprintf("ids has %d items, and may have at most %d", len(ids), maxProgressIDs))
	}
	view := new(progressView)
	for _, id := range ids {
		response, err := c.Ingress.Policy.Query(req.Context(), req.principal, events.Query{Topic: events.TopicOp, OpID: id})
		if refusal, ok := errors.AsType[*events.Refusal](err); ok && refusal.Code == events.NotFound {
			view.Operations = append(view.Operations, operationProgress{ID: id, Text: "no longer visible to you", HasEnded: true})
			continue
		} else if err != nil {
			return nil, err
		}
		op := response.Op
		view.Operations = append(view.Operations, operationProgress{
			ID: id, Text: render.DescribeProgress(op), State: op.State, Tone: render.SelectOutcomeTone(op.State, op.Reason),
			HasEnded: !op.State.IsRunning() && !op.NeedsReview(), CanWithdraw: op.State.IsUnstarted() && hasVoted(op.GetDetails().Approval, req.principal),
		})
	}
	return view, nil
}

// hasVoted reports whether approval, which may be nil, has a valid vote of principal.
func hasVoted(approval *events.Approval, principal *events.Principal) bool {
	return approval != nil && slices.Contains(render.ListVoters(approval), principal.Subject)
}
