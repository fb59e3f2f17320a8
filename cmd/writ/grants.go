package main

import (
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"writ/events"
	"writ/events/api"
	"writ/services/console/render"
	"writ/services/identity"
)

func init() {
	commandFactories = append(commandFactories, newDelegateCommand, newGrantsCommand)
}

func newDelegateCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "delegate --actor A", Short: "Print a token with fewer permissions than the one in WRIT_TOKEN", Args: cobra.NoArgs,
		Example: "  writ delegate --actor refunder --tools refund --when 'args.amount <= 50' --budget usd=200 --ttl 10m",
	}
	flags := cmd.Flags()
	flags.String("actor", "", "name of the agent that will hold the new token")
	flags.String("subject", "", "subject that the token acts for, if the workload may act for others")
	flags.StringSlice("tools", nil, "allow only these tools (names or patterns)")
	flags.StringSlice("scope", nil, "allow only these scopes")
	flags.StringSlice("objects", nil, "allow only these objects, as type:id")
	flags.String("when", "", "CEL condition that each call must satisfy")
	flags.String("purpose", "", "purpose of the grant, for rules and the audit")
	addDurationFlag(flags, "ttl", 0, "lifetime of the token (default: that of its parent)")
	flags.Int("depth", 0, "how many more times the token may be delegated (default: one less than its parent)")
	flags.Int64("max-calls", 0, "maximum number of calls by this grant and its descendants")
	flags.StringSlice("budget", nil, "maximum spending by this grant and its descendants, as NAME=AMOUNT")
	flags.String("key", "", "idempotency key; the same key and limits give the same grant and budget")
	_ = cmd.MarkFlagRequired("actor") // Fails only for an undefined flag.
	return a.bindAPICommand(cmd, func(s *invocation, _ []string) error {
		if s.isOperator() {
			return newUsageError("set WRIT_TOKEN to the token to delegate from; writ token creates one")
		}
		form := url.Values{
			"grant_type":    {"urn:ietf:params:oauth:grant-type:token-exchange"},
			"subject_token": {s.token}, "subject_token_type": {"urn:ietf:params:oauth:token-type:access_token"},
		}
		flags.Visit(func(f *pflag.Flag) {
			switch list, isList := f.Value.(pflag.SliceValue); {
			case slices.Contains([]string{"json", "data", "server"}, f.Name):
			case !isList:
				form.Set(strings.ReplaceAll(f.Name, "-", "_"), f.Value.String())
			case f.Name == "objects" || f.Name == "budget":
				form[strings.TrimSuffix(f.Name, "s")] = list.GetSlice()
			default:
				form.Set(f.Name, strings.Join(list.GetSlice(), " "))
			}
		})
		token, err := decodeResponse[events.Token](s.sendRequest(s.ctx, http.MethodPost, identity.TokenPath, "application/x-www-form-urlencoded", []byte(form.Encode())))
		if err != nil {
			return err
		}
		return printResult(s.printer, token, func() { s.printLine(stylePlain, "%s", token.AccessToken) })
	})
}

func newGrantsCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "grants", Short: "Show the tree of grants, with their limits and budgets", Args: cobra.NoArgs,
		Long: "Show the tree of grants, with their limits and budgets. A grant is the authority behind a token, and appears once the token has been used.",
	}
	includeAll := cmd.Flags().Bool("all", false, "include expired grants and the operator's own")
	subject := cmd.Flags().String("subject", "", "only the grants of this subject")
	tenant := cmd.Flags().String("tenant", "", "tenant of the subject (default: yours)")
	return a.bindAPICommand(cmd, func(s *invocation, _ []string) (err error) {
		if *tenant != "" && *subject == "" {
			return newUsageError("--tenant requires --subject")
		}
		query := url.Values{"limit": {"1000"}, "all": {strconv.FormatBool(*includeAll)}, "subject": {*subject}, "tenant": {*tenant}}.Encode()
		var grants []api.Grant
		for page := new(api.GrantList); ; {
			if page, err = getJSON[api.GrantList](s.ctx, s.apiClient, "/v1/grants?"+query+"&after="+url.QueryEscape(page.Next)); err != nil {
				return err
			}
			if grants = append(grants, page.Grants...); page.Next == "" {
				break
			}
		}
		if s.asJSON {
			for _, grant := range grants {
				err = errors.Join(err, printResult(s.printer, grant, nil))
			}
			return err
		}
		for _, root := range render.BuildGrantTree(grants, nil) {
			s.printLine(styleFaint, "%s", render.DescribeCaller(&events.Principal{Tenant: root.Tenant, Subject: root.Subject, Workload: root.Workload}))
			s.printGrantTree([]*render.GrantNode{root}, root.Subject, "")
		}
		if len(grants) == 0 {
			s.printHint("There are no active grants. A token appears here once it has been used.")
		}
		return nil
	})
}

// printGrantTree prints branches and their descendants. It names a grant's subject only if it differs from subject.
func (p *printer) printGrantTree(branches []*render.GrantNode, subject, indent string) {
	for i, branch := range branches {
		connector, childIndent := "├─ ", indent+"│  "
		if i == len(branches)-1 {
			connector, childIndent = "└─ ", indent+"   "
		}
		p.printText(styleFaint, indent+connector)
		p.printText(styleBold, branch.DescribeHolder())
		if branch.Subject != subject {
			p.printText(stylePlain, " for "+branch.Subject)
		}
		p.printText(stylePlain, "  "+branch.ID+"  ")
		if branch.EndReason != "" {
			p.printLine(styleRed, "%s", branch.EndReason)
		} else {
			p.printLine(styleFaint, "expires %s", render.FormatRelativeTime(branch.Expires, p.now))
		}
		limits := branch.ListConstraints()
		for _, meter := range branch.ListBudgetUsage() {
			limits = append(limits, render.Constraint{Name: meter.Name, Value: meter.String()})
		}
		for _, limit := range limits {
			p.printText(styleFaint, childIndent+map[bool]string{true: "│ ", false: "  "}[len(branch.Children) > 0]+limit.Name+" ")
			p.printLine(stylePlain, "%s", limit.Value)
		}
		p.printGrantTree(branch.Children, branch.Subject, childIndent)
	}
}
