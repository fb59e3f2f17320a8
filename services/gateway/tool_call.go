package gateway

import (
	"context"
	"errors"
	"strconv"
	"time"

	"writ/events"
	"writ/events/mcpwire"
	"writ/services/decide"
	"writ/services/decide/catalog"
	"writ/services/ingress"
)

// The names of writ's built-in tools.
const (
	waitTool   = "writ_wait"
	repeatTool = "writ_repeat"
)

var builtinToolDefinitions = [][]byte{
	[]byte(`{"name":"writ_wait","title":"Wait for an operation",` +
		`"description":"Waits for the outcome of an earlier call that was reported as awaiting approval, running or unknown, and returns it. It runs nothing itself.",` +
		`"inputSchema":{"type":"object","properties":{` +
		`"operation":{"type":"string","description":"The operation's id, from the earlier response."},` +
		`"key":{"type":"string","description":"Instead of the id: the idempotency key that the call was made with."},` +
		`"seconds":{"type":"integer","minimum":0,"maximum":50,"description":"The maximum time to wait. Omit it to let writ choose."}},"additionalProperties":false},` +
		`"annotations":{"readOnlyHint":true,"openWorldHint":false}}`),
	[]byte(`{"name":"writ_repeat","title":"Run an operation again",` +
		`"description":"Runs an earlier call a second time, on purpose. Use it only if a call was reported as already done and the user wants it to happen again.",` +
		`"inputSchema":{"type":"object","properties":{"operation":{"type":"string","description":"The operation's id, from the earlier response."}},` +
		`"required":["operation"],"additionalProperties":false},"annotations":{"readOnlyHint":false,"destructiveHint":true}}`),
}

const (
	defaultLongPollTimeout = 4 * time.Second
	// maxLongPollTimeout is below the timeout of most agent hosts, which is one minute.
	maxLongPollTimeout = 50 * time.Second
)

func (g *Gateway) handleCallTool(ctx context.Context, req *request) {
	name, args := req.params.GetString("name"), req.params.Get("arguments")
	if name == "" {
		req.rejectParams("params.name must be the name of a tool")
		return
	}
	if string(args) == "null" {
		args = nil
	}
	tools, err := g.Ingress.Policy.LoadCatalog(ctx)
	if err != nil {
		g.respondWithRefusal(req, err)
		return
	}
	c := g.newCall(req, tools)
	c.args = args
	spanToolName := "" // An unknown tool name is the caller's text, so it is not put in a span.
	if tool := findNamedTool(tools.Catalog, req.principal, name); tool != nil {
		name = tool.Name
		if !req.checkParamHeaders(mcpwire.ListParamHeaders(tool.Definition), args) {
			return
		}
		spanToolName, c.isRead = name, !tool.IsEffect
	}
	c.startTrace(spanToolName)
	defer c.span.End()
	if name != waitTool && !c.isRead && !req.hasKey() {
		var unregister func()
		c.keyless, unregister = g.keylessCalls.registerCall(ctx, req.principal, name, args)
		defer unregister()
	}
	c.serveCall(ctx, func() (*ingress.OperationView, error) {
		switch name {
		case waitTool:
			return c.findAwaitedOperation(ctx)
		case repeatTool:
			return c.repeatOperation(ctx)
		}
		return c.submitRequest(ctx, &ingress.Request{Tool: name, Args: args})
	})
}

// findNamedTool returns the visible tool whose name is name, or was name before it was sanitized.
func findNamedTool(tools *catalog.Catalog, principal *events.Principal, name string) *catalog.Tool {
	if tool := decide.FindVisibleTool(tools, principal, name, ""); tool != nil {
		return tool
	}
	return decide.FindVisibleTool(tools, principal, catalog.SanitizeName(name), "")
}

// parseBuiltinArgs parses the arguments of writ_wait or writ_repeat.
func (c *call) parseBuiltinArgs() (mcpwire.Object, error) {
	args, err := mcpwire.SplitUnique(c.args)
	if err != nil || (args.GetString("operation") == "") == (args.GetString("key") == "") {
		return nil, &events.Refusal{Code: events.InvalidArguments, Detail: `the arguments must be {"operation": ID}, with the id from the earlier response`}
	}
	return args, nil
}

