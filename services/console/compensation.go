package console

import (
	"writ/events"
	"writ/events/api"
	"writ/services/ingress"
)

// findCompensation returns the progress of op's newest compensation, or nil if it has none. Only the operation ID is set if the
// principal cannot read that operation.
func (c *Console) findCompensation(req *request, op *events.Op) *api.Progress {
	id := op.GetDetails().CompensationID
	if id == "" {
		return nil
	}
	response, err := c.Ingress.Policy.Query(req.Context(), req.principal, events.Query{Topic: events.TopicOp, OpID: id})
	if err != nil {
		return &api.Progress{Operation: id}
	}
	return new(ingress.BuildProgress(response.Op))
}
