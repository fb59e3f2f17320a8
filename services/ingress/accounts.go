package ingress

import (
	"context"
	"net/url"
	"time"

	"writ/events"
	"writ/events/api"
	"writ/services/decide"
	"writ/services/policyclient"
)

// accountPollInterval is how often AwaitAccount reads the subject's login.
const accountPollInterval = 500 * time.Millisecond

// AccountFinder reads the logins at the upstreams that have the auth mode per_subject. *identity.Credentials implements it.
type AccountFinder interface {
	// FindAccountID returns the ID of the account that subject has connected at upstream, or "" if there is no usable login.
	FindAccountID(ctx context.Context, tenant, subject, upstream string) (string, error)
	// BaseURL returns writ's external base URL.
	BaseURL() string
}

// mayNeedAccount reports whether r calls a tool that needs a login. Reading one blocks.
func (r *Request) mayNeedAccount(tools *policyclient.Catalog, principal *events.Principal) bool {
	if r.Options != nil && r.Options.OriginalCaller != nil {
		principal = r.Options.OriginalCaller
	}
	tool := decide.FindVisibleTool(tools.Catalog, principal, r.Tool, r.Upstream)
	return tool != nil && tool.UpstreamPolicy.PerSubject
}

// bindAccounts binds prepared to the accounts that its subject has connected. The leader refuses a call that lacks one.
func (s *Service) bindAccounts(tools *policyclient.Catalog, prepared *preparedCall) error {
	call, caller := prepared.Call, prepared.ResolveCaller()
	for _, upstream := range decide.ListAccountUpstreams(tools.Catalog, caller, call) {
		accountID, err := s.Accounts.FindAccountID(s.ctx, caller.Tenant, caller.Subject, upstream)
		if err != nil {
			return s.shedCall("writ could not read the subject's login: "+err.Error(), 1000)
		}
		if accountID != "" {
			call.Options = new(*call.GetOptions())
			call.Options.Accounts = append(call.Options.Accounts, events.AccountBinding{Upstream: upstream, AccountID: accountID})
		}
	}
	return nil
}

// addLoginURL adds the accounts page to view, if its call lacks a login. The URL contains no secret and names no subject: whoever
// opens it can connect only their own account.
func (s *Service) addLoginURL(view *OperationView) {
	if view.Reason != events.LoginRequired {
		return
	}
	if view.LoginURL = s.Accounts.BaseURL() + api.AccountsPagePath; view.Op.Upstream != events.PlanUpstream {
		view.LoginURL += "?upstream=" + url.QueryEscape(view.Op.Upstream)
	}
	view.Next += " The user connects the account at " + view.LoginURL
}

// AwaitAccount waits until principal's subject has a usable login at upstream or ctx is done, and reports whether there is one.
func (s *Service) AwaitAccount(ctx context.Context, principal *events.Principal, upstream string) bool {
	for {
		if accountID, _ := s.Accounts.FindAccountID(ctx, principal.Tenant, principal.Subject, upstream); accountID != "" { // After an error, the next poll reads again.
			return true
		}
		if !events.Sleep(ctx, accountPollInterval) {
			return false
		}
	}
}
