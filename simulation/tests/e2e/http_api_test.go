package e2e

import (
	"encoding/json/jsontext"
	"net/http"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil/harness"
)

func TestAPIRefusesBadRequests(t *testing.T) {
	d := startApprovalFixture(t)
	dana, approve := d.MintUserToken("dana"), "/v1/operations/"+d.submitPaymentForApproval("a")+"/approve"
	for _, c := range []struct {
		token, method, path, body string
		status                    int
		wantText                  string
	}{
		{"", "GET", "/v1/inbox", "", 401, "identity_required"},
		{d.agentToken, "POST", "/v1/intents", `{"tool":"pay"`, 400, "the body is invalid"},
		{d.agentToken, "POST", "/v1/intents", `{"tool":"pay","tool":"get"}`, 400, "duplicate"},
		{d.agentToken, "POST", "/v1/intents", `{"tool":"pay","kee":"k"}`, 400, "kee"},
		{d.agentToken, "POST", "/v1/intents", `{"tool":7}`, 400, "/tool"},
		{d.agentToken, "POST", "/v1/intents", `{"tool":"pay","args":{"id":"` + strings.Repeat("a", 17<<20) + `"}}`, 413, "longer than"},
		{d.agentToken, "POST", "/v1/intents?wait=1y", `{"tool":"echo"}`, 400, "wait"},
		{d.agentToken, "POST", "/v1/intents", `{"tool":"pay","args":{"id":"b","amount":1}}`, 200, "request_incomplete"},
		{d.agentToken, "POST", approve, "", 403, "not_permitted"},
		{d.MintUserToken("eve"), "POST", approve, "", 404, "not_found"},
		{dana, "GET", approve, "", 404, "no such endpoint"},
		{dana, "POST", approve, `{"arguments":{}}`, 400, "arguments"},
		{dana, "POST", approve, `{"args":null}`, 400, "invalid_arguments"},
		{dana, "POST", approve, `{"standing":{"for":"1h","uses":0}}`, 400, "uses must be at least 1"},
		{dana, "POST", "/v1/standings", `{"tools":["pay"]}`, 400, "for must be a positive duration"},
		{dana, "GET", "/v1/inbox?limit=many", "", 400, "limit"},
		{dana, "GET", "/v1/inbox?limt=1", "", 400, "limt"},
		{dana, "GET", "/v1/status", "", 403, "operator"},
	} {
		if got := d.SendHTTP(c.token, c.method, c.path, c.body); got.Status != c.status || !strings.Contains(string(got.Body), c.wantText) {
			t.Errorf("%s %s %.60s: %s", c.method, c.path, c.body, got)
		}
	}
	r, err := http.NewRequest(http.MethodPost, d.URL+approve, nil)
	if err != nil {
		t.Fatal(err)
	}
	r.Host = "rebound.example"
	response, err := harness.BearerTransport(dana).RoundTrip(r)
	if err != nil || response.Body.Close() != nil || response.StatusCode != http.StatusForbidden {
		t.Errorf("under another host name: %v, %v", response, err)
	}
	if calls := d.ledger.ListCalls(); len(calls) != 0 {
		t.Errorf("the tool was called: %v", calls)
	}
}

func TestAPIResponsesMatchOpenAPISchema(t *testing.T) {
	d := startApprovalFixture(t)
	description := d.SendHTTP("", "GET", "/v1/openapi.json", "").Body
	parse := func(text []byte) any {
		v, err := jsonschema.UnmarshalJSON(strings.NewReader(string(text)))
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
	compiler := jsonschema.NewCompiler()
	if err := compiler.AddResource("urn:writ", parse(description)); err != nil {
		t.Fatal(err)
	}
	root, id := d.MintUserToken("root", "--role", "operator"), d.submitPaymentForApproval("a")
	check := func(method, route, body string) jsontext.Value {
		t.Helper()
		got := d.SendHTTP(root, strings.ToUpper(method), strings.ReplaceAll(route, "{id}", id), body)
		schema, err := compiler.Compile("urn:writ#/paths/" + strings.ReplaceAll(route, "/", "~1") + "/" + method + "/responses/200/content/application~1json/schema")
		if err == nil {
			err = schema.Validate(parse(got.Body))
		}
		if err != nil || got.Status != http.StatusOK {
			t.Errorf("%s: %v\n%s", route, err, got)
		}
		return got.Body
	}
	check("get", "/v1/approvals", "")
	check("post", "/v1/operations/{id}/approve", `{"standing":{"for":"1h","objects":["record:1"]}}`)
	d.waitForState(id, events.Committed)
	for _, route := range []string{"operations/{id}", "inbox", "standings", "grants", "tools", "status", "me", "audit/records", "audit/operations/{id}", "audit/stats"} {
		check("get", "/v1/"+route, "")
	}
	echoed := check("post", "/v1/intents", `{"tool":"echo","args":{"n":9007199254740993,"price":1.10}}`)
	if result := string(harness.DecodeJSON[api.Operation](t, echoed).Result); !strings.Contains(result, `"n":9007199254740993,"price":1.10`) {
		t.Errorf("digits were lost: %s", result)
	}

	// GET requests append nothing to the log; only an agent's fetch of a result, an export and a receipt are recorded.
	getEntryCount := func() uint64 { return harness.DecodeJSON[events.Status](t, d.MustRun("status", "--json")).EntryCount }
	before := getEntryCount()
	for path, methods := range harness.DecodeJSON[struct {
		Paths map[string]map[string]map[string]jsontext.Value `json:"paths"`
	}](t, description).Paths {
		if methods["get"]["security"] != nil || methods["post"]["security"] != nil {
			continue // The operation is public.
		}
		if path == api.EventsPath {
			continue // The stream does not end.
		}
		if path = strings.ReplaceAll(path, "{id}", id); methods["get"] != nil && !strings.HasSuffix(path, "/export") && !strings.HasSuffix(path, "/receipt") {
			d.SendHTTP(root, "GET", path, "")
		}
		if got := d.SendHTTP("", map[bool]string{true: "GET", false: "POST"}[methods["get"] != nil], path, ""); got.Status != http.StatusUnauthorized {
			t.Errorf("%s without a token: %s", path, got)
		}
	}
	if after := getEntryCount(); after != before {
		t.Errorf("reading took the log from %d entries to %d", before, after)
	}
}
