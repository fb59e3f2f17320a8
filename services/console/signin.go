package console

import (
	"context"
	"net/http"
	"net/url"

	"writ/events"
	"writ/events/api"
)

const signInPath = "/sign-in"

// Identity authenticates requests and runs OIDC sign-ins. *identity.Verifier implements it.
type Identity interface {
	// URL returns writ's external base URL.
	URL() string
	// Authenticate returns the principal of the bearer token of r. If it returns false, it has written an error response.
	Authenticate(w http.ResponseWriter, r *http.Request) (*events.Principal, bool)
	PasskeyIdentity
	ListSignInIssuers() []string
	BeginSignIn(ctx context.Context, issuer, redirectURL string) (authorizationURL, pending string, err error)
	FinishSignIn(ctx context.Context, pending string, query url.Values) (*events.Principal, error)
}

// createSignInLink returns a one-time link that signs in the requesting principal. The secret is in the URL fragment, so it
// reaches no log, and fetching the link does not consume it.
func (c *Console) createSignInLink(req *request, _ *emptyBody) (*api.SignInLink, error) {
	if !req.principal.IsUser {
		return nil, newRefusal(events.NotPermitted, "only a user token can sign in to the console, and this is an agent token")
	}
	if req.principal.Delegated {
		return nil, newRefusal(events.NotPermitted, "signing in to the console requires a user token that is not delegated, and this token is delegated")
	}
	if err := c.CheckCredential(req.Context(), req.principal); err != nil {
		return nil, err
	}
	record := &sessionRecord{Principal: *req.principal, Expires: events.Now().Add(SignInLinkTTL)}
	secret, err := c.sessions.createRecord(req.Context(), "link", record)
	if err != nil {
		return nil, err
	}
	return &api.SignInLink{URL: c.Identity.URL() + signInPath + "#" + secret, Expires: record.Expires}, nil
}

type redeemLinkRequest struct {
	Link string `json:"link"`
}

func (c *Console) redeemSignInLink(req *request, input *redeemLinkRequest) (*signInResponse, error) {
	record, err := c.sessions.readRecord(req.Context(), c.sessions.store.Take, "link", input.Link)
	if err != nil {
		return nil, err
	}
	if record == nil {
		return nil, newRefusal(events.IdentityRequired, "this link has been used, or has expired: run writ console for another")
	}
	return c.startSession(req, &record.Principal)
}

type beginSignInRequest struct {
	Issuer string `json:"issuer"`
}

// oidcSignIn is the state of a sign-in at an OIDC issuer. The page stores PendingState, and sends it back with the Query of the
// issuer's redirect.
type oidcSignIn struct {
	AuthorizationURL string `json:"page,omitempty"`
	PendingState     string `json:"pending"`
	Query            string `json:"query,omitempty"`
}

func (c *Console) beginSignIn(req *request, input *beginSignInRequest) (*oidcSignIn, error) {
	authorizationURL, pending, err := c.Identity.BeginSignIn(req.Context(), input.Issuer, c.Identity.URL()+signInPath)
	if err != nil {
		return nil, newRefusal(events.IdentityRequired, err.Error())
	}
	return &oidcSignIn{AuthorizationURL: authorizationURL, PendingState: pending}, nil
}

func (c *Console) finishSignIn(req *request, input *oidcSignIn) (*signInResponse, error) {
	query, err := url.ParseQuery(input.Query)
	if err != nil {
		return nil, newRefusal(events.InvalidRequest, "the query of the issuer's redirect is malformed: "+err.Error())
	}
	p, err := c.Identity.FinishSignIn(req.Context(), input.PendingState, query)
	if err != nil {
		return nil, newRefusal(events.IdentityRequired, err.Error())
	}
	return c.startSession(req, p)
}
