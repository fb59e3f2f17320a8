package sim

import (
	"slices"
	"time"

	"writ/events"
)

// workload describes one seed's traffic. It uses few tools and values, so that calls conflict.
type workload struct {
	tools, objectIDs []string
	amounts          []int
	actions          []func(*partition, *holder)
	// keyRate is the fraction of calls that have a key. reactionRate is the fraction of events to which a user reacts.
	keyRate, reactionRate float64
	// interactiveRate is the fraction of calls without a key that come from an agent host.
	interactiveRate                           float64
	meanInterval, maxFsyncDelay, maxToolDelay time.Duration
}

const stepsPerSeed = 32

var (
	toolSets = [][]string{
		{"ship", "get"}, {"ship"}, {"launch"}, {"pay"}, {"pay", "refund"}, {"refund"}, {"book"}, {"put", "set"}, {"set"},
		{"send"}, {"send", "search"}, {"open", "use", "close"},
	}
	workloadActions = []func(*partition, *holder){
		(*partition).retryCall, (*partition).retryCall, (*partition).repeatCall, (*partition).compensateOp, (*partition).submitPlan, (*partition).submitPlan,
		(*partition).delegateGrant, (*partition).delegateGrant, (*partition).revokeGrant, (*partition).createStandingApproval, (*partition).createStandingApproval, (*partition).revokeStandingApproval,
		(*partition).sendRandomAction, (*partition).fetchOp, (*partition).sendListQuery, (*partition).pauseCalls, (*partition).switchPolicyVariant,
		(*partition).changeContract, (*partition).eraseSubject, (*partition).changeOrder,
		(*partition).editConfiguration, (*partition).editConfiguration, (*partition).editConfiguration,
	}
)

func (sim *simulation) drawWorkload() workload {
	m := workload{
		tools:     slices.Concat(pickRandom(sim, toolSets...), pickRandom(sim, pickRandom(sim, toolSets...), nil)),
		objectIDs: pickRandom(sim, []string{"a1"}, []string{"a1", "A1", "a2"}, []string{"a1", "a1", "a2", "b1", "gone"}),
		amounts:   pickRandom(sim, []int{5}, []int{30}, []int{5, 30}, []int{30, 70}, []int{5, 30, 70, 95}),
		keyRate:   pickRandom(sim, 0, 0.5, 0.9), reactionRate: pickRandom(sim, 0.4, 0.9), interactiveRate: pickRandom(sim, 0, 0, 0.7),
		meanInterval:  pickRandom(sim, 20*time.Millisecond, 200*time.Millisecond, 600*time.Millisecond),
		maxFsyncDelay: pickRandom(sim, time.Millisecond, 40*time.Millisecond), maxToolDelay: pickRandom(sim, 5*time.Millisecond, 600*time.Millisecond),
	}
	for range pickRandom(sim, 1, 3, 6) {
		m.actions = append(m.actions, pickRandom(sim, workloadActions...))
	}
	return m
}

// scheduleWorkload schedules the calls, actions and process faults of a run, and returns their total duration.
func (sim *simulation) scheduleWorkload() (duration time.Duration) {
	for range stepsPerSeed {
		duration += sim.drawDuration(2 * sim.workload.meanInterval)
		sim.schedule(duration, func() {
			h := sim.pickCaller()
			p := sim.findPartition(h)
			if sim.drawBool(sim.faults.processFault) {
				p.injectProcessFault()
			}
			if sim.drawBool(0.9 - 0.07*float64(len(sim.workload.actions))) {
				p.ingress.submitCall(p.drawRequest(h), nil)
			} else {
				pickRandom(sim, sim.workload.actions...)(p, h)
			}
		})
	}
	sim.scheduleAgentRuns(duration)
	sim.scheduleOutages(duration)
	return duration + 2*time.Second
}

// pickCaller returns a random holder, with a bias toward one subject's agents and the newest delegate.
func (sim *simulation) pickCaller() *holder {
	switch newest := sim.holders[len(sim.holders)-1]; {
	case newest.Delegated && sim.drawBool(0.35):
		return newest
	case sim.drawBool(0.85):
		return pickRandom(sim, sim.holders[0], sim.holders[0], sim.holders[1])
	}
	return pickRandom(sim, sim.holders...)
}

