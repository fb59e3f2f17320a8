package ingress

import (
	"cmp"

	"writ/events"
	"writ/services/policyclient"
)

// transientVault is a Vault whose Seal stores nothing.
type transientVault struct{ Vault }

func (v transientVault) Seal(tenant, subject, operationID string, plaintext []byte) (events.Sealed, error) {
	return v.SealInline(tenant, subject, operationID, plaintext)
}

// prepareDryRun is prepareCall for a dry run. A request without a key is decided as if it had an unused one.
func (s *Service) prepareDryRun(tools *policyclient.Catalog, principal *events.Principal, r *Request) (*preparedCall, error) {
	if err := requireFormat2(tools, "dry_run"); err != nil {
		return nil, err
	}
	keyed, options := *r, s.Options
	keyed.Key, options.Vault = cmp.Or(r.Key, r.ID), transientVault{s.Vault}
	prepared, err := New(s.ctx, options).prepareCall(tools, principal, &keyed)
	if err != nil {
		return nil, err
	}
	prepared.Call.DryRun = true
	return prepared, nil
}

// buildDryRunView returns the view of the response to a dry run, which never has a payload.
func buildDryRunView(response *events.Response) *OperationView {
	view := BuildSummary(cmp.Or(response.PredictedOp, response.Op))
	view.DryRun, view.Replayed = true, response.Replayed
	if response.PredictedOp != nil && view.State != events.NotStarted {
		view.Next = "To make the call, send it again without the dry run option."
	}
	return view
}
