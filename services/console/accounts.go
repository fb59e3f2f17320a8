package console

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"writ/events"
	"writ/events/api"
	"writ/services/decide"
)

// The administrative acts on a subject's accounts.
const (
	actAccountConnected    events.AdminActKind = "account_connected"
	actAccountDisconnected events.AdminActKind = "account_disconnected"
)

// Accounts manages the logins at the upstreams that have the auth mode per_subject. *identity.Credentials implements it.
type Accounts interface {
	DescribeAccount(ctx context.Context, tenant, subject, upstream string) (*api.Account, error)
	BeginConnection(ctx context.Context, user *events.Principal, upstream string) (*api.AccountAuthorization, error)
	FinishConnection(ctx context.Context, user *events.Principal, upstream string, response url.Values) (*api.Account, error)
	DisconnectAccount(ctx context.Context, tenant, subject, upstream string) (*api.Account, error)
}

func (c *Console) registerAccounts() {
	registerJSON(c, "GET /v1/accounts", "listAccounts", "List the upstreams that use your own account, and the state of your login at each. Requires a user token.", c.listAccounts)
	registerJSON(c, "POST /v1/accounts/{id}/connect", "connectAccount", "Begin to connect your account at the upstream named id. Open the returned URL in a browser in which you are signed in to the console.", c.connectAccount)
	registerJSON(c, "POST /v1/accounts/{id}/finish", "finishAccountConnection", "Complete the connection that you began, with the query of the issuer's redirect.", c.finishConnection)
	registerJSON(c, "POST /v1/accounts/{id}/disconnect", "disconnectAccount", "Delete your login at the upstream named id, and revoke its tokens.", c.disconnectAccount)
	registerPage(c, api.AccountsPagePath, "Accounts", "accounts", c.buildAccountsView)
	// The page's script completes the connection, because only a script can send the session key.
	c.mux.HandleFunc("GET "+api.AccountsPagePath+"/{id}/callback", func(w http.ResponseWriter, r *http.Request) {
		renderTemplate(c, w, r, http.StatusOK, layoutView{Title: "Accounts"}, "accountCallback", r.PathValue("id"))
	})
}

// listAccountUpstreams returns the upstreams at which the sender of req can connect an account. It refuses a sender who may not
// manage accounts, or whose credential is no longer valid.
func (c *Console) listAccountUpstreams(req *request) ([]string, error) {
	if refusal := decide.CheckAccountOwner(req.principal); refusal != nil {
		return nil, refusal
	}
	if err := c.CheckCredential(req.Context(), req.principal); err != nil {
		return nil, err
	}
	tools, err := c.Ingress.Policy.LoadCatalog(req.Context())
	if err != nil {
		return nil, err
	}
	return decide.ListConnectableUpstreams(tools.Catalog, req.principal), nil
}

// findAccountUpstream returns the upstream in the path of req, if its sender can connect an account there.
func (c *Console) findAccountUpstream(req *request) (string, error) {
	upstreams, err := c.listAccountUpstreams(req)
	name := req.PathValue("id")
	if err == nil && !slices.Contains(upstreams, name) {
		err = newRefusal(events.NotFound, fmt.Sprintf("no upstream named %.80q uses your own account, expected one of %q", name, upstreams))
	}
	return name, err
}

func (c *Console) listAccounts(req *request, _ *emptyBody) (*api.AccountList, error) {
	upstreams, err := c.listAccountUpstreams(req)
	list := new(api.AccountList)
	for _, upstream := range upstreams {
		account, err := c.Accounts.DescribeAccount(req.Context(), req.principal.Tenant, req.principal.Subject, upstream)
		if err != nil {
			return nil, err
		}
		list.Accounts = append(list.Accounts, *account)
	}
	return list, err
}

func (c *Console) connectAccount(req *request, _ *emptyBody) (*api.AccountAuthorization, error) {
	upstream, err := c.findAccountUpstream(req)
	if err != nil {
		return nil, err
	}
	return c.Accounts.BeginConnection(req.Context(), req.principal, upstream)
}

func (c *Console) finishConnection(req *request, input *api.AccountCallback) (*api.Account, error) {
	upstream, err := c.findAccountUpstream(req)
	if err != nil {
		return nil, err
	}
	response, err := url.ParseQuery(input.Query)
	if err != nil {
		return nil, newRefusal(events.InvalidRequest, "query is not a URL-encoded query string") // err could quote the code.
	}
	account, err := c.Accounts.FinishConnection(req.Context(), req.principal, upstream, response)
	if err != nil {
		return nil, err
	}
	return account, c.recordAccountAct(req, actAccountConnected, upstream)
}

func (c *Console) disconnectAccount(req *request, _ *emptyBody) (*api.Account, error) {
	upstream, err := c.findAccountUpstream(req)
	if err != nil {
		return nil, err
	}
	account, err := c.Accounts.DisconnectAccount(req.Context(), req.principal.Tenant, req.principal.Subject, upstream)
	if err != nil {
		return nil, err
	}
	return account, c.recordAccountAct(req, actAccountDisconnected, upstream)
}

// recordAccountAct records the act even if its sender has disconnected. It omits the account's name, because an act is never erased.
func (c *Console) recordAccountAct(req *request, kind events.AdminActKind, upstream string) error {
	act := events.NewAdminAct(kind, req.principal).WithScope(req.principal.Tenant, req.principal.Subject).WithDetail("upstream", upstream)
	_, err := c.Ingress.Policy.SendSystemCommand(context.WithoutCancel(req.Context()), events.System{AdminAct: &act})
	return err
}

type accountsQuery struct {
	// Upstream is listed first.
	Upstream string `json:"upstream"`
}

type accountsView struct {
	Accounts   []accountRow
	IsOperator bool
	// OperatorAgentSubject is the subject of the operator's agent hosts, if that is not the subject whose accounts are listed.
	OperatorAgentSubject string
}

type accountRow struct {
	api.Account
	// APIPath is the prefix of the account's endpoints.
	APIPath string
	// HasNoTools reports that the upstream has never listed its tools.
	HasNoTools bool
}

func (c *Console) buildAccountsView(req *request, query *accountsQuery) (*accountsView, error) {
	list, err := c.listAccounts(req, nil)
	if err != nil {
		return nil, err
	}
	view, source := &accountsView{IsOperator: req.principal.IsOperator()}, c.Ingress.Policy.CachedCatalog().Source
	if subject, hasPrefix := strings.CutPrefix(req.principal.Subject, api.OperatorPrefix); hasPrefix {
		view.OperatorAgentSubject = subject
	}
	for _, account := range list.Accounts {
		index := len(view.Accounts)
		if account.Upstream == query.Upstream {
			index = 0
		}
		view.Accounts = slices.Insert(view.Accounts, index, accountRow{account, "/v1/accounts/" + url.PathEscape(account.Upstream), source.Upstreams[account.Upstream] == nil})
	}
	return view, nil
}

// hasAccountsPage reports whether principal, which may be nil, can connect an account at any upstream.
func (c *Console) hasAccountsPage(principal *events.Principal) bool {
	if c.Accounts == nil || principal == nil || decide.CheckAccountOwner(principal) != nil {
		return false
	}
	tools := c.Ingress.Policy.CachedCatalog()
	return tools != nil && len(decide.ListConnectableUpstreams(tools.Catalog, principal)) > 0
}
