package executor

import (
	"errors"
	"maps"
	"slices"
	"time"

	"writ/events"
	"writ/events/credential"
	"writ/events/mcpwire"
	"writ/services/decide/catalog"
	"writ/services/decide/expr"
)

// maxInternalAttempts limits how many times an internal request is sent.
const maxInternalAttempts = 3

// newNoValueError replaces an evaluation error, which could quote a payload, by one that quotes only the expression source.
func newNoValueError(source string) error {
	return errors.New("could not evaluate the expression " + source)
}

// callTemplate sends the internal call that template describes, with arguments evaluated from vars.
func (r *jobRun) callTemplate(template *catalog.CallTemplate, vars *expr.Vars) filteredResponse {
	if template.Tool.Changed {
		return filteredResponse{Report: newNotSentReport(events.ContractChanged, template.Tool.Name+" has changed and is not pinned yet")}
	}
	args, err := template.BuildArgs(vars)
	if err != nil {
		return filteredResponse{Report: newNotSentReport(events.RequestIncomplete, "the arguments of "+template.Tool.Name+" have no value")}
	}
	return r.sendInternalRequest(r.newUpstreamRequest(template.Tool, args))
}

// sendInternalRequest sends request on writ's own behalf. It retries a request that was not sent, and a read whose outcome is
// unknown.
func (r *jobRun) sendInternalRequest(request *upstreamRequest) filteredResponse {
	request.isInternal = true
	for attempt := 1; ; attempt++ {
		requestCopy := *request
		filtered := r.sendRequest(&requestCopy)
		isRetryable := filtered.Outcome == events.NotSent || filtered.Outcome == events.Indeterminate && request.claims.Read
		if filtered.Outcome == events.Succeeded && filtered.payload == nil {
			filtered.Outcome = events.Indeterminate // a withheld result proves nothing
		}
		if !isRetryable || attempt == maxInternalAttempts || !events.Sleep(r.ctx, time.Duration(attempt*attempt)*50*time.Millisecond) {
			return filtered
		}
	}
}

// dropPayload returns the report of filtered without its payload, which must not be disclosed.
func dropPayload(filtered filteredResponse) events.Report {
	filtered.IsRPCError = false
	return filtered.Report
}

// lookUpFacts fetches the object, and then the other facts, which may depend on it.
func (r *jobRun) lookUpFacts() events.Report {
	r.job.FactsRef = 0
	vars, _ := r.buildVars()                  // cannot fail without FactsRef
	if r.call.GetOptions().RestoresRedacted { // fail now, so that no approval is requested for a call that would be refused
		if restored, refusal := r.restoreArguments(); restored == nil {
			return refusal
		}
	}
	var lookup, facts mcpwire.Object
	responses := lookupResponses{factsByName: map[string]*filteredResponse{}}
	if object := r.tool.Object; object != nil && object.Lookup != nil {
		filtered := r.callTemplate(object.Lookup, vars)
		if filtered.Outcome != events.Succeeded {
			return dropPayload(filtered)
		}
		vars.Object, responses.object = expr.NewResultDoc(filtered.payload), &filtered
		lookup = lookup.With("object", vars.Object.JSON())
	}
	for _, name := range slices.Sorted(maps.Keys(r.tool.Facts)) {
		filtered := r.callTemplate(r.tool.Facts[name], vars)
		if filtered.Outcome != events.Succeeded {
			return dropPayload(filtered)
		}
		facts, responses.factsByName[name] = facts.With(name, expr.NewResultDoc(filtered.payload).JSON()), &filtered
	}
	if facts != nil {
		lookup = lookup.With("facts", facts.Encode())
	}
	return r.buildSealedReport(filteredResponse{Outcome: events.Succeeded, UnredactedHash: r.hashUnredacted(*vars, responses, lookup), payload: lookup.Encode()})
}

// reconcileEffect queries the owning service for the outcome of an effect, and recovers the effect's result if the response
// contains it.
func (r *jobRun) reconcileEffect() events.Report {
	vars, err := r.buildVars()
	if err != nil {
		return newNotSentReport(events.UpstreamUnavailable, r.logInternalError("the executor could not read the facts", err).Error())
	}
	var filtered filteredResponse
	if r.tool.Reconcile != nil {
		filtered = r.callTemplate(r.tool.Reconcile.CallTemplate, vars)
	} else {
		args := mcpwire.Object{}.With("operation", mcpwire.Quote(r.job.OpID)).Encode()
		filtered = r.sendInternalRequest(&upstreamRequest{
			Method: catalog.MethodCall, Name: credential.OutcomeTool, Args: args,
			claims: credential.Claims{Tool: credential.OutcomeTool, Read: true},
		})
	}
	if filtered.Outcome == events.Errored {
		filtered.IsRPCError = false
		return r.buildSealedReport(filtered) // settles nothing, but is evidence for a manual resolution
	} else if filtered.Outcome != events.Succeeded {
		return dropPayload(filtered)
	}
	vars.Result = expr.NewResultDoc(filtered.payload)
	filtered.payload = vars.Result.JSON()
	if result := r.extractRecoveredResult(vars); result != nil {
		if result, _ = r.filterResult(r.newUpstreamRequest(r.tool, nil), result, ""); result != nil {
			filtered.RecoveredResult, _ = r.sealPayload(result) // on error, the effect is still settled, without its result
		}
		filtered.Report = r.sealOriginal(filtered.Report, r.recoverUnfiltered(*vars, &filtered, result))
	}
	return r.buildSealedReport(filtered)
}

// extractRecoveredResult returns the effect's MCP result from vars.Result, or nil.
func (r *jobRun) extractRecoveredResult(vars *expr.Vars) []byte {
	if r.tool.Reconcile == nil {
		if result := vars.Result.FindField("result"); result != nil {
			return result.JSON()
		}
		return nil
	}
	if r.tool.Reconcile.Result == nil {
		return nil
	}
	value, err := r.tool.Reconcile.Result.EvalJSON(vars)
	if err != nil || string(value) == "null" {
		return nil
	}
	text := mcpwire.Object{}.With("type", mcpwire.Quote("text")).With("text", mcpwire.Quote(string(value)))
	result := mcpwire.Object{}.With("content", mcpwire.EncodeArray(text.Encode()))
	if value[0] == '{' {
		result = result.With("structuredContent", value)
	}
	return result.Encode()
}
