package audit

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"

	"writ/events"
	"writ/events/auditapi"
	"writ/events/codec"
	"writ/events/logentry"
	"writ/projections"
	"writ/projections/pebblestore"
	"writ/services/config"
	"writ/services/decide"
)

const (
	// replayBatchSize is the number of records after which a replay saves its state to disk and reports progress.
	replayBatchSize  = 8192
	maxListedOpenOps = 100
	replayDirPrefix  = "replay-"
)

// replayer repeats every decision and compares it with the record. It always applies the recorded events, regardless of the
// replayed result.
type replayer struct {
	*logSnapshot
	req                   *auditapi.Request
	send                  func(*auditapi.ReplayUpdate, error) error
	doneCount, totalCount uint64
	summary               auditapi.ReplaySummary

	view       *partitionView
	decider    *decide.Decider
	keyTracker *missingKeyTracker
	// divergedOps holds the IDs of live operations for which a what-if replay has reported a difference. Their later records are
	// skipped, because they depend on a decision that the proposed policy would not have made.
	divergedOps map[string]bool
	// proposedQuotas stays empty unless the replay is a what-if.
	proposedQuotas *proposedQuotaTracker
	// rulesVersion is the highest decision rules version in the partition's records so far.
	rulesVersion int
}

// missingKeyTracker is a Vault that records whether a decision needed a hash key that the export does not disclose.
type missingKeyTracker struct {
	events.Vault
	isKeyMissing bool
}

func (t *missingKeyTracker) Hash(tenant string, parts ...string) events.Hash {
	h := t.Vault.Hash(tenant, parts...)
	t.isKeyMissing = t.isKeyMissing || h.IsZero()
	return h
}

func (l *logSnapshot) runReplayRequest(req *auditapi.Request, w io.Writer) error {
	if req.Policy != nil {
		if _, err := config.ParsePolicy(req.Policy); err != nil {
			return newInvalidRequest("parse the proposed policy: %v", err)
		}
	}
	ends, err := l.computeReplayEnds(req)
	if err != nil {
		return err
	}
	r := &replayer{logSnapshot: l, req: req, send: newResponseWriter[*auditapi.ReplayUpdate](w), keyTracker: &missingKeyTracker{Vault: l.vault}}
	r.summary.CountsByState = map[events.State]int64{}
	for _, end := range ends {
		r.totalCount += uint64(end)
	}
	for i, v := range l.views {
		if err := r.replayPartition(v, ends[i]); err != nil {
			return r.send(&auditapi.ReplayUpdate{Failure: toRefusal(err)}, nil)
		}
	}
	return r.send(&auditapi.ReplayUpdate{Summary: &r.summary}, nil)
}

// computeReplayEnds returns the end position of each partition. If req names a record, its partition ends there, and req.Until is
// set to its time to limit the other partitions.
func (l *logSnapshot) computeReplayEnds(req *auditapi.Request) (pageCursor, error) {
	ends := l.getEndCursor()
	if recordID := req.RecordID; recordID.Ref != 0 {
		if recordID.Partition >= len(l.views) {
			return nil, errNotFound
		}
		last, err := l.views[recordID.Partition].readRecordByRef(recordID.Ref)
		if err != nil || last == nil {
			return nil, cmp.Or(err, error(errNotFound))
		}
		ends[recordID.Partition], req.Until = last.position+1, last.Time
	}
	return ends, nil
}

