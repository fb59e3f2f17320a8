package gateway

import (
	"bytes"
	"context"
	"encoding/base64"
	"slices"
	"sync"
	"time"

	"writ/bus/transport"
	"writ/events"
	"writ/events/api"
	"writ/events/mcpwire"
	"writ/services/decide"
	"writ/services/decide/catalog"
	"writ/services/ingress"
)

const (
	methodListPrompts   = "prompts/list"
	methodListResources = "resources/list"
	methodListTemplates = "resources/templates/list"
	methodComplete      = "completion/complete"
)

// changeNotificationByMethod holds the notification that announces a change of each list.
var changeNotificationByMethod = map[string]string{methodListPrompts: mcpwire.PromptsChanged, methodListResources: mcpwire.ResourcesChanged, methodListTemplates: mcpwire.ResourcesChanged, mcpwire.ListSkills: mcpwire.ResourcesChanged}

const (
	// listTimeout limits the wait for one upstream's list. The upstream may have to start a process for the caller.
	listTimeout = 10 * time.Second
	// unresponsiveTimeout replaces listTimeout for one of several upstreams, if its previous list timed out.
	unresponsiveTimeout = 250 * time.Millisecond
	// metaUnlisted is the _meta member that names the upstreams which a list omits.
	metaUnlisted = "writ/unlisted"
)

// listSources returns the catalog entry of method for each upstream that has the capability, and where principal may use it.
func (g *Gateway) listSources(ctx context.Context, principal *events.Principal, method string) ([]*catalog.Tool, error) {
	entries, err := g.Ingress.ListMethods(ctx, principal, method)
	if err != nil {
		return nil, err
	}
	tools, err := g.Ingress.Policy.LoadCatalog(ctx)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(entries, func(entry *catalog.Tool) bool {
		upstream := tools.Source.Upstreams[entry.Upstream]
		return upstream == nil || !supportsMethod(mcpwire.Split(upstream.ToolListing.Capabilities), method)
	}), nil
}

// callUpstream runs method at upstream as an operation of principal, and cancels it after listTimeout.
func (g *Gateway) callUpstream(ctx context.Context, principal *events.Principal, upstream, method string, params mcpwire.Object) *ingress.OperationView {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	r := &ingress.Request{Tool: method, Args: params.Encode(), Protocol: events.ProtocolMCP, Upstream: upstream}
	op, err := g.Ingress.RunCall(ctx, principal, r)
	if ctx.Err() != nil && (err != nil || op.State.IsRunning()) {
		_, _ = g.Ingress.Policy.SendAction(context.WithoutCancel(ctx), principal, events.Action{Verb: events.Cancel, Target: r.ID}) // If this fails, the operation times out.
		return newTimeoutView()
	} else if err != nil {
		return g.buildErrorView(err, "")
	}
	reservation, _ := g.Ingress.LoadResult(ctx, principal, op) // After an error, op reports its result as withheld.
	reservation.Release()                                      // A list merges several results, and holding one reservation while waiting for the next could deadlock.
	return op
}

func newTimeoutView() *ingress.OperationView {
	return &ingress.OperationView{Operation: api.Operation{State: events.NotStarted, Reason: events.DeadlinePassed, Detail: "the upstream did not respond in time"}}
}

// isUnresponsive reports whether op ended because its upstream did not respond.
func isUnresponsive(op *ingress.OperationView) bool {
	return op.Reason == events.DeadlinePassed || op.Reason == events.NoAnswer || op.Reason == events.UpstreamUnavailable
}

// callOptionalUpstream is callUpstream for a list that can omit upstream. If upstream was unresponsive the last time, it waits
// only unresponsiveTimeout, and a later response sends the caller a list-changed notification.
func (g *Gateway) callOptionalUpstream(ctx context.Context, principal *events.Principal, upstream, method string, params mcpwire.Object) *ingress.OperationView {
	key := upstreamKey{tenant: principal.Tenant, subject: principal.Subject, clientID: principal.ClientID, upstream: upstream}
	if !g.unresponsiveUpstreams.Contains(key) {
		op := g.callUpstream(ctx, principal, upstream, method, params)
		if isUnresponsive(op) && ctx.Err() == nil {
			g.unresponsiveUpstreams.Add(key, struct{}{})
		}
		return op
	}
	responses, timedOut := make(chan *ingress.OperationView), make(chan struct{})
	defer close(timedOut)
	go func() {
		op := g.callUpstream(g.streamsCtx, principal, upstream, method, params)
		if !isUnresponsive(op) {
			g.unresponsiveUpstreams.Remove(key)
		}
		select {
		case responses <- op:
		case <-timedOut:
			if !isUnresponsive(op) {
				g.Relay.Publish(&transport.Notification{Upstream: upstream, Tenant: principal.Tenant, Subject: principal.Subject, ClientID: principal.ClientID, Method: changeNotificationByMethod[method]})
			}
		}
	}()
	select {
	case op := <-responses:
		return op
	case <-time.After(unresponsiveTimeout):
		return newTimeoutView()
	}
}

