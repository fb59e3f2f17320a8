package node

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"writ/bus/datadir"
	"writ/bus/durable"
	"writ/bus/inflight"
	"writ/bus/transport"
	"writ/bus/transport/local"
	natstransport "writ/bus/transport/nats"
	"writ/bus/workerrpc"
	"writ/cmd/writ/localserver"
	"writ/cmd/writ/node/storage"
	"writ/events"
	"writ/events/keyring"
)

// loadInstanceLockID returns an ID for the data directory, which only one process can lock at a time. The ID includes the path, so
// a copy of the directory has a different one.
func (n *Node) loadInstanceLockID() (string, error) {
	path := filepath.Join(n.Dir, "seat")
	id, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		id = []byte(rand.Text())
		err = durable.Replace(path, id)
	}
	if n.isClustered() { // A copy may have the same path on another machine.
		host, errHost := os.Hostname()
		id, err = append(id, host...), errors.Join(err, errHost)
	}
	return n.Vault.Hash("", "seat", string(id), n.Dir).String()[:16], err
}

// startBus starts NATS, on its previous port if that is free, so that clients can reconnect.
func (n *Node) startBus(ctx context.Context) (err error) {
	addressPath := filepath.Join(n.Dir, "bus-address")
	listen := n.BusListenAddress
	if address, err := os.ReadFile(addressPath); listen == "" && err == nil && strings.HasPrefix(string(address), "127.0.0.1:") {
		if localserver.IsAddressFree(string(address)) {
			listen = string(address)
		}
	}
	if err := n.loadCertificate(); err != nil {
		return err
	}
	opts := n.BuildBusOptions(n.Dir, n.Logger)
	opts.Keyring, opts.Listen = n.keys, listen
	if n.runsAnyOf(ServicePlanner, ServiceAudit) {
		opts.Verify = n.verifyBusToken
	}
	if n.BusListenAddress != "" {
		opts.TLS = n.buildTLSConfig()
	}
	if n.Stores, err = storage.Open(ctx, opts); err != nil {
		return err
	}
	n.closers = append(n.closers, n.Stores.Close)
	n.createTransport()
	address, err := url.Parse(n.Bus.URL())
	if err != nil {
		return err
	}
	return durable.Replace(addressPath, []byte(address.Host))
}

// verifyBusToken authenticates a bus caller. It first waits for startup to finish, so that the caller's requests have a responder.
func (n *Node) verifyBusToken(ctx context.Context, token string) (*events.Principal, error) {
	for !n.hasStarted.Load() {
		select {
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return n.verifier.Load().Verify(ctx, token)
}

// openKeyring reads the keyring in dataDir. If create is true, a single node creates a missing keyring; a cluster node never does,
// because all nodes must share one.
func (c *Cluster) openKeyring(dataDir string, create bool) (*keyring.Keyring, error) {
	keys, err := datadir.OpenCredential(dataDir, create && !c.isClustered())
	if errors.Is(err, datadir.ErrNoKeyring) && c.isClustered() {
		err = fmt.Errorf("%s has no keyring: create the cluster's keyring once with writ keys init, and copy keys/keyring.json to every node's data directory", dataDir)
	}
	return keys, err
}

// cancelOnQuorumLoss calls cancel once the node has had no quorum for 5 seconds, because a drain cannot finish without one.
func (n *Node) cancelOnQuorumLoss(ctx context.Context, cancel func()) {
	for lastQuorumAt := time.Now(); time.Since(lastQuorumAt) < 5*time.Second; {
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			return
		}
		if n.Bus.HasQuorum() {
			lastQuorumAt = time.Now()
		}
	}
	cancel()
}

// createTransport creates the command transport, the notification relay and the memory budget, which all services of the node share.
func (n *Node) createTransport() {
	if n.Bus.IsClustered() {
		n.Transport = natstransport.New(n.Bus, n.Bus.DataDir(), n.Vault.PrefetchArguments)
	} else {
		n.Transport = local.New()
	}
	n.relay, n.workerRouter = transport.NewRelay(n.Bus), workerrpc.NewRouter(n.Bus)
	n.memoryBudget = inflight.New(inflight.Options{Dir: n.Dir, HasDiskSpace: n.Bus.HasCapacity, OnBodyRefused: func(owner inflight.Owner) { n.countOverloadedCall(owner.Tenant, "", "") }})
}
