package busapi

import (
	"strconv"
	"testing"

	"writ/bus"
	"writ/events"
	"writ/services/ingress/ingresstest"
)

func TestRequestLimiterEnforcesEachLimit(t *testing.T) {
	for _, test := range []struct {
		name                                  string
		subjectCount, requestCount, bodyBytes int
		wantDetail                            string
		wantOtherSubjectAccepted              bool
	}{
		{"subject limit", 1, maxOpenRequestsPerSubject, 0, "the subject has reached its limit of 4096", true},
		{"node limit", 8, maxOpenRequests, 0, "this node has reached its limit of 16384", false},
		{"byte limit", 1, maxOpenRequestBytes >> 20, 1 << 20, "limit of 256 MiB", false},
	} {
		t.Run(test.name, func(t *testing.T) {
			var limiter requestLimiter
			body := make([]byte, test.bodyBytes)
			newRequest := func(subjectIndex int) bus.Request {
				return bus.Request{Principal: ingresstest.NewAgent(strconv.Itoa(subjectIndex)), Data: body}
			}
			for i := range test.requestCount {
				if err := limiter.acquire(newRequest(i % test.subjectCount)); err != nil {
					t.Fatalf("request %d: got %v, want no error", i, err)
				}
			}
			ingresstest.AssertRefusal(t, limiter.acquire(newRequest(0)), events.Overloaded, test.wantDetail)
			if err := limiter.acquire(newRequest(test.subjectCount)); (err == nil) != test.wantOtherSubjectAccepted {
				t.Errorf("other subject: got error %v, want accepted = %t", err, test.wantOtherSubjectAccepted)
			}
			limiter.release(newRequest(0))
			if err := limiter.acquire(newRequest(0)); err != nil {
				t.Errorf("after a release: got %v, want no error", err)
			}
		})
	}
}
