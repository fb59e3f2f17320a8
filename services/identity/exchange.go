package identity

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"writ/events"
	"writ/events/api"
	"writ/events/canon"
)

// maxFormBytes is the maximum body size of a request to the token endpoint.
const maxFormBytes = 256 << 10

// RecordGrantFunc appends to the log a child of parent's grant, restricted to terms, which were built from d, and returns the
// principal of the new grant's holder. If the policy service refuses, the error is an *events.Refusal.
type RecordGrantFunc func(ctx context.Context, parent *events.Principal, terms events.GrantTerms, d events.Delegation) (*events.Principal, error)

// Exchange exchanges a token for one with less authority. As an http.Handler, it is the token endpoint of RFC 8693.
type Exchange struct {
	verifier    *Verifier
	recordGrant RecordGrantFunc
}

// NewExchange returns an Exchange that authenticates tokens with v and records new grants with recordGrant.
func NewExchange(v *Verifier, recordGrant RecordGrantFunc) *Exchange {
	return &Exchange{v, recordGrant}
}

// Delegate returns a token for the part of parent's authority that d describes. The grant is durable before the token is minted. A
// refusal is returned as an *events.Refusal.
func (x *Exchange) Delegate(ctx context.Context, parent *events.Principal, d events.Delegation) (*events.Token, error) {
	terms, err := d.BuildTerms(events.Now())
	if err != nil {
		return nil, err
	}
	if err := checkNames([]string{d.Actor, d.Subject}, d.Scopes); err != nil {
		return nil, &events.Refusal{Code: events.InvalidRequest, Detail: err.Error()}
	}
	p, err := x.recordGrant(ctx, parent, terms, d)
	if err != nil {
		return nil, err
	}
	if parent.Expires != 0 { // A connected host's access token expires before its grant.
		p.Expires = min(p.Expires, parent.Expires)
	}
	token, err := x.verifier.issuer.Mint(*p, p.Expires.Sub(events.Now()))
	if err != nil {
		return nil, &events.Refusal{Code: events.InvalidRequest, Detail: err.Error()}
	}
	return &events.Token{AccessToken: token, Grant: p.GrantID, Expires: p.Expires, Scope: strings.Join(p.Scopes, " ")}, nil
}

func (x *Exchange) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	token, err := x.exchangeToken(w, r)
	oauthErr, isOAuthErr := errors.AsType[*oauthError](err)
	refusal, isRefusal := errors.AsType[*events.Refusal](err)
	switch {
	case err == nil:
		writeJSON(w, http.StatusOK, api.TokenResponse{
			Token: *token, IssuedType: api.TokenTypeAccess, Type: "Bearer", ExpiresIn: int64(token.Expires.Sub(events.Now()).Seconds()),
		})
	case isOAuthErr:
		writeJSON(w, http.StatusBadRequest, oauthErr)
	case errors.Is(err, ErrInvalid):
		writeJSON(w, http.StatusBadRequest, oauthError{"invalid_request", err.Error(), events.IdentityRequired})
	case isRefusal && refusal.Code == events.InsufficientScope:
		writeJSON(w, http.StatusBadRequest, oauthError{"invalid_scope", refusal.Detail, refusal.Code})
	case isRefusal && refusal.Code != events.Overloaded:
		writeJSON(w, http.StatusBadRequest, oauthError{"invalid_request", refusal.Detail, refusal.Code})
	default:
		writeUnavailable(w, err)
	}
}

