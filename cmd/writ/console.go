package main

import (
	"cmp"
	"slices"

	"github.com/spf13/cobra"

	"writ/events"
	"writ/events/api"
	"writ/services/console"
)

func newConsoleCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "console", Short: "Print a one-time sign-in link to the web console", Args: cobra.NoArgs,
		Long: "Print a one-time sign-in link to the web console. Whoever opens it first can approve calls in your name, so never give it to an agent.\n" +
			"With --subject, the operator creates a link for that user, who can then also connect an agent host.",
	}
	user := events.Principal{IsUser: true}
	flags := cmd.Flags()
	flags.StringVar(&user.Subject, "subject", "", "user whom the link signs in (default: you)")
	flags.StringVar(&user.Tenant, "tenant", events.DefaultTenant, "with --subject: the user's tenant")
	flags.StringSliceVar(&user.Scopes, "scope", nil, "with --subject: a scope of the user (repeatable)")
	flags.StringSliceVar(&user.Roles, "role", nil, "with --subject: a role of the user (repeatable)")
	return a.bindAPICommand(cmd, func(s *invocation, _ []string) (err error) {
		s.tokenTTL = console.SessionTTL
		switch {
		case user.Subject == "" && slices.ContainsFunc([]string{"subject", "tenant", "scope", "role"}, flags.Changed):
			return newUsageError("--tenant, --scope and --role require a non-empty --subject, such as --subject alice")
		case user.Subject != "" && !s.isOperator():
			return newUsageError("--subject requires the operator: run this command on the server's machine, without WRIT_TOKEN")
		case user.Subject != "":
			user.Tenant, user.ChannelHost = cmp.Or(user.Tenant, events.DefaultTenant), detectAgentHost()
			if s.token, err = a.mintRecordedToken(cmd, user, console.SessionTTL); err != nil {
				return err
			}
			s.issuer = nil // The request uses s.token.
		}
		link, err := postJSON[api.SignInLink](s.ctx, s.apiClient, "/v1/links", emptyBody{})
		if err != nil {
			return err
		}
		return printResult(s.printer, link, func() {
			cmd.PrintErrf("Open this link to sign in. It works once, within %.0f minutes.\n", console.SignInLinkTTL.Minutes())
			s.printLine(stylePlain, "%s", link.URL)
		})
	})
}
