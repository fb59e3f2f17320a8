package console

import (
	"errors"
	"slices"

	"writ/events"
	"writ/events/api"
	"writ/events/canon"
	"writ/services/console/provenance"
	"writ/services/decide"
	"writ/services/ingress"
)

const (
	// maxSourceBytes limits the arguments and each result that are searched, and maxSourceBytesPerCall all results for one call.
	maxSourceBytes, maxSourceBytesPerCall = 1 << 20, 2 << 20
	// maxSourcesPerCall limits the reported matches, and maxSourceTextBytes the path and the excerpt of each.
	maxSourcesPerCall, maxSourceTextBytes = 8, 80
	// contextCacheSize is the number of operations whose argument sources, or previous content, are cached.
	contextCacheSize = 4096
	// One request stops searching once it has read maxContextRecords records or searched maxContextBytes. A later request continues,
	// because finished searches are cached.
	maxContextRecords, maxContextBytes = 128, 4 << 20
)

// contextBudget counts what one request has read to find the context of calls' arguments.
type contextBudget struct{ recordCount, byteCount int }

func (b *contextBudget) isExhausted() bool {
	return b.recordCount >= maxContextRecords || b.byteCount >= maxContextBytes
}

// findArgumentSources returns the values in op's arguments that occur in the untrusted results that its subject had read. It returns nil
// after any failure, because the sources are only an aid.
func (c *Console) findArgumentSources(req *request, op *ingress.InspectionView) []api.ArgumentSource {
	if op.Erased || len(op.Args) > maxSourceBytes || !req.principal.IsUser {
		return nil
	}
	if op.Op.GetDetails().IsEdit {
		return c.inheritArgumentSources(req, op)
	}
	refs := decide.ComputeInspectionScope(op.Op, req.principal).UntrustedResultRefs
	if len(refs) == 0 {
		return nil
	}
	sources, isCached := c.sourcesByOpID.Get(op.ID)
	if isCached || req.contextBudget.isExhausted() {
		return sources
	}
	sources, err := c.searchUntrustedResults(req, op, refs)
	if err == nil {
		c.sourcesByOpID.Add(op.ID, sources)
	}
	return sources
}

// searchUntrustedResults searches the results at refs, newest first, for the terms of op's arguments.
func (c *Console) searchUntrustedResults(req *request, op *ingress.InspectionView, refs []events.Ref) (sources []api.ArgumentSource, err error) {
	terms, remainingBytes := provenance.ListTerms(op.Args), maxSourceBytesPerCall
	for _, ref := range slices.Backward(refs) {
		if len(terms) == 0 || len(sources) == maxSourcesPerCall {
			break
		}
		req.contextBudget.recordCount++
		record, err := c.Ingress.Policy.ReadRecord(req.Context(), op.Op.Tenant, ref)
		if err != nil {
			return sources, err
		}
		report := record.Command.Report
		if report == nil {
			continue
		}
		sealed := report.Result
		if !report.RecoveredResult.IsZero() {
			sealed = report.RecoveredResult
		}
		if sealed.Size > min(maxSourceBytes, remainingBytes) {
			continue
		}
		remainingBytes, req.contextBudget.byteCount = remainingBytes-sealed.Size, req.contextBudget.byteCount+sealed.Size
		result, err := c.Ingress.Vault.Open(sealed)
		if errors.Is(err, events.ErrErased) {
			continue
		} else if err != nil {
			return sources, err
		}
		var matches []provenance.Term
		if matches, terms = provenance.NewDocument(result).MatchTerms(terms); len(matches) == 0 {
			continue
		}
		// The approver may have no access to this call, and gets only its identity.
		response, err := c.Ingress.Policy.Query(req.Context(), nil, events.Query{Topic: events.TopicOp, OpID: report.OpID})
		if err != nil {
			return sources, err
		}
		for _, match := range matches[:min(len(matches), maxSourcesPerCall-len(sources))] {
			sources = append(sources, buildArgumentSource(match, buildSourceCall(response.Op)))
		}
	}
	return sources, nil
}

func buildArgumentSource(term provenance.Term, call api.SourceCall) api.ArgumentSource {
	return api.ArgumentSource{Path: canon.Truncate(term.Path, maxSourceTextBytes), Text: canon.Truncate(term.Text, maxSourceTextBytes), SourceCall: call}
}

func buildSourceCall(op *events.Op) api.SourceCall {
	return api.SourceCall{Operation: op.ID, Tool: op.Tool, Upstream: op.Upstream, Time: op.Created}
}

// inheritArgumentSources returns the sources of the call that edit replaced, for the values that edit still has.
func (c *Console) inheritArgumentSources(req *request, edit *ingress.InspectionView) []api.ArgumentSource {
	if len(edit.Op.Details.UntrustedResultRefs) == 0 || req.contextBudget.isExhausted() {
		return nil
	}
	req.contextBudget.recordCount++
	original, err := c.Ingress.InspectOperation(req.Context(), req.principal, edit.Earlier)
	if err != nil {
		return nil
	}
	req.contextBudget.byteCount += len(original.Args)
	terms := provenance.ListTerms(edit.Args)
	return slices.DeleteFunc(slices.Clone(c.findArgumentSources(req, original)), func(source api.ArgumentSource) bool {
		return !slices.ContainsFunc(terms, func(term provenance.Term) bool { return buildArgumentSource(term, source.SourceCall) == source })
	})
}
