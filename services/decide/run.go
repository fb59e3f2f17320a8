package decide

import (
	"fmt"
	"slices"

	"writ/events"
	"writ/services/decide/catalog"
)

const (
	// MaxRunEffects limits the effects of one tool in one run, and the operation IDs that a call lists as seen.
	MaxRunEffects = 10_000
	// MaxUnseenEffects limits the unseen effects that the response to one blocked call lists.
	MaxUnseenEffects = 32
)

// HashRun returns the keyed hash that identifies the run called name of a subject.
func HashRun(vault events.Vault, tenant, subject, name string) events.Hash {
	return vault.Hash(tenant, "run", subject, name)
}

// BuildRun returns the Run of a call by principal, without the sealed name.
func BuildRun(vault events.Vault, principal *events.Principal, name, turn string, seenOpIDs []string) *events.Run {
	run := &events.Run{
		Hash: HashRun(vault, principal.Tenant, principal.Subject, name), TurnHash: vault.Hash(principal.Tenant, "turn", principal.Subject, name, turn),
		SeenOpIDs: slices.Clone(seenOpIDs),
	}
	slices.Sort(run.SeenOpIDs)
	return run
}

// IsInRun reports whether op was created in the run called name of its subject.
func IsInRun(vault events.Vault, op *events.Op, name string) bool {
	run := op.GetDetails().Run
	return run != nil && run.Hash == HashRun(vault, op.Tenant, op.Subject, name)
}

// listRunScopes returns the hashes that identify the call's tool in its run, and with includeFormer also those of the tool's
// former names. A plan has its own scope, and that of each effect among its steps. Reads and plan steps have none.
func (c *callEvaluation) listRunScopes(includeFormer bool) (scopes []events.Hash) {
	if c.req.Run == nil || !c.isEffect() || c.req.GetOptions().PlanID != "" {
		return nil
	}
	addScope := func(upstream, tool string) {
		if scope := catalog.HashTexts(c.req.Run.Hash.String(), upstream, tool); !slices.Contains(scopes, scope) {
			scopes = append(scopes, scope)
		}
	}
	addTool := func(tool *catalog.Tool) {
		if tool == nil || !tool.IsEffect {
			return
		}
		for i, name := range tool.Identity.OnceScopes {
			if i == 0 || includeFormer {
				addScope(name.Upstream, name.Tool)
			}
		}
	}
	if !c.isPlan() {
		addTool(c.tool)
		return scopes
	}
	addScope(events.PlanUpstream, events.PlanTool)
	for _, step := range c.req.Options.Plan.Steps {
		addTool(FindVisibleTool(c.tools, c.principal, step.Tool, ""))
	}
	return scopes
}

// applyRunRule compares a new effect with the unseen effects of its tool in other turns of its run. The oldest identical one that
// has not answered a call of this turn answers the call. Otherwise any of them blocks it. isDecided is false if there is none.
func (c *callEvaluation) applyRunRule() (predecessor *events.Op, r *events.Refusal, isDecided bool) {
	scopes := c.listRunScopes(true)
	if scopes == nil {
		return nil, nil, false
	}
	run, seen := c.req.Run, seenSet{run: c.req.Run}
	var answeredOpIDs, unseenOpIDs []string
	maxEffectCount := 0
	for _, scope := range scopes {
		effectCount := 0
		for effect := range c.State.ScanRunEffects(scope) {
			if effectCount++; seen.contains(effect.OpID) || effect.TurnHash == run.TurnHash {
				continue
			}
			if unseenOpIDs == nil {
				answeredOpIDs = slices.Sorted(slices.Values(c.State.ListAnsweredOpIDs(run.TurnHash)))
			}
			if c.hasFingerprint(effect.Fingerprint) && !containsSorted(answeredOpIDs, effect.OpID) {
				c.unseenOpIDs = []string{effect.OpID}
				return nil, c.attachTo(c.State.FindOp(effect.OpID)), true
			}
			if len(unseenOpIDs) < MaxUnseenEffects && !slices.Contains(unseenOpIDs, effect.OpID) {
				unseenOpIDs = append(unseenOpIDs, effect.OpID)
			}
		}
		maxEffectCount = max(maxEffectCount, effectCount)
	}
	if c.unseenOpIDs = unseenOpIDs; unseenOpIDs != nil {
		oldest := c.State.FindOp(unseenOpIDs[0])
		detail := fmt.Sprintf("this run already made a call of %s whose outcome is not in the conversation: operation %s, which is %s", oldest.Tool, oldest.ID, oldest.State)
		return oldest, newRefusal(events.UnseenEffect, detail), true
	}
	if maxEffectCount >= MaxRunEffects {
		return nil, newRefusal(events.InvalidRequest, fmt.Sprintf("the run has reached its limit of %d effects of one tool: continue in a new run", MaxRunEffects)), true
	}
	return nil, nil, false
}

func containsSorted(sortedIDs []string, id string) bool {
	_, isFound := slices.BinarySearch(sortedIDs, id)
	return isFound
}

// seenSet is the set of operations that a call has seen.
type seenSet struct {
	run *events.Run
	// nextIndex is the index in run.SeenOpIDs after the last match. Effects are stored in nearly ascending order of ID, so most
	// lookups need no search.
	nextIndex int
}

func (s *seenSet) contains(opID string) bool {
	if s.run.IsRecorded {
		return !slices.Contains(s.run.UnseenOpIDs, opID)
	}
	index, isFound := s.nextIndex, s.nextIndex < len(s.run.SeenOpIDs) && s.run.SeenOpIDs[s.nextIndex] == opID
	if !isFound {
		index, isFound = slices.BinarySearch(s.run.SeenOpIDs, opID)
	}
	if isFound {
		s.nextIndex = index + 1
	}
	return isFound
}

// buildRecordedRun returns the form of run that is written to the log.
func (d *Decision) buildRecordedRun(run *events.Run) *events.Run {
	return &events.Run{Hash: run.Hash, Name: run.Name, TurnHash: run.TurnHash, IsRecorded: true, UnseenOpIDs: d.unseenOpIDs}
}