func (x *Exchange) exchangeToken(w http.ResponseWriter, r *http.Request) (*events.Token, error) {
	r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
	if r.Method != http.MethodPost || r.URL.RawQuery != "" || r.ParseForm() != nil || len(r.PostForm) == 0 {
		return nil, newBadRequestError("POST the parameters in the body, as application/x-www-form-urlencoded, in at most %d bytes", maxFormBytes)
	}
	form := r.PostForm
	if form.Get("grant_type") != api.GrantTypeExchange {
		return nil, &oauthError{"unsupported_grant_type", "grant_type must be authorization_code, refresh_token or " + api.GrantTypeExchange, events.InvalidRequest}
	}
	d, err := x.parseDelegation(form)
	if err != nil {
		return nil, err
	}
	parent, err := x.verifyFormToken(r.Context(), form, "subject_token")
	if err != nil {
		return nil, err
	}
	if form.Has("actor_token") || form.Has("actor_token_type") {
		actor, err := x.verifyFormToken(r.Context(), form, "actor_token")
		if err != nil {
			return nil, err
		}
		if actor.IsUser || actor.Tenant != parent.Tenant || d.Actor != "" && d.Actor != actor.Actor {
			return nil, newBadRequestError("actor_token must be an agent token in the tenant of subject_token, and must match the actor parameter if that is set")
		}
		d.Actor = actor.Actor
	}
	return x.Delegate(r.Context(), parent, d)
}

// verifyFormToken verifies the token in the form parameter name, which is subject_token or actor_token.
func (x *Exchange) verifyFormToken(ctx context.Context, form url.Values, name string) (*events.Principal, error) {
	if typ := form.Get(name + "_type"); typ != api.TokenTypeAccess && typ != api.TokenTypeJWT {
		return nil, newBadRequestError("%s_type must be %s", name, api.TokenTypeAccess)
	}
	return x.verifier.Verify(ctx, form.Get(name))
}

// parseDelegation rejects unknown and empty parameters, which OAuth would ignore, so that a misspelled limit never results in an
// unlimited grant.
func (x *Exchange) parseDelegation(form url.Values) (d events.Delegation, err error) {
	for name, values := range form {
		if len(values) > 1 && name != "object" && name != "budget" && name != "resource" && name != "audience" {
			return d, newBadRequestError("parameter %q is repeated", canon.Truncate(name, 32))
		}
		for _, value := range values {
			if err := x.applyParameter(&d, name, value); err != nil {
				return d, err
			}
		}
	}
	return d, nil
}

func (x *Exchange) applyParameter(d *events.Delegation, name, value string) error {
	var err error
	switch name {
	case "grant_type", "subject_token", "subject_token_type", "actor_token", "actor_token_type", "client_id":
		return nil
	case "requested_token_type":
		if value != api.TokenTypeAccess && value != api.TokenTypeJWT {
			return newBadRequestError("requested_token_type is not supported: writ issues only access tokens")
		}
	case "resource", "audience":
		if !x.verifier.IsOwnResource(value) {
			return &oauthError{"invalid_target", "the requested resource or audience is not supported: writ issues tokens only for " + x.verifier.URL(), events.InvalidRequest}
		}
	case "actor":
		d.Actor = value
	case "subject":
		d.Subject = value
	case "scope":
		d.Scopes = strings.Split(value, " ")
	case "tools":
		d.Tools = strings.Split(strings.ReplaceAll(value, ",", " "), " ")
	case "object":
		d.Objects = append(d.Objects, value)
	case "key":
		d.Key = value
	case "when":
		d.When = value
	case "purpose":
		d.Purpose = value
	case "ttl":
		d.TTL = value
	case "depth":
		d.Depth = new(int)
		*d.Depth, err = strconv.Atoi(value)
	case "max_calls":
		d.MaxCalls = new(int64)
		*d.MaxCalls, err = strconv.ParseInt(value, 10, 64)
	case "budget":
		budget, amount, ok := strings.Cut(value, "=")
		if _, isDuplicate := d.Budgets[budget]; !ok || isDuplicate {
			return newBadRequestError("each budget parameter must have the form NAME=AMOUNT, with a distinct NAME")
		}
		if d.Budgets == nil {
			d.Budgets = map[string]string{}
		}
		d.Budgets[budget] = amount
	default:
		return newBadRequestError("unknown parameter %q; expected key or a limit: scope, tools, object, when, purpose, ttl, depth, max_calls and budget", canon.Truncate(name, 32))
	}
	if value == "" {
		return newBadRequestError("parameter %s is empty", name)
	}
	if err != nil {
		return newBadRequestError("parameter %s must be an integer", name)
	}
	return nil
}

func newBadRequestError(format string, args ...any) error {
	return &oauthError{"invalid_request", fmt.Sprintf(format, args...), events.InvalidRequest}
}
