package console

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"net/url"
	"reflect"
	"strings"
	"time"

	"writ/bus/inflight"
	"writ/events"
	"writ/events/auditapi"
	"writ/events/canon"
	"writ/services/ingress"
)

const (
	jsonMediaType = "application/json"
	// maxBodyBytes limits a request body to the maximum size of a call's arguments plus an allowance for the other members.
	maxBodyBytes = canon.MaxBytes + 64<<10
	// maxPublicBodyBytes limits the body of an unauthenticated request.
	maxPublicBodyBytes = 64 << 10
)

// route describes one endpoint. InputType is decoded from the query of a GET, and from the body of any other method.
type route struct {
	Method, Path, Name, Summary string
	InputType, OutputType       reflect.Type
	MediaType                   string
	// QueryType, if not nil, has the query parameters of a method other than GET.
	QueryType reflect.Type
	// Headers lists the request headers that the handler reads.
	Headers []string
}

// request is an HTTP request with its response writer and its authenticated principal, which is nil for a public endpoint.
type request struct {
	*http.Request
	w         http.ResponseWriter
	principal *events.Principal
	// requestMemory is the reservation for a large request body, and responseMemory for a large response.
	requestMemory, responseMemory *inflight.Reservation
	contextBudget                 contextBudget
}

// emptyBody is the type of a request or response without members.
type emptyBody struct{}

// registerJSON registers an authenticated endpoint with a JSON response. pattern is an http.ServeMux pattern that includes the
// method.
func registerJSON[In, Out any](c *Console, pattern, name, summary string, handler func(*request, *In) (*Out, error)) *route {
	r := registerStream(c, pattern, name, summary, jsonMediaType, newJSONHandler(c, handler))
	r.OutputType = reflect.TypeFor[Out]()
	return r
}

// registerStream registers an authenticated endpoint whose handler writes to req.w itself. handler may return an error only before
// its first write.
func registerStream[In any](c *Console, pattern, name, summary, mediaType string, handler func(*request, *In) error) *route {
	method, path, _ := strings.Cut(pattern, " ")
	c.routes = append(c.routes, &route{Method: method, Path: path, Name: name, Summary: summary, InputType: reflect.TypeFor[In](), MediaType: mediaType})
	c.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		if principal, ok := c.authenticateRequest(w, r); ok {
			serveRequest(c, &request{Request: r, w: w, principal: addChannel(principal, r)}, maxBodyBytes, mediaType, handler)
		}
	})
	return c.routes[len(c.routes)-1]
}

// registerPublic registers an unauthenticated endpoint. The OpenAPI document has it only if listPublicOperations does.
func registerPublic[In, Out any](c *Console, pattern string, handler func(*request, *In) (*Out, error)) {
	c.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		serveRequest(c, &request{Request: r, w: w}, maxPublicBodyBytes, jsonMediaType, newJSONHandler(c, handler))
	})
}

func serveRequest[In any](c *Console, req *request, maxBytes int64, mediaType string, handler func(*request, *In) error) {
	defer func() {
		req.requestMemory.Release()
		req.responseMemory.Release()
	}()
	input, err := decodeInput[In](c, req, maxBytes)
	if err == nil {
		req.w.Header().Set("Content-Type", mediaType)
		err = handler(req, input)
	}
	if err != nil {
		c.writeError(req.w, req.Request, err)
	}
}

func newJSONHandler[In, Out any](c *Console, handler func(*request, *In) (*Out, error)) func(*request, *In) error {
	return func(req *request, input *In) error {
		out, err := handler(req, input)
		if err != nil {
			return err
		}
		if view, ok := any(out).(*ingress.OperationView); ok {
			c.loadResult(req, view)
		}
		return writeJSON(req.w, http.StatusOK, out)
	}
}

// loadResult loads the deferred result of op, if any, under a memory reservation that is held until the response to req is
// written.
func (c *Console) loadResult(req *request, op *ingress.OperationView) {
	if op.Deferred == nil {
		return
	}
	var err error
	if req.responseMemory, err = c.Ingress.LoadResult(req.Context(), req.principal, op); err != nil && req.Context().Err() == nil {
		c.Logger.Warn("could not load a recorded result", "operation", op.ID, "error", err)
	}
}

// writeLine writes body and a line break. A client has inflight.WriteTimeout to read a large body.
func writeLine(w http.ResponseWriter, body []byte) error {
	if len(body) > inflight.MaxUnreservedBytes {
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(inflight.WriteTimeout)) // It fails only on a closed connection.
	}
	_, err := w.Write(body)
	if err == nil {
		_, err = w.Write(lineBreak)
	}
	return err
}

var lineBreak = []byte("\n")

// responseJSONOptions preserve a tool's result exactly as the content filter released it.
var responseJSONOptions = json.JoinOptions(ingress.VerbatimJSON, json.Deterministic(true))

func writeJSON[T any](w http.ResponseWriter, status int, v *T) error {
	body, err := json.Marshal(v, responseJSONOptions)
	if err != nil {
		return err
	}
	w.WriteHeader(status)
	_ = writeLine(w, body) // a write error means that the client has disconnected
	return nil
}

