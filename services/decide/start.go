package decide

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"slices"
	"time"

	"writ/events"
	"writ/services/config"
	"writ/services/decide/catalog"
)

// applyPolicy applies the rules, budgets, quotas and approval requirements, and starts the call if they allow it. It always
// decides the call.
func (c *callEvaluation) applyPolicy() bool {
	verdict := c.evaluateRules()
	var started events.Event
	isObserving := c.tools.Policy.Observe
	if verdict.Decision == config.Deny {
		detail := fmt.Sprintf("the rule %q denies the call", verdict.Rule)
		if c.EvaluationErr = verdict.Err; verdict.Err != nil {
			detail = fmt.Sprintf("the rule %q could not be evaluated, so the call is denied", verdict.Rule)
		}
		if !isObserving {
			return c.settleNotStarted(events.Event{Reason: events.PolicyDenied, Detail: detail, Rule: verdict.Rule})
		}
		started.Reason = events.PolicyDenied
	}
	if c.checkBudgets() {
		return true
	}
	if refusal := c.applyQuotas(&verdict); refusal != nil && !isObserving {
		return c.settleNotStarted(*refusal)
	} else if refusal != nil && started.Reason == "" {
		started.Reason, verdict = refusal.Reason, catalog.Verdict{Decision: config.Deny, Rule: refusal.Rule}
	}
	started.Rule = verdict.Rule
	var quorums []events.Quorum
	if verdict.Decision == config.Approve && isObserving {
		started.Reason = events.ApprovalRequired
	} else if verdict.Decision == config.Approve || c.mayDuplicate() {
		quorums = c.buildQuorums(verdict.Approvers)
	}
	if isObserving && c.mayDuplicate() {
		quorums = c.buildQuorums(nil)
	}
	approvalID, isDecided := c.resolveApproval(quorums, verdict.Rule)
	if isDecided {
		return true
	}
	if c.awaitsCaller() {
		return c.parkCall(events.ApprovalRequired, "the call is approved, and starts when its caller waits for it")
	}
	// Record the quorums even if the call never waited, because their approvers may resolve an unknown outcome.
	if ownApproval := c.getApproval(); slices.ContainsFunc(quorums, isRestrictive) && (ownApproval == nil || len(ownApproval.Quorums) == 0) {
		started.Approval = &events.Approval{Quorums: quorums}
	}
	started = started.WithApprovalID(approvalID)
	return c.startCall(started)
}

// awaitsCaller reports whether the call may start only while its caller waits, and the caller is not waiting.
func (c *callEvaluation) awaitsCaller() bool {
	return c.tool != nil && c.tool.Settings.Run == "while_waiting" && !c.isCallerWaiting && c.getApproval() != nil
}

// startCall assigns the call to a worker, or queues it. started supplies the rule, reason and approval for the OpStarted event.
func (c *callEvaluation) startCall(started events.Event) bool {
	workerID, isDecided := c.selectWorkerOrWait()
	if isDecided {
		return true
	}
	if c.PayloadErased {
		return c.refuseCall(events.Erased, erasedArgumentsDetail)
	}
	e := c.buildCallAssignment(workerID)
	e = e.WithApprovalID(started.ApprovalID())
	e.Rule, e.Reason, e.Claim = started.Rule, started.Reason, c.copyClaim()
	e.Approval, e.Work.ApprovalID = started.Approval, started.ApprovalID()
	e.ConfirmsDelivery = c.confirmsDelivery() && c.isRepeatGuarded()
	if c.tool != nil && c.op != nil && c.tool.Upstream != c.op.Upstream {
		e.Upstream = c.tool.Upstream // The upstream was renamed while the call waited, so its claim is stored under the new name.
	}
	if !c.claim.Object.IsZero() {
		object := c.State.FindObject(c.claim.Object)
		e.Work.ObjectVersion, e.Work.Fence = object.Version, object.Fence
		if c.claim.LeaseExpires != 0 && !c.claim.RenewsLease {
			e.Work.Fence++
		}
	}
	c.emitEvent(e)
	return true
}

func (c *callEvaluation) buildCallAssignment(workerID string) events.Event {
	if !c.isPlan() {
		return c.buildAssignment(events.OpStarted, events.JobCall, workerID, c.tool.Timeout)
	}
	// A plan is never overdue. It is reassigned only if its planner is lost.
	e := c.buildAssignment(events.OpStarted, events.JobCall, workerID, 0)
	planTimeout := cmp.Or(time.Duration(c.req.Options.Plan.DeadlineSeconds)*time.Second, c.getDefaultPlanTimeout())
	e.Work.StartDeadline, e.Work.EndDeadline, e.DueAt = 0, cmp.Or(c.getDetails().Deadline, c.now.Add(planTimeout)), 0
	return e
}

func (c *callEvaluation) buildAssignment(kind events.Kind, job events.Job, workerID string, timeout time.Duration) events.Event {
	work := &events.Work{Job: job, WorkerID: workerID, CatalogVersion: c.tools.Version, StartDeadline: c.now.Add(StartTimeout), FactsRef: c.getDetails().FactsRef}
	work.EndDeadline = work.StartDeadline.Add(timeout)
	if c.op != nil {
		work.CallRef = c.op.CallRef
	}
	return events.Event{Kind: kind, Work: work, DueAt: work.EndDeadline.Add(reportGracePeriod)}
}

