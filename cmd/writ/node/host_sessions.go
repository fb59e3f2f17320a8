package node

import (
	"context"
	"errors"
	"net/http"
	"time"

	"writ/cmd/writ/hostsession"
	"writ/events"
	"writ/services/config"
	"writ/services/executor/upstream"
)

// startHostSessions accepts `writ connect` sessions. A cluster node refuses them, because
// a session would apply this node's configuration file and run servers local to this machine.
func (n *Node) startHostSessions(context.Context, *config.File) error {
	n.HostSessions = &hostsession.Server{Node: hostSessionNode{n}, Registry: n.importedUpstreams, Keys: n.keys, DataDir: n.Dir, Logger: n.Logger}
	if !n.isClustered() {
		n.HostSessions.Mount(n.mux)
		return nil
	}
	n.mux.HandleFunc(hostsession.OpenPath, func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "this node is part of a cluster: connect the agent host to a gateway's /mcp", http.StatusConflict)
	})
	return nil
}

func (n *Node) findHostSession(clientID string) *config.HostSession {
	return n.HostSessions.FindHostSession(clientID) // Only the upstream of a host session calls this, so HostSessions is set.
}

// hostSessionNode implements hostsession.Node.
type hostSessionNode struct{ *Node }

func (n hostSessionNode) IsReady() bool { return n.isReady.Load() }

func (n hostSessionNode) Config() *config.File { return n.baseConfig.Load() }

func (n hostSessionNode) ListOpenOps() ([]*events.Op, error) {
	return n.listOps(n.ctx, events.TopicOpen)
}

func (n hostSessionNode) CloseClient(subject, clientID string) {
	n.executor.CloseClientSessions(upstream.Scope{Tenant: events.DefaultTenant, Subject: subject, Client: clientID})
}

func (n hostSessionNode) ReapplyConfig(author string) error {
	n.configMu.Lock()
	defer n.configMu.Unlock()
	if !n.isReady.Load() {
		return errors.New("cannot reapply the configuration: writ is stopping")
	}
	return n.applyConfig(n.ctx, n.baseConfig.Load(), author, TriggerSignal)
}

func (n hostSessionNode) WaitForTools(ctx context.Context, name string) error {
	if err := n.executor.WaitForToolList(ctx, name); err != nil {
		return err
	}
	for {
		changed := n.PolicyClient.WatchCatalog()
		tools, err := n.PolicyClient.ReloadCatalog(ctx)
		if err != nil {
			return err
		}
		// The recorded tool listing may still belong to the upstream's previous launch.
		if recorded, upstreamPolicy := tools.Source.Upstreams[name], tools.Policy.UpstreamPolicies[name]; recorded != nil && recorded.ToolListing.Address == upstreamPolicy.Address && recorded.ToolListing.Target == upstreamPolicy.Target {
			return nil
		}
		select {
		case <-changed:
		case <-time.After(time.Second):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
