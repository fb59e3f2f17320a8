package api

import (
	"encoding/json/jsontext"
	"time"

	"writ/events"
)

// The worker protocol lets a program serve its own functions as the tools of an upstream that is configured as
// `worker: {workload: NAME}`. The program authenticates with that workload's own token, and may replace the token between requests.
//
// Each of the four requests is one JSON object. Over HTTP it is the body of a POST to its path, and a refusal is an events.Refusal
// with an error status. On the bus it is sent with its verb, and a refusal is a RefusalResponse. A client does the following:
//
//  1. It sends a WorkerRegistration, and receives a WorkerSession.
//  2. It sends one WorkerPoll after another, without a pause, also while jobs run: the poll is the heartbeat. It starts each job of
//     a WorkerBatch exactly once, concurrently, and passes the batch's cursor in the next poll.
//  3. Concurrently, it sends the results of finished jobs in a WorkerCompletion, several at a time.
//  4. To stop, it abandons the current poll and polls with Draining set, at least once and until every result is delivered. Then it
//     sends a WorkerUnregistration.
//
// Every request is safe to resend. A client handles errors as follows:
//
//   - After a network error, no response within WorkerRequestTimeout, HTTP status 429 or 5xx, or a refusal that has RetryAfter, it
//     resends the request, with a backoff of at most one second.
//   - If a poll is refused with not_found, the session has ended, for example because writ restarted. The client registers again and
//     polls from cursor 0. Running jobs continue, and their results are still accepted.
//   - If a completion is refused with invalid_request, it sends each result alone, and replaces one that is refused again with Error.
//   - Any other refusal is final: the token is invalid, revoked or not permitted, or the registration is invalid.
const (
	// VerbWorkerRegister takes a WorkerRegistration, and responds with a WorkerSession.
	VerbWorkerRegister = "worker.register"
	WorkerRegisterPath = "/v1/worker/register"
	// VerbWorkerPoll takes a WorkerPoll, and responds with a WorkerBatch.
	VerbWorkerPoll = "worker.poll"
	WorkerPollPath = "/v1/worker/poll"
	// VerbWorkerComplete takes a WorkerCompletion, and responds with an empty object once the outcomes are recorded.
	VerbWorkerComplete = "worker.complete"
	WorkerCompletePath = "/v1/worker/complete"
	// VerbWorkerUnregister takes a WorkerUnregistration, and responds with an empty object.
	VerbWorkerUnregister = "worker.unregister"
	WorkerUnregisterPath = "/v1/worker/unregister"
)

// WorkerPathPrefix is the common prefix of the worker protocol's HTTP paths.
const WorkerPathPrefix = "/v1/worker/"

const (
	// WorkerPollTimeout is the time after which a poll responds with an empty batch.
	WorkerPollTimeout = time.Second
	// WorkerRequestTimeout is the time after which a client should consider a request lost. For a completion, it excludes the upload.
	WorkerRequestTimeout = 4 * time.Second
	// WorkerHeartbeatTimeout is the time without a poll after which a session ends. An effect that the worker may have received is
	// then outcome_unknown, until its result arrives or it is resolved. It is not sent to another worker, unless the tool is
	// configured with deduplicates.
	WorkerHeartbeatTimeout = 6 * time.Second
	// MaxWorkerBatchCount limits the jobs in a WorkerBatch and the results in a WorkerCompletion.
	MaxWorkerBatchCount = 256
	// MaxWorkerBatchBytes limits the total size of the results in a WorkerCompletion, and of the tools in a WorkerRegistration.
	MaxWorkerBatchBytes = 4 << 20
)

// WorkerRegistration starts a session in which a worker serves an upstream.
type WorkerRegistration struct {
	// Upstream is the upstream's name in writ's configuration.
	Upstream string `json:"upstream"`
	// Tools has one MCP tool definition for each function: name, inputSchema, and optionally description, outputSchema and
	// annotations. A tool is an effect unless it has annotations.readOnlyHint. The upstream's first registration is pinned. A
	// definition that later differs is withheld until an operator pins it, so a client must produce the same definition on every start.
	Tools []jsontext.Value `json:"tools"`
	// Concurrency limits the jobs that the worker has at a time. If it is 0, only the upstream's concurrency setting applies.
	Concurrency int `json:"concurrency,omitzero"`
}

