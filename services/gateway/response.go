package gateway

import (
	"net/http"
	"strconv"
	"time"

	"writ/events/mcpwire"
)

var (
	jsonContentType     = []string{"application/json"}
	noStoreCacheControl = []string{"no-store"}
)

// respond writes message as the response to req: as plain JSON, or as the last event if a stream has started.
func (req *request) respond(status int, message mcpwire.Message) {
	req.writeResponse(status, message.Append(nil))
}

// writeResult writes result as the response to req, copying it only once.
func (req *request) writeResult(result mcpwire.Object) {
	req.writeResponse(http.StatusOK, mcpwire.Message{ID: req.ID}.AppendWithObject(nil, result))
}

func (req *request) writeResponse(status int, body []byte) {
	req.mu.Lock()
	defer req.mu.Unlock()
	if req.isResponseClosed {
		return
	}
	req.isResponseClosed = true
	if req.isStreaming {
		req.writeEvent(eventPrefix, body, eventSuffix)
		return
	}
	header := req.w.Header()
	header["Content-Type"], header["Cache-Control"], header["Content-Length"] = jsonContentType, noStoreCacheControl, []string{strconv.Itoa(len(body))}
	if len(body) > 4<<10 { // A smaller body fits in the socket's buffer.
		_ = http.NewResponseController(req.w).SetWriteDeadline(time.Now().Add(writeTimeout))
	}
	req.w.WriteHeader(status)
	_ = req.writeBytes(body) // An error means that the client has disconnected.
}

// writeBytes writes data. If data ends the response, it calls req.onDelivery before the last byte. The delivery is thus recorded
// ahead of the client's next request, and only if the connection accepted the other bytes.
func (req *request) writeBytes(data []byte) error {
	if req.isResponseClosed && req.onDelivery != nil {
		lastIndex := len(data) - 1
		if _, err := req.w.Write(data[:lastIndex]); err != nil {
			return err
		}
		req.onDelivery()
		data = data[lastIndex:]
	}
	_, err := req.w.Write(data)
	return err
}

// streamMessage sends message as an event ahead of the response, and reports whether that succeeded. An empty message is sent as a
// keep-alive comment.
func (req *request) streamMessage(message mcpwire.Message) bool {
	req.mu.Lock()
	defer req.mu.Unlock()
	if req.isResponseClosed || !req.acceptsEventStream() {
		return false
	}
	if !req.isStreaming {
		req.isStreaming = true
		header := req.w.Header()
		header.Set("Content-Type", mcpwire.EventStreamType)
		header.Set("Cache-Control", "no-store, no-transform")
		header.Set("X-Accel-Buffering", "no")
	}
	return req.writeMessageEvent(message)
}

func (req *request) writeMessageEvent(message mcpwire.Message) bool {
	if message.Method == "" && !message.IsResponse() {
		return req.writeEvent([]byte(":"), eventSuffix)
	}
	return req.writeEvent(eventPrefix, message.Append(nil), eventSuffix)
}

var eventPrefix, eventSuffix = []byte("event: message\ndata: "), []byte("\n\n")

func (req *request) writeEvent(parts ...[]byte) bool {
	controller := http.NewResponseController(req.w)
	_ = controller.SetWriteDeadline(time.Now().Add(writeTimeout))
	defer func() { _ = controller.SetWriteDeadline(time.Time{}) }()
	lastIndex := len(parts) - 1
	for _, part := range parts[:lastIndex] {
		if _, err := req.w.Write(part); err != nil {
			return false
		}
	}
	return req.writeBytes(parts[lastIndex]) == nil && controller.Flush() == nil
}

// closeResponse prevents any further write to req.
func (req *request) closeResponse() {
	req.mu.Lock()
	defer req.mu.Unlock()
	req.isResponseClosed = true
}

// closeUnwrittenResponse closes the response only if nothing has been written, and reports whether it did. The caller then writes to req.w.
func (req *request) closeUnwrittenResponse() bool {
	req.mu.Lock()
	defer req.mu.Unlock()
	if req.isResponseClosed || req.isStreaming {
		return false
	}
	req.isResponseClosed = true
	return true
}

// respondWithResult writes result as the response, in the form of the request's revision.
func (req *request) respondWithResult(result mcpwire.Object) {
	req.writeResult(req.adaptResult(result, nil))
}

// adaptResult converts result to the request's revision, and adds meta to its _meta.
func (req *request) adaptResult(result, meta mcpwire.Object) mcpwire.Object {
	mergedMeta := result.GetObject("_meta").Without(mcpwire.MetaServer)
	for _, member := range meta {
		mergedMeta = mergedMeta.With(member.Name, member.Value)
	}
	result = result.Without("_meta")
	if req.isModern {
		mergedMeta = append(mergedMeta, mcpwire.Member{Name: mcpwire.MetaServer, Value: encodeServerInfo()})
		if result.Get("resultType") == nil {
			result = append(result, mcpwire.Member{Name: "resultType", Value: resultTypeComplete})
		}
	} else {
		result = result.Without("resultType", "ttlMs", "cacheScope")
	}
	if len(mergedMeta) > 0 {
		result = append(result, mcpwire.Member{Name: "_meta", Value: mergedMeta.Encode()})
	}
	return result
}

var resultTypeComplete = []byte(`"complete"`)

// markUncacheable marks result as private and immediately stale. A cached copy would outlive a revocation, and its use would not
// be recorded.
func markUncacheable(result mcpwire.Object) mcpwire.Object {
	return result.With("ttlMs", []byte("0")).With("cacheScope", []byte(`"private"`))
}

// respondWithError writes a JSON-RPC error, with the HTTP status that the request's revision assigns to its code.
func (req *request) respondWithError(rpcError []byte) {
	status := http.StatusOK
	if req.isModern {
		switch mcpwire.ParseErrorCode(rpcError) {
		case mcpwire.CodeNoMethod:
			status = http.StatusNotFound
		case mcpwire.CodeInvalidParams, mcpwire.CodeMissingCapability, mcpwire.CodeRevision:
			status = http.StatusBadRequest
		}
	}
	req.respond(status, mcpwire.NewErrorResponse(req.ID, rpcError))
}

// rejectRequest writes a JSON-RPC error with the given HTTP status, for a request that cannot be served. It always returns false.
func (req *request) rejectRequest(status, code int, message string) bool {
	req.respond(status, mcpwire.NewErrorResponse(req.ID, mcpwire.EncodeError(code, message, nil)))
	return false
}

// rejectParams writes an invalid-params error. It always returns false.
func (req *request) rejectParams(message string) bool {
	req.respondWithError(mcpwire.EncodeError(mcpwire.CodeInvalidParams, message, nil))
	return false
}
