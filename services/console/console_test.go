package console

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"writ/bus/inflight"
	"writ/events"
	"writ/events/api"
	"writ/events/auditapi"
	"writ/events/keyring"
	"writ/services/ingress"
)

const testURL = "http://127.0.0.1:7420"

// fakeIdentity accepts the bearer tokens "user" and "agent".
type fakeIdentity struct{ Identity }

func (fakeIdentity) URL() string { return testURL }

func (fakeIdentity) ListSignInIssuers() []string { return nil }

func (fakeIdentity) Authenticate(w http.ResponseWriter, r *http.Request) (*events.Principal, bool) {
	token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	if token != "user" && token != "agent" {
		w.WriteHeader(http.StatusUnauthorized)
		return nil, false
	}
	return &events.Principal{Tenant: events.DefaultTenant, Subject: "dana", IsUser: token == "user", Expires: events.Now().Add(time.Hour)}, true
}

// memoryStore is a SessionStore whose values do not expire.
type memoryStore map[string][]byte

func (m memoryStore) Put(_ context.Context, name string, value []byte, _ time.Duration) error {
	m[name] = value
	return nil
}

func (m memoryStore) Get(_ context.Context, name string) ([]byte, error) { return m[name], nil }

func (m memoryStore) Take(_ context.Context, name string) ([]byte, error) {
	defer delete(m, name)
	return m[name], nil
}

