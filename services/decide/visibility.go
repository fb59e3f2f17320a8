package decide

import (
	"writ/events"
	"writ/services/decide/catalog"
)

// CanListTool reports whether tool appears in the tool list of principal, whose grant and its ancestors are chain.
// That is the case if some call of it could be allowed. A missing scope does not hide a tool, because the caller can obtain the scope.
func CanListTool(tools *catalog.Catalog, tool *catalog.Tool, principal *events.Principal, chain []*events.Grant) bool {
	return IsToolVisible(principal, tool) && !tool.Changed && !tool.Unlisted && tool.Fault == "" &&
		(tools.Policy.Observe || !tool.IsAlwaysDenied()) && CheckToolAccess(tool, principal, chain) == nil
}

// ListCallableNames returns the names of the tools and MCP methods that exist for principal.
func ListCallableNames(tools *catalog.Catalog, principal *events.Principal) []string {
	names := append(tools.ListMethodNames(), events.PlanTool)
	for _, tool := range tools.Tools() {
		if IsToolVisible(principal, tool) {
			names = append(names, tool.Name)
		}
	}
	return names
}

// InspectionScope lists the payloads of an operation, other than its arguments, that a principal may read.
type InspectionScope struct {
	// FactsRef and EvidenceRef are the reports that the principal may read, or 0.
	FactsRef, EvidenceRef events.Ref
	IncludesResult        bool
	// UntrustedResultRefs are the results in which the arguments may be searched for. The principal learns only which call matched.
	UntrustedResultRefs []events.Ref
}

// CanReadNote reports whether principal, whose query has returned an operation, may read the note that author recorded on it.
func CanReadNote(principal, author *events.Principal) bool {
	return principal.IsOperator() || principal.IsUser && !principal.Delegated && principal.Tenant == author.Tenant && principal.Subject == author.Subject
}

// ComputeInspectionScope returns what principal, whose query has returned op, may read of it. An agent gets only the arguments.
func ComputeInspectionScope(op *events.Op, principal *events.Principal) InspectionScope {
	if !principal.IsUser {
		return InspectionScope{}
	}
	details := op.GetDetails()
	scope := InspectionScope{FactsRef: details.FactsRef, EvidenceRef: details.EvidenceRef, IncludesResult: true}
	if !details.IsEdit { // An approver chose the arguments of an edit, and could use them to probe the results.
		scope.UntrustedResultRefs = details.UntrustedResultRefs
	}
	if details.Approval != nil && details.Approval.FactsRef != 0 {
		scope.FactsRef = details.Approval.FactsRef
	} else if op.AttemptCount == 0 && !principal.IsOperator() {
		scope.FactsRef = 0 // The call may have failed the ownership check, so the facts may be another subject's.
	}
	return scope
}
