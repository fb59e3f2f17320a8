package sim

import (
	"slices"
	"time"

	"writ/events"
	"writ/services/decide"
	"writ/simulation/testutil"
)

// A seed includes agent runs if it is runSeedRemainder modulo runSeedModulus. Other seeds make no random draw for them.
const runSeedModulus, runSeedRemainder = 7, 3

const turnsPerRun = 10

// runTurn is one response of a model in an agent run. All its calls share it.
type runTurn struct {
	runName, id string
	seenOpIDs   []string
	// answeredBy lists the effects of other turns that, according to the log, have answered a call of this turn.
	answeredBy []*operation
}

// agentRun is a framework that runs one conversation, and sometimes crashes.
type agentRun struct {
	*partition
	name   string
	caller *holder
	// conversation lists the operations that the model has seen, and lastCalls the calls of its last turn.
	conversation []string
	lastCalls    []*request
}

// scheduleAgentRuns schedules the turns of two agent runs within duration. They may have the same name or the same subject.
func (sim *simulation) scheduleAgentRuns(duration time.Duration) {
	if sim.seed%runSeedModulus != runSeedRemainder {
		return
	}
	for range 2 {
		caller := sim.pickCaller()
		run := &agentRun{partition: sim.findPartition(caller), name: payloadMarker + pickRandom(sim, "1", "2"), caller: caller}
		for range turnsPerRun {
			sim.schedule(sim.drawDuration(duration), run.takeTurn)
		}
	}
}

// takeTurn sends the calls of a new turn. After a crash, the end of the conversation is lost, and the model repeats its last calls
// with new keys, and sometimes with other arguments.
func (a *agentRun) takeTurn() {
	var calls []*request
	if a.lastCalls != nil && a.drawBool(0.5) {
		a.conversation = a.conversation[:max(len(a.conversation)-pickRandom(a.simulation, len(a.lastCalls), 4), 0)]
		caller := pickRandom(a.simulation, a.caller, a.caller, a.pickAgent(a.caller))
		for _, lost := range a.lastCalls {
			r := lost.cloneFor(caller)
			r.amount = pickRandom(a.simulation, r.amount, r.amount, r.amount+1)
			calls = append(calls, r)
		}
	} else {
		calls = append(calls, a.drawRequest(a.caller))
	}
	if a.drawBool(0.3) && len(calls) < 3 {
		calls = append(calls, calls[0].cloneFor(calls[0].caller))
	}
	turn := &runTurn{runName: a.name, id: a.newID("t"), seenOpIDs: slices.Clone(a.conversation)}
	a.lastCalls = calls
	for _, r := range calls {
		r.turn, r.key, r.isInteractive = turn, a.newID("k"), false
		a.ingress.submitCall(r, a.appendToConversation)
		if a.drawBool(0.2) { // A transport retry has the same key.
			a.schedule(a.drawDuration(a.workload.meanInterval), func() { a.ingress.submitCall(new(*r), nil) })
		}
	}
}

func (a *agentRun) appendToConversation(response *events.Response) {
	if response.Op == nil {
		return
	}
	a.conversation = append(a.conversation, response.Op.ID)
	if response.Op.Reason == events.UnseenEffect {
		a.conversation = append(a.conversation, response.Op.Details.Run.UnseenOpIDs...)
	}
}

// prepareRun returns the Run of the call for r, as the ingress does, or nil if r is in no run.
func (p *process) prepareRun(r *request) *events.Run {
	if r.turn == nil {
		return nil
	}
	caller := &r.caller.Principal
	run := decide.BuildRun(p.vault, caller, r.turn.runName, r.turn.id, r.turn.seenOpIDs)
	run.Name = testutil.Must(p.vault.Seal(caller.Tenant, caller.Subject, "", []byte(r.turn.runName)))
	return run
}
