package decide

import (
	"time"

	"writ/events"
	"writ/services/decide/catalog"
	"writ/services/decide/expr"
)

// callEvaluation holds the state for checking one call, which is either new or recorded and being checked again.
type callEvaluation struct {
	*decisionBuilder
	opID string
	// op is nil until the call has been recorded.
	op        *events.Op
	principal *events.Principal
	req       *events.Call
	// tool is nil for a plan, and for a tool that is not visible to the principal.
	tool       *catalog.Tool
	grantChain []*events.Grant
	vars       expr.Vars
	claim      events.Claim
	// exceededQuotas lists the quotas that the call exceeds and that require approval.
	exceededQuotas []events.QuotaCharge
	// inheritedApproval is the approval that an edited call inherits.
	inheritedApproval *events.Approval
	isCallerWaiting   bool
	// repeatsCommitted is true if a new call is identical to an effect that committed within the repeat window.
	repeatsCommitted bool
}

// FindVisibleTool returns the tool called name, or nil if principal cannot see such a tool. upstream is set only if name is an MCP
// method.
func FindVisibleTool(tools *catalog.Catalog, principal *events.Principal, name, upstream string) *catalog.Tool {
	tool := tools.FindTool(name)
	if upstream != "" {
		tool = tools.FindMethod(upstream, name)
	} else if len(principal.Upstreams) == 1 {
		tool = tools.FindToolInNamespace(principal.Upstreams[0], name)
	}
	if tool == nil || !IsToolVisible(principal, tool) {
		return nil
	}
	return tool
}

// IsToolVisible reports whether principal may learn that tool exists.
func IsToolVisible(principal *events.Principal, tool *catalog.Tool) bool {
	return tool.ServesTenant(principal.Tenant) && isAllowedBy(principal.Upstreams, tool.Upstream) && (!tool.UpstreamPolicy.Isolated || len(principal.Upstreams) == 1)
}

func (d *decisionBuilder) newCallEvaluation(opID string, principal *events.Principal, req *events.Call) *callEvaluation {
	c := &callEvaluation{decisionBuilder: d, opID: opID, principal: principal, req: req, grantChain: d.State.ListGrantChain(principal.GrantID)}
	c.tool = FindVisibleTool(d.tools, principal, req.Tool, req.Upstream)
	taintedAt := d.State.FindTaintTime(principal.Tenant, principal.Subject)
	c.vars = NewVars(principal, req.Tool, d.newPayloadDoc(req.Args), d.now)
	c.vars.Tainted = taintedAt != 0 && d.now < taintedAt.Add(d.tools.Policy.TaintTTL.OrDefault(8*time.Hour))
	if len(c.grantChain) > 0 {
		c.vars.Purpose = c.grantChain[0].Purpose
	}
	return c
}

// ValidateArguments returns the reason why args is invalid for tool, or "". The message may quote args, so it is for the caller
// only and must not be recorded.
func ValidateArguments(tool *catalog.Tool, args *expr.Doc) (events.Reason, string) {
	if field := tool.FindMissingArgument(args); field != "" {
		return events.RequestIncomplete, "the argument " + field + " is missing"
	}
	if err := tool.ValidateArgs(args); err != nil {
		return events.InvalidArguments, err.Error()
	}
	// The executor would also refuse the call, but only after a user had approved it.
	if events.HasRedactionMarker(args.JSON()) && tool.FindRestoreReader(args.JSON()) == nil {
		return events.InvalidArguments, "an argument " + events.RedactionAdvice
	}
	return "", ""
}

// NewVars returns the expression variables of a call before any lookup.
func NewVars(principal *events.Principal, tool string, args *expr.Doc, now events.Time) expr.Vars {
	return expr.Vars{
		Args: args, Tool: tool, Now: now.Time(),
		Subject: principal.Subject, Tenant: principal.Tenant, Actor: principal.Actor, Workload: principal.Workload,
		Delegators: principal.Delegators, Roles: principal.Roles, Scopes: principal.Scopes,
	}
}

// loadRecordedCall returns an evaluation of the call of op, with its original principal, whose token may have expired.
func (d *decisionBuilder) loadRecordedCall(op *events.Op) *callEvaluation {
	cmd := &d.readRecord(op.CallRef).Command
	c := d.newCallEvaluation(op.ID, WaiveTokenExpiry(cmd.ResolveCaller()), cmd.Call)
	c.op = op
	c.loadFacts(op)
	return c
}

// loadFacts makes the result of the last lookup of op available to expressions.
func (c *callEvaluation) loadFacts(op *events.Op) {
	if ref := op.GetDetails().FactsRef; ref != 0 {
		c.vars.Object, c.vars.Facts = SplitLookupResult(expr.NewLazyDoc(func() []byte { return c.openPayload(c.readRecord(ref).Command.Report.Result) }))
	}
}

// SplitLookupResult returns the values of the variables object and facts from a lookup result.
func SplitLookupResult(result *expr.Doc) (object, facts *expr.Doc) {
	return result.FindField("object"), result.FindField("facts")
}

func (c *callEvaluation) isPlan() bool { return c.req.GetOptions().Plan != nil }

func (c *callEvaluation) isEffect() bool { return c.isPlan() || c.tool != nil && c.tool.IsEffect }

// getDetails returns the details of the call's operation, which are empty for a new call.
func (c *callEvaluation) getDetails() *events.OpDetails {
	if c.op == nil {
		return new(events.Op).GetDetails()
	}
	return c.op.GetDetails()
}

// getApproval returns the approval that the call has requested or inherited, or nil.
func (c *callEvaluation) getApproval() *events.Approval {
	if c.op == nil {
		return c.inheritedApproval
	}
	return c.op.GetDetails().Approval
}

func (c *callEvaluation) emitEvent(e events.Event) {
	e.OpID = c.opID
	c.decisionBuilder.emitEvent(e)
}

// copyClaim returns a copy of the call's claim for an event, or nil if the claim is empty.
func (c *callEvaluation) copyClaim() *events.Claim {
	if c.claim.IsZero() {
		return nil
	}
	claim := c.claim
	return &claim
}

const erasedArgumentsDetail = "the call's arguments have been erased"

// refuseCall settles the call as not started. It always returns true, so that a check can return its result.
func (c *callEvaluation) refuseCall(reason events.Reason, detail string) bool {
	return c.settleNotStarted(events.Event{Reason: reason, Detail: detail})
}

// settleNotStarted settles the call as not started, with the reason and details in e, and always returns true. If a payload was
// erased, it records the reason events.Erased instead.
func (c *callEvaluation) settleNotStarted(e events.Event) bool {
	if c.PayloadErased {
		e = events.Event{Reason: events.Erased, Detail: erasedArgumentsDetail}
	}
	e.Kind, e.State, e.Claim = events.OpSettled, events.NotStarted, c.copyClaim()
	c.emitEvent(e)
	c.Refused = c.op == nil
	return true
}
