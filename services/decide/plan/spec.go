package plan

import (
	"cmp"
	"fmt"

	"writ/events"
	"writ/events/api"
	"writ/events/canon"
	"writ/services/decide"
	"writ/services/decide/catalog"
	"writ/services/decide/expr"
)

// BuildSpec compiles source, checks it against tools, and returns the form that the log records: the tool of each step and,
// where all arguments are literal, its fingerprint. The error is an *events.Refusal if a tool is unknown or not served,
// and otherwise a *CompileError. With an error, the spec holds the steps that were examined. It is never nil.
func BuildSpec(source *api.Plan, tools *catalog.Catalog, vault events.Vault, caller *events.Principal) (*events.Plan, error) {
	spec := &events.Plan{RequiresApproval: source.Approve}
	p, err := Compile(source)
	if err != nil {
		return spec, err
	}
	spec.DeadlineSeconds = p.deadlineSeconds
	stepTools, resultShapes := make([]*catalog.Tool, len(p.Steps)), make(map[string]expr.Shape, len(p.Steps))
	for i, step := range p.Steps {
		spec.Steps = append(spec.Steps, events.PlanStep{Name: step.Name, Tool: step.Tool})
		if stepTools[i] = decide.FindVisibleTool(tools, caller, step.Tool, ""); stepTools[i] == nil {
			// The leader makes the same check, and the caller gets the leader's detail.
			return spec, &events.Refusal{Code: events.UnknownTool, Detail: fmt.Sprintf("step %s: there is no tool %s", step.Name, sanitizeName(step.Tool))}
		}
		resultShapes[step.Name] = stepTools[i].ResultShape()
	}
	scope := expr.Scope{"steps": expr.NewRecordShape(resultShapes), "subject": nil, "tenant": nil, "actor": nil, "now": nil}
	for i, tool := range stepTools {
		if reason, cause := checkToolServed(tool); reason != "" {
			return spec, &events.Refusal{Code: reason, Detail: fmt.Sprintf("step %s: %s %s", p.Steps[i].Name, tool.Name, cause)}
		}
		if err := p.checkArgs(i, tool, scope); err != nil {
			return spec, p.wrapStepError(i, err)
		}
		if len(p.computedArgs[i]) == 0 {
			canonical, _ := canon.Canonicalize(p.LiteralArgs(i)) // checkArgs has parsed them.
			spec.Steps[i].Fingerprint = decide.ComputeFingerprint(vault, caller, tool, canonical)
		}
	}
	return spec, nil
}

// checkToolServed returns the reason for which every call of tool is refused, or "". cause follows the tool's name in a message.
func checkToolServed(tool *catalog.Tool) (reason events.Reason, cause string) {
	switch {
	case tool.Changed:
		return events.ContractChanged, "differs from its pinned contract"
	case tool.Fault != "":
		return events.ToolUnavailable, "cannot be served: " + tool.Fault
	case tool.Unlisted:
		return events.PolicyDenied, "is not among the tools that the configuration lists"
	}
	return "", ""
}

// checkArgs validates a step's literal arguments against tool's schema, and type-checks its expressions in scope.
func (p *Plan) checkArgs(stepIndex int, tool *catalog.Tool, scope expr.Scope) error {
	args := expr.NewDoc(p.LiteralArgs(stepIndex))
	if len(p.computedArgs[stepIndex]) == 0 {
		return tool.ValidateArgs(args)
	}
	var computedNames []string
	var firstErr error
	for _, arg := range p.computedArgs[stepIndex] {
		if err := arg.program.CheckScope(scope); err != nil {
			firstErr = cmp.Or(firstErr, fmt.Errorf("computed.%s: %w", sanitizeName(arg.name), err))
		}
		computedNames = append(computedNames, arg.name)
	}
	return cmp.Or(firstErr, tool.ValidatePartialArgs(args, computedNames))
}
