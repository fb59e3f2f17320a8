package audit

import (
	"maps"
	"slices"
	"testing"

	"writ/events/auditapi"
	"writ/events/codec"
	"writ/simulation/testutil"
)

// Nodes of different releases exchange requestMessage during a rolling upgrade, so renaming a Go field must not change its key.
func TestRequestMessageWireKeysAreStable(t *testing.T) {
	encoded := codec.Encode(&requestMessage{operator, new(auditapi.Request)})
	message := *testutil.Must(codec.Decode[map[string]map[string]any](encoded))
	if got := message["By"]["s"]; got != operator.Subject {
		t.Errorf("subject under the key By: got %v, want %s", got, operator.Subject)
	}
	for _, key := range []string{
		"Topic", "Since", "Until", "Tenant", "Subject", "Actor", "By", "Tool", "Object", "Trace", "Correlation", "Op", "State", "Reason",
		"Newest", "After", "Limit", "Wait", "Disclose", "Step", "Record", "Older", "Policy",
	} {
		if _, ok := message["Request"][key]; !ok {
			t.Errorf("got request keys %v, want %s among them", slices.Sorted(maps.Keys(message["Request"])), key)
		}
	}
}
