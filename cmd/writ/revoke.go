package main

import (
	"github.com/spf13/cobra"

	"writ/events/api"
	"writ/services/console/render"
)

func init() {
	commandFactories = append(commandFactories, newRevokeCommand, newEnableCommand)
}

func newRevokeCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "revoke [GRANT]", Short: "Revoke a grant with its descendants (default: that of WRIT_TOKEN), or all tokens of a subject", Args: cobra.MaximumNArgs(1),
		Example: "  writ revoke --subject alice --disable",
	}
	var request api.RevokeSubjectRequest
	flags := cmd.Flags()
	flags.StringVar(&request.Subject, "subject", "", "revoke every token of this subject, used or not, with its grants, sessions, votes, standing approvals and logins")
	flags.StringVar(&request.Tenant, "tenant", "", "tenant of the subject (default: yours)")
	flags.BoolVar(&request.Disable, "disable", false, "also refuse the subject's future tokens, until writ enable")
	return a.bindAPICommand(cmd, func(s *invocation, ids []string) error {
		switch hasSubject := flags.Changed("subject"); {
		case hasSubject && len(ids) > 0:
			return newUsageError("specify a grant or --subject, not both")
		case hasSubject:
			return s.changeSubject("/v1/subjects/revoke", request, "revoked all tokens of")
		case flags.Changed("tenant") || flags.Changed("disable"):
			return newUsageError("--tenant and --disable require --subject")
		case len(ids) == 0 && s.isOperator():
			return newUsageError("specify the grant to revoke or --subject, or set WRIT_TOKEN to the grant's token; writ grants lists them")
		}
		revocation, err := postJSON[api.Revocation](s.ctx, s.apiClient, "/v1/grants/"+escapePathSegment(append(ids, "self")[0])+"/revoke", emptyBody{})
		if err != nil {
			return err
		}
		return printResult(s.printer, revocation, func() {
			s.printLine(stylePlain, "revoked %s and all grants delegated from it", revocation.Grant)
			s.printInFlight(revocation.InFlight, revocation.Total)
		})
	})
}

func newEnableCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{Use: "enable --subject S", Short: "Accept new tokens of a disabled subject again", Args: cobra.NoArgs}
	var request api.RevokeSubjectRequest
	cmd.Flags().StringVar(&request.Subject, "subject", "", "the disabled subject")
	cmd.Flags().StringVar(&request.Tenant, "tenant", "", "tenant of the subject (default: yours)")
	_ = cmd.MarkFlagRequired("subject") // Fails only for an undefined flag.
	return a.bindAPICommand(cmd, func(s *invocation, _ []string) error {
		return s.changeSubject("/v1/subjects/enable", request, "enabled")
	})
}

// changeSubject posts request to path, and prints the result after description.
func (s *invocation) changeSubject(path string, request api.RevokeSubjectRequest, description string) error {
	revocation, err := postJSON[api.SubjectRevocation](s.ctx, s.apiClient, path, request)
	if err != nil {
		return err
	}
	return printResult(s.printer, revocation, func() {
		s.printLine(stylePlain, "%s %s in tenant %s", description, revocation.Subject, revocation.Tenant)
		if revocation.IsDisabled {
			s.printLine(stylePlain, "The subject is disabled: its new tokens are refused too, until writ enable.")
		}
		if revocation.Warning != "" {
			s.printLine(styleYellow, "%s", revocation.Warning)
		}
		s.printInFlight(revocation.InFlight, revocation.Total)
	})
}

// printInFlight prints the first of the totalCount operations that a revocation did not stop.
func (s *invocation) printInFlight(operations []*api.Operation, totalCount int) {
	if totalCount == 0 {
		s.printHint("Nothing is in flight.")
		return
	}
	s.printLine(styleYellow, "Still in flight, and not stopped by the revocation: %s", render.FormatCount(totalCount, "operation"))
	for _, op := range operations {
		s.printActionResult(" ", op)
	}
	if omittedCount := totalCount - len(operations); omittedCount > 0 {
		s.printLine(styleYellow, "  and %s more", render.FormatNumber(omittedCount))
	}
}
