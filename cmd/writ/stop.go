package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"writ/cmd/writ/localserver"
	"writ/cmd/writ/node"
	"writ/events"
)

const (
	// stopTimeout allows for the drain, and for closing the stores and tool servers afterwards.
	stopTimeout      = node.DrainTimeout + 2*time.Minute
	stopPollInterval = 20 * time.Millisecond
)

func init() { commandFactories = append(commandFactories, newStopCommand) }

func newStopCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "stop", Short: "Drain and stop the server on this machine", Args: cobra.NoArgs,
		Long: "Stop the server that runs on the data directory, and wait until it has stopped. Running calls get " + node.DrainTimeout.String() + " to finish.\n" +
			"Calls that await approval remain in the log, and can be approved after the next start.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			out := cmd.OutOrStdout()
			server, err := localserver.Find(a.dataDir)
			if errors.Is(err, localserver.ErrNotRunning) && a.serverURL == "" {
				_, err = fmt.Fprintln(out, "writ is not running.")
				return err
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), stopTimeout)
			defer cancel()
			if err := a.sendAdminCommand(ctx, "stop", nil, out); err != nil {
				return err
			}
			for events.Sleep(ctx, stopPollInterval) {
				if current, err := localserver.Find(a.dataDir); errors.Is(err, localserver.ErrNotRunning) || err == nil && current.PID != server.PID {
					_, err = fmt.Fprintf(out, "Stopped the server (process %d).\n", server.PID)
					return err
				}
			}
			return fmt.Errorf("the server (process %d) has not stopped (the timeout is %s): %w", server.PID, stopTimeout, ctx.Err())
		},
	}
}
