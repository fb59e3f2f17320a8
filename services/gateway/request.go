package gateway

import (
	"errors"
	"fmt"
	"mime"
	"net/http"
	"slices"
	"strings"
	"sync"

	"writ/bus/inflight"
	"writ/events"
	"writ/events/mcpwire"
	"writ/services/ingress"
)

// request is one HTTP request: its JSON-RPC message, and the state of its response.
type request struct {
	mcpwire.Message
	w         http.ResponseWriter
	r         *http.Request
	principal *events.Principal

	params, meta mcpwire.Object
	// batch holds the messages of a JSON-RPC batch. Message is then empty.
	batch [][]byte
	// isModern is true if the request uses mcpwire.ModernRevision, or a revision that writ does not support.
	isModern bool
	// capabilities are the client's, as JSON.
	capabilities []byte
	// session is nil for a modern request, and for a legacy one without a session ID.
	session *session

	// requestMemory covers a large body, and responseMemory a large result.
	requestMemory, responseMemory *inflight.Reservation
	// isEnvelopeCopied is true if only the arguments still reference a large body.
	isEnvelopeCopied bool

	mu               sync.Mutex
	isStreaming      bool
	isResponseClosed bool
	// onDelivery, if set, is called when all but the last byte of the response has been written.
	onDelivery func()
}

// writeTimeout limits each write of a response or an event.
const writeTimeout = inflight.WriteTimeout

// parseRequest fills req from its body and headers. If it returns false, it has written an error response.
func (req *request) parseRequest(budget *inflight.Budget) bool {
	if mediaType := req.r.Header.Get("Content-Type"); mediaType != "application/json" {
		if mediaType, _, _ = mime.ParseMediaType(mediaType); mediaType != "application/json" {
			return req.rejectRequest(http.StatusUnsupportedMediaType, mcpwire.CodeInvalidRequest, "Content-Type must be application/json")
		}
	}
	body, reservation, err := budget.ReadBody(req.w, req.r, inflight.NewOwner(req.principal), mcpwire.MaxRequestBytes)
	req.requestMemory = reservation
	if _, isTooLarge := errors.AsType[*http.MaxBytesError](err); isTooLarge {
		return req.rejectRequest(http.StatusRequestEntityTooLarge, mcpwire.CodeInvalidRequest, mcpwire.RequestTooLargeMessage)
	} else if refusal, ok := errors.AsType[*events.Refusal](err); ok {
		ingress.SetRetryAfter(req.w.Header(), refusal)
		return req.rejectRequest(http.StatusTooManyRequests, codeRefused, refusal.Error()+"; nothing ran, so try again after a short delay")
	} else if err != nil {
		return req.rejectRequest(http.StatusBadRequest, mcpwire.CodeParse, "the request body is incomplete")
	}
	envelope, err := mcpwire.SplitUnique(body)
	if errors.Is(err, mcpwire.ErrNotObject) {
		return req.checkBatch(body)
	} else if err != nil {
		return req.rejectRequest(http.StatusBadRequest, mcpwire.CodeParse, fmt.Sprintf("the request is not valid JSON: %.300s", err))
	}
	message := envelope.ToMessage()
	if id := envelope.Get("id"); id != nil && message.Method != "" && (len(id) > 256 || !strings.ContainsRune(`"-0123456789`, rune(id[0]))) {
		return req.rejectRequest(http.StatusBadRequest, mcpwire.CodeInvalidRequest, "id must be a number or a string of at most 256 bytes")
	}
	if req.Message = message; envelope.GetString("jsonrpc") != "2.0" {
		return req.rejectRequest(http.StatusBadRequest, mcpwire.CodeInvalidRequest, `a message needs "jsonrpc": "2.0"`)
	}
	if message.Method == "" && !message.IsResponse() {
		return req.rejectRequest(http.StatusBadRequest, mcpwire.CodeInvalidRequest, "a message needs a method, result or error")
	}
	if message.Params != nil {
		if req.params, err = mcpwire.SplitUnique(message.Params); err != nil {
			return req.rejectRequest(http.StatusBadRequest, mcpwire.CodeInvalidParams, "params: "+err.Error())
		}
	}
	if req.requestMemory != nil {
		req.copyEnvelope(len(body))
	}
	if meta := req.params.Get("_meta"); meta != nil && string(meta) != "null" {
		if req.meta, err = mcpwire.SplitUnique(meta); err != nil {
			return req.rejectRequest(http.StatusBadRequest, mcpwire.CodeInvalidParams, "_meta: "+err.Error())
		}
	}
	return req.checkRevision()
}