// findAwaitedOperation serves writ_wait: it sets the long-poll timeout, and returns the operation to wait for.
func (c *call) findAwaitedOperation(ctx context.Context) (*ingress.OperationView, error) {
	args, err := c.parseBuiltinArgs()
	if err != nil {
		return nil, err
	}
	if encoded := args.Get("seconds"); encoded != nil {
		seconds, err := strconv.ParseUint(string(encoded), 10, 31)
		if err != nil {
			return nil, &events.Refusal{Code: events.InvalidArguments, Detail: "seconds must be a non-negative integer below 2147483648"}
		}
		c.longPollTimeout, c.hostHoldTimeout = min(time.Duration(seconds)*time.Second, maxLongPollTimeout), 0
	}
	c.isWaitTool, c.awaitedOpID = true, args.GetString("operation")
	return c.Ingress.FetchOperation(ctx, c.req.principal, args.GetString("operation"), args.GetString("key"))
}

// repeatOperation serves writ_repeat.
func (c *call) repeatOperation(ctx context.Context) (*ingress.OperationView, error) {
	args, err := c.parseBuiltinArgs()
	if err != nil {
		return nil, err
	}
	r, err := c.Ingress.BuildRepeatRequest(ctx, c.req.principal, args.GetString("operation"), "", events.ProtocolMCP)
	if err != nil {
		return nil, err
	}
	return c.submitRequest(ctx, r)
}

// applyMeta sets the fields of r that come from the request's _meta and the client's capabilities. No other member of _meta
// reaches the tool, because rules and approvers do not see it.
func (c *call) applyMeta(r *ingress.Request) error {
	if err := c.req.parseIntentMeta(&r.Intent); err != nil {
		return err
	}
	r.ID, r.Protocol, r.IsInteractive = events.NewID(), events.ProtocolMCP, r.Key == "" && c.req.isInteractive()
	r.SetTraceContext(c.trace)
	r.HasSpan = c.span != nil
	if c.progressToken != nil {
		r.Meta = r.Meta.With(mcpwire.MetaProgress, mcpwire.Quote(r.ID))
	}
	if c.logLevel != nil {
		r.Meta = r.Meta.With(mcpwire.MetaLogLevel, c.logLevel)
	}
	if inputCapabilities := c.selectInputCapabilities(); inputCapabilities != nil || r.Meta != nil {
		if r.Options == nil {
			r.Options = new(events.CallOptions)
		}
		r.Options.Capabilities, r.Options.RelayNotifications = inputCapabilities, r.Meta != nil
	}
	return nil
}

// selectInputCapabilities returns the client's capabilities that concern input requests, as JSON, or nil if it has none.
func (c *call) selectInputCapabilities() []byte {
	if len(c.req.capabilities) <= len(`{}`) {
		return nil
	}
	var selected mcpwire.Object
	for _, member := range mcpwire.Split(c.req.capabilities) {
		if (member.Name == "elicitation" || member.Name == "sampling" || member.Name == "roots") && len(member.Value) <= 256 {
			selected = selected.With(member.Name, member.Value)
		}
	}
	if selected == nil {
		return nil
	}
	return selected.Encode()
}

// submitRequest submits r, and returns the first response. Unless the client supports tasks, that comes when the operation needs
// its caller or the leader's long poll ends.
func (c *call) submitRequest(ctx context.Context, r *ingress.Request) (*ingress.OperationView, error) {
	if err := c.applyMeta(r); err != nil {
		return nil, err
	}
	c.opID = r.ID
	c.relayNotifications(r.ID)
	var op *ingress.OperationView
	errs := make(chan error, 1)
	c.Ingress.Submit(c.req.principal, r, !c.acceptsTask, func(result *ingress.OperationView, err error) { op = result; errs <- err })
	select {
	case <-ctx.Done():
		if c.req.requestMemory != nil {
			<-errs //nolint:errcheck // Ingress uses the arguments until it responds.
		}
		return nil, ctx.Err()
	case err := <-errs:
		if _, isRefusal := errors.AsType[*events.Refusal](err); isRefusal {
			c.opID = "" // A refusal creates no operation.
		}
		return op, err
	}
}

// cancelAbandonedRead cancels a read whose client has disconnected. An effect continues to run or to await approval, because agent
// hosts cancel any request that exceeds their timeout.
func (c *call) cancelAbandonedRead(ctx context.Context, op *ingress.OperationView) {
	if !c.isRead || c.opID == "" || op != nil && (op.ID != c.opID || !op.State.IsRunning()) {
		return
	}
	_, _ = c.Ingress.Policy.SendAction(context.WithoutCancel(ctx), c.req.principal, events.Action{Verb: events.Cancel, Target: c.opID}) // If this fails, the operation times out.
}