// WorkerSession is the response to a WorkerRegistration. The tools can be called as soon as it is sent.
type WorkerSession struct {
	// Session is the opaque session ID.
	Session string `json:"session"`
	// Withheld lists the registered tools that callers cannot use, because they differ from their pins or do not match the
	// configuration. A client should log them.
	Withheld []string `json:"withheld,omitempty"`
}

// WorkerPoll is a heartbeat that waits for jobs or cancellations, for at most WorkerPollTimeout.
type WorkerPoll struct {
	Session string `json:"session"`
	// Cursor is that of the last WorkerBatch that the worker processed in this session, or 0. Everything after it is sent again, so
	// a lost response loses no job. A client must therefore ignore the response to a poll that it has abandoned.
	Cursor uint64 `json:"cursor,omitzero"`
	// Draining stops the assignment of new jobs for the rest of the session. The first such poll responds immediately, possibly with
	// jobs that were already sent. The worker runs them.
	Draining bool `json:"draining,omitzero"`
}

// WorkerBatch is the response to a WorkerPoll.
type WorkerBatch struct {
	Cursor uint64      `json:"cursor"`
	Jobs   []WorkerJob `json:"jobs,omitempty"`
	// Cancel lists the IDs of jobs that were cancelled or have timed out. The worker should signal their functions to stop, and
	// still sends their results. It ignores an ID that it does not know.
	Cancel []string `json:"cancel,omitempty"`
}

// WorkerJob is one call of a tool.
type WorkerJob struct {
	// ID is the opaque ID of this delivery.
	ID string `json:"id"`
	// Operation is the operation's ID. It is the same in every attempt, so a function can use it as an idempotency key.
	Operation string `json:"operation"`
	// Tool is the name in the tool's definition. Args is a JSON object that conforms to the pinned inputSchema.
	Tool   string         `json:"tool"`
	Args   jsontext.Value `json:"args"`
	Caller WorkerCaller   `json:"caller"`
	// Deadline is the time, by writ's clock, at which the call times out and the job is listed in WorkerBatch.Cancel.
	Deadline events.Time `json:"deadline"`
	// Fence is the fencing number of the tool's object, and Expect the ETag that the object must have, if the tool declares them.
	Fence  uint64 `json:"fence,omitzero"`
	Expect string `json:"expect,omitempty"`
	// Traceparent, Tracestate and Baggage are the W3C trace context.
	Traceparent string `json:"traceparent,omitempty"`
	Tracestate  string `json:"tracestate,omitempty"`
	Baggage     string `json:"baggage,omitempty"`
}

// WorkerCaller is the verified identity of a job's caller.
type WorkerCaller struct {
	Tenant     string   `json:"tenant"`
	Subject    string   `json:"subject"`
	Workload   string   `json:"workload,omitempty"`
	Actor      string   `json:"actor,omitempty"`
	Delegators []string `json:"delegators,omitempty"`
}

// WorkerCompletion delivers the results of jobs. A duplicate or obsolete result is ignored. Several completions may be in flight.
type WorkerCompletion struct {
	// Session is the worker's newest session. It may have ended, and the jobs may be from earlier sessions.
	Session string         `json:"session"`
	Results []WorkerResult `json:"results"`
}

// WorkerResult is the outcome of one job. Exactly one of Result and Error is set.
type WorkerResult struct {
	// ID is the job's ID.
	ID string `json:"id"`
	// Result is an MCP tool result, such as {"content":[{"type":"text","text":"{\"paid\":5}"}],"structuredContent":{"paid":5}}. The
	// operation is then committed or, with "isError":true, failed. A client reports a function's error or exception that way.
	Result jsontext.Value `json:"result,omitzero"`
	// Error is a message that explains why the worker cannot tell whether the call took effect, for example because the function was
	// interrupted. An effect is then outcome_unknown, and a read is failed.
	Error string `json:"error,omitempty"`
	// TooLarge reports that the result exceeds MaxWorkerBatchBytes. Result is then {} or {"isError":true}, and the caller gets the
	// outcome with the reason result_withheld.
	TooLarge bool `json:"too_large,omitzero"`
}

// WorkerUnregistration ends a session immediately, with the same consequences as a missed heartbeat. It succeeds if the session has
// already ended.
type WorkerUnregistration struct {
	Session string `json:"session"`
}

// WorkerAcknowledgement is the empty response to a WorkerCompletion or a WorkerUnregistration.
type WorkerAcknowledgement struct{}
