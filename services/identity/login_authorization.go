package identity

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/oauth2"

	"writ/events/canon"
	"writ/services/config"
	"writ/services/keyset"
)

const offlineAccessScope = "offline_access"

// authorizationRequest is the state of an authorization code flow between its request and its response. The SDK keeps that state in
// one process, whereas any node must be able to finish a flow.
type authorizationRequest struct {
	// Login is the resulting login, without its token.
	Login       storedLogin `json:"login"`
	State       string      `json:"state"`
	Verifier    string      `json:"verifier"`
	RedirectURL string      `json:"redirect_url"`
	// RequiresIss reports that the issuer declares an iss parameter in every response (RFC 9207).
	RequiresIss bool `json:"requires_iss,omitzero"`
	// MetadataIssuer is auth.metadata_issuer.
	MetadataIssuer string `json:"metadata_issuer,omitempty"`
}

// buildAuthorizationRequest starts a flow with PKCE, and returns the URL that the user must open. With promptsForConsent, a request
// for offline access also requests a consent page, without which an OpenID provider may ignore that scope.
func (s *authorizationServer) buildAuthorizationRequest(client oauthClient, a config.Auth, redirectURL string, promptsForConsent bool) (*authorizationRequest, string) {
	scopes := s.resource.scopes
	if len(a.Scopes) > 0 {
		scopes = a.Scopes
	}
	if slices.Contains(s.ScopesSupported, offlineAccessScope) && !slices.Contains(scopes, offlineAccessScope) {
		scopes = append(slices.Clone(scopes), offlineAccessScope)
	}
	request := &authorizationRequest{
		Login: storedLogin{Client: client, Resource: s.resource.url, Issuer: s.Issuer, Scopes: scopes, CreatedAt: time.Now()},
		State: rand.Text(), Verifier: oauth2.GenerateVerifier(), RedirectURL: redirectURL,
		RequiresIss: s.AuthorizationResponseIssParameterSupported, MetadataIssuer: a.MetadataIssuer,
	}
	if keyset.CheckURL(s.RevocationEndpoint) == nil {
		request.Login.RevocationURL = s.RevocationEndpoint
	}
	// Some issuers send a refresh token only with access_type=offline, and the others ignore that parameter.
	options := []oauth2.AuthCodeOption{oauth2.S256ChallengeOption(request.Verifier), oauth2.SetAuthURLParam("resource", s.resource.url), oauth2.AccessTypeOffline}
	if promptsForConsent && slices.Contains(scopes, offlineAccessScope) {
		options = append(options, oauth2.ApprovalForce)
	}
	cfg := oauth2.Config{ClientID: client.ID, Endpoint: oauth2.Endpoint{AuthURL: s.AuthorizationEndpoint}, RedirectURL: redirectURL, Scopes: scopes}
	return request, cfg.AuthCodeURL(request.State, options...)
}

// redeemResponse exchanges the code in response, the query of the issuer's redirect, for a login. The caller has checked its state.
func (r *authorizationRequest) redeemResponse(ctx context.Context, httpClient *http.Client, response url.Values) (*storedLogin, error) {
	switch iss := response.Get("iss"); {
	case response.Get("error") != "":
		return nil, fmt.Errorf("the authorization server returned error %q", canon.Truncate(response.Get("error")+": "+response.Get("error_description"), 200))
	case iss == "" && r.RequiresIss:
		return nil, fmt.Errorf("the authorization response has no iss parameter, expected %s", r.Login.Issuer)
	case iss != "" && iss != r.Login.Issuer && iss != r.MetadataIssuer:
		return nil, fmt.Errorf("the iss parameter %.80q of the authorization response does not match the issuer, expected %s", iss, r.Login.Issuer)
	case response.Get("code") == "":
		return nil, errors.New("the authorization response has no code parameter")
	}
	login, form := r.Login, url.Values{
		"grant_type": {"authorization_code"}, "code": {response.Get("code")}, "redirect_uri": {r.RedirectURL}, "code_verifier": {r.Verifier}, "resource": {r.Login.Resource},
	}
	var err error
	if login.Token, err = login.Client.requestToken(ctx, httpClient, nil, form); err != nil {
		return nil, fmt.Errorf("exchange the authorization code: %w", err)
	}
	if granted, _ := login.Token.Extra("scope").(string); granted != "" {
		login.Scopes = strings.Fields(granted)
	}
	return &login, nil
}
