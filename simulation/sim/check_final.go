package sim

import (
	"bytes"
	"reflect"
	"time"

	"writ/events"
	"writ/events/codec"
	"writ/projections"
	"writ/services/decide"
	"writ/simulation/testutil"
)

// maxEventsPerOp exceeds the number of events of any operation that is not in a livelock.
const maxEventsPerOp = 150

// describePendingWork describes one task that writ must still finish without a user's help, or returns "" if there is none.
func (p *partition) describePendingWork() string {
	for _, op := range p.acceptedOps {
		if op.getState().IsRunning() {
			return op.id + " is still " + string(op.getState())
		}
		// The owner kit can always determine the outcome, and any reconciliation can find an effect that took place.
		_, openErr := p.vault.Open(op.sealedArgs)
		isReconcilable := op.tool == "book" || op.effectCount > 0 && (op.tool == "ship" || op.tool == "pay" || op.tool == "refund")
		if (op.isInDoubt || op.isInState(events.OutcomeUnknown)) && isReconcilable && openErr == nil && !p.isAtOtherServer(op) {
			return op.id + " was never reconciled"
		}
		if p.needsResend(op) {
			return op.id + " was never sent again"
		}
	}
	for _, command := range p.sentCommands {
		if !command.hasResponse && command.incarnation == command.sender.incarnation {
			return "a command sent by " + command.sender.name + " never got a response"
		}
	}
	return ""
}

// checkInbox checks that every operation that needs a user is in the inbox. It advances simulated time.
func (p *partition) checkInbox() {
	var inbox map[string]bool
	p.ingress.sendCommand(&events.Command{Query: &events.Query{Topic: events.TopicInbox}}, func(response *events.Response) {
		inbox = map[string]bool{}
		for _, op := range response.QueryResult.Ops {
			inbox[op.ID] = true
		}
	})
	for attempt := 0; inbox == nil && attempt < 1000; attempt++ {
		p.runFor(20 * time.Millisecond)
	}
	for _, op := range p.acceptedOps {
		if op.isWronglyCleared() {
			p.reportViolation(NoGuessedOutcome, "%s took effect, but writ settled it as %s and released its claims", op.id, op.getState())
		}
		if (op.isInState(events.OutcomeUnknown) || op.isInDoubt || op.hasAlarm) && !inbox[op.id] {
			p.reportViolation(Liveness, "%s needs a user's attention, but is not in the inbox", op.id)
		}
	}
}

// replayLog rebuilds the projection from an empty store, deciding each command again, and returns the store.
func (p *partition) replayLog() projections.MemoryStore {
	rows := projections.MemoryStore{}
	state := testutil.Must(projections.Open(rows))
	decider := &decide.Decider{State: state, Vault: p.vault, ReadRecord: p.readRecord}
	for i, records := range p.records {
		for j, record := range records {
			ref := events.NewRef(uint64(i+1), j)
			// A decision that depends on an erased payload cannot be repeated. Its Erased field is set.
			if decision := testutil.Must(decider.Decide(&record.Command, record.Time)); !decision.PayloadErased && !isSameRecord(decision.BuildRecord(&record.Command, record.Time), record) {
				p.reportViolation(DeterministicReplay, "record %s is\n  %s\nbut its replay is\n  %s", ref, p.formatRecord(record), p.formatRecord(decision.BuildRecord(&record.Command, record.Time)))
			}
			p.applyAndCheckStateChanges(state, ref, record)
		}
	}
	testutil.Must(0, state.Save(p.head))
	return rows
}

func isSameRecord(response, b *events.Record) bool {
	return response.Tenant == b.Tenant && (reflect.DeepEqual(response.Events, b.Events) || bytes.Equal(codec.Encode(response), codec.Encode(b)))
}

// checkProjections compares each node's store, after its crashes and snapshots, with rebuilt.
func (p *partition) checkProjections(rebuilt projections.MemoryStore) {
	catalogSource := testutil.Must(projections.Open(rebuilt)).CatalogSource()
	for _, n := range p.nodes {
		if n.core == nil && !p.drawBool(0.2) {
			continue // A standby that catches up now would only repeat replayLog.
		}
		n.stepDown()
		if n.catchUp(); !reflect.DeepEqual(n.state.CatalogSource(), catalogSource) {
			p.reportViolation(StateMatchesLog, "the catalog source of %s differs from the one rebuilt from the log", n.name)
		}
		rowCount := 0
		testutil.Must(0, n.disk.Scan("", "\xff", func(key string, value []byte) bool {
			p.checkNoSecret("a projection", value)
			// Skip the catalog source: it contains a map, whose encoding is not deterministic.
			if rowCount++; !bytes.Equal(value, rebuilt[key]) && len(value) < len(catalogSource.Policy) {
				p.reportViolation(StateMatchesLog, "%s: row %q is %q, expected %q from the log", n.name, key, value, rebuilt[key])
			}
			return true
		}))
		if rowCount != len(rebuilt) {
			p.reportViolation(StateMatchesLog, "%s has %d rows, expected %d from the log", n.name, rowCount, len(rebuilt))
		}
	}
}
