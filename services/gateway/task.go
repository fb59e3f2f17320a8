package gateway

import (
	"context"
	"strconv"
	"strings"

	"writ/events"
	"writ/events/mcpwire"
	"writ/services/ingress"
)

// tasksExtension is the MCP extension in which the response to a call may be a task. A task is an operation, and has its ID.
const tasksExtension = mcpwire.TasksExtension

func (req *request) supportsTasks() bool {
	return req.isModern && len(req.capabilities) > len(tasksExtension) && mcpwire.Split(req.capabilities).GetObject("extensions").Get(tasksExtension) != nil
}

func buildTask(op *ingress.OperationView) mcpwire.Object {
	return mcpwire.NewObject("taskId", mcpwire.Quote(op.ID)).With("status", mcpwire.Quote("working")).With("statusMessage", mcpwire.Quote(string(op.State))).
		With("createdAt", mcpwire.Quote(op.Op.Created.String())).With("lastUpdatedAt", mcpwire.Quote(op.Op.Updated.String())).
		With("ttlMs", []byte("null")).With("pollIntervalMs", []byte("1000"))
}

// handleTask serves tasks/get, tasks/update and tasks/cancel.
func (g *Gateway) handleTask(ctx context.Context, req *request) {
	if !req.supportsTasks() {
		missing := mcpwire.NewObject("extensions", mcpwire.NewObject(tasksExtension, []byte(`{}`)).Encode())
		req.respondWithError(mcpwire.EncodeError(mcpwire.CodeMissingCapability, "declare the extension "+tasksExtension, mcpwire.NewObject("requiredCapabilities", missing.Encode()).Encode()))
		return
	}
	var result mcpwire.Object
	var err error
	switch opID := req.params.GetString("taskId"); req.Method {
	case "tasks/cancel":
		_, err = g.Ingress.Policy.SendAction(ctx, req.principal, events.Action{Verb: events.Cancel, Target: opID})
	case "tasks/update":
		err = g.updateTask(ctx, req, opID)
	default:
		var op *ingress.OperationView
		if op, err = g.Ingress.FetchOperation(ctx, req.principal, opID, ""); err == nil {
			g.loadResult(ctx, req, op)
			result, req.onDelivery = req.buildDetailedTask(op), g.newDeliveryCallback(ctx, op)
		}
	}
	if err != nil {
		g.respondWithRefusal(req, err)
		return
	}
	req.respondWithResult(result)
}

func (req *request) buildDetailedTask(op *ingress.OperationView) mcpwire.Object {
	task := buildTask(op)
	withStatus := func(status string) mcpwire.Object { return task.With("status", mcpwire.Quote(status)) }
	switch {
	case op.Input != nil:
		// The keys of a task's input requests must be unique across rounds, and an upstream may reuse its keys.
		requests := mcpwire.Split(op.Input)
		for i := range requests {
			requests[i].Name = buildRoundPrefix(op) + requests[i].Name
		}
		return withStatus("input_required").With("inputRequests", requests.Encode())
	case op.State.IsRunning():
		return task
	case op.Reason == events.Cancelled:
		return withStatus("cancelled")
	}
	op.Replayed = false // The task is the original call.
	result, rpcError := req.buildToolResult(op)
	if rpcError != nil {
		return withStatus("failed").With("error", rpcError)
	}
	return withStatus("completed").With("result", req.adaptResult(result, appendOperationMeta(op, nil)).Encode())
}

func buildRoundPrefix(op *ingress.OperationView) string {
	return strconv.Itoa(op.Op.GetDetails().InputRound) + "."
}

// updateTask forwards the responses for the current round, and ignores any others.
func (g *Gateway) updateTask(ctx context.Context, req *request, opID string) error {
	clientResponses := req.params.Get("inputResponses")
	if !isValidInputResponses(clientResponses) {
		return &events.Refusal{Code: events.InvalidRequest, Detail: "inputResponses must be an object of results"}
	}
	op, err := g.Ingress.FetchOperation(ctx, req.principal, opID, "")
	if err != nil || op.Input == nil {
		return err
	}
	var responses mcpwire.Object
	for _, member := range mcpwire.Split(clientResponses) {
		if key, ok := strings.CutPrefix(member.Name, buildRoundPrefix(op)); ok {
			responses = responses.With(key, member.Value)
		}
	}
	if responses != nil {
		_, err = (&call{Gateway: g, req: req}).sendInputResponses(ctx, opID, op.Op.GetDetails().InputRound, responses.Encode())
	}
	return err
}