func (c *callEvaluation) resolveUpstream() (name string, upstreamPolicy *config.UpstreamPolicy) {
	if c.isPlan() {
		return events.PlanUpstream, &config.UpstreamPolicy{Concurrency: 4096}
	}
	return c.tool.Upstream, c.tool.UpstreamPolicy
}

const noExecutorDetail = "no executor serves the upstream"

// selectWorkerOrWait returns a worker with free capacity. If there is none, or older calls are queued,
// it queues or refuses the call, and isDecided is true.
func (c *callEvaluation) selectWorkerOrWait() (workerID string, isDecided bool) {
	upstream, _ := c.resolveUpstream()
	queue := upstreamQueuePrefix + upstream + " " + c.principal.Tenant
	// A call whose lookup has just ended takes over the capacity that the lookup used.
	isNext := c.getDetails().LookupRef != 0 || !c.hasOlderQueuedOp(queue)
	workerID, isServed := c.selectWorker(true)
	switch {
	case workerID != "" && isNext:
		return workerID, false
	case isServed:
		return "", c.enqueueCall(queue, events.Overloaded, "every executor of the upstream is at its concurrency limit")
	}
	return "", c.enqueueCall(queue, events.UpstreamUnavailable, noExecutorDetail)
}

// selectWorker returns the worker for the call, or "", and whether any worker serves its upstream. A child process may be
// stateful, so all calls of one subject go to the same worker.
func (c *callEvaluation) selectWorker(needsCapacity bool) (workerID string, isServed bool) {
	upstream, upstreamPolicy := c.resolveUpstream()
	var requiredWorkerID string
	if handle := c.claim.Handle; !handle.IsZero() && upstreamPolicy.Local {
		requiredWorkerID = c.State.FindHandle(handle).WorkerID
	}
	var bestRank uint64
	for _, w := range c.State.Meta().Workers {
		if w.Draining || !slices.Contains(w.Upstreams, upstream) || requiredWorkerID != "" && w.ID != requiredWorkerID {
			continue
		}
		rank := uint64(c.State.CountWorkerLoad(w.ID, upstream))
		if upstreamPolicy.Local {
			h := fnv.New64()
			_, _ = h.Write([]byte(w.ID + c.principal.Tenant + c.principal.Subject + w.ID))
			rank = h.Sum64()
		}
		if workerID == "" || rank < bestRank {
			workerID, bestRank = w.ID, rank
		}
	}
	if workerID != "" && needsCapacity && c.State.CountWorkerLoad(workerID, upstream) >= ResolveConcurrency(upstreamPolicy) {
		return "", true
	}
	return workerID, workerID != ""
}

// hasOlderQueuedOp reports whether queue has an operation that is older than the call.
func (c *callEvaluation) hasOlderQueuedOp(queue string) bool {
	queuedOps := c.State.ListQueuedOps(queue)
	return len(queuedOps) > 0 && (c.op == nil || queuedOps[0].CallRef < c.op.CallRef)
}

// enqueueCall keeps the call in queue. It refuses the call with reason once its deadline has passed, and as overloaded if the
// queue is full. It always returns true.
func (c *callEvaluation) enqueueCall(queue string, reason events.Reason, detail string) bool {
	limits := ResolveLimits(c.tools.Policy)
	limit := limits.MaxUpstreamQueue
	if reason == events.ObjectBusy || reason == events.OnceHeld {
		limit = limits.MaxObjectQueue
	}
	details := c.getDetails()
	switch deadline := c.computeQueueDeadline(); {
	case c.now >= deadline:
		return c.refuseCall(reason, detail)
	case details.Queue == queue && details.LookupRef == 0:
	case details.Queue == queue || len(c.State.ListQueuedOps(queue)) < limit || c.getApproval() != nil || details.DeferredRef != 0:
		c.emitEvent(events.Event{Kind: events.OpQueued, Queue: queue, DueAt: deadline, Reason: reason, Detail: detail, Claim: c.copyClaim()})
	case c.op == nil:
		c.refuseOverloaded(fmt.Sprintf("%s, and the queue is full (limit %d)", detail, limit))
	default:
		return c.refuseCall(events.Overloaded, fmt.Sprintf("%s, and the queue is full (limit %d)", detail, limit))
	}
	return true
}

// parkCall keeps an approved call or a step waiting outside any queue, so that it blocks no other call.
func (c *callEvaluation) parkCall(reason events.Reason, detail string) bool {
	if details := c.getDetails(); c.op == nil || c.op.Reason != reason || details.Queue != "" || details.LookupRef != 0 {
		c.emitEvent(events.Event{Kind: events.OpQueued, DueAt: c.computeQueueDeadline(), Reason: reason, Detail: detail})
	}
	return true
}

// computeQueueDeadline returns the time at which the call stops waiting in a queue.
func (c *callEvaluation) computeQueueDeadline() events.Time {
	return cmp.Or(c.computeWaitDeadline(), c.getCreationTime().Add(queueTimeout))
}
