package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"writ/bus/datadir"
	"writ/events"
	"writ/services/identity"
)

func init() { commandFactories = append(commandFactories, newTokenCommand) }

func newTokenCommand(a *app) *cobra.Command {
	var principal events.Principal
	ttl := 30 * 24 * time.Hour
	cmd := &cobra.Command{
		Use:   "token --subject S (--actor A | --person) [flags]",
		Short: "Print a new bearer token for an agent or a user",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case a.serverURL != "":
				return newUsageError("--server is not supported, because tokens are signed with the keys in the data directory: run this command on the server's machine")
			case principal.Subject == "" && (principal.IsUser || principal.Workload == ""):
				return newUsageError("--subject is required: the user on whose behalf the token acts, such as --subject alice")
			case principal.Actor == "" && !principal.IsUser:
				return newUsageError("pass --actor NAME for an agent token, or --person for a user token")
			case ttl <= 0:
				return newUsageError("--ttl must be a positive duration, such as 8h")
			}
			principal.Tenant = cmp.Or(principal.Tenant, events.DefaultTenant)
			if principal.IsUser {
				principal.ChannelHost = detectAgentHost()
			}
			token, err := a.mintRecordedToken(cmd, principal, ttl)
			if err != nil {
				return err
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), token)
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&principal.Subject, "subject", "", "user on whose behalf the token acts")
	flags.StringVar(&principal.Actor, "actor", "", "name of the agent that will hold the token")
	flags.BoolVar(&principal.IsUser, "person", false, "create a user token, which can approve calls; never give it to an agent")
	flags.StringVar(&principal.Tenant, "tenant", events.DefaultTenant, "tenant of the subject")
	flags.StringVar(&principal.Workload, "workload", "", "name of the software that will hold the token")
	flags.StringSliceVar(&principal.Scopes, "scope", nil, "scope to grant (repeatable)")
	flags.StringSliceVar(&principal.Roles, "role", nil, "role to grant (repeatable)")
	flags.Var((*durationValue)(&ttl), "ttl", "lifetime of the token")
	cmd.MarkFlagsMutuallyExclusive("actor", "person")
	return cmd
}

// mintToken signs a token with the data directory's keyring, which it creates if necessary.
func (a *app) mintToken(principal events.Principal, ttl time.Duration) (string, error) {
	keys, err := datadir.OpenKeyring(a.dataDir, true)
	if err != nil {
		return "", err
	}
	return identity.NewIssuer(keys).Mint(principal, ttl)
}

// buildTokenAct returns the record of minting a token for principal.
func buildTokenAct(principal *events.Principal, ttl time.Duration) events.AdminAct {
	tokenType := "agent"
	if principal.IsUser {
		tokenType = "person"
	}
	return newOperatorAct("token_minted").WithScope(principal.Tenant, principal.Subject).WithDetail("type", tokenType).WithDetail("grant", principal.GrantID).
		WithDetail("actor", principal.Actor).WithDetail("workload", principal.Workload).WithDetail("roles", strings.Join(principal.Roles, " ")).
		WithDetail("scopes", strings.Join(principal.Scopes, " ")).WithDetail("expires", events.Now().Add(ttl).String())
}

// mintRecordedToken is like mintToken, and also records the act in the audit log.
func (a *app) mintRecordedToken(cmd *cobra.Command, principal events.Principal, ttl time.Duration) (string, error) {
	principal.GrantID, principal.IssuedAt = events.NewID(), events.Now()
	token, err := a.mintToken(principal, ttl)
	if err != nil {
		return "", err
	}
	// The data directory may be read-only, as it is where only the keyring is mounted.
	if err := a.recordAdminAct(cmd.Context(), buildTokenAct(&principal, ttl)); err != nil {
		cmd.PrintErrf("warning: the audit log will have no record of this token: %v\n", err)
	}
	return token, nil
}