func (p *partition) drawRequest(h *holder) *request {
	sim := p.simulation
	r := &request{caller: h, tool: pickRandom(sim, sim.workload.tools...), objectID: pickRandom(sim, sim.workload.objectIDs...), amount: pickRandom(sim, sim.workload.amounts...), protocol: events.ProtocolMCP}
	if sim.drawBool(sim.workload.keyRate) {
		r.key, r.protocol = pickRandom(sim, "k1", sim.newID("k"), sim.newID("k")), events.ProtocolBus
	}
	r.isInteractive = r.key == "" && sim.drawBool(sim.workload.interactiveRate)
	if r.formatObjectKey() == "" && sim.drawBool(0.3) {
		r.objectID = sim.newID("x") // A fresh ID prevents one unknown outcome from blocking all later calls as duplicates.
	}
	if r.usesTool(handleTools) {
		if creator := p.pickRecentOp(func(op *operation) bool { return op.tool == "open" }); creator != nil {
			r.objectID = "tab-" + creator.id
		}
	}
	if r.formatObjectKey() != "" && sim.drawBool(0.3) {
		r.opts.ExpectedVersion = pickRandom(sim, nil, nil, new(p.versionsByObject[r.formatObjectKey()]), new(uint64(0)))
		r.opts.LeaseSeconds, r.opts.Fence = pickRandom(sim, 0, 3), pickRandom[uint64](sim, 0, 0, 0, 1)
	}
	if approval := pickRandom(sim, p.standingApprovals...); approval != nil && sim.drawBool(0.1) {
		r.opts.ApprovalID = approval.id
	}
	switch sim.rand.IntN(100) {
	case 0:
		r.amount = -1
	case 1:
		r.objectID = ""
	case 2:
		r.tool = "nothing"
	case 3:
		r.protocol = events.ProtocolBus
	}
	return r
}

// pickRecentOp returns one of the last three operations for which match returns true, or nil.
func (p *partition) pickRecentOp(match func(*operation) bool) *operation {
	var matches []*operation
	for _, op := range slices.Backward(p.acceptedOps) {
		if len(matches) < 3 && match(op) {
			matches = append(matches, op)
		}
	}
	return pickRandom(p.simulation, matches...)
}

func matchAnyOp(*operation) bool { return true }

// retryCall resends an earlier call from any agent of its subject.
func (p *partition) retryCall(*holder) {
	if op := p.pickRecentOp(func(op *operation) bool { return op.opts.PlanID == "" }); op != nil {
		r := op.cloneFor(pickRandom(p.simulation, op.caller, p.pickAgent(op.caller)))
		if r.key, r.opts.ApprovalID = op.key, pickRandom(p.simulation, "", "", "", op.id); r.steps == nil || r.caller == op.caller {
			p.ingress.submitCall(r, nil)
		}
	}
}

func (p *partition) repeatCall(*holder) {
	if op := p.pickRecentOp(func(op *operation) bool { return op.steps == nil && op.startCount > 0 }); op != nil {
		r := op.cloneFor(p.pickAgent(op.caller))
		r.opts.RepeatsOpID = op.id
		p.ingress.submitCall(r, nil)
	}
}

func (p *partition) compensateOp(*holder) {
	if op := p.pickRecentOp(func(op *operation) bool { return op.startCount > 0 }); op != nil {
		p.ingress.submitCall(op.buildCompensation(p.pickAgent(op.caller)), nil)
	}
}

func (p *partition) submitPlan(h *holder) {
	r := &request{caller: h, tool: events.PlanTool, objectID: p.newID("plan"), amount: pickRandom(p.simulation, 1, 60), key: p.newID("k"), protocol: events.ProtocolBus, requiresApproval: p.drawBool(0.5)}
	for range 2 {
		step := p.drawRequest(h).cloneFor(h)
		step.isComputed = p.drawBool(0.3)
		r.steps = append(r.steps, step)
	}
	p.injectShortOutage()
	p.ingress.submitCall(r, nil)
}

