package api

import "writ/events"

// EventsPath is the HTTP path of the stream of OperationEvents, which has the media type text/event-stream.
const EventsPath = "/v1/events"

// StartCursor is the value of EventQuery.After that replays a stream from the start of the log.
const StartCursor = "0"

// EventQuery selects a stream of OperationEvents.
type EventQuery struct {
	// After is the cursor after which the stream starts, or StartCursor. If it is empty, the stream starts at the current time.
	After string `json:"after,omitempty"`
	// Run and Correlation, if not empty, select the operations that were created with that run name or correlation ID.
	Run         string `json:"run,omitempty"`
	Correlation string `json:"correlation,omitempty"`
}

// OperationEvent reports that an operation has entered a state. It contains neither arguments nor a result.
type OperationEvent struct {
	// Cursor is the opaque position of the event, for EventQuery.After.
	Cursor string      `json:"cursor"`
	Time   events.Time `json:"time"`
	// Operation is the operation's ID.
	Operation string        `json:"operation"`
	Tool      string        `json:"tool"`
	State     events.State  `json:"state"`
	Reason    events.Reason `json:"reason,omitempty"`
	// Key, Run and Correlation are those of the call that created the operation.
	Key         string `json:"key,omitempty"`
	Run         string `json:"run,omitempty"`
	Correlation string `json:"correlation,omitempty"`
	Subject     string `json:"subject"`
	Actor       string `json:"actor,omitempty"`
	// Message is the approver's message to the agent.
	Message string `json:"message,omitempty"`
	// Successor is the ID of the operation that replaces this one, because an approver edited the arguments.
	Successor string `json:"successor,omitempty"`
}

// EventPage is the response to VerbEvents.
type EventPage struct {
	Events []OperationEvent `json:"events"`
	// Cursor is the value of EventQuery.After for the next request. It advances even if Events is empty.
	Cursor string `json:"cursor"`
}

// OutcomeEvent is the data member of a webhook payload of the type operation.ended.
type OutcomeEvent struct {
	// ID equals Operation. Every webhook payload has this member.
	ID             string `json:"id"`
	OperationEvent `json:",inline"`
	Tenant         string `json:"tenant"`
	Upstream       string `json:"upstream"`
	// URL is the operation's page in the console.
	URL string `json:"url"`
}
