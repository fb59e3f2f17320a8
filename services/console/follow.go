package console

import (
	"context"
	"encoding/json/v2"
	"net/http"

	"writ/events/api"
	"writ/services/ingress"
)

// followOperation streams one line for each change of an operation. If the last line shows an operation that has not ended, the
// client repeats the request.
func (c *Console) followOperation(req *request, _ *emptyBody) error {
	ctx, cancel := context.WithTimeout(req.Context(), api.LongPollTimeout)
	defer cancel()
	hasWritten := false
	err := c.Ingress.FollowOperation(ctx, req.principal, req.PathValue("id"), "", func(op *ingress.OperationView) {
		hasWritten = true
		c.loadResult(req, op)
		defer req.responseMemory.Release() // The next change replaces req.responseMemory.
		line, err := json.Marshal(op, responseJSONOptions)
		if err == nil {
			err = writeLine(req.w, line)
		}
		if err != nil || http.NewResponseController(req.w).Flush() != nil {
			cancel()
		}
	})
	if hasWritten {
		return nil
	}
	return err
}
