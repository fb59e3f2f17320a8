package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"writ/bus/transport"
	"writ/cmd/writ/localserver"
	"writ/services/config"
	"writ/services/ingress"
	"writ/services/ingress/eventfeed"
	"writ/services/policy"
	"writ/services/policyclient"
)

// startPolicy opens the ingress service, starts the policy instances if this node runs that service, and waits for a leader.
func (n *Node) startPolicy(ctx context.Context, _ *config.File) (err error) {
	if n.PolicyClient, err = policyclient.New(n.ctx, policyclient.BusConnector{Bus: n.Bus, Transport: n.Transport, Logs: n.Logs}); err != nil {
		return err
	}
	feed := eventfeed.New(n.ctx, eventfeed.Options{Policy: n.PolicyClient, Logs: n.Logs, Vault: n.Vault})
	n.Ingress = ingress.New(n.ctx, ingress.Options{
		Policy: n.PolicyClient, Vault: n.Vault, Bus: n.Bus, MemoryBudget: n.memoryBudget, Workers: n.workerRouter, Events: feed, Tracer: n.tracer,
		OnSubjectRevoked: n.runSubjectRevokers, Accounts: n.credentials, OnOverloaded: n.countOverloadedCall,
	})
	n.startRefusalRecording()
	if n.runsAnyOf(ServicePolicy) {
		if err := n.Vault.ServeHashKeys(n.ctx); err != nil {
			return err
		}
		n.runService("policy", n.runPolicyInstances)
	}
	for {
		waitCtx, cancel := context.WithTimeout(ctx, 10*time.Second)
		_, err := n.PolicyClient.ReloadCatalog(waitCtx)
		if cancel(); !errors.Is(err, transport.ErrNoResponse) || ctx.Err() != nil {
			return err
		}
		n.Logger.Warn("waiting for a policy service to catch up with the log and become the leader")
	}
}

// runPolicyInstances runs one policy instance for each partition, including partitions that are added later.
func (n *Node) runPolicyInstances(ctx context.Context) error {
	host, _ := os.Hostname() // The name is only for display.
	for partition := 0; ; {
		for ; partition < n.PolicyClient.PartitionCount(); partition++ {
			opts := policy.Options{
				Bus: n.Bus, Transport: n.Transport, Logs: n.Logs, Vault: n.Vault, DataDir: n.Bus.DataDir(),
				Partition: partition, Dir: localserver.GetPolicyStateDir(n.Dir, partition),
				Name: fmt.Sprintf("%s/%d", host, os.Getpid()), Logger: n.Logger, Leadership: &n.leadership, OnAppend: n.metrics.recordAppend,
			}
			if n.tracer != nil {
				opts.OnApprovalWaitsEnded = n.exportApprovalWaits
			}
			n.runService("policy", func(ctx context.Context) error { return policy.Run(ctx, opts) })
		}
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return nil
		}
	}
}
