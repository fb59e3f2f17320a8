package main

import (
	"errors"

	"github.com/spf13/cobra"

	"writ/events"
	"writ/events/api"
)

func init() { commandFactories = append(commandFactories, newPasskeysCommand) }

func newPasskeysCommand(a *app) *cobra.Command {
	runList := func(s *invocation, _ []string) error {
		list, err := getJSON[api.PasskeyList](s.ctx, s.apiClient, "/v1/passkeys?all=true")
		if err != nil {
			return err
		}
		for _, key := range list.Passkeys {
			err = errors.Join(err, printResult(s.printer, key, func() { s.printPasskey(&key) }))
		}
		s.printHint("To enrol a passkey, sign in with writ console, and open %s/passkeys", list.Origin)
		return err
	}
	var owner api.PasskeyChange
	runRemove := func(s *invocation, args []string) error {
		key, err := postJSON[events.Passkey](s.ctx, s.apiClient, "/v1/passkeys/"+escapePathSegment(args[0])+"/remove", owner)
		if err != nil {
			return err
		}
		return printResult(s.printer, key, func() { s.printPasskey(key) })
	}
	remove := a.bindAPICommand(&cobra.Command{Use: "remove ID", Short: "Remove a passkey, with its unused votes and its standing approvals", Args: cobra.ExactArgs(1)}, runRemove)
	remove.Flags().StringVar(&owner.Subject, "subject", "", "the passkey's owner (default: you)")
	remove.Flags().StringVar(&owner.Tenant, "tenant", "", "the owner's tenant (default: yours)")
	cmd := a.bindAPICommand(&cobra.Command{Use: "passkeys", Short: "List the passkeys that sign approvals", Args: cobra.NoArgs}, runList)
	cmd.AddCommand(remove)
	return cmd
}

func (p *printer) printPasskey(key *events.Passkey) {
	status := key.DescribeVoucher()
	if key.RemovedAt != 0 {
		status = "removed " + key.RemovedAt.String()
	}
	p.printLine(stylePlain, "%s  %s  enrolled %s, %s", key.ID, key.Subject, key.EnrolledAt, status)
}
