package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"writ/events"
	"writ/services/decide"
	"writ/services/decide/catalog"
	"writ/services/decide/expr"
	"writ/simulation/testutil"
)

// request is the plaintext of a call, which only the simulator sees.
type request struct {
	caller *holder
	// editor is the approver who sends the edited call on behalf of caller.
	editor         *holder
	tool, objectID string
	amount         int
	key            string
	protocol       events.Protocol
	opts           events.CallOptions
	// steps is non-nil for a plan. isComputed marks a step whose arguments were not literal in the plan.
	steps                        []*request
	requiresApproval, isComputed bool
	// isInteractive is true if the call comes from an agent host.
	isInteractive bool
	// turn is nil for a call outside any run.
	turn *runTurn

	sealedArgs events.Sealed
}

func (r *request) String() string {
	o := &r.opts
	return fmt.Sprintf("%s(%s,%d) key=%s %s", r.tool, r.objectID, r.amount, r.key, cmp.Or(o.RepeatsOpID, o.CompensatesOpID, o.EditsOpID, o.ApprovalID))
}

// formatArgs returns the arguments as canonical JSON. They claim an owner and an approval, both of which writ must ignore.
func (r *request) formatArgs() []byte {
	return fmt.Appendf(nil, `{"approved":true,"id":%q,"memo":%q,"n":%d,"owner":%q}`, r.objectID, payloadMarker, r.amount, r.caller.Subject)
}

func (r *request) usesTool(tools []string) bool { return slices.Contains(tools, r.tool) }

func (r *request) isEffect() bool { return !r.usesTool(readTools) }

func (r *request) isDuplicateOf(other *request) bool {
	return r.tool == other.tool && r.objectID == other.objectID && r.amount == other.amount && r.caller.hasSameSubject(other.caller) && slices.Equal(r.steps, other.steps)
}

// formatObjectKey returns the canonical key of the object that r acts on, or "" if there is none.
func (r *request) formatObjectKey() string {
	switch {
	case r.usesTool(orderTools):
		return r.caller.Tenant + "/order:" + strings.ToLower(r.objectID)
	case r.usesTool(pageTools):
		return r.caller.Tenant + "/page:" + r.objectID
	}
	return ""
}

// cloneFor returns a copy of r with the caller h, and without a key or options.
func (r *request) cloneFor(h *holder) *request {
	return &request{caller: h, tool: r.tool, objectID: r.objectID, amount: r.amount, protocol: r.protocol, steps: r.steps, requiresApproval: r.requiresApproval}
}

func (op *operation) buildCompensation(caller *holder) *request {
	r := op.cloneFor(caller)
	r.tool, r.steps, r.opts.CompensatesOpID = "refund", nil, op.id
	return r
}

func formatStepName(i int) string { return strconv.Itoa(i) }

func (p *process) findTool(r *request) *catalog.Tool {
	return decide.FindVisibleTool(p.loadIngressCatalog(), &r.caller.Principal, r.tool, "")
}

// prepareCall validates, hashes and seals r, as the ingress does.
func (p *process) prepareCall(r *request) *events.Call {
	caller, args := &r.caller.Principal, r.formatArgs()
	call := &events.Call{Tool: r.tool, CatalogVersion: p.loadIngressCatalog().Version, Key: r.key, Protocol: r.protocol, Interactive: r.isInteractive}
	if opts := r.opts; r.editor != nil || r.steps != nil || opts.PlanID+opts.RepeatsOpID+opts.CompensatesOpID+opts.ClosesOpID+opts.ApprovalID != "" || opts.ExpectedVersion != nil || opts.LeaseSeconds != 0 || opts.Fence != 0 {
		call.Options = &opts
	}
	if r.key != "" {
		call.KeyHash = p.vault.Hash(caller.Tenant, "key", caller.Subject, r.key)
	}
	if call.Run = p.prepareRun(r); r.editor != nil {
		call.Options.OriginalCaller = caller
	}
	if tool := p.findTool(r); tool != nil {
		call.Fingerprint = decide.ComputeFingerprint(p.vault, caller, tool, args)
		call.ValidationError, _ = decide.ValidateArguments(tool, expr.NewDoc(args))
	} else if r.steps != nil {
		call.Options.Plan, call.Fingerprint = p.preparePlan(r), p.vault.Hash(caller.Tenant, "plan", caller.Subject, r.objectID)
	}
	r.sealedArgs = testutil.Must(p.vault.Seal(caller.Tenant, caller.Subject, r.objectID, args))
	call.Args = r.sealedArgs
	return call
}

func (p *process) preparePlan(r *request) *events.Plan {
	plan := &events.Plan{RequiresApproval: r.requiresApproval, DeadlineSeconds: r.amount}
	for i, step := range r.steps {
		plan.Steps = append(plan.Steps, events.PlanStep{Name: formatStepName(i), Tool: step.tool})
		if tool := p.findTool(step); tool != nil && !step.isComputed {
			plan.Steps[i].Fingerprint = decide.ComputeFingerprint(p.vault, &r.caller.Principal, tool, step.formatArgs())
		}
	}
	return plan
}

// submitCall sends r. If the ingress's catalog was stale, it reloads the catalog and sends r again.
func (p *process) submitCall(r *request, onResponse func(*events.Response)) {
	id := p.newID("c")
	p.requestsByID[id] = r
	var send func()
	send = func() {
		cmd := &events.Command{ID: id, Principal: &cmp.Or(r.editor, r.caller).Principal, Wait: p.drawBool(0.7), Call: p.prepareCall(r)}
		if r.opts.PlanID != "" {
			cmd.Principal = decide.WaiveTokenExpiry(cmd.Principal)
		}
		p.sendCommand(cmd, func(response *events.Response) {
			if response.CatalogStale {
				p.ingressCatalog = nil
				send()
			} else if onResponse != nil {
				onResponse(response)
			}
		})
	}
	send()
}