// sendAction sends action as h, and returns the command's ID.
func (p *partition) sendAction(h *holder, action events.Action, onResponse func(*events.Response)) string {
	id := p.newID("c")
	p.ingress.sendCommand(&events.Command{ID: id, Principal: &h.Principal, Action: &action}, onResponse)
	return id
}

func (p *partition) drawLimits() limits {
	sim := p.simulation
	return limits{
		tools: pickRandom(sim, nil, sim.workload.tools, sim.workload.tools[:1]), onlyObject: pickRandom(sim, "", "", "", "", "", "", "order:a1", "page:a1"),
		maxAmount: pickRandom(sim, 0, 0, 0, 20, 50), maxCalls: pickRandom(sim, 0, 0, 1, 3), budget: pickRandom(sim, 0, 0, 10, 60),
		expiresAt: pickRandom(sim, 0, 0, 0, sim.now().Add(sim.drawDuration(8*time.Second))),
	}
}

func (p *partition) delegateGrant(h *holder) {
	if p.drawBool(0.15) {
		h = p.pickAnyHolder()
	}
	child := &holder{parent: h, limits: p.drawLimits()}
	terms := &events.GrantTerms{
		Actor: pickRandom(p.simulation, "helper", "helper", "boss", "intern"), Tools: child.tools, Objects: p.hashObjects(h.Tenant, &child.limits),
		Condition: child.formatCondition(), Expires: child.expiresAt, MaxCalls: int64(child.maxCalls),
	}
	if child.budget != 0 {
		terms.Budgets = []events.Amount{{Budget: "usd", Value: formatStepName(child.budget)}}
	}
	if h.Subject == "" || p.drawBool(0.03) {
		terms.Subject = pickRandom(p.simulation, "alice", "bob", "bob")
	}
	id := p.sendAction(h, events.Action{Verb: events.Delegate, Terms: terms}, func(response *events.Response) {
		if response.Refusal == nil {
			child.Principal = *response.QueryResult.Principal
			p.checkDelegatedToken(child)
			p.holders = append(p.holders, child)
		}
	})
	p.delegatesByID[id] = child
}

func (p *partition) revokeGrant(h *holder) {
	sender := pickRandom(p.simulation, h, p.pickOperator(), p.pickAnyHolder())
	if p.drawBool(0.3) {
		p.sendAction(sender, events.Action{Verb: events.Revoke, Target: pickRandom(p.simulation, sender.GrantID, p.pickAnyHolder().GrantID)}, nil)
		return
	}
	if h.parent != nil && p.drawBool(0.4) {
		h = h.parent
	}
	if !h.IsOperator() {
		p.sendAction(sender, events.Action{Verb: events.Revoke, Target: h.GrantID}, nil)
	}
}

func (p *partition) createStandingApproval(h *holder) {
	approval := &standingApproval{approver: p.pickApprover(&operation{request: p.drawRequest(h)}), owner: h, limits: p.drawLimits()}
	approval.tools, approval.maxCalls, approval.expiresAt = p.workload.tools, max(approval.maxCalls, 1), p.now().Add(pickRandom(p.simulation, 3*time.Second, time.Hour))
	terms := &events.StandingApproval{
		Tenant: h.Tenant, Subject: h.Subject, Tools: approval.tools, Objects: p.hashObjects(h.Tenant, &approval.limits), Condition: approval.formatCondition(), Expires: approval.expiresAt, MaxUses: approval.maxCalls,
	}
	approval.id = p.sendAction(approval.approver, events.Action{Verb: events.CreateStandingApproval, StandingApproval: terms}, nil)
	p.standingApprovals = append(p.standingApprovals, approval)
	if p.drawBool(0.3) {
		p.schedule(p.drawDuration(time.Second), func() { p.revokeStandingApproval(h) })
	}
}

func (p *partition) revokeStandingApproval(*holder) {
	if approval := pickRandom(p.simulation, p.standingApprovals...); approval != nil {
		p.sendAction(pickRandom(p.simulation, approval.approver, approval.approver, p.pickAnyHolder()), events.Action{Verb: events.RevokeStandingApproval, Target: approval.id}, nil)
	}
}

