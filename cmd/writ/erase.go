package main

import (
	"github.com/spf13/cobra"

	"writ/events"
	"writ/events/auditapi"
)

func init() { commandFactories = append(commandFactories, newEraseCommand) }

func newEraseCommand(a *app) *cobra.Command {
	req := &auditapi.Request{Topic: auditapi.TopicErase}
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "erase --subject S [--tenant T]",
		Short: "Permanently erase a subject's arguments, results and facts, by destroying their keys",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if req.Subject == "" || req.Tenant == "" {
				return newUsageError("--subject is required, and --tenant must not be empty")
			}
			client, err := a.newAPIClient()
			if err != nil {
				return err
			}
			result, err := auditapi.Fetch[auditapi.EraseResult](cmd.Context(), client.sendAuditRequest, nil, req)
			if err != nil {
				return err
			}
			return printAuditResult(cmd, asJSON, result)
		},
	}
	cmd.Flags().StringVar(&req.Subject, "subject", "", "subject whose payloads to erase")
	cmd.Flags().StringVar(&req.Tenant, "tenant", events.DefaultTenant, "tenant of the subject")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}