// listPage is one page of an upstream's list. Prompt names have the upstream's prefix.
type listPage struct {
	items      [][]byte
	nextCursor []byte
	// failedOp is the operation, if it returned no list although the upstream supports the method.
	failedOp *ingress.OperationView
}

// upstreamCaller is Gateway.callUpstream or Gateway.callOptionalUpstream.
type upstreamCaller func(ctx context.Context, principal *events.Principal, upstream, method string, params mcpwire.Object) *ingress.OperationView

// fetchPage returns the page of source's list at cursor. A nil cursor means the first page.
func (callUpstream upstreamCaller) fetchPage(ctx context.Context, principal *events.Principal, source *catalog.Tool, method string, cursor []byte) (page listPage) {
	var params mcpwire.Object
	if cursor != nil {
		params = mcpwire.NewObject("cursor", cursor)
	}
	op := callUpstream(ctx, principal, source.Upstream, method, params)
	if (op.State != events.Committed || op.Result == nil) && mcpwire.ParseErrorCode(op.Error) != mcpwire.CodeNoMethod {
		return listPage{failedOp: op}
	}
	result := mcpwire.Split(op.Result)
	for _, encoded := range mcpwire.SplitArray(result.Get(mcpwire.ItemsFieldByMethod[method])) {
		item := mcpwire.Split(encoded)
		if item.GetString("name") == "" && (method != mcpwire.ListSkills || item.GetString("uri") == "") {
			continue // An item without a name would make a client reject the whole list.
		}
		if prefix := source.UpstreamPolicy.Prefix; method == methodListPrompts && prefix != "" {
			encoded = item.With("name", mcpwire.Quote(prefix+item.GetString("name"))).Encode()
		}
		page.items = append(page.items, encoded)
	}
	if cursor := result.Get("nextCursor"); bytes.HasPrefix(cursor, []byte(`"`)) { // The executor removes an empty cursor that ends a list.
		page.nextCursor = cursor
	}
	return page
}

// handleList merges one page of each upstream's list. Its cursor encodes the cursors of the upstreams that have more items.
func (g *Gateway) handleList(ctx context.Context, req *request) {
	var cursors, nextCursors mcpwire.Object
	if cursor := req.params.GetString("cursor"); cursor != "" {
		encoded, _ := base64.RawURLEncoding.DecodeString(cursor)
		if cursors = mcpwire.Split(encoded); len(cursors) == 0 {
			req.rejectParams("the cursor is invalid: send the nextCursor of the previous page")
			return
		}
	}
	sources, err := g.listSources(ctx, req.principal, req.Method)
	if err != nil {
		g.respondWithRefusal(req, err)
		return
	}
	sources = slices.DeleteFunc(sources, func(entry *catalog.Tool) bool {
		return cursors != nil && cursors.Get(entry.Upstream) == nil || decide.FindMissingScope(entry, req.principal) != ""
	})
	// Only the first page may omit an upstream, because part of an upstream's list would appear complete.
	callUpstream, canOmitUpstream := upstreamCaller(g.callUpstream), cursors == nil && len(sources) > 1
	if canOmitUpstream {
		callUpstream = g.callOptionalUpstream
	}
	pages := make([]listPage, len(sources))
	var wg sync.WaitGroup
	for i, source := range sources {
		wg.Go(func() {
			pages[i] = callUpstream.fetchPage(ctx, req.principal, source, req.Method, cursors.Get(source.Upstream))
		})
	}
	wg.Wait()
	var items [][]byte
	var omittedUpstreams []string
	for i, page := range pages {
		if page.failedOp != nil {
			if omittedUpstreams = append(omittedUpstreams, sources[i].Upstream); !canOmitUpstream || len(omittedUpstreams) == len(sources) {
				_, rpcError := req.buildMethodResult(page.failedOp)
				req.respondWithError(rpcError)
				return
			}
		}
		if items = append(items, page.items...); page.nextCursor != nil {
			nextCursors = nextCursors.With(sources[i].Upstream, page.nextCursor)
		}
	}
	result := mcpwire.NewObject(mcpwire.ItemsFieldByMethod[req.Method], mcpwire.EncodeArray(items...))
	if nextCursors != nil {
		result = result.With("nextCursor", mcpwire.Quote(base64.RawURLEncoding.EncodeToString(nextCursors.Encode())))
	}
	if omittedUpstreams != nil {
		result = result.With("_meta", mcpwire.NewObject(metaUnlisted, encodeStringArray(omittedUpstreams)).Encode())
	}
	req.respondWithResult(markUncacheable(result))
}
