package decide

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"writ/events"
	"writ/services/config"
)

// findStandingEndReason returns why s is no longer active, or "" if it is.
func (d *decisionBuilder) findStandingEndReason(s events.StandingApproval) string {
	switch {
	case d.now >= s.Expires:
		return "the standing approval has expired"
	case s.UseCount >= s.MaxUses:
		return "the standing approval has reached its use limit"
	case d.isGrantRevoked(s.Approver.GrantID):
		return "the approver's token was revoked"
	case s.Approver.PasskeyID != "" && !d.findPasskey(s.Tenant, s.Approver.Subject, s.Approver.PasskeyID).IsActive():
		return "the approver's passkey was removed"
	}
	return ""
}

func (d *decisionBuilder) isStandingApprovalActive(s events.StandingApproval) bool {
	return d.findStandingEndReason(s) == ""
}

func appliesToSubject(s events.StandingApproval, tenant, subject string) bool {
	return s.Tenant == tenant && (s.Subject == "" || s.Subject == subject)
}

// findScopeMismatch returns why s cannot cover any call of tool by subject, or "". It reads no payload.
func (d *decisionBuilder) findScopeMismatch(s events.StandingApproval, tenant, subject, tool string) string {
	if mismatch := FindStandingCallMismatch(s, tenant, subject, tool); mismatch != "" {
		return mismatch
	}
	return d.findStandingEndReason(s)
}

// FindStandingCallMismatch returns why the scope of s excludes every call of tool by subject, or "". It reads no state.
func FindStandingCallMismatch(s events.StandingApproval, tenant, subject, tool string) string {
	switch {
	case !appliesToSubject(s, tenant, subject):
		return "the standing approval is for another subject"
	case !config.Match(s.Tools, tool):
		return "the standing approval is for other tools"
	}
	return ""
}

// appliesToOp reports whether s is active and matches the subject and the tool of op. It reads no payload.
func (d *decisionBuilder) appliesToOp(s events.StandingApproval, op *events.Op) bool {
	return d.findScopeMismatch(s, op.Tenant, op.Subject, op.Tool) == ""
}

// findStandingMismatch returns why s does not cover the call, or "" if it does.
// A standing approval is a single vote, so it never satisfies a quorum of several.
func (c *callEvaluation) findStandingMismatch(s events.StandingApproval, quorums []events.Quorum) string {
	if c.isFromCallerHost(s.Approver) {
		return "the standing approval was created from inside the caller's agent host"
	}
	if mismatch := c.findScopeMismatch(s, c.principal.Tenant, c.principal.Subject, c.req.Tool); mismatch != "" {
		return mismatch
	}
	if !c.isBoundTo(&s) {
		return "the tool has changed since the standing approval was created"
	}
	switch actors := c.listActors(&s); {
	case len(s.Actors) > len(actors) || !slices.Equal(s.Actors, actors[:len(s.Actors)]):
		return "the standing approval is for another actor"
	case len(s.Objects) > 0 && c.claim.Object.IsZero() || !c.matchesObjects(s.Objects):
		return "the standing approval is for other objects"
	case !c.matchesCondition(s.Condition):
		return "the call does not satisfy the standing approval's condition"
	case !c.satisfiesQuorums(quorums, []events.Vote{s.Approver}, c.principal.Subject):
		return "the standing approval's single vote does not satisfy the rule's approvers"
	}
	return ""
}

// ApplyStandingDefaults returns s with the tenant, subject and use limit that it gets when principal requests it.
func ApplyStandingDefaults(s events.StandingApproval, principal *events.Principal) events.StandingApproval {
	s.MaxUses, s.Tenant = cmp.Or(s.MaxUses, DefaultMaxUses), cmp.Or(s.Tenant, principal.Tenant)
	if !principal.IsOperator() {
		s.Subject = cmp.Or(s.Subject, principal.Subject)
	}
	return s
}

// createStandingApproval validates and records the requested standing approval.
func (d *decisionBuilder) createStandingApproval(requested events.StandingApproval) *events.Refusal {
	principal, ownCount := d.cmd.Principal, 0
	for _, s := range d.State.ListStandingApprovals() {
		if s.Tenant == principal.Tenant && s.Approver.Subject == principal.Subject && d.isStandingApprovalActive(s) {
			ownCount++
		}
	}
	s := ApplyStandingDefaults(requested, principal)
	s.ID, s.Approver, s.UseCount = d.cmd.ID, d.buildSenderVote(), 0
	switch {
	case !principal.IsUser || principal.Delegated:
		return newRefusal(events.NotPermitted, userTokenRequiredDetail)
	case s.Tenant != principal.Tenant && !principal.IsOperator():
		return newRefusal(events.NotPermitted, "you can approve only in your own tenant, "+principal.Tenant+", unless you are the operator")
	case s.Subject != principal.Subject && len(principal.Roles) == 0 && !d.isListedApprover(principal.Subject):
		return newRefusal(events.NotPermitted, "you can approve only your own agents' calls: subject "+principal.Subject+" has no role and is not a listed approver")
	case ownCount >= maxStandingApprovalsPerUser:
		return newRefusal(events.InvalidRequest, fmt.Sprintf("you have too many standing approvals (the limit is %d): revoke some first", maxStandingApprovalsPerUser))
	case len(d.State.ListStandingApprovals()) >= maxStandingApprovalsPerPartition:
		return newRefusal(events.InvalidRequest, fmt.Sprintf("the partition has too many standing approvals (the limit is %d): revoke some first", maxStandingApprovalsPerPartition))
	}
	if r := cmp.Or(d.validateStandingApproval(s), d.checkStandingSignature(&s)); r != nil {
		return r
	}
	if r := d.bindStandingApproval(&s); r != nil {
		return r
	}
	if s.Tenant == principal.Tenant {
		d.recordRootGrant(principal)
	}
	d.Tenant, d.AffectsAllOperations = s.Tenant, true
	d.emitEvent(events.Event{Kind: events.StandingApprovalIssued, StandingApproval: &s})
	d.Response.QueryResult = &events.QueryResult{StandingApprovals: []events.StandingApproval{s}}
	return nil
}

