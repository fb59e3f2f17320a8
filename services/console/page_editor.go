package console

import (
	"fmt"

	"writ/events"
	"writ/services/console/render"
)

// maxEditableBytes limits the arguments that the console offers to edit.
const maxEditableBytes = 1 << 20

// buildEditorView returns the fields of the form that edits the arguments of the operation in the path.
func (c *Console) buildEditorView(req *request, _ *emptyBody) (*render.Editor, error) {
	op, err := c.Ingress.InspectOperation(req.Context(), req.principal, req.PathValue("id"))
	switch {
	case err != nil:
		return nil, err
	case op.Erased:
		return nil, newRefusal(events.Erased, "the arguments of operation "+op.ID+" have been erased")
	case len(op.Args) > maxEditableBytes:
		return nil, newRefusal(events.InvalidState, fmt.Sprintf("the arguments have %d bytes, and the console edits at most %d: use writ approve --args", len(op.Args), maxEditableBytes))
	}
	return render.BuildEditor(op.Args)
}