// reviewApproval simulates a user who reads a call that is awaiting approval, and decides on it later.
func (p *partition) reviewApproval(op *operation) {
	h := p.pickApprover(op)
	p.ingress.sendCommand(&events.Command{Principal: &h.Principal, Query: &events.Query{Topic: events.TopicOp, OpID: op.id}}, func(response *events.Response) {
		if response.Op == nil || response.Op.State != events.AwaitingApproval {
			return
		}
		viewedOrder := p.factsByRef[response.Op.Details.Approval.FactsRef]
		p.schedule(p.drawDuration(2*p.workload.meanInterval), func() { p.decideApproval(op, h, viewedOrder) })
	})
}

func (p *partition) decideApproval(op *operation, h *holder, viewedOrder order) {
	switch choice := p.rand.IntN(10); {
	case choice == 0:
		p.sendAction(h, events.Action{Verb: events.Deny, Target: op.id}, nil)
	case choice == 1 && op.steps == nil:
		r := op.cloneFor(op.caller)
		r.objectID, r.amount, r.editor, r.opts.EditsOpID = pickRandom(p.simulation, r.objectID, "a2"), pickRandom(p.simulation, 5, 30, 60), h, op.id
		r.turn, p.viewedByEdit[r] = op.turn, viewedOrder
		p.ingress.submitCall(r, nil)
	default:
		p.injectShortOutage()
		p.viewedByCommand[p.sendAction(h, events.Action{Verb: events.Approve, Target: op.id}, func(*events.Response) {
			if choice < 4 {
				p.sendAction(h, events.Action{Verb: events.Withdraw, Target: op.id}, nil)
			}
			if choice == 9 && !h.IsOperator() && p.drawBool(0.3) {
				p.sendAction(h, events.Action{Verb: events.Revoke, Target: h.GrantID}, nil)
			}
			if op.tool == "launch" {
				p.ingress.waitForOp(op.caller, &events.Op{ID: op.id, State: events.Pending}, func(*events.Op) {})
			}
		})] = viewedOrder
	}
}

// reactToEvent simulates how users and callers respond to the event e of op.
func (p *partition) reactToEvent(op *operation, e *events.Event) {
	if e.Kind != events.AlarmRaised && (p.faults.toolFailure == 0 || !p.drawBool(p.workload.reactionRate)) {
		return
	}
	scheduleSoon := func(f func()) { p.schedule(p.drawDuration(2*p.workload.meanInterval), f) }
	switch {
	case e.Kind == events.ApprovalRequested, e.Kind == events.OpApproved && !e.IsQuorumMet():
		scheduleSoon(func() { p.reviewApproval(op) })
	case e.Kind == events.InputRequested:
		scheduleSoon(func() { p.sendAction(op.caller, events.Action{Verb: events.Reply, Target: op.id, InputRound: 1}, nil) })
	case e.Kind == events.AlarmRaised, (e.Kind == events.OpMarkedInDoubt || e.State == events.OutcomeUnknown) && p.drawBool(0.4):
		scheduleSoon(func() { p.resolveOp(op) })
	case e.State == events.OutcomeUnknown && p.drawBool(0.3):
		scheduleSoon(func() { p.repeatCall(op.caller) })
	case e.State.HasTakenEffect() && op.tool == "pay" && p.drawBool(0.2):
		scheduleSoon(func() { p.ingress.submitCall(op.buildCompensation(op.caller), nil) })
	case e.State.HasTakenEffect() && op.opts.LeaseSeconds != 0 && p.drawBool(0.3):
		scheduleSoon(func() { p.sendAction(op.caller, events.Action{Verb: events.Release, Target: op.id}, nil) })
	}
}

// resolveOp resolves op from the tool server's current record, which a delayed request can later contradict.
func (p *partition) resolveOp(op *operation) {
	resolvedState := events.NotStarted
	if op.effectCount > 0 != p.drawBool(0.1) {
		resolvedState = events.Committed
	}
	p.sendAction(pickRandom(p.simulation, p.pickOperator(), p.pickApprover(op)), events.Action{Verb: events.Resolve, Target: op.id, ResolvedState: resolvedState}, nil)
}

