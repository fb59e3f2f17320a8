package main

import (
	"github.com/spf13/cobra"

	"writ/events"
	"writ/events/auditapi"
)

func init() {
	commandFactories = append(commandFactories, func(a *app) *cobra.Command {
		return newParentCommand("legal-hold", "Keep a subject's or a tenant's payloads from retention and erasure",
			newHoldChangeCommand(a, "place", auditapi.TopicPlaceHold, "Place a legal hold on a subject or a tenant"),
			newHoldChangeCommand(a, "release", auditapi.TopicReleaseHold, "Release a legal hold; payloads past retention are then erased"),
			newHoldListCommand(a))
	})
}

func newHoldChangeCommand(a *app, verb string, topic auditapi.Topic, short string) *cobra.Command {
	req := &auditapi.Request{Topic: topic}
	cmd := &cobra.Command{Use: verb + " MATTER (--subject S | --tenant T)", Short: short, Args: cobra.ExactArgs(1)}
	cmd.Flags().StringVar(&req.Subject, "subject", "", "subject whose payloads are held (default: the whole tenant)")
	cmd.Flags().StringVar(&req.Tenant, "tenant", events.DefaultTenant, "tenant of the hold")
	cmd.MarkFlagsOneRequired("subject", "tenant")
	return a.bindAPICommand(cmd, func(s *invocation, args []string) error {
		req.Matter = args[0]
		return s.printLegalHolds(req)
	})
}

func newHoldListCommand(a *app) *cobra.Command {
	req := &auditapi.Request{Topic: auditapi.TopicHolds}
	cmd := &cobra.Command{Use: "list", Short: "List the active legal holds", Args: cobra.NoArgs}
	cmd.Flags().StringVar(&req.Tenant, "tenant", "", "only this tenant's holds")
	return a.bindAPICommand(cmd, func(s *invocation, _ []string) error { return s.printLegalHolds(req) })
}

// printLegalHolds sends req, and prints the holds in its response.
func (s *invocation) printLegalHolds(req *auditapi.Request) error {
	list, err := auditapi.Fetch[auditapi.LegalHoldList](s.ctx, s.sendAuditRequest, nil, req)
	if err != nil {
		return err
	}
	return printResult(s.printer, list, func() {
		rows := [][]string{{"MATTER", "TENANT", "SUBJECT", "PLACED", "BY"}}
		for _, hold := range list.Holds {
			if hold.Subject == "" {
				hold.Subject = "(all)"
			}
			rows = append(rows, []string{hold.Matter, hold.Tenant, hold.Subject, hold.PlacedAt.String(), hold.Author.Name})
		}
		if len(list.Holds) == 0 {
			s.printLine(stylePlain, "No legal hold is active.")
		} else {
			s.printTable(rows)
		}
		if list.Warning != "" {
			s.printLine(styleYellow, "warning: %s", list.Warning)
		}
	})
}
