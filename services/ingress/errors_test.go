package ingress_test

import (
	"errors"
	"fmt"
	"net/http"
	"testing"

	"writ/events"
	"writ/services/ingress"
)

func TestConvertError(t *testing.T) {
	refusal := &events.Refusal{Code: events.NotFound}
	for _, test := range []struct {
		err            error
		wantCode       events.Reason
		wantIsInternal bool
	}{
		{refusal, events.NotFound, false},
		{fmt.Errorf("wrapped: %w", refusal), events.NotFound, false},
		{errors.New("connection closed"), events.NoAnswer, true},
	} {
		if got, isInternal := ingress.ConvertError(test.err); got.Code != test.wantCode || isInternal != test.wantIsInternal {
			t.Errorf("ConvertError(%v) = %s, %t; want %s, %t", test.err, got.Code, isInternal, test.wantCode, test.wantIsInternal)
		}
	}
}

func TestSetRetryAfterRoundsUpToSeconds(t *testing.T) {
	for delayMillis, want := range map[int]string{0: "", 1: "1", 1000: "1", 1001: "2"} {
		header := http.Header{}
		ingress.SetRetryAfter(header, &events.Refusal{RetryAfter: delayMillis})
		if got := header.Get("Retry-After"); got != want {
			t.Errorf("%d ms: got Retry-After %q, want %q", delayMillis, got, want)
		}
	}
}
