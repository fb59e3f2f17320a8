package decide

import (
	"fmt"
	"slices"
	"strings"

	"writ/events"
	"writ/services/config"
	"writ/services/decide/catalog"
)

// maxListedLosses bounds the length of a refusal.
const maxListedLosses = 8

// checkProtections refuses the policy next if it would orphan a once key, lease, unknown-outcome hold, quota charge or pause of
// the active policy.
func (d *decisionBuilder) checkProtections(next *config.Policy) *events.Refusal {
	if key := next.FindFormat2Key(); key != "" && d.tools.Format < events.Format2 {
		return newRefusal(events.InvalidRequest, "the configuration was refused: "+key+" needs log format 2; upgrade every node first")
	}
	if r := d.checkWorkerFormat(next); r != nil {
		return r
	}
	check := protectionCheck{decisionBuilder: d, previous: d.tools.Policy, next: next}
	for _, name := range listSortedKeys(check.previous.UpstreamPolicies) {
		upstreamPolicy := check.previous.UpstreamPolicies[name]
		if _, isKept := next.UpstreamPolicies[name]; upstreamPolicy.Isolated && !isKept {
			continue // An unused imported server is removed from the policy, and re-added later under the same name.
		}
		for _, stateName := range append(upstreamPolicy.ListNames(name), name) {
			check.checkUpstream(check.buildUpstreamEdit(name, stateName))
		}
	}
	check.checkRenamedPauses()
	check.checkQuotas()
	if len(check.losses) == 0 {
		return nil
	}
	if omittedCount := len(check.losses) - maxListedLosses; omittedCount > 0 {
		check.losses = append(check.losses[:maxListedLosses], fmt.Sprintf("And %d more.", omittedCount))
	}
	return newRefusal(events.InvalidRequest, "the configuration was refused, because it would drop live protections. "+strings.Join(check.losses, " "))
}

// protectionCheck compares the active policy with its replacement.
type protectionCheck struct {
	*decisionBuilder
	previous, next *config.Policy
	losses         []string
}

// upstreamEdit describes how a new policy affects the state that an upstream stores under one name.
type upstreamEdit struct {
	// name is the upstream's name in the active policy. stateName is that name or a former one.
	name, stateName string
	upstreamPolicy  config.UpstreamPolicy
	// successor is the upstream that reads the state under the new policy, or nil.
	successorName string
	successor     *config.UpstreamPolicy
}

func (p *protectionCheck) buildUpstreamEdit(name, stateName string) upstreamEdit {
	edit := upstreamEdit{name: name, stateName: stateName, upstreamPolicy: p.previous.UpstreamPolicies[name]}
	sameName, isKept := p.next.UpstreamPolicies[stateName]
	for _, otherName := range listSortedKeys(p.next.UpstreamPolicies) {
		other := p.next.UpstreamPolicies[otherName]
		if slices.Contains(other.RenamedFrom, stateName) {
			edit.successorName, edit.successor = otherName, &other
			return edit
		}
		// The name may remain while its server moves to another name, as when two upstreams exchange names.
		if !other.Isolated && isSameServer(other, edit.upstreamPolicy) && !isSameServer(p.previous.UpstreamPolicies[otherName], edit.upstreamPolicy) && !isSameServer(sameName, edit.upstreamPolicy) {
			isKept = false
		}
	}
	if isKept {
		edit.successorName, edit.successor = stateName, &sameName
	} else if relaunched, ok := p.next.UpstreamPolicies[name]; ok && relaunched.Identity == stateName {
		edit.successorName, edit.successor = name, &relaunched
	}
	return edit
}

func isSameServer(a, b config.UpstreamPolicy) bool {
	return a.Address == b.Address || a.Target != "" && a.Target == b.Target
}

// listSuccessorTools returns the names of the successor's configured tools that read the state of the tool called toolName.
func (e *upstreamEdit) listSuccessorTools(toolName string) []string {
	if e.successor == nil {
		return nil
	}
	return slices.DeleteFunc(listSortedKeys(e.successor.Tools), func(name string) bool {
		return name != toolName && !slices.Contains(e.successor.Tools[name].RenamedFrom, toolName)
	})
}

