package catalog

import (
	"cmp"
	"encoding/json/v2"
	"fmt"
	"maps"
	"slices"
	"strings"

	"writ/services/config"
	"writ/services/decide/expr"
)

type rule struct {
	config.Rule
	index     int
	condition *expr.Program // nil for a rule that always matches
}

// matchesTool reports whether patterns is empty or matches t, either by its Name or by its name before sanitizing.
func matchesTool(patterns []string, t *Tool) bool {
	return len(patterns) == 0 || config.Match(patterns, t.Name) ||
		t.Method == MethodCall && t.Name != t.OriginalName && config.Match(patterns, t.UpstreamPolicy.Prefix+t.OriginalName)
}

// toolFilter selects tools by their names and their upstreams' names. An empty list of patterns matches everything.
type toolFilter struct{ upstreams, tools []string }

func (r *rule) toolFilter() toolFilter { return toolFilter{r.Upstreams, r.Tools} }

func (f toolFilter) matchesTool(t *Tool) bool {
	return matchesUpstream(f.upstreams, t.Upstream, t.UpstreamPolicy) && matchesTool(f.tools, t)
}

// matchesUpstream reports whether patterns is empty or matches the upstream. An imported upstream such as files.2 also has the
// names of its project's first upstream and of its host entry.
func matchesUpstream(patterns []string, name string, policy *config.UpstreamPolicy) bool {
	return len(patterns) == 0 || config.Match(patterns, name) ||
		policy.Isolated && (config.Match(patterns, config.ParseEntryName(name)) || policy.Identity != "" && config.Match(patterns, policy.Identity))
}

// ruleCoverage is the tools that one list of patterns matches, and the scope of a rule for those tools.
type ruleCoverage struct {
	tools []*Tool
	scope expr.Scope
}

// toolSelector resolves the tool patterns of rules and quotas.
type toolSelector struct {
	catalog            *Catalog
	allTools           []*Tool
	names              []string
	baseScope          expr.Scope
	coverageByPatterns map[string]ruleCoverage
}

func (c *Catalog) newToolSelector() *toolSelector {
	s := &toolSelector{catalog: c, baseScope: newCallerScope(), coverageByPatterns: map[string]ruleCoverage{}}
	for _, name := range slices.Sorted(maps.Keys(c.upstreams)) {
		s.allTools = append(s.allTools, c.upstreams[name].listAll()...)
	}
	s.names = make([]string, len(s.allTools))
	for i, t := range s.allTools {
		s.names[i] = t.Name
	}
	if !c.mayMatchPendingUpstream(toolFilter{}) {
		enumSchema, _ := json.Marshal(map[string][]string{"enum": s.names}) // Cannot fail: sanitized names are ASCII.
		s.baseScope["tool"] = expr.NewShape(expr.NewDoc(enumSchema))
	}
	return s
}

// selectTools returns the coverage of filter, the upstreams and tools keys below path. A pattern that matches nothing withholds all
// tools.
func (s *toolSelector) selectTools(path string, filter toolFilter) ruleCoverage {
	for i, pattern := range filter.upstreams {
		if !slices.ContainsFunc(s.allTools, toolFilter{upstreams: filter.upstreams[i : i+1]}.matchesTool) {
			hint := config.SuggestName(strings.Trim(pattern, "*"), slices.Sorted(maps.Keys(s.catalog.upstreams)), "use a name under upstreams or imported")
			s.catalog.reportProblem(fmt.Sprintf("%supstreams[%d]", path, i), fmt.Sprintf("%q matches no upstream; %s", pattern, hint), s.allTools...)
		}
	}
	key := fmt.Sprintf("%q%q", filter.upstreams, filter.tools)
	covered, isCached := s.coverageByPatterns[key]
	if !isCached {
		covered = s.catalog.computeCoverage(filter, s.allTools, s.baseScope)
		s.coverageByPatterns[key] = covered
	}
	for i, pattern := range filter.tools {
		singlePattern := toolFilter{filter.upstreams, filter.tools[i : i+1]}
		if !slices.ContainsFunc(covered.tools, singlePattern.matchesTool) && !s.catalog.mayMatchPendingUpstream(singlePattern) {
			hint := config.SuggestName(strings.Trim(pattern, "*"), s.names, "use a name that `writ tools` shows")
			s.catalog.reportProblem(fmt.Sprintf("%stools[%d]", path, i), fmt.Sprintf("%q matches no tool; %s", pattern, hint), s.allTools...)
		}
	}
	return covered
}

func (c *Catalog) compileRules(selector *toolSelector) {
	for i, ruleConfig := range c.Policy.Rules {
		path := fmt.Sprintf("rules[%d].", i)
		r := &rule{Rule: ruleConfig, index: i}
		covered := selector.selectTools(path, r.toolFilter())
		affected := covered.tools
		r.Name = cmp.Or(r.Name, fmt.Sprintf("rule %d", i+1))
		if rankStrictness(r.Decision) == 0 {
			c.reportProblem(path+"then", "the value must be allow, approve or deny", affected...)
		}
		if ruleConfig.Condition != "" {
			var err error
			if r.condition, err = expr.CompileCondition(string(ruleConfig.Condition), covered.scope); err != nil {
				c.reportProblem(path+"when", err.Error(), affected...)
			}
		}
		if r.condition != nil && slices.ContainsFunc([]string{"actor", "delegators", "purpose", "scopes"}, r.condition.UsesVariable) {
			for _, t := range affected {
				t.ReadsCaller = true
			}
		}
		c.rules = append(c.rules, r)
	}
}

// mayMatchPendingUpstream reports whether filter may match a tool of an upstream that has not listed its tools yet.
func (c *Catalog) mayMatchPendingUpstream(filter toolFilter) bool {
	for _, u := range c.upstreams {
		if !u.hasListing && matchesUpstream(filter.upstreams, u.name, u.policy) && (len(filter.tools) == 0 || slices.ContainsFunc(filter.tools, func(pattern string) bool {
			literalPrefix, _, hasWildcard := strings.Cut(pattern, "*")
			return strings.HasPrefix(literalPrefix, u.policy.Prefix) || hasWildcard && strings.HasPrefix(u.policy.Prefix, literalPrefix)
		})) {
			return true
		}
	}
	return false
}

// computeCoverage returns the tools that filter matches, and a scope with every field that at least one of them has.
func (c *Catalog) computeCoverage(filter toolFilter, allTools []*Tool, baseScope expr.Scope) ruleCoverage {
	result := ruleCoverage{scope: maps.Clone(baseScope)}
	for _, t := range allTools {
		if !filter.matchesTool(t) {
			continue
		}
		result.tools = append(result.tools, t)
		result.scope["args"] = append(result.scope["args"], t.contract.argsShape...)
		for _, variable := range [...]string{"object", "facts"} {
			if shape, ok := t.scope[variable]; ok {
				result.scope[variable] = append(result.scope[variable], shape...)
			}
		}
	}
	result.scope["args"] = result.scope["args"].BuildIndex()
	if len(result.tools) == 0 || c.mayMatchPendingUpstream(filter) {
		result.scope["args"], result.scope["object"], result.scope["facts"] = nil, nil, nil
	}
	return result
}
