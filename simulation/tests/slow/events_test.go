package slow

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"writ/bus/client"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/cluster"
	"writ/simulation/testutil/traffic"
	"writ/simulation/toolservers/ledger"
)

// readEventsUntil returns the events of c from the start of the log up to the first one with lastKey.
func readEventsUntil(ctx context.Context, c *client.Client, lastKey string) (got []api.OperationEvent, _ error) {
	for event, err := range c.Events(ctx, api.EventQuery{After: api.StartCursor}) {
		if err != nil || event.Key == lastKey {
			return got, err
		}
		got = append(got, *event)
	}
	return got, nil
}

func TestEventsAndWebhooksSurviveLeaderChange(t *testing.T) {
	t.Parallel()
	var isAccepting atomic.Bool
	var deliveredKeys sync.Map
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var payload struct {
			Type string           `json:"type"`
			Data api.OutcomeEvent `json:"data"`
		}
		if json.UnmarshalRead(r.Body, &payload) != nil || !isAccepting.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else if payload.Type == "operation.ended" {
			deliveredKeys.Store(payload.Data.Key, true)
		}
	}))
	t.Cleanup(receiver.Close)
	s := newClusterFixture(t, fmt.Sprintf(`
upstreams: {bank: {url: %q, tenants: ["*"], instance: shared}}
rules: [{then: allow}]
notify: {desktop: "off", webhooks: [{url: %q, secret: whsec_%s, tenants: ["*"], outcomes: all}]}
`, ledger.Start(t).URL, receiver.URL, strings.Repeat("dGVz", 8)))
	peers := []string{s.AllocateAddress(), s.AllocateAddress(), s.AllocateAddress()}
	for i, address := range peers {
		testutil.Must(s.AddMember(fmt.Sprint("member", i), address, peers))
	}
	s.startProcesses(s.Nodes...)
	ctx, cancel := context.WithTimeout(t.Context(), 2*traffic.Timeout)
	defer cancel()
	// Partition 1 is newer than the webhook, and gets one of the tenants.
	testutil.Must(s.RunCommand(ctx, s.Nodes[0].Dir, "cluster", "partitions", "2"))
	var clients []*client.Client
	for _, tenant := range []string{"acme", "globex"} {
		c := testutil.Must(s.Connect(ctx, testutil.Must(s.MintAgentToken(tenant))))
		t.Cleanup(c.Close)
		clients = append(clients, c)
	}
	var keys []string
	pay := func(c *client.Client, key string) {
		_, err := c.Do(ctx, api.Intent{Tool: "pay", Args: fmt.Appendf(nil, `{"id":%q,"amount":1}`, key), Key: key})
		testutil.RequireNoError(t, err)
		keys = append(keys, key)
	}
	var live []api.OperationEvent
	liveErr := make(chan error, 1)
	go func() {
		var err error
		live, err = readEventsUntil(ctx, clients[0], "end")
		liveErr <- err
	}()

	for i := range 6 {
		pay(clients[i%2], fmt.Sprint("before", i))
	}
	leader := testutil.Must(s.WaitForLeader(ctx, s.Nodes[0], 0))
	leader.Kill()
	isAccepting.Store(true)
	survivors := slices.DeleteFunc(slices.Clone(s.Nodes), func(p *cluster.Process) bool { return p == leader })
	testutil.Must(s.WaitForLeader(ctx, survivors[0], 0))
	for i := range 2 {
		pay(clients[i], fmt.Sprint("after", i))
	}
	pay(clients[0], "end")

	testutil.RequireNoError(t, <-liveErr)
	replayed, err := readEventsUntil(ctx, clients[0], "end")
	var endedKeys []string
	for _, event := range live {
		if !event.State.IsRunning() && !slices.Contains(endedKeys, event.Key) {
			endedKeys = append(endedKeys, event.Key)
		}
	}
	if err != nil || !slices.Equal(live, replayed) || !slices.Equal(endedKeys, []string{"before0", "before2", "before4", "after0"}) {
		t.Errorf("got the live events %+v, and the replay %+v (%v); want both to have the four outcomes of one tenant", live, replayed, err)
	}
	if !testutil.PollUntil(ctx, func() bool {
		keys = slices.DeleteFunc(keys, func(key string) bool { _, isDelivered := deliveredKeys.Load(key); return isDelivered })
		return len(keys) == 0
	}) {
		t.Errorf("the webhook got no outcome for %q", keys)
	}
}