func (c *Console) authenticateRequest(w http.ResponseWriter, r *http.Request) (*events.Principal, bool) {
	if r.Header.Get(sessionKeyHeader) == "" {
		return c.Identity.Authenticate(w, r)
	}
	principal, err := c.findSessionPrincipal(r)
	if err == nil && principal == nil {
		err = newRefusal(events.IdentityRequired, "the session has expired or was signed out: sign in again")
	}
	if err != nil {
		c.writeError(w, r, err)
	}
	return principal, err == nil
}

// decodeInput decodes the query or body of req. It rejects unknown members and parameters, so that a misspelled limit is never
// treated as no limit.
func decodeInput[In any](c *Console, req *request, maxBytes int64) (*In, error) {
	input := new(In)
	if req.Method == http.MethodGet || req.Method == http.MethodHead {
		return input, decodeQuery(req.URL.RawQuery, input)
	}
	body, reservation, err := c.Ingress.MemoryBudget.ReadBody(req.w, req.Request, inflight.NewOwner(req.principal), maxBytes)
	req.requestMemory = reservation
	if _, isRefusal := errors.AsType[*events.Refusal](err); isRefusal {
		return nil, err
	} else if err != nil {
		detail := "the request body is incomplete"
		if _, isTooLarge := errors.AsType[*http.MaxBytesError](err); isTooLarge {
			detail = fmt.Sprintf("the request body is longer than %d bytes", maxBytes)
		}
		return nil, fmt.Errorf("%w: %w", newRefusal(events.InvalidRequest, detail), err)
	}
	if len(body) == 0 {
		return input, nil
	}
	if err := json.Unmarshal(body, input, json.RejectUnknownMembers(true)); err != nil {
		return nil, newDecodeError("the body", err)
	}
	return input, nil
}

func newDecodeError(source string, err error) error {
	return newRefusal(events.InvalidRequest, source+" is invalid: "+ingress.DescribeDecodeError(err)+"; see /v1/openapi.json")
}

// decodeQuery sets the fields of input from the parameters in query that have their JSON names. It ignores empty parameters.
func decodeQuery[In any](query string, input *In) error {
	values, err := url.ParseQuery(query)
	if err != nil {
		return newDecodeError("the query", err)
	}
	isLiteralByName := map[string]bool{}
	for name, field := range listJSONFields(reflect.TypeFor[In]()) {
		isLiteralByName[name] = field.Type.Kind() == reflect.Bool || field.Type.Kind() == reflect.Int
	}
	object := map[string]jsontext.Value{}
	for name, list := range values {
		switch text := list[0]; {
		case len(list) > 1:
			return newRefusal(events.InvalidRequest, fmt.Sprintf("the parameter %q occurs more than once", canon.Truncate(name, 40)))
		case text == "":
		case isLiteralByName[name] && jsontext.Value(text).IsValid():
			object[name] = jsontext.Value(text)
		default:
			if object[name], err = jsontext.AppendQuote(nil, text); err != nil {
				return newDecodeError("the query", err)
			}
		}
	}
	text, err := json.Marshal(object)
	if err == nil {
		err = json.Unmarshal(text, input, json.RejectUnknownMembers(true))
	}
	if err != nil {
		return newDecodeError("the query", err)
	}
	return nil
}

// listJSONFields yields the fields of the struct type t with their JSON names.
func listJSONFields(t reflect.Type) iter.Seq2[string, reflect.StructField] {
	return func(yield func(string, reflect.StructField) bool) {
		for _, field := range reflect.VisibleFields(t) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" && !yield(name, field) {
				return
			}
		}
	}
}

func newRefusal(code events.Reason, detail string) error {
	return &events.Refusal{Code: code, Detail: detail}
}

var statusByReason = map[events.Reason]int{
	events.InvalidRequest:      http.StatusBadRequest,
	events.InvalidArguments:    http.StatusBadRequest,
	events.RequestIncomplete:   http.StatusBadRequest,
	events.IdentityRequired:    http.StatusUnauthorized,
	events.GrantInvalid:        http.StatusUnauthorized,
	events.NotPermitted:        http.StatusForbidden,
	events.InsufficientScope:   http.StatusForbidden,
	events.NotFound:            http.StatusNotFound,
	events.Overloaded:          http.StatusTooManyRequests,
	events.NoAnswer:            http.StatusServiceUnavailable,
	auditapi.ReasonUnavailable: http.StatusServiceUnavailable,
}

// convertError returns the refusal and the HTTP status for err.
func (c *Console) convertError(r *http.Request, err error) (events.Refusal, int) {
	refusal, isInternal := ingress.ConvertError(err)
	if isInternal && r.Context().Err() == nil {
		c.Logger.Warn("a request failed with an internal error", "route", r.Pattern, "error", err)
	}
	if _, isTooLarge := errors.AsType[*http.MaxBytesError](err); isTooLarge {
		return *refusal, http.StatusRequestEntityTooLarge
	} else if status := statusByReason[refusal.Code]; status != 0 {
		return *refusal, status
	}
	return *refusal, http.StatusConflict
}

func (c *Console) writeError(w http.ResponseWriter, r *http.Request, err error) {
	refusal, status := c.convertError(r, err)
	if r.Header.Get(sessionKeyHeader) != "" { // the console's script displays Detail unmodified
		refusal.Detail = escapeLines(refusal.Detail)
	}
	ingress.SetRetryAfter(w.Header(), &refusal)
	if status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", `Bearer error="invalid_token"`)
	}
	w.Header().Set("Content-Type", jsonMediaType)
	_ = writeJSON(w, status, &refusal) // a Refusal always marshals
}
