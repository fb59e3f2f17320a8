package policytest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"writ/events"
	"writ/services/config"
)

// Suite is a policy test file: a list of calls with their expected decisions.
type Suite struct {
	// ConfigPath and ToolsPath are relative to the suite's file.
	ConfigPath string `json:"config,omitempty"`
	ToolsPath  string `json:"tools,omitempty"`
	// Caller supplies defaults for the fields that a case's caller omits.
	Caller Caller `json:"caller,omitzero"`
	Cases  []Case `json:"cases"`

	locate func(config.Problems) config.Problems
}

// Case is a call and its expected decision. Reason and Rule are compared only if they are set.
type Case struct {
	Name string `json:"name,omitempty"`
	Call
	Expect Decision      `json:"expect" enum:"allow,approve,deny,withhold"`
	Reason events.Reason `json:"reason,omitempty"`
	Rule   string        `json:"rule,omitempty"`
}

// Validate returns an error if the case has no tool or no expected decision.
func (c *Case) Validate() error {
	switch {
	case c.Tool == "":
		return errors.New("the case has no tool; add one")
	case c.Expect == "":
		return errors.New("the case has no expected decision; add expect: allow, approve, deny or withhold")
	}
	return nil
}

// Result is the outcome of one case.
type Result struct {
	Name string `json:"name"`
	File string `json:"file"`
	Line int    `json:"line"`
	// Failure is empty if the case passed.
	Failure string   `json:"failure,omitempty"`
	Verdict *Verdict `json:"verdict,omitempty"`
}

// ParseSuite parses data, the content of the file at path. The error has type config.Problems.
func ParseSuite(path string, data []byte) (*Suite, error) {
	s, locate, err := config.DecodeLocated[Suite](path, data)
	if err != nil {
		return nil, err
	}
	if s.locate = locate; len(s.Cases) == 0 {
		return nil, locate(config.Problems{{Path: "cases", Message: "the suite has no cases; add at least one"}})
	}
	return s, nil
}

// Run evaluates each case on a separate log, so that the cases are independent.
func (s *Suite) Run(source *events.CatalogSource, now events.Time) []Result {
	var results []Result
	for i, c := range s.Cases {
		location := s.locate(config.Problems{{Path: fmt.Sprintf("cases[%d]", i)}})[0]
		r := Result{Name: cmp.Or(c.Name, c.Tool), File: location.File, Line: location.Line}
		c.Caller.applyDefaults(&s.Caller)
		var err error
		if r.Verdict, err = Evaluate(source, &c.Call, now); err != nil {
			r.Failure = err.Error()
		} else {
			r.Failure = c.describeMismatch(r.Verdict)
		}
		results = append(results, r)
	}
	return results
}

func (c *Caller) applyDefaults(defaults *Caller) {
	c.Tenant, c.Subject, c.Workload = cmp.Or(c.Tenant, defaults.Tenant), cmp.Or(c.Subject, defaults.Subject), cmp.Or(c.Workload, defaults.Workload)
	c.Actor, c.Purpose = cmp.Or(c.Actor, defaults.Actor), cmp.Or(c.Purpose, defaults.Purpose)
	selectList := func(explicit, fallback []string) []string {
		if explicit == nil {
			return fallback
		}
		return explicit
	}
	c.Delegators, c.Scopes, c.Roles = selectList(c.Delegators, defaults.Delegators), selectList(c.Scopes, defaults.Scopes), selectList(c.Roles, defaults.Roles)
}

// caseErrorReasons lists the refusals that usually indicate an error in the case itself. A case must expect them explicitly.
var caseErrorReasons = []events.Reason{events.IdentityRequired, events.RequestIncomplete, events.UnknownTool, events.InvalidArguments}

// describeMismatch returns how v differs from the expectations of c, or "" if the case passes.
func (c *Case) describeMismatch(v *Verdict) string {
	switch {
	case v.Decision != c.Expect:
		return fmt.Sprintf("expected %s, got %s", c.Expect, v)
	case c.Reason != "" && v.Reason != c.Reason:
		return fmt.Sprintf("expected the reason %s, got %s", c.Reason, v)
	case c.Rule != "" && v.Rule != c.Rule:
		return fmt.Sprintf("expected the rule %q to decide, got %s", c.Rule, v)
	case c.Reason == "" && (slices.Contains(caseErrorReasons, v.Reason) || v.Error != ""):
		return fmt.Sprintf("got %s; if that is intended, add reason: %s", v, v.Reason)
	}
	return ""
}
