package openapi

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"path"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"writ/bus/inflight"
	"writ/events/mcpwire"
	"writ/services/executor/upstream"
	"writ/simulation/testutil"
)

const keyedOperations = version31 + `
paths:
  /{id}:
    parameters: [{name: id, in: path}, {name: Idempotency-Key, in: header}]
    get: {operationId: get}
    delete: {operationId: delete}
    post: {operationId: post, requestBody: {content: {application/json: {}}}}
`

// startUpstream returns an upstream whose API is handler.
func startUpstream(t *testing.T, opts upstream.Options, handler http.HandlerFunc) (*Upstream, *httptest.Server) {
	server, cfg := httptest.NewServer(handler), newConfig(t, keyedOperations)
	t.Cleanup(server.Close)
	cfg.URL = server.URL
	u := testutil.Must(NewUpstream("api", cfg, opts))
	t.Cleanup(u.Close)
	return u, server
}

func newCall(u *Upstream, name, args string) upstream.Request {
	return upstream.Request{Method: mcpwire.CallTool, Name: name, Revision: u.description.toolsByName[name].contract.Revision, Args: []byte(args), OperationID: "op_1"}
}

func TestStatusesMapToOutcomes(t *testing.T) {
	var requestCount atomic.Int32
	u, server := startUpstream(t, upstream.Options{}, func(w http.ResponseWriter, r *http.Request) {
		requestCount.Add(1)
		w.Header().Set("Location", "/200")
		w.WriteHeader(testutil.Must(strconv.Atoi(path.Base(r.URL.Path))))
	})
	for want, statuses := range map[upstream.Outcome][]int{
		upstream.Completed: {200, 201, 202, 204, 304, 400, 402, 404, 406, 409, 412, 422},
		upstream.Refused:   {307, 308, 401, 403, 405, 413, 415, 429},
		upstream.Unknown:   {301, 302, 303, 408, 499, 500, 502, 503, 504, 524},
	} {
		for _, status := range statuses {
			got := u.Do(t.Context(), newCall(u, "post", fmt.Sprintf(`{"id":%d}`, status)))
			isError := mcpwire.Split(got.Result).IsTrue("isError")
			if count := requestCount.Swap(0); got.Outcome != want || count != 1 || isError != (want == upstream.Completed && status >= 400) {
				t.Errorf("HTTP %d: got %v with isError %t after %d requests, want %v after 1", status, got.Outcome, isError, count, want)
			}
		}
	}
	call := newCall(u, "post", `{"id":409}`)
	if call.IsDeduplicated = true; u.Do(t.Context(), call).Outcome != upstream.Unknown {
		t.Error("HTTP 409 settled a call whose earlier attempt may be running")
	}
	if call.Revision = "other"; u.Do(t.Context(), call).Outcome != upstream.NotSent {
		t.Error("a call was sent under another revision")
	}
	u.Close()
	server.Close()
	if got := u.Do(t.Context(), newCall(u, "post", `{"id":200}`)); got.Outcome != upstream.NotSent {
		t.Errorf("got %v from a closed server, want %v", got.Outcome, upstream.NotSent)
	}
}

func TestBrokenConnectionIsNotResent(t *testing.T) {
	var brokenCount atomic.Int32
	u, _ := startUpstream(t, upstream.Options{}, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/truncated" {
			_, _ = io.WriteString(w, "{")
			_ = http.NewResponseController(w).Flush()
		}
		if r.URL.Path != "/ok" {
			brokenCount.Add(1)
			panic(http.ErrAbortHandler)
		}
	})
	for _, c := range [][2]string{{"post", `{"id":"broken","body":{}}`}, {"post", `{"id":"broken"}`}, {"delete", `{"id":"broken"}`}, {"get", `{"id":"broken"}`}, {"post", `{"id":"truncated"}`}} {
		// net/http resends only after it has reused a connection.
		testutil.WaitUntil(t, "a reused connection", func() (isReused bool) {
			u.Do(t.Context(), newCall(u, "get", `{"id":"ok"}`))
			ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { isReused = isReused || info.Reused }})
			got := u.Do(ctx, newCall(u, c[0], c[1]))
			count := brokenCount.Swap(0)
			if count > 1 || count == 1 && got.Outcome != upstream.Unknown {
				t.Fatalf("%v: got %v after %d requests, want %v after 1", c, got.Outcome, count, upstream.Unknown)
			}
			return isReused && count == 1
		})
	}
}

