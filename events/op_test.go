package events_test

import (
	"testing"

	"writ/events"
	"writ/events/codec"
)

func TestOpEncodingPreservesDetailsWithEmptyClaim(t *testing.T) {
	op := &events.Op{State: events.AwaitingApproval, Details: &events.OpDetails{Approval: &events.Approval{Expires: 7}}}
	decoded, err := codec.Decode[events.Op](codec.Encode(op))
	if err != nil || decoded.GetDetails().Approval == nil || decoded.Details.Approval.Expires != 7 {
		t.Fatalf("decoded op = %+v, %v; want an approval with Expires 7", decoded, err)
	}
}
