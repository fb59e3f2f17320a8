package plan

import (
	"fmt"
	"slices"
	"strings"

	"writ/events"
	"writ/events/mcpwire"
	"writ/services/decide"
	"writ/services/decide/expr"
)

// BuildStepKey returns the idempotency key of a step's call or, if isCompensation, of the call that compensates it.
func BuildStepKey(planID, stepName string, isCompensation bool) string {
	if isCompensation {
		return planID + "/" + stepName + "/undo"
	}
	return planID + "/" + stepName
}

// LiteralArgs returns a step's arguments without the computed ones, as a JSON object.
func (p *Plan) LiteralArgs(stepIndex int) []byte {
	if args := p.Steps[stepIndex].Args; len(args) > 0 {
		return args
	}
	return []byte("{}")
}

// ListInputSteps returns the steps whose results a step's expressions read, sorted by name.
func (p *Plan) ListInputSteps(stepIndex int) []int {
	var inputs []int
	for _, arg := range p.computedArgs[stepIndex] {
		for _, name := range arg.program.ListFields("steps") {
			inputs = append(inputs, p.stepIndexByName[name])
		}
	}
	slices.SortFunc(inputs, func(a, b int) int { return strings.Compare(p.Steps[a].Name, p.Steps[b].Name) })
	return slices.Compact(inputs)
}

// ComputeArgs returns a step's literal and computed arguments. resultsByStep has a member for each of the step's
// input steps, whose value is that step's MCP result. If an expression fails, the error names its argument.
func (p *Plan) ComputeArgs(stepIndex int, caller *events.Principal, resultsByStep mcpwire.Object, now events.Time) ([]byte, error) {
	if len(p.computedArgs[stepIndex]) == 0 {
		return p.LiteralArgs(stepIndex), nil
	}
	var steps mcpwire.Object
	for _, result := range resultsByStep {
		steps = steps.With(result.Name, expr.NewResultDoc(result.Value).JSON())
	}
	vars := decide.NewVars(caller, p.Steps[stepIndex].Tool, nil, now)
	vars.Steps = expr.NewDoc(steps.Encode())
	args := mcpwire.Split(p.LiteralArgs(stepIndex))
	for _, arg := range p.computedArgs[stepIndex] {
		value, err := arg.program.EvalJSON(&vars)
		if err != nil {
			return nil, fmt.Errorf("computed.%s has no value: %w", sanitizeName(arg.name), err)
		}
		args = args.With(arg.name, value)
	}
	return args.Encode(), nil
}
