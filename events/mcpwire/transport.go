package mcpwire

// These are shared by the gateway and the stdio bridge.
const (
	// EventStreamType is the media type of a server-sent event stream.
	EventStreamType = "text/event-stream"
	// MaxRequestBytes is the size limit of one MCP request.
	MaxRequestBytes = 17 << 20
	// RequestTooLargeMessage is the error message for a request above MaxRequestBytes.
	RequestTooLargeMessage = "the request is larger than 17 MiB; nothing ran"
)

// ListChangedFlags maps each list-changed notification method to the flag that subscribes to it.
var ListChangedFlags = map[string]string{
	ToolsChanged: "toolsListChanged", PromptsChanged: "promptsListChanged", ResourcesChanged: "resourcesListChanged",
}

// NewObject returns an object with one member.
func NewObject(name string, value []byte) Object {
	return Object{{Name: name, Value: value}}
}

// NewErrorResponse returns the error response to the request with the given id. id is nil if the request could not be parsed.
func NewErrorResponse(id, rpcError []byte) Message {
	if id == nil {
		id = []byte("null")
	}
	return Message{ID: id, Error: rpcError}
}
