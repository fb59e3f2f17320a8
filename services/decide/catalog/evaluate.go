package catalog

import (
	"errors"
	"slices"

	"writ/services/config"
	"writ/services/decide/expr"
)

// Verdict is the result of evaluating the rules for one call.
type Verdict struct {
	Decision config.Decision
	// Rule is the name of the first of the strictest matching rules, or "" if the default applies. An unnamed rule is called "rule
	// N", counted from 1.
	Rule string
	// Approvers lists the approvers of every matching approve rule that has some. All entries must be satisfied.
	Approvers []config.Approvers
	// Err is the error from evaluating Rule, or the tool's Fault. If it is set, Decision is Deny.
	Err error
}

// ruleIndex holds the rules of one tool.
type ruleIndex struct {
	unindexed    []*rule
	groups       []*ruleGroup
	alwaysDenied bool
	readPaths    expr.Paths // the arguments that the tool's rules and settings read
}

// ruleGroup holds the rules whose condition starts with selector == "literal", for one selector.
type ruleGroup struct {
	selector       *expr.Program
	rulesByLiteral map[string][]*rule
	allRules       []*rule
}

// getRuleIndex builds the index on first use, because most tools are never called.
func (t *Tool) getRuleIndex() *ruleIndex {
	t.indexOnce.Do(func() {
		t.index = &ruleIndex{readPaths: expr.Paths{}}
		t.index.readPaths.Add(t.readPaths)
		for _, r := range t.catalog.rules {
			if r.toolFilter().matchesTool(t) {
				t.index.addRule(r)
			}
		}
	})
	return t.index
}

func (index *ruleIndex) addRule(r *rule) {
	index.alwaysDenied = index.alwaysDenied || r.Condition == "" && r.Decision == config.Deny
	var selector *expr.Program
	var literal string
	if r.condition != nil {
		index.readPaths.Add(r.condition.Paths("args"))
		selector, literal = r.condition.FindEqualityPrefix()
	}
	if selector == nil {
		index.unindexed = append(index.unindexed, r)
		return
	}
	i := slices.IndexFunc(index.groups, func(g *ruleGroup) bool { return g.selector.Source() == selector.Source() })
	if i < 0 {
		i, index.groups = len(index.groups), append(index.groups, &ruleGroup{selector: selector, rulesByLiteral: map[string][]*rule{}})
	}
	g := index.groups[i]
	g.allRules, g.rulesByLiteral[literal] = append(g.allRules, r), append(g.rulesByLiteral[literal], r)
}

// appendCandidates appends to rules those that the index cannot exclude for v, and returns them in file order.
func (index *ruleIndex) appendCandidates(rules []*rule, v *expr.Vars) []*rule {
	for _, g := range index.groups {
		if value, ok := g.selector.EvalSelector(v); ok {
			rules = append(rules, g.rulesByLiteral[value]...)
		} else {
			rules = append(rules, g.allRules...)
		}
	}
	if len(rules) == 0 {
		return index.unindexed
	}
	rules = append(rules, index.unindexed...)
	slices.SortFunc(rules, func(a, b *rule) int { return a.index - b.index })
	return rules
}

func rankStrictness(e config.Decision) int {
	return 1 + slices.Index([]config.Decision{config.Allow, config.Approve, config.Deny}, e)
}

// EvaluateRules applies the rules to a call. The strictest match wins, and an evaluation error or a Fault denies the call. If no
// rule matches, a read is allowed and an effect requires approval, as does a read with its profile's writing argument.
func (t *Tool) EvaluateRules(v *expr.Vars) Verdict {
	if t.Fault != "" {
		return Verdict{Decision: config.Deny, Err: errors.New(t.Fault)}
	}
	var verdict Verdict
	for _, r := range t.getRuleIndex().appendCandidates(make([]*rule, 0, 16), v) {
		if r.condition != nil {
			matches, err := r.condition.EvalBool(v)
			if err != nil {
				return Verdict{Decision: config.Deny, Rule: r.Name, Err: err}
			}
			if !matches {
				continue
			}
		}
		if r.Decision == config.Deny {
			return Verdict{Decision: config.Deny, Rule: r.Name}
		}
		if rankStrictness(r.Decision) > rankStrictness(verdict.Decision) {
			verdict.Decision, verdict.Rule = r.Decision, r.Name
		}
		if r.Decision == config.Approve && r.Approvers.IsRestrictive() {
			verdict.Approvers = append(verdict.Approvers, r.Approvers)
		}
	}
	switch {
	case verdict.Decision != "":
		return verdict
	case t.IsEffect, t.UpstreamPolicy.ProfileWritingArgument != "" && v.Args.FindField(t.UpstreamPolicy.ProfileWritingArgument) != nil:
		return Verdict{Decision: config.Approve}
	}
	return Verdict{Decision: config.Allow}
}

// IsAlwaysDenied reports whether an unconditional deny rule covers the tool.
func (t *Tool) IsAlwaysDenied() bool { return t.getRuleIndex().alwaysDenied }
