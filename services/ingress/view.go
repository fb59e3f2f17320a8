package ingress

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"strings"

	"writ/events"
	"writ/events/api"
	"writ/events/canon"
	"writ/services/decide"
	"writ/services/decide/expr"
)

// VerbatimJSON holds the options that encode a view without altering or rejecting the upstream's result in it.
var VerbatimJSON = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true), jsontext.PreserveRawStrings(true))

// OperationView is an api.Operation with the additional state that the protocol servers need. It has the same JSON form.
type OperationView struct {
	api.Operation `json:",inline"`
	// Op is the projected state from which the view was built.
	Op *events.Op `json:"-"`
	// Input holds the server's pending input requests.
	Input jsontext.Value `json:"-"`
	// WithheldBy is the reason for which the caller receives only the state, if any.
	WithheldBy events.Reason `json:"-"`
	// FromOtherAgent and ConfirmDelivery are copied from events.Response.
	FromOtherAgent  bool `json:"-"`
	ConfirmDelivery bool `json:"-"`
	// Joined reports that a call without a key did not run, because it was attached to another caller's identical call.
	Joined bool `json:"-"`
	// Deferred, if not nil, is the result or error that Service.LoadResult has not opened yet.
	Deferred *DeferredResult `json:"-"`
	// MissingScope is the required scope that the caller's token lacks.
	MissingScope string `json:"-"`
}

// BuildSummary returns the view of op without any payload.
func BuildSummary(op *events.Op) *OperationView {
	details := op.GetDetails()
	view := &OperationView{Op: op, Operation: api.Operation{
		ID: op.ID, Tool: op.Tool, State: op.State, Reason: op.Reason, Detail: op.Detail, Edited: isEdited(op),
		Earlier: details.PredecessorID, Successor: details.SuccessorID, Compensation: details.CompensationID, Alarm: details.HasAlarm,
	}}
	if !details.Object.IsZero() {
		view.Version = &details.ObjectVersion
	}
	if details.LeaseExpires != 0 && op.AttemptCount > 0 {
		view.Fence = details.Fence
	}
	if op.State.IsUnstarted() && details.Approval != nil {
		view.Expires = details.Approval.Expires
	}
	view.RetryAt = decide.FindQuotaRetryTime(op)
	setAdvice(view)
	return view
}

// needsBlockingRead reports whether building the view of response may read the log or the payload store.
func needsBlockingRead(response *events.Response) bool {
	op := response.Op
	return op.State == events.NotStarted || op.Upstream == events.PlanUpstream || op.GetDetails().InputRef != 0 || hasApproverInput(op) ||
		op.ResultRef != 0 && (response.Result.IsZero() || response.Result.BlobHash != "" || response.Replayed)
}

// buildView returns the caller's view of response.Op, with its result or its input requests unless the leader withheld them.
func (s *Service) buildView(principal *events.Principal, response *events.Response) (*OperationView, error) {
	op, view := response.Op, BuildSummary(response.Op)
	view.Replayed, view.FromOtherAgent, view.ConfirmDelivery = response.Replayed, response.FromOtherAgent, response.ConfirmDelivery
	var payload []byte
	var err error
	switch {
	case response.Withheld:
		// A leader of format 1 does not set WithheldBy.
		cause := cmp.Or(response.WithheldBy, &events.Refusal{Code: events.GrantInvalid, Detail: "the caller's authority has ended"})
		if view.WithheldBy = cause.Code; op.ResultRef != 0 {
			view.Reason, view.Detail = events.ResultWithheld, "the caller gets the state and not the result: "+cause.Error()
		}
	case op.GetDetails().InputRef != 0:
		view.Input, err = s.readReportPayload(s.ctx, op, op.Details.InputRef)
	default:
		payload, err = s.openOrDeferResult(view, response.Result)
	}
	if errors.Is(err, events.ErrErased) {
		view.Reason, view.Detail, err = events.Erased, erasedResultDetail, nil
	}
	view.Result, view.Error = splitPayload(op, payload)
	if err == nil && !response.Withheld {
		view.Steps, err = s.fetchStepStatuses(s.ctx, principal, op, nil)
	}
	if response.ShowObject && err == nil {
		facts, _ := s.readReportPayload(s.ctx, op, op.Details.FactsRef) // The refusal is valid without the object.
		object, _ := decide.SplitLookupResult(expr.NewDoc(facts))
		view.Object = encodeDoc(object)
	}
	if response.Repeated {
		detail := "an identical call ended at " + op.Updated.String() + ", so this one was not run"
		if view.Reason != op.Reason {
			detail += "; " + view.Detail
		}
		view.Reason, view.Detail, view.Since = events.AlreadyDone, detail, response.LaterEffects
	}
	if view.Reason != op.Reason {
		setAdvice(view)
	}
	s.addLoginURL(view)
	return view, err
}

// buildCallView is buildView for the response to call. It adds the details about the arguments, which the log does not record.
func (s *Service) buildCallView(call *preparedCall, response *events.Response) (view *OperationView, err error) {
	if call.Call.DryRun {
		view = buildDryRunView(response)
		s.addLoginURL(view)
	} else if view, err = s.buildView(call.Principal, response); err != nil {
		return view, err
	} else if call.Call.GetOptions().EditsOpID != "" {
		s.addApproverInput(s.ctx, view) // The sender is the approver.
	} else {
		s.addApproverInputForCaller(s.ctx, call.Principal, view)
	}
	runName := call.runName
	if call.isAnsweredInRun(response) {
		view.Replayed, runName = true, "" // A key may be bound to an operation of another run.
	}
	if err = s.addRunDetails(s.ctx, call.ResolveCaller(), view, runName); err != nil || view.State != events.NotStarted {
		return view, err
	}
	switch {
	case view.Reason == call.Call.ValidationError:
		view.Detail = call.validationDetail
	case view.Reason == events.InsufficientScope && call.tool != nil:
		view.MissingScope = decide.FindMissingScope(call.tool, call.ResolveCaller())
	case view.Reason == events.IdempotencyConflict && !view.DryRun: // Only a recorded call is compared with earlier arguments.
		s.addDifferences(call, view)
	}
	return view, nil
}

// addDifferences adds to view how call differs from the earlier call with the same key, if the caller may read that call.
func (s *Service) addDifferences(call *preparedCall, view *OperationView) {
	_, earlier, err := s.PeekOperation(s.ctx, call.ResolveCaller(), view.Earlier)
	if err != nil {
		return
	}
	if earlier.Call.Tool != call.Call.Tool {
		view.Detail += ": the earlier request called " + earlier.Call.Tool
		return
	}
	if args, err := s.Vault.Open(earlier.Call.Args); err == nil {
		if view.Differs = canon.ListDifferences(args, call.args); len(view.Differs) > 0 {
			view.Detail += ": the arguments differ in " + strings.Join(view.Differs, ", ")
		} else if earlier.Call.CatalogVersion != call.Call.CatalogVersion {
			view.Detail += ": the tool's upstream has been renamed since the earlier request"
		}
	}
}

// encodeDoc returns doc as JSON, or nil if doc is nil.
func encodeDoc(doc *expr.Doc) []byte {
	if doc == nil {
		return nil
	}
	return doc.JSON()
}
