package identity

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	stdjson "encoding/json"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"
	"golang.org/x/oauth2"

	"writ/events"
	"writ/events/canon"
	"writ/services/decide/expr"
	"writ/services/keyset"
)

const (
	// SignInTimeout is the maximum time between BeginSignIn and FinishSignIn.
	SignInTimeout = 10 * time.Minute
	// sessionTTL is the lifetime of a sign-in. The ID token's expiry is not used: it is typically minutes away, and is unrelated
	// to the session's length.
	sessionTTL        = 8 * time.Hour
	pendingSignInType = "writ-sign-in+jwt"
)

// pendingSignIn is the state of an unfinished sign-in. It is signed and stored in the browser, so any instance can finish a
// sign-in that another began. The field names are the token's claim names.
type pendingSignIn struct {
	Issuer, Redirect, State, Nonce, Verifier string
	Expires                                  events.Time
}

// ListSignInIssuers returns the names of the issuers that have sign_in configured.
func (v *Verifier) ListSignInIssuers() []string {
	var names []string
	for _, external := range v.state.Load().issuers {
		if external.SignIn != nil {
			names = append(names, external.name)
		}
	}
	return names
}

// BeginSignIn starts the authorization code flow with PKCE. The caller must redirect the browser to authURL and store pendingToken
// in an HttpOnly, SameSite=Lax cookie.
func (v *Verifier) BeginSignIn(ctx context.Context, issuer, redirectURL string) (authURL, pendingToken string, err error) {
	return v.beginSignIn(ctx, issuer, redirectURL, rand.Text())
}

func (v *Verifier) beginSignIn(ctx context.Context, issuer, redirectURL, nonce string) (authURL, pendingToken string, err error) {
	client, err := v.newSignInClient(ctx, issuer, redirectURL)
	if err != nil {
		return "", "", err
	}
	p := pendingSignIn{issuer, redirectURL, rand.Text(), nonce, oauth2.GenerateVerifier(), events.Now().Add(SignInTimeout)}
	if pendingToken, err = signClaims(v.issuer.loadSignInSigner, &p); err != nil {
		return "", "", err
	}
	return client.AuthCodeURL(p.State, oidc.Nonce(p.Nonce), oauth2.S256ChallengeOption(p.Verifier)), pendingToken, nil
}

// FinishSignIn completes the sign-in that BeginSignIn returned pendingToken for, and returns the user's principal. query is the
// query string of the issuer's redirect.
func (v *Verifier) FinishSignIn(ctx context.Context, pendingToken string, query url.Values) (*events.Principal, error) {
	signIn, err := v.exchangeCode(ctx, pendingToken, query)
	if err != nil {
		return nil, err
	}
	return signIn.issuer.verifyIDToken(ctx, signIn.idToken, signIn.nonce)
}

// unverifiedSignIn is an ID token, with the issuer and the nonce of the sign-in that obtained it.
type unverifiedSignIn struct {
	issuer         *externalIssuer
	idToken, nonce string
}

// exchangeCode checks the issuer's redirect against pendingToken, and exchanges its authorization code.
func (v *Verifier) exchangeCode(ctx context.Context, pendingToken string, query url.Values) (*unverifiedSignIn, error) {
	var p pendingSignIn
	token, err := jose.ParseSignedCompact(pendingToken, publicKeyAlgorithms)
	switch {
	case err != nil || verifyClaims(v.issuer.loadSignInSigner, token, &p) != nil:
		// The cause is omitted because the client is not authenticated, and err could quote the cookie.
		return nil, errors.New("the sign-in cookie is missing or invalid; sign in again from this browser")
	case events.Now() >= p.Expires:
		return nil, fmt.Errorf("the sign-in was not completed within %.0f minutes; sign in again (the sign-in expired at %s)", SignInTimeout.Minutes(), p.Expires)
	case subtle.ConstantTimeCompare([]byte(p.State), []byte(query.Get("state"))) != 1:
		// The state values are omitted because they are CSRF secrets.
		return nil, errors.New("the state parameter does not match the sign-in that this browser began; sign in again")
	}
	client, err := v.newSignInClient(ctx, p.Issuer, p.Redirect)
	if err != nil {
		return nil, err
	}
	if client.sendsIssParameter && !query.Has("iss") {
		return nil, fmt.Errorf("the authorization response has no iss parameter, expected %s", client.issuer.URL)
	}
	if query.Has("iss") && query.Get("iss") != client.issuer.URL {
		return nil, fmt.Errorf("the iss parameter of the authorization response names another issuer: got %.80q, expected %s", query.Get("iss"), client.issuer.URL)
	}
	if errorCode := query.Get("error"); errorCode != "" {
		return nil, fmt.Errorf("the issuer returned error %q", canon.Truncate(errorCode, 64))
	}
	response, err := client.Exchange(oidc.ClientContext(ctx, keyset.Client), query.Get("code"), oauth2.VerifierOption(p.Verifier))
	if err != nil {
		return nil, redactResponseBody(err)
	}
	idToken, _ := response.Extra("id_token").(string)
	return &unverifiedSignIn{client.issuer, idToken, p.Nonce}, nil
}

