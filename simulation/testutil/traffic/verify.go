package traffic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"writ/bus"
	"writ/bus/eventlog"
	"writ/events"
	"writ/events/logentry"
	"writ/simulation/testutil"
	"writ/simulation/testutil/cluster"
)

// Summary counts what Verify checked.
type Summary struct {
	// ResponsesByState counts the responses that callers received. UnknownByFinalState counts those with an unknown outcome by
	// their final state in the log.
	OperationCount      int                  `json:"operations"`
	ResponsesByState    map[events.State]int `json:"told"`
	UnknownByFinalState map[events.State]int `json:"unknown_settled_as"`
	EffectCount         int                  `json:"effects"`
	// UnknownCount counts the operations that the log ever settled as unknown, whether or not a caller received that state.
	UnknownCount int `json:"ever_unknown"`
	// ErrorCount counts the calls that returned an error before their context was cancelled.
	ErrorCount      int `json:"errors"`
	RevocationCount int `json:"revocations"`
}

// history is the state of operations and grants according to the logs. It is built without writ's projections, so that it checks
// them independently.
type history struct {
	opsByID       map[string]*loggedOperation
	startedKeys   map[string]bool
	revokedGrants map[string]bool
	unknownCount  int
	violations    []error
}

type loggedOperation struct {
	key, grantID string
	state        events.State
}

func (h *history) applyRecord(r *events.Record) {
	for _, e := range r.Events {
		switch op := h.opsByID[e.OpID]; e.Kind {
		case events.CallAccepted:
			h.opsByID[e.OpID] = &loggedOperation{key: r.Command.Call.Key, grantID: r.Command.Principal.GrantID, state: events.Pending}
		case events.OpStarted:
			if op.state, h.startedKeys[op.key] = cmp.Or(e.State, events.Started), true; h.revokedGrants[op.grantID] {
				h.addViolation("operation %s started after its grant was revoked", e.OpID)
			}
		case events.OpSettled:
			if op.state = e.State; e.State == events.OutcomeUnknown {
				h.unknownCount++
			}
		case events.GrantRevoked:
			h.revokedGrants[e.GrantID()] = true
		case events.AlarmRaised:
			h.addViolation("a late outcome contradicted the resolution of operation %s", e.OpID)
		}
	}
}

func (h *history) addViolation(format string, args ...any) {
	if len(h.violations) < 20 {
		h.violations = append(h.violations, fmt.Errorf(format, args...))
	}
}

func newHistory() *history {
	return &history{opsByID: map[string]*loggedOperation{}, startedKeys: map[string]bool{}, revokedGrants: map[string]bool{}}
}

// readHistory reads the log of every partition, which also verifies its hash chain.
func (l *Load) readHistory(ctx context.Context) (_ *history, err error) {
	opts := bus.Options{Dir: filepath.Join(l.Dir, "verifier"), Keyring: l.Keyring, Servers: l.ListBusURLs()}
	if len(l.NATSServers) > 0 {
		opts.CA = l.CertPath
	}
	b, err := bus.Start(ctx, opts)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, b.Close()) }()
	logs, err := eventlog.NewStore(b.Streams(), b.DataDir(), opts.Keyring, nil)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, logs.Close()) }()
	partitionCount, err := logs.CountPartitions(ctx)
	if err != nil {
		return nil, err
	}
	h := newHistory()
	for partition := range partitionCount {
		log, err := logs.Open(ctx, partition)
		if err != nil {
			return nil, err
		}
		if err := log.Read(ctx, logentry.Head{}, eventlog.End, func(entry *logentry.Entry) error {
			for _, frame := range entry.Frames {
				record, err := frame.DecodeRecord()
				if err != nil {
					return err
				}
				h.applyRecord(record)
			}
			return nil
		}); err != nil {
			return nil, err
		}
	}
	return h, nil
}

// Verify waits until no operation is in flight, and then checks that the callers' responses, the tool's payments and the logs
// agree. console must be a node that runs the console service.
func (l *Load) Verify(ctx context.Context, console *cluster.Process) (summary Summary, err error) {
	drainCtx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	var status events.Status
	if !testutil.PollUntil(drainCtx, func() bool {
		status, err = l.FetchStatus(ctx, console)
		return err == nil && status.PendingCount+status.StartedCount == 0
	}) {
		return summary, errors.Join(fmt.Errorf("timed out with %d pending and %d started operations, expected 0 of each", status.PendingCount, status.StartedCount), err)
	}
	h, err := l.readHistory(ctx)
	if err != nil {
		return summary, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	summary = h.checkConsistency(l.responsesByKey, l.Payments.CopyCounts(), l.revokedGrants)
	summary.ErrorCount = int(l.errorCount.Load())
	_, err = l.RunCommand(ctx, console.Dir, "audit", "verify")
	return summary, errors.Join(append(h.violations, err)...)
}

// checkConsistency compares h with the callers' responses, the tool's payment counts and the acknowledged revocations. It adds
// each mismatch to h.violations.
func (h *history) checkConsistency(responsesByKey map[string]paymentResponse, paymentCounts map[string]int, revokedGrants []string) Summary {
	summary := Summary{UnknownCount: h.unknownCount, OperationCount: len(responsesByKey), EffectCount: len(paymentCounts), RevocationCount: len(revokedGrants), ResponsesByState: map[events.State]int{}, UnknownByFinalState: map[events.State]int{}}
	for key, count := range paymentCounts {
		if count > 1 {
			h.addViolation("payment %s was executed %d times, expected at most once", key, count)
		}
		if !h.startedKeys[key] {
			h.addViolation("payment %s was executed, but no log records its start", key)
		}
	}
	for _, grantID := range revokedGrants {
		if !h.revokedGrants[grantID] {
			h.addViolation("the revocation of grant %s was acknowledged, but no log records it", grantID)
		}
	}
	for key, response := range responsesByKey {
		summary.ResponsesByState[response.state]++
		op := h.opsByID[response.opID]
		switch {
		case op == nil:
			h.addViolation("operation %s was acknowledged, but no log records it", response.opID)
			continue
		case response.afterRevocation && paymentCounts[key] > 0:
			h.addViolation("payment %s was executed after the revocation of its grant was acknowledged", key)
		case response.state == events.OutcomeUnknown:
			summary.UnknownByFinalState[op.state]++
		case response.state != op.state && (!response.state.HasTakenEffect() || !op.state.HasTakenEffect()):
			h.addViolation("operation %s: response state is %s, logged state is %s", response.opID, response.state, op.state)
		}
		if op.state != events.OutcomeUnknown && op.state.HasTakenEffect() != (paymentCounts[key] > 0) {
			h.addViolation("operation %s has state %s, but its payment was executed %d times", response.opID, op.state, paymentCounts[key])
		}
	}
	return summary
}
