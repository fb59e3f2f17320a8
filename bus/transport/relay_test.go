package transport_test

import (
	"slices"
	"testing"

	"writ/bus"
	"writ/bus/bustest"
	"writ/bus/transport"
	"writ/simulation/testutil"
)

func TestRelayRoutesByOperation(t *testing.T) {
	relay := transport.NewRelay(bustest.StartBus(t, bus.Options{}))
	broadcastMethods := make(chan string, 4)
	testutil.RequireNoError(t, relay.Subscribe(t.Context(), func(n *transport.Notification) { broadcastMethods <- n.Method }))
	var operationMethods []string
	stop, err := relay.SubscribeOperation("own", func(n *transport.Notification) { operationMethods = append(operationMethods, n.Method) })
	testutil.RequireNoError(t, err)
	for _, n := range []transport.Notification{{OpID: "own", Method: "first"}, {OpID: "other", Method: "other"}, {Method: "broadcast"}, {OpID: "own", Method: "second"}} {
		relay.Publish(&n)
	}
	stop()
	if want := []string{"first", "second"}; !slices.Equal(operationMethods, want) {
		t.Errorf("SubscribeOperation: got %q before stop returned, want %q", operationMethods, want)
	}
	if got := bustest.Receive(t, broadcastMethods); got != "broadcast" {
		t.Errorf("Subscribe: got %q, want %q", got, "broadcast")
	}
}
