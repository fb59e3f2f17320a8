package console

import (
	"cmp"
	"fmt"
	"slices"

	"writ/events"
	"writ/events/api"
	"writ/events/auditapi"
	"writ/services/console/render"
	"writ/services/ingress"
)

type operationQuery struct {
	IsUntruncated bool `json:"whole,omitzero"`
}

type operationView struct {
	ID string
	// Card is nil for an auditor. History is nil if the audit service did not return it.
	Card    *approvalCard
	History *auditapi.OperationHistory
	// Timeline holds the records of History, oldest first.
	Timeline []auditapi.Record
	// ArgumentChanges is the diff against the arguments of the predecessor operation.
	ArgumentChanges []render.Change
	Graph           *planGraph
	IsUntruncated   bool
	// CanGetReceipt is true if the principal may have the operation's payloads disclosed.
	CanGetReceipt bool
	Version       string
	// MayChange is set while the operation, one of its steps or a compensation is unfinished, so that the page refreshes more often.
	MayChange bool
}

func (c *Console) buildOperationView(req *request, query *operationQuery) (*operationView, error) {
	view := &operationView{ID: req.PathValue("id"), IsUntruncated: query.IsUntruncated, CanGetReceipt: req.principal.IsOperator()}
	op, opErr := c.getOperation(req, &operationLookupQuery{})
	reader := req.principal
	if opErr == nil {
		// A principal who may read an operation may read its timeline, which contains no payload.
		reader = &events.Principal{Tenant: op.Caller.Tenant, Subject: req.principal.Subject, IsUser: true, Roles: []string{events.RoleAuditor}}
	}
	history, historyErr := c.Audit.Explain(req.Context(), reader, view.ID)
	if opErr != nil && historyErr != nil {
		return nil, opErr
	}
	if historyErr == nil {
		view.History, view.Timeline = history, slices.Concat(history.Authority, history.Approval, history.Records)
		if history.Configuration != nil {
			view.Timeline = append(view.Timeline, *history.Configuration)
		}
		slices.SortStableFunc(view.Timeline, func(a, b auditapi.Record) int { return cmp.Compare(a.RecordID.Ref, b.RecordID.Ref) })
		view.Timeline = slices.CompactFunc(view.Timeline, func(a, b auditapi.Record) bool { return a.RecordID == b.RecordID && a.Summary == b.Summary })
	}
	if opErr != nil {
		return view, nil
	}
	limits := render.DetailLimits
	if query.IsUntruncated {
		limits = render.NoLimits
	}
	view.Card, view.Graph = newCard(op, req.principal, limits), buildPlanGraph(op)
	view.Card.IsStandalone, view.Version = true, fmt.Sprint(op.Op.LastRef, len(view.Timeline), op.CallerGone)
	for _, progress := range listProgress(op) {
		view.Version, view.MayChange = view.Version+" "+string(progress.State), view.MayChange || progress.State.IsRunning() && progress.Operation != ""
	}
	view.MayChange = view.MayChange || op.Op.IsLive()
	if op.Earlier != "" {
		if predecessor, err := c.Ingress.InspectOperation(req.Context(), req.principal, op.Earlier); err == nil && predecessor.Tool == op.Tool && !predecessor.Erased {
			view.ArgumentChanges = render.DiffDocuments(predecessor.Args, op.Args, limits)
		}
	}
	return view, nil
}

// listProgress returns the progress of the steps and compensations of op.
func listProgress(op *ingress.InspectionView) []*api.Progress {
	progressList := []*api.Progress{op.CompensationProgress}
	for _, step := range op.Steps {
		progressList = append(progressList, &step.Progress, step.Compensation)
	}
	return slices.DeleteFunc(progressList, func(p *api.Progress) bool { return p == nil })
}
