package main

import (
	"errors"
	"io"
	"log/slog"
	"net/url"
	"os"

	"github.com/spf13/cobra"

	"writ/bus"
	"writ/cmd/writ/localserver"
	"writ/cmd/writ/maintenance"
	"writ/cmd/writ/node"
)

// maintenanceCommand runs a maintenance job through the node on the data directory or, if none is running, in this process.
type maintenanceCommand struct {
	*app
	cmd     *cobra.Command
	cluster node.Cluster
	asJSON  bool
}

// bindMaintenanceCommand adds the cluster flags and --json to cmd, and restricts it to the operator.
func (a *app) bindMaintenanceCommand(cmd *cobra.Command) *maintenanceCommand {
	m := &maintenanceCommand{app: a, cmd: cmd}
	addClusterFlags(cmd, &m.cluster)
	cmd.Flags().BoolVar(&m.asJSON, "json", false, "print JSON, one object per line")
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		if err := a.requireOperator(); err != nil {
			return err
		}
		return rejectEmptyValues(cmd, args)
	}
	return m
}

// requireOperator returns a usage error if --server or WRIT_TOKEN is set. It guards the commands that use the data directory's
// keys directly.
func (a *app) requireOperator() error {
	if _, isTokenSet := os.LookupEnv("WRIT_TOKEN"); isTokenSet || a.serverURL != "" {
		return newUsageError("this command needs the keys in the data directory: run it on the node's machine, without --server or WRIT_TOKEN")
	}
	return nil
}

func (m *maintenanceCommand) newLogger() *slog.Logger {
	return slog.New(slog.NewTextHandler(m.cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelWarn}))
}

func (m *maintenanceCommand) newPrinter() *printer { return newPrinter(m.cmd.OutOrStdout(), m.asJSON) }

func (m *maintenanceCommand) runOffline(job func(*maintenance.Runner) error) error {
	return maintenance.RunOffline(m.cmd.Context(), m.buildBusOptions(), job)
}

func (m *maintenanceCommand) buildBusOptions() bus.Options {
	cluster := applyDefaultMemberName(m.cluster)
	return cluster.BuildBusOptions(m.dataDir, m.newLogger())
}

// runJob sends command to the running node and copies its response to w. If no node is running, it calls job offline.
func (m *maintenanceCommand) runJob(command string, query url.Values, w io.Writer, job func(*maintenance.Runner) error) error {
	if err := m.sendAdminCommand(m.cmd.Context(), command, query, w); !errors.Is(err, localserver.ErrNotRunning) {
		return err
	}
	return m.runOffline(job)
}