func (p *protectionCheck) checkUpstream(edit upstreamEdit) {
	selectAdvice := func(toolAdvice string) string {
		if edit.successor == nil {
			return fmt.Sprintf("give the upstream that replaces it renamed_from: [%s]", edit.stateName)
		}
		return toolAdvice
	}
	if edit.successor == nil {
		p.reportLoss(edit, "", p.describeBlockingOps(func(op *events.Op) bool { return op.Upstream == edit.stateName }), selectAdvice(""))
	}
	for _, originalName := range listSortedKeys(edit.upstreamPolicy.Tools) {
		tool := edit.upstreamPolicy.Tools[originalName]
		for _, toolName := range tool.ListNames(originalName) {
			successors := edit.listSuccessorTools(toolName)
			renameAdvice := selectAdvice(fmt.Sprintf("give the tool that replaces it renamed_from: [%s]", toolName))
			if len(tool.Once) > 0 && !slices.ContainsFunc(successors, func(name string) bool { return edit.preservesOnceKeys(tool, name) }) {
				p.reportLoss(edit, toolName, p.describeOnceKeys(edit.stateName, toolName), selectAdvice(fmt.Sprintf(
					"keep its once list, or, if a new list gives the same values, add renamed_from: [%s] to the tool that has it", toolName)))
			}
			if toolName != originalName && !slices.ContainsFunc(successors, func(name string) bool { return name != toolName }) {
				callerName := catalog.SanitizeName(edit.upstreamPolicy.Prefix + toolName)
				p.reportLoss(edit, toolName, p.describeBlockingOps(func(op *events.Op) bool { return op.Upstream == edit.stateName && op.Tool == callerName }), renameAdvice)
			}
			if tool.Object != nil && tool.Object.ID != "" && !slices.ContainsFunc(successors, func(name string) bool { return edit.preservesObjectHashes(tool, name) }) {
				types := tool.Object.ListTypes(edit.upstreamPolicy.ListNames(edit.name))
				p.reportLoss(edit, toolName, p.describeObjects(types), selectAdvice(fmt.Sprintf(
					"keep its object's type and id, or give the new object renamed_from: [%s]", strings.Join(types, ", "))))
			}
		}
	}
}

// hasNewElement reports whether after has an element that before lacks.
func hasNewElement(before, after []string) bool {
	return slices.ContainsFunc(after, func(element string) bool { return !slices.Contains(before, element) })
}

// describeObjectID returns the settings that determine an object's ID.
func describeObjectID(object *config.Object) string {
	if object == nil {
		return ""
	}
	return fmt.Sprintf("%q %q %t", object.ID, object.CanonicalID, object.Lookup != nil)
}

// describeOnceValues returns the settings that determine each value of a tool's once key.
func describeOnceValues(tool config.Tool) (values []string) {
	for _, source := range tool.Once {
		if object := tool.Object; object != nil && object.ID == source && object.Lookup != nil {
			source = config.Expr(describeObjectID(object))
		}
		values = append(values, string(source))
	}
	return values
}

// preservesOnceKeys reports whether the successor's tool successorTool computes the same once keys as tool. The edit that adds a
// renamed_from entry asserts this for changed expressions, but later edits do not.
func (e *upstreamEdit) preservesOnceKeys(tool config.Tool, successorTool string) bool {
	next := e.successor.Tools[successorTool]
	return slices.Equal(describeOnceValues(tool), describeOnceValues(next)) ||
		len(next.Once) == len(tool.Once) && hasNewElement(e.upstreamPolicy.Tools[successorTool].RenamedFrom, next.RenamedFrom)
}

// preservesObjectHashes is like preservesOnceKeys for the hashes of objects.
func (e *upstreamEdit) preservesObjectHashes(tool config.Tool, successorTool string) bool {
	next := e.successor.Tools[successorTool]
	if next.Object == nil || next.Object.ID == "" ||
		hasNewElement(next.Object.ListTypes(e.successor.ListNames(e.successorName)), tool.Object.ListTypes(e.upstreamPolicy.ListNames(e.name))) {
		return false
	}
	return describeObjectID(tool.Object) == describeObjectID(next.Object) ||
		hasNewElement(tool.Object.RenamedFrom, next.Object.RenamedFrom) || hasNewElement(e.upstreamPolicy.Tools[successorTool].RenamedFrom, next.RenamedFrom)
}

// describeUnseenState returns a description of the state that other partitions may hold, or "" if no other partition has a tenant.
func (p *protectionCheck) describeUnseenState(kind string) string {
	if counts := p.State.Meta().TenantCounts; len(counts) > 1 && slices.Max(counts[1:]) > 0 {
		return "any " + kind + " in the other partitions"
	}
	return ""
}

// describeBlockingOps returns a description of the matching effects that are in flight or unsettled, or "".
func (p *protectionCheck) describeBlockingOps(match func(*events.Op) bool) string {
	ops := p.State.ListLiveOps(func(op *events.Op) bool {
		return op.IsEffect && (op.IsUnsettled() || op.State == events.Started) && match(op)
	})
	if len(ops) == 0 {
		return p.describeUnseenState("unknown-outcome holds")
	}
	return fmt.Sprintf("the holds of its unsettled operations (%d, such as %s)", len(ops), ops[0].ID)
}

func (p *protectionCheck) describeOnceKeys(upstream, tool string) string {
	if holder := p.State.FindOnceHolderByTool(upstream, tool); holder != nil {
		return "its once keys, such as that of operation " + holder.ID
	}
	return p.describeUnseenState("once keys")
}