// sendRandomAction sends a random action on a recent operation, possibly from a holder without access to it.
func (p *partition) sendRandomAction(*holder) {
	if op := p.pickRecentOp(matchAnyOp); op != nil {
		h := pickRandom(p.simulation, op.caller, op.caller, p.pickAnyHolder())
		verb := pickRandom(p.simulation, events.Cancel, events.Cancel, events.Cancel, events.Release, events.Release, events.Approve, events.Deny, events.Withdraw, events.Resolve)
		p.sendAction(h, events.Action{Verb: verb, Target: op.id, ResolvedState: events.NotStarted}, nil)
	}
}

func (p *partition) fetchOp(*holder) {
	if op := p.pickRecentOp(matchAnyOp); op != nil {
		h := pickRandom(p.simulation, op.caller, p.pickAgent(op.caller), p.pickAnyHolder())
		p.ingress.sendCommand(&events.Command{ID: p.newID("c"), Principal: &h.Principal, Fetch: &events.Fetch{OpID: pickRandom(p.simulation, op.id, op.id, "c0")}}, nil)
	}
}

func (p *partition) sendListQuery(*holder) {
	topic := pickRandom(p.simulation, events.TopicApprovals, events.TopicInbox, events.TopicOpen, events.TopicGrants, events.TopicStandingApprovals, events.TopicGrantChain, events.TopicStatus)
	p.ingress.sendCommand(&events.Command{Principal: &p.pickAnyHolder().Principal, Query: &events.Query{Topic: topic}}, nil)
}

func (p *partition) pauseCalls(h *holder) {
	sender := pickRandom(p.simulation, p.pickOperator(), p.pickOperator(), p.pickAnyHolder())
	pause := pickRandom(p.simulation, events.Pause{Tenant: h.Tenant}, events.Pause{Actor: h.Actor}, events.Pause{Tool: p.workload.tools[0]}, events.Pause{EffectsOnly: true})
	p.sendAction(sender, events.Action{Verb: events.PauseCalls, Pause: &pause}, func(*events.Response) {
		p.schedule(p.drawDuration(5*p.workload.meanInterval), func() { p.sendAction(sender, events.Action{Verb: events.ResumeCalls, Pause: &pause}, nil) })
	})
}

func (p *partition) switchPolicyVariant(*holder) {
	c := p.configuration
	c.variant = pickRandom(p.simulation, variantDefault, variantDefault, variantStrict, variantStrict, variantObserve, variantMisspelled)
	p.sendConfiguration(c)
}

// changeContract changes the contract of pay, which the operator pins shortly afterwards.
func (p *partition) changeContract(*holder) {
	edition := 1 - p.listedContractVersion
	p.ingress.sendCommand(&events.Command{System: &events.System{ToolListings: p.compilePolicy().listingsByContractVersion[edition]}}, nil)
	p.schedule(p.drawDuration(5*p.workload.meanInterval), func() {
		revisions := []events.Contract{{Name: "pay", Revision: buildContract("pay", edition).Revision}}
		p.sendAction(p.pickOperator(), events.Action{Verb: events.Pin, Target: "bank", Revisions: revisions}, nil)
	})
}

func (p *partition) eraseSubject(h *holder) {
	if keys := p.vault.ListKeyIDs(h.Tenant, h.Subject); keys != nil {
		erasure := &events.Erasure{Tenant: h.Tenant, Subject: h.Subject, KeyIDs: keys}
		p.ingress.sendCommand(&events.Command{System: &events.System{Erasure: erasure}}, func(*events.Response) { p.vault.DestroyKeys(keys) })
	}
}

// changeOrder modifies an order directly at the tool server, bypassing writ.
func (p *partition) changeOrder(h *holder) {
	if o := p.toolServer.findOrder(h.Tenant, pickRandom(p.simulation, p.workload.objectIDs...)); o != nil {
		o.revision++
		o.state, o.owner = pickRandom(p.simulation, "open", "open", "closed"), pickRandom(p.simulation, "alice", "alice", "alice", "bob")
	}
}
