package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"writ/bus"
	"writ/cmd/writ/node"
	"writ/events"
	"writ/services/console/render"
)

func init() { commandFactories = append(commandFactories, newStatusCommand) }

// statusView is the output of `writ status`. NATS, Format and MissingWorkers are set only for the operator.
type statusView struct {
	events.Status  `json:",inline"`
	NATS           *bus.ClusterStatus `json:"nats,omitempty"`
	Format         *node.FormatStatus `json:"format,omitempty"`
	MissingWorkers map[string]string  `json:"missing_workers,omitempty"`
}

func (i *invocation) fetchStatus() (*events.Status, error) {
	return getJSON[events.Status](i.ctx, i.apiClient, "/v1/status")
}

// fetchStatusView uses the node's health endpoint if s is the operator, because that needs neither the console service nor a
// leader.
func (a *app) fetchStatusView(s *invocation) (*statusView, error) {
	if !s.isOperator() {
		return getJSON[statusView](s.ctx, s.apiClient, "/v1/status")
	}
	health, err := a.fetchHealth(s.ctx, nil)
	if err != nil {
		return nil, err
	}
	return &statusView{*cmp.Or(health.Status, new(events.Status)), health.NATS, health.Format, health.MissingWorkers}, nil
}

func newStatusCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Show the server's log, workers, pauses and open operations", Args: cobra.NoArgs}
	return a.bindAPICommand(cmd, func(s *invocation, _ []string) error {
		status, err := a.fetchStatusView(s)
		if err != nil {
			return err
		}
		if err := printResult(s.printer, status, func() { s.printStatus(status) }); err != nil {
			return err
		}
		if index := slices.IndexFunc(status.Partitions, func(p events.PartitionStatus) bool { return p.Leader == "" }); index >= 0 {
			return fmt.Errorf("partition %d has no leader, so the counts are incomplete: run writ doctor", status.Partitions[index].Partition)
		}
		return nil
	})
}

func (i *invocation) printStatus(status *statusView) {
	i.printLine(styleBold, "writ at %s", i.baseURL)
	if status.NATS != nil {
		i.printRow("nats", map[bool]string{true: styleRed}[status.NATS.CountMissing() > 0], describeServers(status.NATS))
	}
	if status.Format != nil {
		i.printRow("format", map[bool]string{true: styleYellow}[status.Format.Current < status.Format.Supported], status.Format.String())
	}
	for _, p := range status.Partitions {
		label, text := "log", describePartition(p)
		if len(status.Partitions) > 1 {
			label, text = fmt.Sprint("log ", p.Partition), text+", for "+render.FormatCount(p.TenantCount, "tenant")
		}
		i.printRow(label, map[bool]string{true: styleRed}[p.Leader == ""], text)
	}
	if status.Leader == "" {
		return
	}
	if status.ConfigNumber != 0 {
		i.printRow("config", stylePlain, describeConfiguration(&status.Status))
	}
	i.printRow("open", stylePlain, fmt.Sprintf("%s awaiting approval, %s pending, %s started",
		render.FormatNumber(status.AwaitingApprovalCount), render.FormatNumber(status.PendingCount), render.FormatNumber(status.StartedCount)))
	if status.OutcomeUnknownCount+status.AlarmCount > 0 {
		i.printRow("unsettled", styleRed, describeUnsettledCounts(&status.Status)+": run writ inbox")
	}
	if status.RestoredAt != 0 {
		i.printRow("restored", stylePlain, i.formatTime(status.RestoredAt))
	}
	for _, worker := range status.Workers {
		i.printWorker(worker)
	}
	if len(status.MissingWorkers) > 0 {
		i.printRow("workers", styleYellow, describeMissingWorkers(status.MissingWorkers))
	}
	for _, p := range status.Pauses {
		i.printRow("paused", styleYellow, render.DescribePause(p))
	}
}

// printWorker prints the row of an executor or a planner.
func (p *printer) printWorker(worker events.Worker) {
	label, activity := "executor", "runs the calls to "+strings.Join(worker.Upstreams, ", ")
	switch {
	case slices.Contains(worker.Upstreams, events.PlanUpstream):
		label, activity = "planner", "runs plans"
	case len(worker.Upstreams) == 0:
		activity = "has no upstreams: none is configured on its node, or no agent host or worker is connected"
	}
	if worker.Draining {
		activity += " (draining: accepts no new work)"
	}
	p.printRow(label, stylePlain, worker.ID+" "+activity)
}

// describeMissingWorkers describes node.Health.MissingWorkers.
func describeMissingWorkers(workloadsByUpstream map[string]string) string {
	var upstreams []string
	for _, name := range slices.Sorted(maps.Keys(workloadsByUpstream)) {
		upstreams = append(upstreams, fmt.Sprintf("%s (workload %s)", name, workloadsByUpstream[name]))
	}
	return "no worker is connected for " + strings.Join(upstreams, ", ")
}

func describePartition(p events.PartitionStatus) string {
	if p.Leader == "" {
		return "no leader is responding"
	}
	return fmt.Sprintf("%s entries, leader %s", render.FormatNumber(p.EntryCount), p.Leader)
}

func describeServers(cluster *bus.ClusterStatus) string {
	var names []string
	for _, server := range cluster.Servers {
		names = append(names, server.Name)
	}
	return fmt.Sprintf("%d of %d servers are responding: %s", len(names), len(names)+cluster.CountMissing(), cmp.Or(strings.Join(names, ", "), "none"))
}

func describeUnsettledCounts(s *events.Status) string {
	return render.FormatCount(s.OutcomeUnknownCount, "unknown outcome") + ", " + render.FormatCount(s.AlarmCount, "alarm")
}
