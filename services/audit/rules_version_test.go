package audit

import (
	"strings"
	"testing"

	"writ/events"
	"writ/events/auditapi"
	"writ/services/decide"
	"writ/simulation/testutil"
)

func TestReplayClassifiesWrongDecisionByRulesVersion(t *testing.T) {
	lenientPolicy := strings.NewReplacer("<= 50", "<= 5000", "> 1000", "> 9000").Replace(shopPolicy)
	for _, tc := range []struct {
		name                                  string
		format, rules                         int
		expectedDifferent, expectedUnverified int64
		expectedText                          string
	}{
		{"current rules", events.Format2, events.Rules2, 1, 0, "policy_denied"},
		{"older rules", events.Format1, 0, 0, 1, "policy_denied"},
		{"older rules after the switch", events.Format2, 0, 1, 0, "never decreases"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			f := newFixture(t)
			f.executeCommand(&events.Command{System: &events.System{Format: tc.format}})
			command := f.buildCallCommand(newAgent("acme", "dana"), "refund", "too-large", `{"order":"o","amount":5000}`)
			lenient := &decide.Decider{State: f.decider.State, Vault: f.vault, PolicyOverride: []byte(lenientPolicy)}
			record := testutil.Must(lenient.Decide(command, f.clock)).BuildRecord(command, f.clock)
			if tc.rules != 0 && record.Rules != tc.rules || tc.format == events.Format1 && record.Rules != 0 {
				t.Fatalf("in format %d, Record.Rules = %d", tc.format, record.Rules)
			}
			record.Rules = tc.rules
			f.commitRecord(record)

			summary, differences := runReplay(t, f.client(), auditapi.Request{})
			if summary.DifferentCount != tc.expectedDifferent || summary.UnverifiedCount != tc.expectedUnverified ||
				len(differences) != 1 || !strings.Contains(differences[0], tc.expectedText) {
				t.Errorf("summary = %+v, differences = %q", summary, differences)
			}
		})
	}
}
