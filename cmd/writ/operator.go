package main

import (
	"github.com/spf13/cobra"

	"writ/events/api"
	"writ/services/console/render"
)

func init() {
	commandFactories = append(commandFactories,
		newPauseCommandFactory("pause", "paused", "Block the calls of an agent, a subject, a tool or a tenant immediately"),
		newPauseCommandFactory("resume", "resumed", "End a pause; pass the same flags as to writ pause"),
		newReloadCommand, newConsoleCommand,
	)
}

// newPauseCommandFactory returns the factory of `writ pause` or `writ resume`.
func newPauseCommandFactory(verb, pastTense, short string) func(*app) *cobra.Command {
	return func(a *app) *cobra.Command {
		var request api.PauseRequest
		cmd := &cobra.Command{Use: verb, Short: short, Args: cobra.NoArgs}
		flags := cmd.Flags()
		flags.StringVar(&request.Actor, "actor", "", "calls by this agent")
		flags.StringVar(&request.Subject, "subject", "", "calls on behalf of this subject")
		flags.StringVar(&request.Tool, "tool", "", "calls of this tool (a name or a pattern)")
		flags.StringVar(&request.Tenant, "tenant", "", "calls in this tenant")
		flags.BoolVar(&request.EffectsOnly, "effects", false, "only calls with effects; reads are not affected")
		flags.Bool("all", false, "all calls")
		if verb == "pause" {
			flags.BoolVar(&request.Force, "force", false, "record the pause even if it matches no known agent, tool or tenant")
		}
		cmd.MarkFlagsOneRequired("actor", "subject", "tool", "tenant", "effects", "all")
		for _, name := range []string{"actor", "subject", "tool", "tenant"} {
			cmd.MarkFlagsMutuallyExclusive("all", name)
		}
		return a.bindAPICommand(cmd, func(s *invocation, _ []string) error {
			response, err := postJSON[api.PauseResponse](s.ctx, s.apiClient, "/v1/"+verb, request)
			if err != nil {
				return err
			}
			return printResult(s.printer, response, func() {
				if s.printLine(stylePlain, "%s %s", pastTense, render.DescribePause(request.Pause)); response.Warning != "" {
					s.printLine(styleYellow, "%s", response.Warning)
				}
			})
		})
	}
}

func newReloadCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{Use: "reload", Short: "Reload the server's configuration; an invalid file leaves the old one active", Args: cobra.NoArgs}
	var request api.ReloadRequest
	cmd.Flags().BoolVar(&request.Rollback, "rollback", false, "in a cluster, apply this node's file even if a newer configuration has superseded it")
	return a.bindAPICommand(cmd, func(s *invocation, _ []string) error {
		if _, err := postJSON[emptyBody](s.ctx, s.apiClient, "/v1/reload", request); err != nil {
			return err
		}
		return printResult(s.printer, map[string]bool{"reloaded": true}, func() { s.printLine(stylePlain, "configuration reloaded") })
	})
}
