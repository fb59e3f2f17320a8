package ingress

import (
	"context"

	"golang.org/x/sync/errgroup"

	"writ/events"
	"writ/events/api"
	"writ/services/decide"
	"writ/services/policyclient"
)

// maxSeenIDBytes limits each operation ID in an intent's seen.
const maxSeenIDBytes = 64

// checkRunFields refuses an intent whose run, turn and seen are inconsistent or too large.
func checkRunFields(intent *api.Intent) error {
	switch {
	case intent.Run != "" && intent.Turn == "":
		return newInvalidRequest("run requires turn: set it to a value that is unique to the model response that made the call")
	case intent.Run == "" && (intent.Turn != "" || len(intent.Seen) > 0):
		return newInvalidRequest("turn and seen require run: set it to the name of the conversation or task")
	case len(intent.Seen) > decide.MaxRunEffects:
		return newInvalidRequest("seen has %d items, and may have at most %d: list only the operations of the same tool", len(intent.Seen), decide.MaxRunEffects)
	}
	for i, opID := range intent.Seen {
		if len(opID) > maxSeenIDBytes {
			return newInvalidRequest("seen[%d] has %d bytes: expected an operation ID of at most %d bytes", i, len(opID), maxSeenIDBytes)
		}
	}
	return nil
}

// requireFormat2 refuses the use of field while the log has format 1, because an older leader would ignore that field.
func requireFormat2(tools *policyclient.Catalog, field string) error {
	if tools.Format < events.Format2 {
		return newInvalidRequest("%s requires log format 2, and the log has format 1 until every node is upgraded: see writ status", field)
	}
	return nil
}

// setRun sets the run of prepared from r, if r names or inherits one.
func (s *Service) setRun(tools *policyclient.Catalog, prepared *preparedCall, r *Request) (err error) {
	caller, name := prepared.ResolveCaller(), []byte(r.Run)
	if err := checkRunFields(&r.Intent); err != nil {
		return err
	}
	if inherited := r.InheritedRun; inherited != nil {
		prepared.Call.Run = &events.Run{Hash: inherited.Hash, TurnHash: inherited.TurnHash}
		name, err = s.Vault.Open(inherited.Name)
	} else if r.Run != "" {
		prepared.Call.Run, err = decide.BuildRun(s.Vault, caller, r.Run, r.Turn, r.Seen), requireFormat2(tools, "run")
	}
	if err != nil || prepared.Call.Run == nil {
		return err
	}
	prepared.runName = string(name)
	prepared.Call.Run.Name, err = s.SealText(caller, prepared.ID, name)
	return err
}

// isAnsweredInRun reports whether response answers c with an earlier operation of a run.
func (c *preparedCall) isAnsweredInRun(response *events.Response) bool {
	return response.Op != nil && response.Op.ID != c.ID && response.Op.GetDetails().Run != nil
}

// OpenRunName returns the name of the run of call. It returns "" if call has no run, or if the name is erased or unreadable.
func (s *Service) OpenRunName(call *events.Call) string {
	if call.Run == nil {
		return ""
	}
	name, _ := s.Vault.Open(call.Run.Name) // An operation's state is reported even without the name.
	return string(name)
}

// ReadRunName is like OpenRunName for the call that created op, which it reads from the log.
func (s *Service) ReadRunName(ctx context.Context, op *events.Op) string {
	if op.GetDetails().Run == nil {
		return ""
	}
	cmd, err := s.readCallCommand(ctx, op)
	if err != nil {
		return ""
	}
	return s.OpenRunName(cmd.Call)
}

// BuildSummaryWithRun is BuildSummary with the name of the operation's run and its approvers' message, for which it may read the log.
func (s *Service) BuildSummaryWithRun(ctx context.Context, op *events.Op) *OperationView {
	view := BuildSummary(op)
	view.Run, view.Message = s.ReadRunName(ctx, op), s.ReadMessage(ctx, op)
	setAdvice(view)
	return view
}

// addRunDetails sets view.Run and view.Unseen. runName is the name of the operation's run, or "" if it must be read from the log.
func (s *Service) addRunDetails(ctx context.Context, principal *events.Principal, view *OperationView, runName string) error {
	run := view.Op.GetDetails().Run
	if run == nil {
		return nil
	}
	if view.Run = runName; runName == "" {
		view.Run = s.ReadRunName(ctx, view.Op)
	}
	if view.Op.Reason != events.UnseenEffect {
		return nil
	}
	view.Unseen = make([]*api.Operation, len(run.UnseenOpIDs))
	var group errgroup.Group
	for i, opID := range run.UnseenOpIDs {
		group.Go(func() error {
			effect, err := s.fetchUnseenEffect(ctx, principal, opID, view.DryRun)
			if err == nil {
				effect.Run, view.Unseen[i] = view.Run, &effect.Operation
			}
			return err
		})
	}
	return group.Wait()
}

// fetchUnseenEffect returns the effect opID for Operation.Unseen. It is an ordinary fetch, so the handover is checked and recorded.
// With omitResult, it returns only the state and records nothing.
func (s *Service) fetchUnseenEffect(ctx context.Context, principal *events.Principal, opID string, omitResult bool) (*OperationView, error) {
	response, err := s.Policy.SendCommand(ctx, &events.Command{ID: events.NewID(), Principal: principal, Fetch: &events.Fetch{OpID: opID, Peek: omitResult}})
	if err != nil {
		return nil, err
	}
	if omitResult {
		return BuildSummary(response.Op), nil
	}
	view, err := s.buildView(principal, response)
	s.addApproverInputForCaller(ctx, principal, view)
	if view.Replayed = false; view.Deferred != nil {
		view.Deferred, view.Detail = nil, "the result is not included in this list: fetch the operation by its id"
	}
	return view, err
}
