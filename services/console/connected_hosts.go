package console

import (
	"net/http"
	"net/url"

	"writ/events/api"
	"writ/services/console/authserver"
)

const consentPath = "/hosts/consent"

func (c *Console) registerHostRoutes() {
	registerJSON(c, "GET /v1/hosts", "listHosts", "List the agent hosts that you have connected. The operator gets those of all subjects, or of one.", c.listHosts)
	registerJSON(c, "POST /v1/hosts/{id}/revoke", "revokeHost", "Revoke a connected host's refresh token and access tokens.", c.revokeHost)
	registerJSON(c, "POST /v1"+consentPath, "decideConsent", "Allow or deny a host's authorization request, as the consent page does.", c.decideConsent)
	registerPage(c, "/hosts", "Hosts", "hosts", c.buildHostsView)
	registerPage(c, consentPath, "Connect a host", "consent", c.buildConsentView)
	c.mux.HandleFunc("GET "+api.AuthorizationPath, c.serveAuthorization)
}

func (c *Console) listHosts(req *request, query *authserver.HostQuery) (*api.ConnectedHostList, error) {
	return c.AuthServer.ListHosts(req.Context(), req.principal, query)
}

func (c *Console) revokeHost(req *request, _ *emptyBody) (*api.Revocation, error) {
	return c.AuthServer.RevokeHost(req.Context(), req.principal, req.PathValue("id"))
}

func (c *Console) decideConsent(req *request, input *api.ConsentRequest) (*api.ConsentResponse, error) {
	responseURL, err := c.AuthServer.DecideRequest(req.Context(), req.principal, input)
	return &api.ConsentResponse{RedirectTo: responseURL}, err
}

// serveAuthorization is the authorization endpoint. It redirects a valid request to the consent page, which requires a session.
func (c *Console) serveAuthorization(w http.ResponseWriter, r *http.Request) {
	switch errorURL, err := c.AuthServer.PrecheckRequest(r.Context(), r.URL.RawQuery); {
	case err != nil:
		refusal, status := c.convertError(r, err)
		renderTemplate(c, w, r, status, layoutView{Title: "Connect a host"}, "consent-refusal", refusal)
	case errorURL != "":
		http.Redirect(w, r, errorURL, http.StatusFound)
	default:
		http.Redirect(w, r, consentPath+"?request="+url.QueryEscape(r.URL.Query().Encode()), http.StatusFound)
	}
}

type consentQuery struct {
	Request string `json:"request"`
}

type consentView struct {
	*authserver.Consent
	// Request is the query string of the authorization request.
	Request string
}

func (c *Console) buildConsentView(req *request, query *consentQuery) (*consentView, error) {
	consent, err := c.AuthServer.DescribeRequest(req.Context(), req.principal, query.Request)
	return &consentView{consent, query.Request}, err
}

type hostsView struct {
	Hosts               []api.ConnectedHost
	Query               *authserver.HostQuery
	IsOperator          bool
	MCPURL, NextPageURL string
}

func (c *Console) buildHostsView(req *request, query *authserver.HostQuery) (*hostsView, error) {
	page, err := c.listHosts(req, query)
	if err != nil {
		return nil, err
	}
	view := &hostsView{Hosts: page.Hosts, Query: query, IsOperator: req.principal.IsOperator(), MCPURL: c.Identity.URL() + "/mcp"}
	if page.Next != "" {
		parameters := req.URL.Query()
		parameters.Set("after", page.Next)
		view.NextPageURL = "/hosts?" + parameters.Encode()
	}
	return view, nil
}
