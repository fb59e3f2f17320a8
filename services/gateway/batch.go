package gateway

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"time"

	"writ/events/mcpwire"
)

// checkBatch sets req.batch to the members of body, which is JSON but not an object. If it returns false, it has written an error
// response.
func (req *request) checkBatch(body []byte) bool {
	members, problem := mcpwire.SplitBatch(body, req.getHeader(mcpwire.HeaderRevision))
	if problem == "" && req.hasKey() {
		problem = fmt.Sprintf("batches cannot have the %s header; set writ/key in each call's _meta", idempotencyKeyHeader)
	}
	if req.batch = members; problem != "" {
		return req.rejectRequest(http.StatusBadRequest, mcpwire.CodeInvalidRequest, problem)
	}
	return true
}

// handleBatch serves the members of a batch in order, each as a request of its own, so each is authenticated and authorized.
func (g *Gateway) handleBatch(req *request) {
	req.closeResponse()
	w := &batchWriter{output: req.w}
	for _, member := range req.batch {
		r := req.r.Clone(req.r.Context())
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(member)), int64(len(member))
		r.Header.Set("Accept", "application/json")
		w.header, w.status = http.Header{}, 0
		if g.ServeHTTP(w, r); w.isChallenge() {
			message := mcpwire.Split(member).ToMessage()
			if message.ID != nil && message.Method != "" {
				w.startMember()
				text := fmt.Sprintf("writ refused the request with HTTP %d, and nothing ran; send it outside a batch to get the challenge", w.status)
				_, _ = req.w.Write(mcpwire.NewErrorResponse(message.ID, mcpwire.EncodeError(codeRefused, text, nil)).Append(nil)) // An error means that the client has disconnected.
			}
		}
		if req.r.Context().Err() != nil {
			return
		}
	}
	if w.responseCount == 0 {
		req.w.WriteHeader(http.StatusAccepted)
		return
	}
	_, _ = io.WriteString(req.w, "]") // An error means that the client has disconnected.
}

// batchWriter writes the response to each member of a batch as an element of one JSON array, without buffering it.
type batchWriter struct {
	output        http.ResponseWriter
	responseCount int
	// header and status belong to the current member.
	header http.Header
	status int
}

func (w *batchWriter) Header() http.Header { return w.header }

// isChallenge reports whether the Authenticator wrote the current response, which is then not a JSON-RPC message.
func (w *batchWriter) isChallenge() bool {
	return w.status == http.StatusUnauthorized || w.status == http.StatusForbidden || w.status == http.StatusServiceUnavailable
}

func (w *batchWriter) WriteHeader(status int) {
	if w.status = status; status != http.StatusAccepted && !w.isChallenge() {
		w.startMember()
	}
}

func (w *batchWriter) startMember() {
	separator := ","
	if w.responseCount++; w.responseCount == 1 {
		separator = "["
		header := w.output.Header()
		header["Content-Type"], header["Cache-Control"] = jsonContentType, noStoreCacheControl
	}
	_, _ = io.WriteString(w.output, separator) // An error means that the client has disconnected.
}

func (w *batchWriter) Write(data []byte) (int, error) {
	if w.isChallenge() {
		return len(data), nil
	}
	controller := http.NewResponseController(w.output)
	_ = controller.SetWriteDeadline(time.Now().Add(writeTimeout))
	defer func() { _ = controller.SetWriteDeadline(time.Time{}) }()
	return w.output.Write(data)
}