// signInClient is the console's OAuth client for one issuer.
type signInClient struct {
	*oauth2.Config
	issuer *externalIssuer
	// sendsIssParameter reports whether the issuer's metadata declares an iss parameter in every authorization response (RFC
	// 9207).
	sendsIssParameter bool
}

func (v *Verifier) newSignInClient(ctx context.Context, name, redirectURL string) (*signInClient, error) {
	for _, external := range v.state.Load().issuers {
		if external.name != name || external.SignIn == nil {
			continue
		}
		metadata, err := external.fetchMetadata(ctx)
		if err != nil {
			return nil, err
		}
		endpoint := oauth2.Endpoint{AuthURL: metadata.AuthorizationURL, TokenURL: metadata.TokenURL}
		if external.SignIn.ClientSecret == "" {
			endpoint.AuthStyle = oauth2.AuthStyleInParams
		}
		err = errors.Join(keyset.CheckURL(endpoint.AuthURL), keyset.CheckURL(endpoint.TokenURL))
		return &signInClient{&oauth2.Config{
			ClientID: external.SignIn.ClientID, ClientSecret: external.SignIn.ClientSecret, Endpoint: endpoint, RedirectURL: redirectURL,
			Scopes: append([]string{oidc.ScopeOpenID}, external.SignIn.Scopes...),
		}, external, metadata.SendsIssParameter}, err
	}
	return nil, fmt.Errorf("no issuer named %q has sign_in configured", canon.Truncate(name, 64))
}

// VerifySignature implements oidc.KeySet.
func (external *externalIssuer) VerifySignature(ctx context.Context, compact string) ([]byte, error) {
	token, err := jose.ParseSignedCompact(compact, publicKeyAlgorithms)
	if err != nil {
		return nil, err
	}
	return external.verifySignature(ctx, token)
}

func (external *externalIssuer) newIDTokenVerifier() *oidc.IDTokenVerifier {
	return oidc.NewVerifier(external.URL, external, &oidc.Config{ClientID: external.SignIn.ClientID, SupportedSigningAlgs: external.Algorithms})
}

func (external *externalIssuer) verifyIDToken(ctx context.Context, compact, nonce string) (*events.Principal, error) {
	token, err := external.newIDTokenVerifier().Verify(ctx, compact)
	if err != nil {
		return nil, fmt.Errorf("verify the ID token: %w", err)
	}
	var body stdjson.RawMessage
	var c standardClaims
	if err := token.Claims(&body); err != nil {
		return nil, fmt.Errorf("read the ID token's claims: %w", err)
	}
	if err := json.Unmarshal(body, &c); err != nil {
		return nil, fmt.Errorf("decode the ID token's standard claims: %w", err)
	}
	switch {
	case token.Nonce != nonce:
		// The nonces are omitted because they are secrets of the sign-in.
		return nil, errors.New("the ID token's nonce does not match this sign-in")
	case c.AuthorizedParty != "" && c.AuthorizedParty != external.SignIn.ClientID:
		return nil, fmt.Errorf("the ID token's azp claim names another client: got %.80q, expected %q", c.AuthorizedParty, external.SignIn.ClientID)
	case c.Act != nil:
		return nil, fmt.Errorf("the ID token has an act claim, and a delegated token cannot sign in (issuer %s)", external.name)
	}
	m := newClaimsEvaluator(body)
	if !evaluateSetting(m, "sign_in.when", external.SignIn.Condition, (*expr.Program).EvalBool, true) {
		return nil, fmt.Errorf("this account may not sign in: it does not satisfy the issuer's sign_in.when condition; contact writ's operator (issuer %s)", external.name)
	}
	principal, err := external.buildPrincipal(m, &c, true, events.Now().Add(sessionTTL))
	if err != nil {
		return nil, err
	}
	if err := external.notifySignIn(ctx, c.Subject, principal); err != nil {
		return nil, fmt.Errorf("record the sign-in: %w", err)
	}
	return principal, nil
}