func (r *replayer) replayPartition(v *partitionView, end int64) (err error) {
	dir, err := os.MkdirTemp(r.tempDir, replayDirPrefix)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	store, err := pebblestore.Open(dir, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	state, err := projections.Open(store)
	if err != nil {
		return err
	}
	r.view, r.divergedOps, r.rulesVersion = v, map[string]bool{}, events.Rules1
	r.proposedQuotas = &proposedQuotaTracker{state: state, chargesByOpID: map[string]proposedCharges{}}
	r.decider = &decide.Decider{State: state, Vault: r.keyTracker, ReadRecord: r.readEarlierRecord, PolicyOverride: r.req.Policy}
	for record, err := range v.findRecords(nil, 0, end, false) {
		if err != nil {
			return err
		}
		if r.req.Until != 0 && record.Time > r.req.Until && !v.openSegment.Times.mayReturnTo(r.req.Until, record.position) {
			break
		}
		if err := r.replayRecord(record); err != nil {
			return fmt.Errorf("replay record %s: %w", record.recordID, err)
		}
	}
	openOps := state.ListLiveOps((*events.Op).IsLive)
	slices.SortFunc(openOps, projections.CompareByArrival)
	for _, op := range openOps[:min(len(openOps), maxListedOpenOps-len(r.summary.OpenOps))] {
		r.summary.OpenOps = append(r.summary.OpenOps, auditapi.OpenOp{ID: op.ID, Tool: op.Tool, State: op.State, Reason: op.Reason, Subject: op.Subject})
	}
	if problems := r.decider.Catalog().Problems; r.req.Policy != nil && len(problems) > 0 {
		return newInvalidRequest("the proposed configuration would be refused: %s: %s", problems[0].Path, problems[0].Message)
	}
	return state.Err()
}

func (r *replayer) readEarlierRecord(ref events.Ref) (*events.Record, error) {
	record, err := r.view.readRecordByRef(ref)
	if err != nil || record == nil {
		return nil, cmp.Or(err, error(errNotFound))
	}
	return record.Record, nil
}

func (r *replayer) replayRecord(record *storedRecord) error {
	if err := r.compareDecision(record); err != nil {
		return err
	}
	state := r.decider.State
	previousStates := map[string]events.State{}
	for _, e := range record.Events {
		if op := state.FindOp(e.OpID); op != nil {
			previousStates[op.ID] = op.State
			if op.GetDetails().Compensates {
				previousStates[op.Details.PredecessorID] = state.FindOp(op.Details.PredecessorID).State
			}
		}
	}
	changedOps := state.Apply(record.recordID.Ref, record.Record)
	r.proposedQuotas.updateCharges(changedOps)
	for _, op := range changedOps {
		if previousState, isKnown := previousStates[op.ID]; isKnown || op.CallRef == record.recordID.Ref {
			r.addStateCount(previousState, -1)
			r.addStateCount(op.State, 1)
		}
		if !op.IsLive() {
			delete(r.divergedOps, op.ID)
		}
	}
	if r.doneCount++; r.doneCount%replayBatchSize != 0 {
		return state.Err()
	}
	return r.send(&auditapi.ReplayUpdate{DoneCount: r.doneCount, TotalCount: r.totalCount}, state.Save(logentry.Head{Seq: record.recordID.Ref.Seq()}))
}

func (r *replayer) addStateCount(state events.State, delta int64) {
	if r.summary.CountsByState[state] += delta; state == "" || r.summary.CountsByState[state] == 0 {
		delete(r.summary.CountsByState, state)
	}
}

// compareDecision repeats the decision of record, and counts or reports the result.
func (r *replayer) compareDecision(record *storedRecord) error {
	isWhatIf := r.req.Policy != nil
	opID, recorded := summarizeDecision(record.Events)
	if isWhatIf && (opID == "" || r.divergedOps[opID]) {
		return nil
	}
	r.summary.RecordCount++
	r.keyTracker.isKeyMissing = false
	decision, err := r.decider.Decide(&record.Command, record.Time)
	expectedVersion := r.rulesVersion
	if err == nil {
		expectedVersion = max(expectedVersion, decision.RulesVersion)
	}
	r.rulesVersion = max(expectedVersion, record.Rules)
	switch {
	case !isWhatIf && record.RulesVersion() < expectedVersion:
		// Report this as a difference, so that a writer cannot hide a wrong decision by claiming an older rules version.
		return r.reportDifference(record, opID, &auditapi.Difference{
			Recorded: fmt.Sprintf("decision rules version %d", record.RulesVersion()),
			Replayed: fmt.Sprintf("decision rules version %d, since the version never decreases", expectedVersion),
		})
	case errors.Is(err, errSealed), err == nil && !decision.PayloadErased && r.keyTracker.isKeyMissing:
		r.summary.SealedCount++
		return nil
	case err != nil:
		return err
	case decision.PayloadErased:
		r.summary.ErasedCount++
		return nil
	}
	if isWhatIf {
		r.proposedQuotas.observeDecision(decision.Events)
	}
	_, replayed := summarizeDecision(decision.Events)
	switch {
	case isWhatIf && recorded.hasSameOutcome(replayed), !isWhatIf && r.isSameDecision(record.Record, decision):
		r.summary.SameCount++
		return nil
	case r.isPartial && slices.ContainsFunc(record.Events, isOverloadEvent):
		r.summary.SealedCount++
		return nil
	}
	difference := &auditapi.Difference{Recorded: recorded.String(), Replayed: replayed.String()}
	if r.divergedOps[opID] = isWhatIf; !isWhatIf {
		difference.Recorded, difference.Replayed = formatEvents(record.Events), formatEvents(decision.Events)
		difference.Unverified = record.RulesVersion() < decide.RulesVersion
	}
	if refusal := decision.Response.Refusal; len(decision.Events) == 0 && refusal != nil {
		difference.Replayed = "refused: " + string(refusal.Code)
	}
	return r.reportDifference(record, opID, difference)
}

// reportDifference counts difference and sends it with the audit record of opID.
func (r *replayer) reportDifference(record *storedRecord, opID string, difference *auditapi.Difference) error {
	if difference.Unverified {
		r.summary.UnverifiedCount++
	} else {
		r.summary.DifferentCount++
	}
	described, err := r.view.describeRecord(record)
	if len(described) > 0 {
		difference.Record = described[max(0, slices.IndexFunc(described, func(p auditapi.Record) bool { return p.ID == opID }))]
	}
	return r.send(&auditapi.ReplayUpdate{Difference: difference}, err)
}

// isOverloadEvent reports whether e may have been caused by other tenants' load.
func isOverloadEvent(e events.Event) bool { return e.Reason == events.Overloaded }

// isSameDecision reports whether two decisions have byte-identical events. In a tenant export it ignores the worker ID, which
// depends on other tenants' load.
func (r *replayer) isSameDecision(recorded *events.Record, decision *decide.Decision) bool {
	if len(recorded.Events) != len(decision.Events) || recorded.Tenant != decision.Tenant {
		return false
	}
	for i := range decision.Events {
		a, b := recorded.Events[i], decision.Events[i]
		if r.isPartial && a.Work != nil && b.Work != nil {
			work := *b.Work
			work.WorkerID, b.Work = a.Work.WorkerID, &work
		}
		if !bytes.Equal(codec.Encode(&a), codec.Encode(&b)) {
			return false
		}
	}
	return true
}

// decisionSummary is the part of a decision on a call that a configuration can change.
type decisionSummary struct{ outcome, rule string }

func (s decisionSummary) hasSameOutcome(other decisionSummary) bool {
	return s.outcome == other.outcome
}

func (s decisionSummary) String() string {
	return cmp.Or(s.outcome, "nothing") + formatRuleClause(", by ", s.rule)
}

// summarizeDecision returns the first operation that recordEvents decide on, and a summary of that decision.
func summarizeDecision(recordEvents []events.Event) (opID string, w decisionSummary) {
	for _, e := range recordEvents {
		if opID != "" && e.OpID != opID {
			continue
		}
		switch e.Kind {
		case events.CallAttached:
			w = decisionSummary{outcome: "answered by an earlier operation"}
		case events.OpQueued:
			w = decisionSummary{outcome: "queued"}
		case events.WorkAssigned:
			w = decisionSummary{outcome: phraseByJob[e.Work.Job]}
		case events.ApprovalRequested:
			w = decisionSummary{"awaiting " + formatQuorums(e.Approval.Quorums), e.Rule}
		case events.OpStarted:
			w = decisionSummary{"runs", e.Rule}
		case events.OpSettled:
			if w = (decisionSummary{string(e.State) + formatClause(": ", e.Reason), e.Rule}); e.State == events.NotStarted {
				w.outcome = "refused: " + string(e.Reason)
			}
		default:
			continue
		}
		opID = e.OpID
	}
	return opID, w
}

func formatQuorums(quorums []events.Quorum) string {
	phrase := "approval"
	for _, q := range quorums {
		if approvers := q.Role + strings.Join(q.Subjects, ", "); approvers != "" || q.Count > 1 {
			phrase += fmt.Sprintf(" [%d%s]", q.Count, formatClause(" of ", approvers))
		}
		phrase += q.DescribeRequirements()
	}
	return phrase
}

// formatEvents lists recordEvents, each with a short hash that distinguishes events whose text is equal.
func formatEvents(recordEvents []events.Event) string {
	var parts []string
	for i, e := range recordEvents {
		parts = append(parts, fmt.Sprintf("%s%s%s%s #%04x", e.Kind, formatClause(" ", e.State), formatClause(" ", e.Reason), formatRuleClause(" by ", e.Rule),
			uint16(hashTerm(string(codec.Encode(&recordEvents[i])))>>8)))
	}
	return cmp.Or(strings.Join(parts, ", "), "nothing")
}