func TestCallHeaders(t *testing.T) {
	headers := make(chan http.Header, 1)
	u, _ := startUpstream(t, upstream.Options{}, func(_ http.ResponseWriter, r *http.Request) { headers <- r.Header })
	call := newCall(u, "post", `{"id":1}`)
	call.ETag, call.Authorization = "v7", "Bearer token"
	u.Do(t.Context(), call)
	got := <-headers
	for name, want := range map[string]string{"Idempotency-Key": "op_1", "If-Match": `"v7"`, "Authorization": "Bearer token", "Accept": "application/json", "Content-Type": ""} {
		if got.Get(name) != want {
			t.Errorf("got %s: %q, want %q", name, got.Get(name), want)
		}
	}
	call.OperationID = ""
	var lookupKeys [2]string
	for i := range lookupKeys {
		u.Do(t.Context(), call)
		lookupKeys[i] = (<-headers).Get("Idempotency-Key")
	}
	if lookupKeys[0] == lookupKeys[1] {
		t.Errorf("two lookups had the key %q, want distinct keys", lookupKeys[0])
	}
}

func TestResults(t *testing.T) {
	for _, c := range []struct {
		status                  int
		contentType, body, want string
	}{
		{200, "application/json; charset=utf-8", "{\n \"id\": 9007199254740993}", `{"content":[{"type":"text","text":"{\"id\":9007199254740993}"}],"structuredContent":{"id":9007199254740993},"_meta":{"http":{"status":200,"headers":{"etag":"7"}}}}`},
		{200, "application/json", `{"a":1,"a":2}`, `"text":"{\"a\":1,\"a\":2}"}],"_meta"`},
		{200, "text/csv", "a,b\n", `"text":"a,b\n"}],"_meta"`},
		{200, "image/png", "\x89PNG", `{"type":"image","mimeType":"image/png","data":"iVBORw=="}`},
		{200, "", "\x00", `"mimeType":"application/octet-stream","blob":"AA=="}}`},
		{204, "", "", `"structuredContent":{"status":204,"headers":{"etag":"7"}}`},
		{402, "application/problem+json", `{"code":"declined"}`, `"structuredContent":{"status":402,"headers":{"etag":"7"},"body":{"code":"declined"}},"isError":true`},
		{503, "text/plain", "down", `"message":"the server responded with HTTP 503 Service Unavailable","data":{"status":503,"headers":{"etag":"7"},"body":"down"}`},
	} {
		header := http.Header{"Content-Type": {c.contentType}, "Etag": {"7"}, "Set-Cookie": {"session=1"}}
		response := convertResponse(&upstream.HTTPResponse{Status: c.status, Header: header, Body: []byte(c.body)}, new(upstream.Request))
		if got := append(response.Result, response.Error...); !strings.Contains(string(got), c.want) || mcpwire.Split(got) == nil {
			t.Errorf("HTTP %d %q: got %s, want an object that contains %s", c.status, c.body, got, c.want)
		}
	}
}

// budgetLoader is an upstream.ResultLoader that reserves memory as the executor does.
type budgetLoader struct {
	t           *testing.T
	reservation *inflight.Reservation
}

func (l *budgetLoader) LoadResult(spool *inflight.Spool) (result []byte, err error) {
	result, l.reservation, err = spool.Load(l.t.Context(), inflight.Result, inflight.Owner{})
	return result, err
}

func (l *budgetLoader) ReleaseResult() { l.reservation.Release() }

func TestLargeResultsAreLimitedAndBudgeted(t *testing.T) {
	budget := inflight.New(inflight.Options{})
	chunk := strings.Repeat("x", 100_000)
	u, _ := startUpstream(t, upstream.Options{Budget: budget}, func(w http.ResponseWriter, r *http.Request) {
		for _, err := io.WriteString(w, chunk); err == nil && r.URL.Path == "/endless"; {
			_, err = io.WriteString(w, chunk)
		}
	})
	for _, c := range []struct {
		id       string
		maxBytes int
		want     upstream.Outcome
	}{{"endless", 1000, upstream.TooLarge}, {"endless", 1 << 20, upstream.TooLarge}, {"one", len(chunk), upstream.TooLarge}, {"one", 1 << 20, upstream.Completed}} {
		call := newCall(u, "post", `{"id":"`+c.id+`"}`)
		call.MaxBytes, call.Loader = c.maxBytes, &budgetLoader{t: t}
		got := u.Do(t.Context(), call)
		if reservedBytes := budget.SumReservedBytes(); got.Outcome != c.want || c.want == upstream.Completed && (reservedBytes < int64(len(got.Result)) || !strings.Contains(string(got.Result), chunk)) {
			t.Errorf("%+v: got %v with %d bytes, and %d reserved", c, got.Outcome, len(got.Result), reservedBytes)
		}
		if call.Loader.ReleaseResult(); budget.SumReservedBytes() != 0 {
			t.Errorf("%+v: %d bytes are still reserved", c, budget.SumReservedBytes())
		}
	}
}