// newTestConsole returns a Console without a policy client, so a request that reaches the policy service panics.
// Its audit service fails with auditErr, or returns an empty object if auditErr is nil.
func newTestConsole(t *testing.T, auditErr error) *Console {
	t.Helper()
	c, err := New(Options{
		Ingress:  ingress.New(t.Context(), ingress.Options{MemoryBudget: inflight.New(inflight.Options{})}),
		Identity: fakeIdentity{}, Keys: keyring.New(), SessionStore: memoryStore{}, Logger: slog.New(slog.DiscardHandler),
		CheckCredential: func(context.Context, *events.Principal) error { return nil },
		Audit: func(_ context.Context, _ *events.Principal, _ *auditapi.Request, w io.Writer) error {
			if auditErr != nil {
				return auditErr
			}
			_, err := io.WriteString(w, "{}")
			return err
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// headers maps HTTP header names to values.
type headers map[string]string

var userHeaders = headers{"Authorization": "Bearer user"}

// sendRequest serves one request. target is a method and a path, separated by a space.
func sendRequest(c *Console, target, body string, requestHeaders headers) *httptest.ResponseRecorder {
	method, path, _ := strings.Cut(target, " ")
	r := httptest.NewRequest(method, testURL+path, strings.NewReader(body))
	for name, value := range requestHeaders {
		r.Header.Set(name, value)
	}
	response := httptest.NewRecorder()
	c.ServeHTTP(response, r)
	return response
}

func assertResponse(t *testing.T, got *httptest.ResponseRecorder, wantStatus int, wantText string) {
	t.Helper()
	if got.Code != wantStatus || !strings.Contains(got.Body.String(), wantText) {
		t.Errorf("got status %d and body %.300s, want status %d and a body with %q", got.Code, got.Body, wantStatus, wantText)
	}
}

func decodeResponse[T any](t *testing.T, response *httptest.ResponseRecorder) (value T) {
	t.Helper()
	if err := json.Unmarshal(response.Body.Bytes(), &value); err != nil || response.Code != http.StatusOK {
		t.Fatalf("got status %d and body %s (%v), want status 200 and a %T", response.Code, response.Body, err, value)
	}
	return value
}

func TestRoutesRequireAuthentication(t *testing.T) {
	c := newTestConsole(t, nil)
	if len(c.routes) == 0 {
		t.Fatal("got no routes, want the API's")
	}
	for _, r := range c.routes {
		t.Run(r.Name, func(t *testing.T) {
			target := r.Method + " " + strings.ReplaceAll(r.Path, "{id}", "x")
			assertResponse(t, sendRequest(c, target, "", nil), http.StatusUnauthorized, "")
			assertResponse(t, sendRequest(c, target, "", headers{sessionKeyHeader: "unknown"}), http.StatusUnauthorized, "sign in again")
		})
	}
}

func TestInvalidRequestsAreRejectedBeforePolicyService(t *testing.T) {
	const approve = "POST /v1/operations/x/approve"
	c := newTestConsole(t, nil)
	for _, test := range []struct {
		name, target, body string
		wantStatus         int
		wantText           string
	}{
		{"unknown endpoint", "GET /v1/unknown", "", 404, "no such endpoint for GET"},
		{"truncated JSON", "POST /v1/intents", `{"tool":`, 400, "the body is invalid"},
		{"unknown member", "POST /v1/intents", `{"kee":"k"}`, 400, `unknown name \"kee\"`},
		{"wrong member type", "POST /v1/intents", `{"tool":7}`, 400, `\"/tool\" has the wrong type`},
		{"oversized public body", "POST /session/link", strings.Repeat(" ", maxPublicBodyBytes+1), 413, "longer than 65536 bytes"},
		{"wait without unit", "POST /v1/intents?wait=5", `{"tool":"t"}`, 400, "wait must be a duration"},
		{"wait above limit", "GET /v1/operations/x?wait=6m", "", 400, "at most 5m"},
		{"neither id nor key", "GET /v1/operations", "", 400, "either the operation's id or its key"},
		{"both id and key", "GET /v1/operations/x?key=k", "", 400, "either the operation's id or its key"},
		{"invalid resolution", "POST /v1/operations/x/resolve", `{"as":"failed"}`, 400, "committed or not_started"},
		{"oversized note", "POST /v1/operations/x/deny", `{"note":"` + strings.Repeat("n", ingress.MaxCommentBytes+1) + `"}`, 400, "note is 4097 bytes long"},
		{"edit with note", approve, `{"args":{},"note":"n"}`, 400, "args cannot be combined"},
		{"subject in an approval", approve, `{"standing":{"for":"1h","subject":"eve"}}`, 400, "omit tenant, subject and actors"},
		{"missing duration", "POST /v1/standings", `{"tools":["t"]}`, 400, "for must be a positive duration"},
		{"zero uses", "POST /v1/standings", `{"for":"1h","uses":0}`, 400, "uses must be at least 1"},
		{"empty objects", "POST /v1/standings", `{"for":"1h","objects":[]}`, 400, "must not be empty"},
	} {
		t.Run(test.name, func(t *testing.T) {
			assertResponse(t, sendRequest(c, test.target, test.body, userHeaders), test.wantStatus, test.wantText)
		})
	}
}

func TestCrossOriginRequestIsRejected(t *testing.T) {
	response := sendRequest(newTestConsole(t, nil), "GET /v1/me", "", headers{"Authorization": "Bearer user", "Origin": "https://other.example"})
	assertResponse(t, response, http.StatusForbidden, "not_permitted")
}

func TestErrorsMapToHTTPResponses(t *testing.T) {
	for _, test := range []struct {
		name        string
		err         error
		wantStatus  int
		wantCode    events.Reason
		wantHeaders headers
	}{
		{"invalid grant", newRefusal(events.GrantInvalid, ""), 401, events.GrantInvalid, headers{"WWW-Authenticate": `Bearer error="invalid_token"`}},
		{"not permitted", newRefusal(events.NotPermitted, ""), 403, events.NotPermitted, nil},
		{"wrapped refusal", fmt.Errorf("query: %w", newRefusal(events.NotFound, "")), 404, events.NotFound, nil},
		{"unmapped reason", newRefusal(events.InvalidState, ""), 409, events.InvalidState, nil},
		{"overload", &events.Refusal{Code: events.Overloaded, RetryAfter: 1001}, 429, events.Overloaded, headers{"Retry-After": "2"}},
		{"internal error", errors.New("connection lost"), 503, events.NoAnswer, nil},
	} {
		t.Run(test.name, func(t *testing.T) {
			response := sendRequest(newTestConsole(t, test.err), "GET /v1/audit/export", "", userHeaders)
			assertResponse(t, response, test.wantStatus, fmt.Sprintf(`"reason":%q`, test.wantCode))
			for name, want := range test.wantHeaders {
				if got := response.Header().Get(name); got != want {
					t.Errorf("%s = %q, want %q", name, got, want)
				}
			}
			if got := response.Header().Get("Content-Type"); got != jsonMediaType {
				t.Errorf("Content-Type = %q, want %q", got, jsonMediaType)
			}
		})
	}
}

func TestDecodeQuery(t *testing.T) {
	for _, test := range []struct {
		query   string
		want    grantsQuery
		wantErr string
	}{
		{query: "after=7&limit=7&all=true", want: grantsQuery{After: "7", Limit: 7, IncludesAll: true}},
		{query: "after=&limit=&all="},
		{query: "after=a%22%2Cb", want: grantsQuery{After: `a",b`}},
		{query: "limt=1", wantErr: `unknown name "limt"`},
		{query: "limit=many", wantErr: `"/limit" has the wrong type`},
		{query: "limit=1&limit=2", wantErr: `"limit" occurs more than once`},
		{query: "after=%zz", wantErr: "the query is invalid"},
	} {
		t.Run(test.query, func(t *testing.T) {
			var got grantsQuery
			err := decodeQuery(test.query, &got)
			if (err == nil) != (test.wantErr == "") || err != nil && !strings.Contains(err.Error(), test.wantErr) || got != test.want {
				t.Errorf("got %+v and error %v, want %+v and error %q", got, err, test.want, test.wantErr)
			}
		})
	}
}

// redeemNewLink creates a sign-in link for the user and redeems it. It returns the request body that it
// used, and the headers of the new session.
func redeemNewLink(t *testing.T, c *Console) (body string, session headers) {
	t.Helper()
	_, secret, _ := strings.Cut(decodeResponse[api.SignInLink](t, sendRequest(c, "POST /v1/links", "", userHeaders)).URL, "#")
	body = fmt.Sprintf(`{"link":%q}`, secret)
	response := sendRequest(c, "POST /session/link", body, nil)
	cookie, _, _ := strings.Cut(response.Header().Get("Set-Cookie"), ";")
	return body, headers{"Cookie": cookie, sessionKeyHeader: decodeResponse[signInResponse](t, response).Key}
}

func TestSessionLifecycle(t *testing.T) {
	c := newTestConsole(t, nil)
	linkBody, session := redeemNewLink(t, c)
	for _, step := range []struct {
		name, target, body string
		headers            headers
		wantStatus         int
		wantText           string
	}{
		{"link for an agent", "POST /v1/links", "", headers{"Authorization": "Bearer agent"}, 403, "only a user token"},
		{"reused link", "POST /session/link", linkBody, nil, 401, "this link has been used"},
		{"cookie and key", "GET /v1/me", "", session, 200, "dana"},
		{"key only", "GET /v1/me", "", headers{sessionKeyHeader: session[sessionKeyHeader]}, 401, ""},
		{"cookie only", "GET /v1/me", "", headers{"Cookie": session["Cookie"]}, 401, ""},
		{"wrong key", "GET /v1/me", "", headers{"Cookie": session["Cookie"], sessionKeyHeader: "wrong"}, 401, ""},
		{"page without key", "GET /audit", "", headers{"Cookie": session["Cookie"]}, 200, "data-shell"},
		{"page", "GET /audit?subject=%3Cb%3E", "", session, 200, `name="subject" value="&lt;b&gt;"`},
		{"invalid page filter", "GET /audit?within=soon", "", session, 400, "within must be a duration"},
		{"sign-out", "POST /session/end", "", session, 200, ""},
		{"page after sign-out", "GET /audit", "", session, 401, "data-sign-in"},
	} {
		t.Run(step.name, func(t *testing.T) {
			assertResponse(t, sendRequest(c, step.target, step.body, step.headers), step.wantStatus, step.wantText)
		})
	}
}
