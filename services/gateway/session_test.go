package gateway

import (
	"strings"
	"testing"

	"writ/events/mcpwire"
)

// FuzzSessionID checks that the capabilities of any accepted session ID survive a round trip through newSessionID.
func FuzzSessionID(f *testing.F) {
	f.Add(newSessionID(mcpwire.Split([]byte(`{"elicitation":{"form":{},"url":{}},"roots":{}}`)), true))
	f.Fuzz(func(t *testing.T, id string) {
		s := newSession(id)
		if s == nil {
			return
		}
		capabilities, err := mcpwire.SplitUnique(s.capabilities)
		reencodedID := newSessionID(capabilities, s.isInteractive)
		if err != nil || strings.Count(reencodedID, ".") != 1 || string(newSession(reencodedID).capabilities) != string(s.capabilities) {
			t.Fatalf("session ID %s does not encode the capabilities %s (parse error: %v)", reencodedID, s.capabilities, err)
		}
	})
}
