package executor

import (
	"bytes"
	"slices"

	"writ/events"
	"writ/events/mcpwire"
	"writ/services/decide"
	"writ/services/decide/expr"
	"writ/services/executor/contentfilter"
	"writ/services/executor/upstream"
)

// originalKeySuffix derives a separate key for an original result, so that disclosing an operation's key does not disclose the
// original.
const originalKeySuffix = "/original"

// unfilteredResponse is a response that the content filter changed or withheld.
type unfilteredResponse struct {
	// payload is nil if the response exceeded results.max_bytes.
	payload []byte
	// authorization is the credential that was sent with the request.
	authorization string
}

// retainUnfiltered sets f.unfiltered if the payload of response differs from f.payload.
func (f *filteredResponse) retainUnfiltered(response *upstream.Response, authorization string) {
	var payload []byte
	switch response.Outcome {
	case upstream.TooLarge:
		f.unfiltered = new(unfilteredResponse)
		return
	case upstream.Completed:
		payload = response.Result
	default:
		payload = response.Error
	}
	if !bytes.Equal(payload, f.payload) {
		f.unfiltered = &unfilteredResponse{payload, authorization}
	}
}

// sealOriginal adds the unfiltered result to an effect's report, with all of writ's credentials removed. unfiltered is nil if the
// content filter changed nothing.
func (r *jobRun) sealOriginal(report events.Report, unfiltered *unfilteredResponse) events.Report {
	if unfiltered == nil || !r.tool.IsEffect {
		return report
	}
	report.Filtered = true
	if unfiltered.payload == nil || r.Formats.Format() < events.Format2 {
		return report
	}
	filters := []*contentfilter.Filter{r.server.filter}
	for _, other := range *r.serversByName.Load() {
		filters = append(filters, other.filter)
	}
	secrets := []string{unfiltered.authorization}
	if r.ListSecrets != nil {
		secrets = append(secrets, r.ListSecrets()...)
	}
	original, err := r.sealWithRetry(r.job.OpID+originalKeySuffix, contentfilter.RemoveCredentials(unfiltered.payload, filters, secrets...))
	if err != nil {
		r.Logger.Error("the executor could not store the original result", "operation", r.job.OpID, "error", err)
		return report
	}
	report.OriginalResult = original
	return report
}

// recoverUnfiltered extracts the effect's result from a reconciliation's unfiltered response. It returns nil if that result equals
// released.
func (r *jobRun) recoverUnfiltered(vars expr.Vars, filtered *filteredResponse, released []byte) *unfilteredResponse {
	var authorization string
	if filtered.unfiltered != nil {
		vars.Result, authorization = expr.NewResultDoc(filtered.unfiltered.payload), filtered.unfiltered.authorization
	}
	if result := r.extractRecoveredResult(&vars); !bytes.Equal(result, released) {
		return &unfilteredResponse{result, authorization}
	}
	return nil
}

// lookupResponses holds the responses of a lookup: that of the object, which may be nil, and those of the facts by name.
type lookupResponses struct {
	object      *filteredResponse
	factsByName map[string]*filteredResponse
}

// hashUnredacted returns a keyed hash of the parts of the unfiltered lookup that an approval is bound to. It returns zero if the
// content filter changed none of them. filteredLookup is the lookup as it is reported.
func (r *jobRun) hashUnredacted(vars expr.Vars, responses lookupResponses, filteredLookup mcpwire.Object) events.Hash {
	isFiltered := false
	setUnredacted := func(object mcpwire.Object, name string, filtered *filteredResponse) mcpwire.Object {
		if filtered == nil || filtered.unfiltered == nil {
			return object
		}
		isFiltered = true
		// The request's own credential differs between lookups, so a server that echoes it must not change the hash.
		payload := contentfilter.RemoveCredentials(filtered.unfiltered.payload, nil, filtered.unfiltered.authorization)
		return slices.Clone(object).With(name, expr.NewResultDoc(payload).JSON())
	}
	unredacted := setUnredacted(filteredLookup, "object", responses.object)
	for name, filtered := range responses.factsByName {
		if filtered.unfiltered != nil {
			unredacted = slices.Clone(unredacted).With("facts", setUnredacted(unredacted.GetObject("facts"), name, filtered).Encode())
		}
	}
	if !isFiltered {
		return events.Hash{}
	}
	listParts := func(lookup mcpwire.Object) []string {
		vars.Object, vars.Facts = decide.SplitLookupResult(expr.NewDoc(lookup.Encode()))
		return decide.ListDisplayedFacts(r.tool, &vars)
	}
	parts := listParts(unredacted)
	if slices.Equal(parts, listParts(filteredLookup)) {
		return events.Hash{}
	}
	return r.vault.Hash(r.principal.Tenant, append([]string{"unredacted"}, parts...)...)
}
