package upstream

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"writ/events"
	"writ/events/canon"
	"writ/events/mcpwire"
	"writ/services/decide/catalog"
)

const (
	maxTools     = 10_000
	maxListBytes = 64 << 20
)

// toolMetadata is the part of a tool's contract that is needed to send a call.
type toolMetadata struct {
	revision   string
	definition []byte
	// equivalentRevision is the last other revision whose definition was found to be equivalent.
	equivalentRevision *atomic.Pointer[string]
	isReadOnly         bool
	// requiresTask is set if a legacy server runs the tool only as a task.
	requiresTask  bool
	headerMirrors []mcpwire.ParamHeader
}

// listTools returns the server's tools from all pages, sorted by name. It omits invalid definitions and duplicate names.
func (se *session) listTools(ctx context.Context) ([]events.Contract, error) {
	definitions, err := se.fetchDefinitions(ctx)
	if err != nil {
		return nil, err
	}
	var contracts []events.Contract
	countByName := map[string]int{}
	for _, definition := range definitions {
		contract, err := catalog.ParseContract(definition)
		if err != nil {
			se.server.logger.Warn("ignoring a tool with an invalid definition", "tool", fmt.Sprintf("%.80q", mcpwire.Split(definition).GetString("name")), "error", err)
			continue
		}
		if countByName[contract.Name]++; countByName[contract.Name] == 2 {
			se.server.logger.Warn("ignoring a tool whose name the server lists more than once", "tool", fmt.Sprintf("%.80q", contract.Name))
		}
		contracts = append(contracts, contract)
	}
	contracts = slices.DeleteFunc(contracts, func(c events.Contract) bool { return countByName[c.Name] > 1 })
	slices.SortFunc(contracts, func(a, b events.Contract) int { return strings.Compare(a.Name, b.Name) })
	tools := make(map[string]toolMetadata, len(contracts))
	for _, contract := range contracts {
		definition := mcpwire.Split(contract.Definition)
		tools[contract.Name] = toolMetadata{
			definition: contract.Definition, equivalentRevision: new(atomic.Pointer[string]),
			revision: contract.Revision, isReadOnly: definition.GetObject("annotations").IsTrue("readOnlyHint"),
			requiresTask: !se.isModern && definition.GetObject("execution").GetString("taskSupport") == "required", headerMirrors: mcpwire.ListParamHeaders(contract.Definition),
		}
	}
	se.toolsByName.Store(&tools)
	se.recordToolList(contracts)
	return contracts, nil
}

func (se *session) fetchDefinitions(ctx context.Context) (definitions [][]byte, err error) {
	request := &Request{Method: "tools/list"}
	totalBytes, pageCount := 0, 0
	for ; totalBytes <= maxListBytes && len(definitions) <= maxTools && pageCount <= maxTools; pageCount++ {
		r := se.resolveEmptyCursor(ctx, request, se.sendInternalRequest(ctx, request.Method, request.Args))
		if r.Error != nil && se.capabilities.Get("tools") == nil {
			return nil, nil
		} else if r.Outcome != Completed {
			return nil, newRequestError("tools/list", r)
		}
		page := mcpwire.Split(r.Result)
		definitions, totalBytes = append(definitions, mcpwire.SplitArray(page.Get("tools"))...), totalBytes+len(r.Result)
		if !bytes.HasPrefix(page.Get("nextCursor"), []byte(`"`)) {
			return definitions, nil
		}
		request.Args = mcpwire.Object{{Name: "cursor", Value: page.Get("nextCursor")}}.Encode()
	}
	if len(definitions) > maxTools {
		return nil, fmt.Errorf("tools/list: the list has more than %d tools: received %d", maxTools, len(definitions))
	}
	return nil, fmt.Errorf("tools/list: the list is longer than %d MiB or %d pages: received %d bytes in %d pages", maxListBytes>>20, maxTools, totalBytes, pageCount)
}

// findTool returns the metadata of the tool that r calls. If this session does not serve the tool at r.Revision, refusal gives the
// reason.
func (se *session) findTool(ctx context.Context, r *Request) (t toolMetadata, refusal string) {
	lookUpTool := func() bool {
		tools := se.toolsByName.Load()
		if tools == nil {
			return false
		}
		var ok bool
		t, ok = (*tools)[r.Name]
		return ok && (r.Revision == "" || r.Revision == t.revision || se.server.isEquivalent(t, r))
	}
	if lookUpTool() {
		return t, ""
	}
	if _, err := se.listTools(ctx); err != nil {
		return t, err.Error()
	}
	if lookUpTool() {
		return t, ""
	}
	se.server.reportToolsChanged(se.owner)
	if t.revision == "" {
		return t, "the server does not list the tool in this caller's session"
	}
	return t, "the server no longer lists the tool with its pinned contract"
}

// isEquivalent reports whether the definition of t has the same meaning as the pinned definition in r.
func (s *Server) isEquivalent(t toolMetadata, r *Request) bool {
	if known := t.equivalentRevision.Load(); known != nil && *known == r.Revision {
		return true
	}
	definition := t.definition
	if s.opts.RedactDefinition != nil {
		definition = s.opts.RedactDefinition(definition)
	}
	if !canon.AreToolsEquivalent(definition, r.Definition) {
		return false
	}
	t.equivalentRevision.Store(new(r.Revision))
	return true
}