// checkRevision determines req's protocol revision, and validates the headers and _meta of a modern request. If it returns false,
// it has written an error response.
func (req *request) checkRevision() bool {
	headerRevision, metaRevision := req.getHeader(mcpwire.HeaderRevision), req.meta.GetString(mcpwire.MetaRevision)
	if (headerRevision == "" || mcpwire.IsLegacy(headerRevision)) && (metaRevision == "" || mcpwire.IsLegacy(metaRevision)) {
		return true
	}
	if req.Method == mcpwire.Initialize && metaRevision == "" && headerRevision != mcpwire.ModernRevision {
		return true // The handshake negotiates the revision.
	}
	req.isModern = true
	isRequest := req.ID != nil && req.Method != ""
	switch {
	case metaRevision != "" && metaRevision != headerRevision:
		return req.rejectHeader(mcpwire.HeaderRevision)
	case headerRevision != mcpwire.ModernRevision:
		data := mcpwire.NewObject("supported", encodeStringArray(mcpwire.Revisions)).With("requested", mcpwire.Quote(headerRevision))
		req.respondWithError(mcpwire.EncodeError(mcpwire.CodeRevision, "unsupported protocol version", data.Encode()))
		return false
	case !isRequest:
		return true
	case metaRevision == "":
		return req.rejectParams("_meta lacks " + mcpwire.MetaRevision)
	}
	if req.capabilities = req.meta.Get(mcpwire.MetaCapabilities); len(req.capabilities) == 0 || req.capabilities[0] != '{' {
		return req.rejectParams("_meta lacks the object " + mcpwire.MetaCapabilities)
	}
	if req.getHeader(mcpwire.HeaderMethod) != req.Method {
		return req.rejectHeader(mcpwire.HeaderMethod)
	}
	if name, ok := mcpwire.ExtractName(req.Method, req.params); ok && !req.matchesHeader(mcpwire.HeaderName, name) {
		return req.rejectHeader(mcpwire.HeaderName)
	}
	return true
}

// getHeader returns the value of the header name. It joins repeated lines, so that they match no single value.
func (req *request) getHeader(name string) string { return strings.Join(req.r.Header[name], ", ") }

func (req *request) matchesHeader(header, expected string) bool {
	decoded, ok := mcpwire.DecodeHeader(req.getHeader(header))
	return ok && decoded == expected
}

// checkParamHeaders checks that the Mcp-Param headers match args, because a proxy may have routed by them. If it returns false, it
// has written an error response.
func (req *request) checkParamHeaders(paramHeaders []mcpwire.ParamHeader, args []byte) bool {
	for _, paramHeader := range paramHeaders {
		if value, _ := paramHeader.ExtractValue(args); req.isModern && !req.matchesHeader(http.CanonicalHeaderKey(paramHeader.Name), value) {
			return req.rejectHeader(paramHeader.Name)
		}
	}
	return true
}

func (req *request) rejectHeader(header string) bool {
	problem := "does not agree with the body"
	if req.r.Header.Values(header) == nil {
		problem = "is missing"
	}
	return req.rejectRequest(http.StatusBadRequest, mcpwire.CodeHeaderMismatch, "the "+header+" header "+problem)
}

// acceptsEventStream reports whether the response may be an event stream.
func (req *request) acceptsEventStream() bool {
	return slices.ContainsFunc(req.r.Header["Accept"], func(accept string) bool { return strings.Contains(accept, mcpwire.EventStreamType) })
}
