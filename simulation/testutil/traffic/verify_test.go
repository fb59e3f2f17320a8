package traffic

import (
	"errors"
	"strings"
	"testing"

	"writ/events"
)

func TestCheckConsistencyDetectsEachViolation(t *testing.T) {
	type scenario struct {
		log           []events.Event
		response      paymentResponse
		paymentCounts map[string]int
		revokedGrants []string
	}
	accepted, started := events.Event{Kind: events.CallAccepted, OpID: "op"}, events.Event{Kind: events.OpStarted, OpID: "op"}
	committed, revoked := events.Event{Kind: events.OpSettled, OpID: "op", State: events.Committed}, events.Event{Kind: events.GrantRevoked}.WithGrantID("g")
	for want, mutate := range map[string]func(*scenario){
		"":                                func(*scenario) {},
		"executed 2 times":                func(s *scenario) { s.paymentCounts["k"] = 2 },
		"no log records its start":        func(s *scenario) { s.paymentCounts["other"] = 1 },
		"executed 0 times":                func(s *scenario) { clear(s.paymentCounts) },
		"operation lost was acknowledged": func(s *scenario) { s.response.opID = "lost" },
		"logged state is started":         func(s *scenario) { s.log = s.log[:2] },
		"the revocation of grant g":       func(s *scenario) { s.revokedGrants = []string{"g"} },
		"executed after the revocation":   func(s *scenario) { s.response.afterRevocation = true },
		"started after":                   func(s *scenario) { s.log = []events.Event{accepted, revoked, started, committed} },
	} {
		s := scenario{log: []events.Event{accepted, started, committed}, response: paymentResponse{opID: "op", state: events.Committed}, paymentCounts: map[string]int{"k": 1}}
		mutate(&s)
		h := newHistory()
		h.applyRecord(&events.Record{Command: events.Command{Principal: &events.Principal{GrantID: "g"}, Call: &events.Call{Key: "k"}}, Events: s.log})
		h.checkConsistency(map[string]paymentResponse{"k": s.response}, s.paymentCounts, s.revokedGrants)
		if err := errors.Join(h.violations...); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("want a violation that contains %q, got %v", want, err)
		}
	}
}