// describeObjects returns a description of a lease or a blocking operation on an object of one of types, or "".
func (p *protectionCheck) describeObjects(types []string) string {
	hasType := func(tool *catalog.Tool) bool {
		return tool != nil && tool.Object != nil && slices.ContainsFunc(tool.Settings.Object.ListTypes(tool.UpstreamPolicy.ListNames(tool.Upstream)),
			func(objectType string) bool { return slices.Contains(types, objectType) })
	}
	for _, tool := range p.tools.ListPinned() {
		if !hasType(tool) {
			continue
		}
		for _, scope := range append([]catalog.HashScope{{Upstream: tool.Upstream, Tool: tool.OriginalName}}, tool.Identity.OnceScopes...) {
			for object := range p.State.ScanLeasedObjects(scope.Upstream, scope.Tool) {
				if p.now < object.LeaseExpires && !p.isGrantRevoked(object.LeaseHolderGrantID) {
					return fmt.Sprintf("a lease on an object of type %s, which lasts until %s", types[0], object.LeaseExpires)
				}
			}
		}
	}
	return p.describeBlockingOps(func(op *events.Op) bool {
		// The object type is unknown for an operation whose tool has been renamed, so it counts as a match.
		tool := p.tools.FindToolInNamespace(op.Upstream, op.Tool)
		return !op.GetDetails().Object.IsZero() && (tool == nil || hasType(tool))
	})
}

// reportLoss calls reportUnlessDiscarded for the state of an upstream, or of its tool toolName.
func (p *protectionCheck) reportLoss(edit upstreamEdit, toolName, lost, advice string) {
	upstream := edit.stateName
	if edit.upstreamPolicy.Isolated {
		upstream, _, _ = strings.Cut(upstream, ".") // Strip the project or launch number from the entry's name.
	}
	entry := upstream
	if toolName != "" {
		entry += "/" + toolName
	}
	p.reportUnlessDiscarded(entry, upstream, lost, advice)
}

// reportUnlessDiscarded adds a message that entry would lose the state described by lost. It does nothing if lost is empty, or if
// the new policy adds entry or enclosingEntry to discard_state.
func (p *protectionCheck) reportUnlessDiscarded(entry, enclosingEntry, lost, advice string) {
	if lost == "" {
		return
	}
	discardAdvice := fmt.Sprintf("To drop them on purpose, add %s to discard_state.", entry)
	for _, listed := range p.next.DiscardState {
		if listed != entry && listed != enclosingEntry {
			continue
		}
		if !slices.Contains(p.previous.DiscardState, listed) {
			return
		}
		discardAdvice = fmt.Sprintf("discard_state lists %s from an earlier edit: remove that entry and reload, then add it with this edit.", listed)
	}
	p.addLoss(fmt.Sprintf("%s would lose %s: %s. %s", entry, lost, advice, discardAdvice))
}

func (p *protectionCheck) addLoss(message string) {
	if !slices.Contains(p.losses, message) {
		p.losses = append(p.losses, message)
	}
}

// checkRenamedPauses reports each paused tool whose new name no pause would match.
func (p *protectionCheck) checkRenamedPauses() {
	pauses := p.State.Meta().Pauses
	for _, pause := range pauses {
		for _, tool := range p.tools.Tools() {
			if pause.Tool == "" || !config.Match([]string{pause.Tool}, tool.Name) || pause.EffectsOnly && !tool.IsEffect {
				continue
			}
			for _, name := range p.listNewNames(tool) {
				if !IsPaused(pauses, &events.Principal{Tenant: pause.Tenant, Subject: pause.Subject, Actor: pause.Actor}, name, tool.IsEffect) {
					p.addLoss(fmt.Sprintf("The pause of %s would not stop %s, its new name: resume it, or first add a pause that names no tool.", tool.Name, name))
				}
			}
		}
	}
}

// listNewNames returns the names that the new policy gives to tool or to the tools that replace it.
func (p *protectionCheck) listNewNames(tool *catalog.Tool) (names []string) {
	edit := p.buildUpstreamEdit(tool.Upstream, tool.Upstream)
	for _, name := range listSortedKeys(p.next.UpstreamPolicies) {
		if upstreamPolicy := p.next.UpstreamPolicies[name]; edit.successor == nil && !upstreamPolicy.Isolated && isSameServer(upstreamPolicy, edit.upstreamPolicy) {
			edit.successor = &upstreamPolicy // The upstream was renamed without renamed_from.
		}
	}
	if edit.successor == nil {
		return nil
	}
	names = append(names, catalog.SanitizeName(edit.successor.Prefix+tool.OriginalName))
	for _, name := range edit.listSuccessorTools(tool.OriginalName) {
		if !slices.Contains(edit.upstreamPolicy.Tools[name].RenamedFrom, tool.OriginalName) {
			names = append(names, catalog.SanitizeName(edit.successor.Prefix+name))
		}
	}
	return names
}
