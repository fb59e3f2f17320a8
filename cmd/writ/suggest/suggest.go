// Package suggest derives narrow allow rules from the calls that people approved. It performs no I/O.
package suggest

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"writ/cmd/writ/activity"
	"writ/events"
	"writ/services/config"
)

// MinApprovalCount is the number of separate approvals that a suggestion requires.
const MinApprovalCount = 2

// identifierArguments name a remote repository. A rule requires their exact values.
var identifierArguments = []string{"owner", "repo", "branch"}

// Candidate is an allow rule with the approved calls from which it was derived.
type Candidate struct {
	Rule config.Rule `json:"rule"`
	// Scope describes the calls that Rule matches.
	Scope         string   `json:"scope"`
	ApprovedOpIDs []string `json:"approved"`
}

// callScope is the limits that a rule can put on one call, and that leave it allowed.
type callScope struct {
	upstream, tool string
	// conditions are CEL conditions on the caller and on the arguments that are not paths. descriptions explain the latter.
	conditions, descriptions []string
	// directoriesByArgument holds the directory of each path argument.
	directoriesByArgument map[string]string
	// argumentNames is the sorted list of the arguments that the approved calls have.
	argumentNames []string
	// groupKey is equal for the calls that one rule should cover.
	groupKey string
}

// ListCandidates returns a rule for each group of similar calls that needed and got approval by default, largest group first. It
// never returns a rule for a whole tool. The caller must discard a rule that allows a call that was denied.
func ListCandidates(calls []*activity.Call) []Candidate {
	scopesByKey, opIDsByKey := map[string]*callScope{}, map[string][]string{}
	approvalIDsByKey := map[string][]string{}
	for _, call := range calls {
		scope := buildCallScope(call)
		if scope == nil {
			continue
		}
		if merged := scopesByKey[scope.groupKey]; merged != nil {
			for name, directory := range merged.directoriesByArgument {
				scope.directoriesByArgument[name] = findCommonDirectory(directory, scope.directoriesByArgument[name])
			}
			scope.argumentNames = slices.Compact(slices.Sorted(slices.Values(slices.Concat(merged.argumentNames, scope.argumentNames))))
		}
		scopesByKey[scope.groupKey], opIDsByKey[scope.groupKey] = scope, append(opIDsByKey[scope.groupKey], call.ID)
		approvalIDsByKey[scope.groupKey] = append(approvalIDsByKey[scope.groupKey], call.ApprovalID)
	}
	var candidates []Candidate
	for _, key := range slices.Sorted(maps.Keys(scopesByKey)) {
		// One standing approval can release several waiting calls.
		if approvalIDs := slices.Compact(slices.Sorted(slices.Values(approvalIDsByKey[key]))); len(approvalIDs) >= MinApprovalCount {
			candidates = append(candidates, scopesByKey[key].buildCandidate(opIDsByKey[key]))
		}
	}
	slices.SortStableFunc(candidates, func(a, b Candidate) int { return cmp.Compare(len(b.ApprovedOpIDs), len(a.ApprovedOpIDs)) })
	return candidates
}

// isEvidence reports whether a person approved call, and an allow rule could have replaced that approval. No allow rule overrides
// a rule or a quota that requires approval.
func isEvidence(call *activity.Call) bool {
	isSensitive := slices.ContainsFunc(config.Profiles, func(p config.Profile) bool { return config.Match(p.SensitiveTools, call.Tool) })
	return call.RequestedApproval && len(call.Approvers) > 0 && call.State == events.Committed && call.Rule == "" && call.Upstream != "" && !isSensitive
}

// buildCallScope returns nil unless call is evidence for a rule, and has an argument by which a rule can be narrowed.
func buildCallScope(call *activity.Call) *callScope {
	if !isEvidence(call) {
		return nil
	}
	scope := &callScope{upstream: call.Upstream, tool: call.Tool, directoriesByArgument: map[string]string{}, argumentNames: slices.Sorted(maps.Keys(call.Arguments))}
	if call.Project != "" {
		scope.upstream = config.ParseEntryName(call.Upstream)
		scope.conditions = []string{"workload == " + strconv.Quote(call.Workload)}
	} else {
		scope.conditions = []string{"subject == " + strconv.Quote(call.Subject), "tenant == " + strconv.Quote(call.Tenant)}
	}
	var roots []string
	for _, name := range scope.argumentNames {
		value := call.Arguments[name]
		isPath, isIdentifier := slices.Contains(pathArguments, name), slices.Contains(identifierArguments, name)
		switch {
		case isUnlimitedArgument(name), value == nil && (isPath || isIdentifier || name == "url"):
			return nil
		case isPath:
			directory, root := findRuleDirectory(*value, call.Project)
			if directory == "" {
				return nil
			}
			scope.directoriesByArgument[name], roots = directory, append(roots, name, root)
		case isIdentifier:
			scope.addCondition(name, fmt.Sprintf("args.%s == %q", name, *value), name+" "+*value)
		case name == "url":
			address, err := url.Parse(*value)
			if err != nil || address.Host == "" {
				return nil
			}
			origin := address.Scheme + "://" + address.Host + "/"
			scope.addCondition(name, fmt.Sprintf(`(args.url + "/").startsWith(%q)`, origin), "url at "+origin)
		}
	}
	if len(scope.descriptions)+len(roots) == 0 {
		return nil
	}
	scope.groupKey = fmt.Sprintf("%q %q %q %q", scope.upstream, scope.tool, scope.conditions, roots)
	return scope
}

// addCondition guards condition with has(), because a rule that reads an absent argument denies the call.
func (s *callScope) addCondition(argument, condition, description string) {
	s.conditions, s.descriptions = append(s.conditions, "has(args."+argument+")", condition), append(s.descriptions, description)
}

// findRuleDirectory returns the narrowest directory that a rule for filePath may name, and the root beyond which merging with other
// calls must not widen it. Both are empty if no rule should cover filePath.
func findRuleDirectory(filePath, project string) (directory, root string) {
	if directory = path.Dir(filePath); filePath == project {
		directory = project
	}
	switch {
	case !isNarrowDirectory(directory):
		return "", ""
	case isNarrowDirectory(project) && isInDirectory(filePath, project):
		return directory, project
	case isInDirectory(filePath, directory) && !strings.Contains(directory, "/."):
		return directory, directory
	}
	return "", ""
}

func (s *callScope) buildCandidate(opIDs []string) Candidate {
	for _, name := range slices.Sorted(maps.Keys(s.directoriesByArgument)) {
		directory := s.directoriesByArgument[name]
		s.addCondition(name, formatPathCondition(name, directory), name+" in "+directory+", except hidden files")
	}
	// An argument that no approved call had, such as force or a second path, may change what the call does.
	condition := strings.Join(s.conditions, " && ") + " && args.all(name, name in " + formatStringList(s.argumentNames) + ")"
	s.descriptions = append(s.descriptions, "no arguments other than "+strings.Join(s.argumentNames, ", "))
	digest := sha256.Sum256([]byte(s.upstream + " " + condition))
	return Candidate{
		Rule: config.Rule{
			Name: fmt.Sprintf("%s-%x", s.tool, digest[:3]), Upstreams: []string{s.upstream}, Tools: []string{s.tool},
			Condition: config.Expr(condition), Decision: config.Allow,
		},
		Scope: strings.Join(s.descriptions, "; "), ApprovedOpIDs: opIDs,
	}
}
