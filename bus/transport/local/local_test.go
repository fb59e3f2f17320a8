package local_test

import (
	"testing"

	"writ/bus/transport"
	"writ/bus/transport/local"
	"writ/events"
	"writ/simulation/testutil"
)

func TestPublishDoesNotCopyOrAllocate(t *testing.T) {
	localTransport, deliveries := local.New(), make(chan transport.Delivery)
	testutil.RequireNoError(t, localTransport.Subscribe(t.Context(), "subject", func(d transport.Delivery) { deliveries <- d }))
	sent := transport.Delivery{MessageBatch: new(events.MessageBatch)}
	allocationCount := testing.AllocsPerRun(100, func() {
		testutil.RequireNoError(t, localTransport.Publish("subject", sent))
		if got := <-deliveries; got != sent {
			t.Fatalf("got batch %p, want the published %p", got.MessageBatch, sent.MessageBatch)
		}
	})
	if allocationCount != 0 {
		t.Errorf("got %v allocations for each delivery, want 0", allocationCount)
	}
}
