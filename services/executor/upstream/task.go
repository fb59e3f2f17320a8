package upstream

import (
	"context"
	"strconv"
	"time"

	"writ/events"
	"writ/events/mcpwire"
)

const (
	defaultTaskPollInterval = time.Second
	minTaskPollInterval     = 50 * time.Millisecond
	maxTaskPollInterval     = time.Minute
)

// awaitTask polls the task with which a modern server responded to r, and returns its result. Polling does not repeat the call, so a
// failed poll is retried until ctx is done.
func (se *session) awaitTask(ctx context.Context, r *Request, task mcpwire.Object) Response {
	taskID := task.Get("taskId")
	send := func(method string, params mcpwire.Object) Response {
		x := se.newExchange(ctx, method, params.With("taskId", taskID), r)
		x.hasActivity.Store(true)
		return se.link.roundTrip(ctx, x)
	}
	answeredKeys := map[string]bool{}
	for delay := time.Duration(0); events.Sleep(ctx, delay); delay = parsePollInterval(task) {
		resp := send("tasks/get", nil)
		switch {
		case resp.Outcome == Completed:
			task = mcpwire.Split(resp.Result)
		case resp.Outcome == TooLarge:
			// The outline of an oversized task has no isError, so it does not prove that the call succeeded.
			return Response{Detail: "the server's task has an unknown outcome, because " + resp.Detail}
		case resp.Error != nil || se.link.checkHealth() != nil:
			return Response{Detail: "the server started a task, and no longer reports its state: " + resp.Detail}
		default:
			continue
		}
		switch task.GetString("status") {
		case "completed":
			if task.GetObject("result") == nil {
				return Response{Detail: "the server's completed task has no result"}
			}
			return Response{Outcome: Completed, Result: task.Get("result")}
		case "failed":
			return Response{Error: task.Get("error"), Detail: "the server's task failed with JSON-RPC error " + strconv.Itoa(mcpwire.ParseErrorCode(task.Get("error")))}
		case "cancelled":
			return buildIncompleteResponse(r, "the server cancelled its task")
		case "input_required":
			responses, ok := collectTaskInput(ctx, r, task.GetObject("inputRequests"), answeredKeys)
			if !ok {
				se.cancelTask(r, taskID)
				return Response{Detail: "the server's task requested input, and the caller provided none"}
			}
			if responses != nil {
				send("tasks/update", mcpwire.NewObject("inputResponses", responses)) // If this fails, the call times out.
			}
		}
	}
	se.cancelTask(r, taskID)
	return Response{Detail: DescribeContextError(ctx)}
}

func parsePollInterval(task mcpwire.Object) time.Duration {
	millis, err := strconv.ParseUint(string(task.Get("pollIntervalMs")), 10, 31)
	if err != nil {
		return defaultTaskPollInterval
	}
	return min(max(time.Duration(millis)*time.Millisecond, minTaskPollInterval), maxTaskPollInterval)
}

// collectTaskInput returns the caller's responses to those requests that are not in answeredKeys, or nil if there are none. A task
// lists a request until the server has processed its response.
func collectTaskInput(ctx context.Context, r *Request, requests mcpwire.Object, answeredKeys map[string]bool) (responses []byte, ok bool) {
	var newRequests mcpwire.Object
	for _, request := range requests {
		if !answeredKeys[request.Name] {
			newRequests, answeredKeys[request.Name] = append(newRequests, request), true
		}
	}
	if newRequests == nil || r.GetInput == nil {
		return nil, newRequests == nil
	}
	r.releaseResult() // The caller may wait for user input.
	responses, err := r.GetInput(ctx, newRequests.Encode())
	return responses, err == nil && mcpwire.Split(responses) != nil
}

// cancelTask asks the server, in the background, to cancel the task that r started.
func (se *session) cancelTask(r *Request, taskID []byte) {
	cancellation := &Request{Scope: r.Scope, Authorization: r.Authorization}
	go func() {
		ctx, cancel := context.WithTimeout(se.ctx, auxiliaryTimeout)
		defer cancel()
		se.link.roundTrip(ctx, se.newExchange(ctx, "tasks/cancel", mcpwire.NewObject("taskId", taskID), cancellation))
	}()
}

// callAsTask starts a legacy task, and waits for its result.
func (se *session) callAsTask(ctx context.Context, r *Request) Response {
	resp := se.link.roundTrip(ctx, se.newExchange(ctx, r.Method, r.buildParams().With("task", emptyObject), r))
	id := mcpwire.Split(resp.Result).GetObject("task").Get("taskId")
	if resp.Outcome != Completed || id == nil {
		return resp
	}
	task := mcpwire.Object{{Name: "taskId", Value: id}}
	if resp = se.link.roundTrip(ctx, se.newExchange(ctx, "tasks/result", task, r)); resp.Outcome == NotSent || resp.Outcome == Refused {
		resp.Outcome = Unknown // the task has begun
	}
	if ctx.Err() != nil {
		se.cancelTask(r, id)
	}
	return resp
}
