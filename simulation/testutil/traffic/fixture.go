// Package traffic generates a load of payments on a cluster, against a tool server that counts them. It then verifies that the
// callers' responses, the tool's payments and the logs agree.
package traffic

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"strings"
	"time"

	"writ/simulation/testutil/cluster"
	"writ/simulation/toolservers/ledger"
)

// Timeout limits each wait for a cluster under load: startup, recovery or draining.
const Timeout = 3 * time.Minute

// configTemplate allows every payment, and reconciles an unknown outcome with the tool find.
const configTemplate = `
upstreams:
  bank:
    url: %s
    tenants: ["*"]
    instance: shared
    concurrency: %d
    timeout: 20s
    tools:
      pay:
        reconcile: {tool: find, args: {id: args.id}, committed: result.found, settle_after: 2s}
rules:
  - {then: allow}
`

// Fixture is a cluster and its upstream tool server.
type Fixture struct {
	*cluster.Cluster
	Payments   *ledger.PaymentCounter
	toolServer *httptest.Server
}

// NewFixture starts the tool server and prepares a cluster without starting any process. Each payment takes delay, and each
// executor makes at most concurrency calls at once.
func NewFixture(ctx context.Context, delay time.Duration, concurrency int) (*Fixture, error) {
	dir, err := os.MkdirTemp("", "writ-chaos-")
	if err != nil {
		return nil, err
	}
	f := &Fixture{Payments: ledger.NewPaymentCounter(delay)}
	f.toolServer = httptest.NewServer(f.Payments)
	f.Cluster, err = cluster.New(ctx, dir, fmt.Sprintf(configTemplate, f.toolServer.URL, concurrency))
	return f, err
}

// StartNodes starts one node for each comma-separated list in serviceLists. A node is named after its first service.
func (f *Fixture) StartNodes(ctx context.Context, serviceLists ...string) error {
	for _, services := range serviceLists {
		name, _, _ := strings.Cut(services, ",")
		if _, err := f.AddNode(fmt.Sprint(name, len(f.Nodes)), "--services", services); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	return cluster.StartAll(ctx, f.Nodes...)
}

// Close stops the cluster and the tool server. If *failure is nil it deletes their files; otherwise it keeps them and adds their
// directory to *failure.
func (f *Fixture) Close(failure *error) {
	f.Cluster.Close()
	f.toolServer.CloseClientConnections()
	f.toolServer.Close()
	if *failure != nil {
		*failure = errors.Join(*failure, fmt.Errorf("process data and logs are in %s", f.Dir))
	} else {
		*failure = os.RemoveAll(f.Dir)
	}
}
