package decide

import (
	"fmt"

	"writ/events"
)

// checkFormat2 refuses feature until the log has switched to format 2.
func (d *decisionBuilder) checkFormat2(feature string) *events.Refusal {
	if d.tools.Format < events.Format2 {
		return newRefusal(events.InvalidState, fmt.Sprintf("%s requires log format 2, and the log has format 1; upgrade every node first", feature))
	}
	return nil
}

// recordAdminAct records act, unless it is invalid or already recorded.
func (d *decisionBuilder) recordAdminAct(act *events.AdminAct) {
	if err := act.Validate(); err != nil {
		d.Response.Refusal = newRefusal(events.InvalidRequest, err.Error())
		return
	}
	d.recordOnce(events.AdminActRecorded, act.ID, act.Tenant)
}

// recordOnce emits an event of kind in tenant, unless the log has a command with the deduplication ID id.
func (d *decisionBuilder) recordOnce(kind events.Kind, id, tenant string) {
	if d.Response.Refusal = d.checkFormat2("the event " + string(kind)); d.Response.Refusal == nil && d.State.FindAction(id) == 0 {
		d.Tenant = tenant
		d.emitEvent(events.Event{Kind: kind})
	}
}