func (d *decisionBuilder) isListedApprover(subject string) bool {
	return slices.ContainsFunc(d.tools.Policy.Rules, func(r config.Rule) bool { return slices.Contains(r.Approvers.Subjects, subject) })
}

func (d *decisionBuilder) validateStandingApproval(s events.StandingApproval) *events.Refusal {
	maxTTL := d.tools.Policy.Approvals.MaxStandingTTL.OrDefault(7 * 24 * time.Hour)
	matchesAllTools := slices.ContainsFunc(s.Tools, func(pattern string) bool { return strings.Trim(pattern, "*") == "" })
	switch {
	case s.Expires <= d.now:
		return newRefusal(events.InvalidRequest, fmt.Sprintf("a standing approval needs an expiry in the future, at most %s from now, but its expiry is %s", maxTTL, s.Expires))
	case s.Expires > d.now.Add(maxTTL+time.Minute): // The ingress clock may be ahead.
		return newRefusal(events.InvalidRequest, fmt.Sprintf("a standing approval must expire at most %s from now, but its expiry is %s", maxTTL, s.Expires))
	case len(s.Tools) == 0:
		return newRefusal(events.InvalidRequest, "the standing approval lists no tools: name its tools, or give * with objects or a condition")
	case matchesAllTools && len(s.Objects) == 0 && s.Condition == "":
		return newRefusal(events.InvalidRequest, "a standing approval cannot cover everything: name its tools, or give * with objects or a condition")
	case s.MaxUses < 0:
		return newRefusal(events.InvalidRequest, fmt.Sprintf("the standing approval's use limit is %d, and must not be negative", s.MaxUses))
	}
	var names []string
	for _, tool := range d.tools.Tools() {
		if tool.ServesTenant(s.Tenant) {
			names = append(names, tool.Name)
		}
	}
	for _, pattern := range s.Tools {
		if !slices.ContainsFunc(names, func(name string) bool { return config.Match([]string{pattern}, name) }) {
			return newRefusal(events.InvalidRequest, fmt.Sprintf("%q matches no tool; %s", pattern, config.SuggestName(pattern, names, "writ tools lists them")))
		}
	}
	// An agent can give a sub-agent any name and purpose, so a condition on those would restrict nothing.
	return checkCondition(s.Condition, "result", "actor", "delegators", "purpose")
}

// canManageStandingApproval reports whether the sender may view and revoke s.
func (d *decisionBuilder) canManageStandingApproval(s events.StandingApproval) bool {
	principal := d.cmd.Principal
	return principal.IsOperator() || principal.IsUser && principal.Tenant == s.Tenant && (principal.Subject == s.Approver.Subject || principal.Subject == s.Subject)
}

func (d *decisionBuilder) revokeStandingApproval(id string) *events.Refusal {
	for _, s := range d.State.ListStandingApprovals() {
		if s.ID == id && d.canManageStandingApproval(s) {
			d.Tenant = s.Tenant
			d.emitEvent(events.Event{Kind: events.StandingApprovalRevoked}.WithApprovalID(id))
			return nil
		}
	}
	// One refusal covers both cases, so that it does not reveal another subject's approval. id is caller-supplied text, so it is omitted.
	return newRefusal(events.NotFound, "no such standing approval exists, or you are not permitted to revoke it")
}

// isExcludedFrom reports whether the call requested approval before s was issued, and s is set to skip it.
func (c *callEvaluation) isExcludedFrom(s events.StandingApproval) bool {
	return s.SkipWaiting && c.op != nil && c.op.CallRef < s.Record && c.op.GetDetails().Approval != nil && !slices.Contains(s.Include, c.op.ID)
}

// previewStandingApproval returns a predicate for the waiting operations that requested would cover, or the refusal that creating
// it would get. It records nothing.
func (d *decisionBuilder) previewStandingApproval(requested *events.StandingApproval) (func(*events.Op) bool, *events.Refusal) {
	if requested == nil {
		return nil, newRefusal(events.InvalidRequest, "the query has no standing approval to preview")
	}
	dryRun := *d
	if r := dryRun.createStandingApproval(*requested); r != nil {
		return nil, r
	}
	s := dryRun.Response.QueryResult.StandingApprovals[0]
	s.Approver.PasskeyID = requested.Approver.PasskeyID // The key that will sign it.
	return func(op *events.Op) bool {
		if op.State != events.AwaitingApproval || !d.appliesToOp(s, op) || len(op.Details.Approval.ExceededQuotas) > 0 {
			return false
		}
		c := dryRun.loadRecordedCall(op)
		c.claim = op.GetDetails().Claim
		return c.tool != nil && !c.mayDuplicate() && c.findStandingMismatch(s, op.GetDetails().Approval.Quorums) == ""
	}, nil
}
