package api

import (
	"encoding/json/jsontext"

	"writ/events"
)

// Plan is a set of calls that writ executes to completion, even across crashes. Each call is decided when its step becomes ready.
type Plan struct {
	Steps []Step `json:"steps"`
	// Parallel is the maximum number of steps in flight. If it is at most 1, each step depends on the previous one. Otherwise only
	// Step.After and Step.Computed order the steps.
	Parallel int `json:"parallel,omitzero"`
	// Deadline is the duration after the plan's start during which steps may start, such as 10m. The default is 1h.
	Deadline string `json:"deadline,omitempty"`
	// Compensate compensates the committed steps in reverse order if the plan does not complete.
	Compensate bool `json:"compensate,omitzero"`
	// Approve requests one approval of the whole plan. It covers the steps that have no Computed arguments.
	Approve bool `json:"approve,omitzero"`
}

// Step is one call of a plan.
type Step struct {
	Name string `json:"name"`
	Tool string `json:"tool"`
	// Args are the literal arguments.
	Args jsontext.Value `json:"args,omitzero"`
	// Computed maps each other argument to an expression, in which steps.NAME is the result of an earlier step.
	Computed map[string]string `json:"computed,omitempty"`
	// After lists the steps that must commit first, in addition to those that Computed refers to.
	After []string `json:"after,omitempty"`
	// Expect is the version that the tool's object must have.
	Expect *uint64 `json:"expect,omitempty"`
}

// Progress is the status of one call of a plan.
type Progress struct {
	// Operation is the call's operation ID. It is empty until the call is submitted.
	Operation string        `json:"operation,omitempty"`
	State     events.State  `json:"state"`
	Reason    events.Reason `json:"reason,omitempty"`
	Detail    string        `json:"detail,omitempty"`
}

// StepStatus is the status of a step. To get the step's result, fetch its operation.
type StepStatus struct {
	Name     string `json:"name"`
	Tool     string `json:"tool"`
	Progress `json:",inline"`
	// Message is what the step's approver wrote to the caller.
	Message string `json:"message,omitempty"`
	// Compensation is the status of the plan's attempt to compensate the step, if there was one.
	Compensation *Progress `json:"compensation,omitempty"`
}

// PlanResult is the MCP result of a plan: the status of each step when the plan ended.
type PlanResult struct {
	Content    []jsontext.Value `json:"content"`
	Structured struct {
		Steps []StepStatus `json:"steps"`
	} `json:"structuredContent"`
}
