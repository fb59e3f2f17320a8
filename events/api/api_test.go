package api_test

import (
	"encoding/json/v2"
	"testing"

	"writ/events"
	"writ/events/api"
)

// Clients in other languages depend on these member names, and on which members are omitted.
func TestJSONMemberNames(t *testing.T) {
	for _, test := range []struct {
		value any
		want  string
	}{
		{api.Intent{}, `{}`},
		{api.Intent{Tool: "pay", Args: []byte(`{"n":9007199254740993}`), Expect: new(uint64(0))}, `{"tool":"pay","args":{"n":9007199254740993},"expect":0}`},
		{api.Operation{ID: "op", State: events.Pending}, `{"id":"op","tool":"","state":"pending","reason":""}`},
		{api.Operation{Earlier: "a", Since: []events.EffectRef{{OpID: "b", Tool: "pay", Record: 1}}},
			`{"id":"","tool":"","state":"","reason":"","since":[{"id":"b","tool":"pay"}],"earlier":"a"}`},
		{api.RefusalResponse{Refusal: &events.Refusal{Code: events.Overloaded, RetryAfter: 50}}, `{"refusal":{"reason":"overloaded","detail":"","retry_after_ms":50}}`},
		{api.ApproveRequest{StandingApproval: &api.StandingApprovalRequest{Duration: "8h", MaxUses: new(0), Condition: "true"}},
			`{"standing":{"for":"8h","uses":0,"when":"true"}}`},
		{api.StandingApprovalList{}, `{"standings":[]}`},
		{api.Resolution{State: events.Committed}, `{"as":"committed"}`},
		{api.PauseRequest{EffectsOnly: true, Force: true}, `{"effects_only":true,"force":true}`},
		{api.StepStatus{Name: "a", Tool: "pay", Operation: "op", State: events.Started}, `{"name":"a","tool":"pay","operation":"op","state":"started"}`},
	} {
		if got, err := json.Marshal(test.value); err != nil || string(got) != test.want {
			t.Errorf("JSON of %T = %s, %v; want %s", test.value, got, err, test.want)
		}
	}
}

func TestIsLoopback(t *testing.T) {
	for host, want := range map[string]bool{
		"localhost": true, "127.0.0.1": true, "127.9.9.9": true, "::1": true,
		"": false, "0.0.0.0": false, "192.0.2.1": false, "localhost.example": false, "127.0.0.1.example": false,
	} {
		if got := api.IsLoopback(host); got != want {
			t.Errorf("IsLoopback(%q) = %v, want %v", host, got, want)
		}
	}
}

func TestToolStatusNeedsPin(t *testing.T) {
	for status, want := range map[api.ToolStatus]bool{
		api.ToolNew: true, api.ToolChanged: true, api.ToolRemoved: true, api.ToolPinned: false, api.ToolUnlisted: false, api.ToolInvalid: false,
	} {
		if got := status.NeedsPin(); got != want {
			t.Errorf("ToolStatus(%q).NeedsPin() = %v, want %v", status, got, want)
		}
	}
}
