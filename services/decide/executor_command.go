package decide

import (
	"reflect"
	"slices"

	"writ/events"
)

// RestrictExecutorCommand returns the part of c that the holder of an executor credential may send, or nil if it may send none. The
// result is built from permitted fields, so a field that Command gains later is dropped by default. An error means that a read failed.
func (de *Decider) RestrictExecutorCommand(c *events.Command) (*events.Command, error) {
	switch {
	case c.Report != nil:
		if op := de.State.FindOp(c.Report.OpID); op == nil || op.Upstream != events.PlanUpstream {
			return &events.Command{Report: c.Report}, nil
		}
	case c.Query != nil:
		if c.Principal == nil && (c.Query.Topic == events.TopicCatalogSource || c.Query.Topic == events.TopicStatus) {
			return &events.Command{Query: &events.Query{Topic: c.Query.Topic}}, nil
		}
	case c.System != nil:
		s := c.System
		permitted := &events.System{Worker: s.Worker, DepartedWorkerID: s.DepartedWorkerID, ToolListings: s.ToolListings, AssignTenant: s.AssignTenant}
		// A dropped field is a refusal here, so that the sender does not mistake an empty command's response for success.
		if reflect.DeepEqual(s, permitted) && (s.Worker == nil || !slices.Contains(s.Worker.Upstreams, events.PlanUpstream)) {
			return &events.Command{System: permitted}, nil
		}
	case c.Call != nil:
		return de.restrictCloseCall(c)
	}
	return nil, nil
}

// restrictCloseCall permits only a call of the close tool of a handle whose close job is assigned. The call gets the principal that
// the log records for the handle's creator.
func (de *Decider) restrictCloseCall(c *events.Command) (*events.Command, error) {
	creator := de.State.FindOp(c.Call.GetOptions().ClosesOpID)
	if creator == nil || creator.Work == nil || creator.Work.Job != events.JobClose {
		return nil, nil
	}
	tool := de.Catalog().FindToolInNamespace(creator.Upstream, creator.Tool)
	if tool == nil || tool.CloseHandle == nil || tool.CloseHandle.Tool.Name != c.Call.Tool {
		return nil, nil
	}
	record, err := de.ReadRecord(creator.CallRef)
	if err != nil {
		return nil, err
	}
	call := c.Call
	return &events.Command{ID: c.ID, Principal: record.Command.ResolveCaller(), Call: &events.Call{
		Tool: call.Tool, CatalogVersion: call.CatalogVersion, Args: call.Args, Fingerprint: call.Fingerprint, ValidationError: call.ValidationError,
		Protocol: call.Protocol, Traceparent: call.Traceparent, CorrelationID: call.CorrelationID, Options: &events.CallOptions{ClosesOpID: creator.ID},
	}}, nil
}
