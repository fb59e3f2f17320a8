package authserver

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/zitadel/oidc/v3/pkg/oidc"
	"github.com/zitadel/oidc/v3/pkg/op"

	"writ/events"
	"writ/events/agenthost"
	"writ/events/api"
)

const (
	// codeTTL is the lifetime of an authorization code.
	codeTTL = 5 * time.Minute
	// maxHostsPerSubject prevents one user from filling the store.
	maxHostsPerSubject = 100
)

// Consent describes an authorization request to the user who decides it.
type Consent struct {
	// Host is the connection that consent would create. It has no ID or grant yet.
	Host api.ConnectedHost
	// UnverifiedDocumentURL is the client ID, if that is the URL of a metadata document that writ could not reach.
	UnverifiedDocumentURL string
	// RedirectOrigin is the scheme and host of the redirect URI.
	RedirectOrigin string
	// RedirectsToDevice is true for a loopback URL and for an application's own scheme.
	RedirectsToDevice bool
	// MissingScopes lists the requested scopes that the user does not have.
	MissingScopes []string
}

// identityScopes lists the scopes that clients request by convention, and that mean nothing to writ.
var identityScopes = []string{oidc.ScopeOpenID, oidc.ScopeOfflineAccess, oidc.ScopeProfile, oidc.ScopeEmail, ""}

// selectScopes splits requested into the scopes that are among userScopes and the others. A request for no scope gets userScopes.
func selectScopes(requested, userScopes []string) (granted, missing []string) {
	for _, scope := range slices.Compact(slices.Sorted(slices.Values(requested))) {
		if slices.Contains(userScopes, scope) {
			granted = append(granted, scope)
		} else if !slices.Contains(identityScopes, scope) {
			missing = append(missing, scope)
		}
	}
	if granted == nil && missing == nil {
		return userScopes, nil
	}
	return granted, missing
}

// checkUser returns a refusal unless principal is a user whose credential is still valid.
func (s *Server) checkUser(ctx context.Context, principal *events.Principal) error {
	switch {
	case !principal.IsUser:
		return newRefusal(events.NotPermitted, "only a user can connect, list or revoke hosts, and this is an agent token")
	case principal.HasRole(events.RoleAuditor):
		return newRefusal(events.NotPermitted, "an auditor token can only read the audit log")
	}
	return s.Ingress.Policy.CheckCredential(ctx, principal)
}

// prepareConnection returns the authorization request in query, and the connection that the consent of user would create.
func (s *Server) prepareConnection(ctx context.Context, user *events.Principal, query string) (*authorizationRequest, *connection, error) {
	if err := s.checkUser(ctx, user); err != nil {
		return nil, nil, err
	}
	if user.ChannelHost != "" {
		return nil, nil, newRefusal(events.NotPermitted, fmt.Sprintf("this token or console link was created or is used inside %s, so it cannot connect a host. "+
			"Sign out, and sign in with a link from a terminal outside %[1]s", user.ChannelHost))
	}
	request, err := s.parseAuthorizationRequest(ctx, query)
	if err != nil {
		return nil, nil, err
	}
	now := events.Now()
	root := events.Principal{
		Tenant: user.Tenant, Subject: user.Subject, Issuer: user.Issuer, Workload: request.client.documentURL, IsUser: true, Channel: user.Channel,
		Roles:   slices.DeleteFunc(slices.Clone(user.Roles), func(role string) bool { return role == events.RoleOperator }),
		GrantID: events.NewID(), Expires: now.Add(s.settings.Load().connectionTTL),
		IssuedAt: min(user.IssuedAt, now), // Whatever invalidates the credentials issued until the sign-in also invalidates this one.
	}
	if user.IsOperator() { // The operator's hosts have the subject that writ connect uses.
		root.Subject = strings.TrimPrefix(user.Subject, api.OperatorPrefix)
	}
	root.Scopes, _ = selectScopes(request.Scopes, user.Scopes)
	return request, &connection{
		Root: root, ConsentGrantID: user.GrantID, Actor: request.client.buildActor(), HostKind: agenthost.FromClientName(request.client.metadata.Name),
		ClientName: cmp.Or(strings.TrimSpace(request.client.metadata.Name), "Unnamed application"), ClientIDHash: hashIdentifier(request.ClientID),
		RedirectURI: request.RedirectURI, CodeChallenge: request.CodeChallenge, Author: events.NewAuthor(user), Created: now,
	}, nil
}

// DescribeRequest returns what user consents to by allowing the authorization request in query.
func (s *Server) DescribeRequest(ctx context.Context, user *events.Principal, query string) (*Consent, error) {
	request, c, err := s.prepareConnection(ctx, user, query)
	if err != nil {
		return nil, err
	}
	redirectURL, err := url.Parse(request.RedirectURI)
	if err != nil {
		return nil, err
	}
	_, isLoopback := op.HTTPLoopbackOrLocalhost(request.RedirectURI)
	consent := &Consent{Host: c.describe(), RedirectOrigin: redirectURL.Scheme + "://" + redirectURL.Host, RedirectsToDevice: isLoopback || redirectURL.Scheme != "https"}
	if isDocumentURL(request.ClientID) && request.client.documentURL == "" {
		consent.UnverifiedDocumentURL = request.ClientID
	}
	_, consent.MissingScopes = selectScopes(request.Scopes, user.Scopes)
	return consent, nil
}

// DecideRequest applies the decision of user, and returns the URL of the authorization response.
func (s *Server) DecideRequest(ctx context.Context, user *events.Principal, decision *api.ConsentRequest) (string, error) {
	request, c, err := s.prepareConnection(ctx, user, decision.Request)
	if err != nil {
		return "", err
	}
	if !decision.Allow {
		return s.buildErrorURL(request, oidc.ErrAccessDenied().WithDescription("the user denied the request"))
	}
	existing, err := s.listSubjectConnections(ctx, c.Root.Tenant, c.Root.Subject)
	if err != nil {
		return "", err
	}
	if len(existing) >= maxHostsPerSubject {
		return "", newRefusal(events.InvalidState, fmt.Sprintf("you have %d connected hosts, which is the maximum: revoke one on the Hosts page", len(existing)))
	}
	code, err := signValue(s.Issuer, kindCode, &credential{Key: c.buildKey()})
	if err == nil {
		err = s.saveConnection(ctx, c, codeTTL)
	}
	if err != nil {
		return "", err
	}
	return s.buildResponseURL(request, &op.CodeResponseType{Code: code, State: request.State})
}
