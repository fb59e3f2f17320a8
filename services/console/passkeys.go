package console

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"

	"writ/events"
	"writ/events/api"
	"writ/events/passkey"
	"writ/services/ingress"
)

const passkeysPath = "/passkeys"

// PasskeyIdentity runs the OIDC sign-ins that vouch for passkeys.
type PasskeyIdentity interface {
	BeginPasskeySignIn(ctx context.Context, issuerURL, redirectURL, nonce string) (authorizationURL, pending string, err error)
	FinishPasskeySignIn(ctx context.Context, pending string, query url.Values, nonce string) (principal *events.Principal, idToken string, err error)
}

func (c *Console) registerPasskeys() {
	registerJSON(c, "GET /v1/passkeys", "listPasskeys", "List your passkeys or, with all, every passkey of your tenant that you may view.", c.listPasskeys)
	registerJSON(c, "POST /v1/passkeys", "enrollPasskey", "Enrol a passkey for yourself.", c.enrollPasskey)
	registerJSON(c, "POST /v1/passkeys/{id}/confirm", "confirmPasskey", "Vouch for a passkey with the signature of another.", c.confirmPasskey)
	registerJSON(c, "POST /v1/passkeys/{id}/sign-in", "beginPasskeySignIn", "Begin a sign-in at your issuer, whose ID token will vouch for a passkey.", c.beginPasskeySignIn)
	registerJSON(c, "POST /v1/passkeys/{id}/sign-in/finish", "finishPasskeySignIn", "Finish that sign-in, and record its ID token.", c.finishPasskeySignIn)
	registerJSON(c, "POST /v1/passkeys/{id}/remove", "removePasskey", "Remove a passkey. Its unused votes and its standing approvals end.", c.removePasskey)
	registerJSON(c, "POST /v1/statements", "getStatement", "Get the statement that a passkey must sign for a request. Nothing is recorded.", c.getStatement)
	registerPage(c, passkeysPath, "Passkeys", "passkeys", c.buildPasskeysView)
}

type passkeysQuery struct {
	IncludesAll bool `json:"all,omitzero"`
}

func (c *Console) listPasskeys(req *request, input *passkeysQuery) (*api.PasskeyList, error) {
	keys, err := c.Ingress.ListPasskeys(req.Context(), req.principal, !input.IncludesAll)
	if err != nil {
		return nil, err
	}
	tools, err := c.Ingress.Policy.LoadCatalog(req.Context())
	if err != nil {
		return nil, err
	}
	return &api.PasskeyList{Passkeys: keys, Origin: c.getPasskeyOrigin(), Required: tools.Policy.Approvals.RequiresPasskey}, nil
}

// sendPasskeyAction sends action for the passkey in the path, if there is one, and returns the key's new state.
func (c *Console) sendPasskeyAction(req *request, action events.Action) (*events.Passkey, error) {
	action.Target = req.PathValue("id")
	if length := max(len(action.Target), len(action.Passkey.Tenant), len(action.Passkey.Subject)); length > ingress.MaxNameBytes {
		return nil, newRefusal(events.InvalidRequest, fmt.Sprintf("the passkey's ID, tenant or subject has %d bytes, and the limit is %d", length, ingress.MaxNameBytes))
	}
	response, err := c.Ingress.Policy.SendAction(req.Context(), req.principal, action)
	if err != nil {
		return nil, c.addPasskeyAdvice(err, "")
	}
	return &response.QueryResult.Passkeys[0], nil
}

func resolvePasskeyOwner(req *request, input *api.PasskeyChange) *events.Passkey {
	return &events.Passkey{Tenant: cmp.Or(input.Tenant, req.principal.Tenant), Subject: cmp.Or(input.Subject, req.principal.Subject)}
}

func (c *Console) enrollPasskey(req *request, input *api.PasskeyEnrollment) (*events.Passkey, error) {
	credential, err := passkey.ParseRegistration(c.getPasskeyOrigin(), input.CredentialID, input.ClientDataJSON, input.AttestationObject)
	if err != nil {
		return nil, newRefusal(events.InvalidRequest, err.Error())
	}
	return c.sendPasskeyAction(req, events.Action{Verb: events.EnrollPasskey, Passkey: credential})
}

func (c *Console) confirmPasskey(req *request, input *api.PasskeyChange) (*events.Passkey, error) {
	assertion, err := c.Ingress.BuildAssertion(req.Context(), req.principal, input.Passkey, c.getPasskeyOrigin())
	if err != nil {
		return nil, err
	}
	return c.sendPasskeyAction(req, events.Action{Verb: events.ConfirmPasskey, Passkey: resolvePasskeyOwner(req, input), Assertion: assertion})
}

func (c *Console) removePasskey(req *request, input *api.PasskeyChange) (*events.Passkey, error) {
	return c.sendPasskeyAction(req, events.Action{Verb: events.RemovePasskey, Passkey: resolvePasskeyOwner(req, input)})
}

// describeOwnPasskey returns the tenant, subject and ID of the sender's passkey in the path.
func describeOwnPasskey(req *request) *events.Passkey {
	return &events.Passkey{ID: req.PathValue("id"), Tenant: req.principal.Tenant, Subject: req.principal.Subject}
}

func (c *Console) beginPasskeySignIn(req *request, _ *emptyBody) (*api.PasskeySignIn, error) {
	if origin := c.getPasskeyOrigin(); passkey.RelyingPartyID(origin) != passkey.RelyingPartyID(c.Identity.URL()) {
		return nil, newRefusal(events.InvalidRequest, "the issuer redirects to "+c.Identity.URL()+", but passkeys use "+origin+": set identity.url to the latter")
	}
	authorizationURL, pending, err := c.Identity.BeginPasskeySignIn(req.Context(), req.principal.Issuer, c.Identity.URL()+signInPath, passkey.ComputeSignInNonce(describeOwnPasskey(req)))
	if err != nil {
		return nil, newRefusal(events.InvalidRequest, err.Error())
	}
	return &api.PasskeySignIn{AuthorizationURL: authorizationURL, PendingState: pending}, nil
}

func (c *Console) finishPasskeySignIn(req *request, input *api.PasskeySignIn) (*events.Passkey, error) {
	query, err := url.ParseQuery(input.Query)
	if err != nil {
		return nil, newRefusal(events.InvalidRequest, "the query of the issuer's redirect is malformed: "+err.Error())
	}
	sender, key := req.principal, describeOwnPasskey(req)
	signedIn, idToken, err := c.Identity.FinishPasskeySignIn(req.Context(), input.PendingState, query, passkey.ComputeSignInNonce(key))
	if err != nil {
		return nil, newRefusal(events.NotPermitted, err.Error())
	}
	if signedIn.Issuer != sender.Issuer || signedIn.Tenant != sender.Tenant || signedIn.Subject != sender.Subject {
		return nil, newRefusal(events.NotPermitted, fmt.Sprintf("the issuer signed in %q in tenant %q, expected %q in tenant %q", signedIn.Subject, signedIn.Tenant, sender.Subject, sender.Tenant))
	}
	sealed, err := c.Ingress.SealText(sender, "", []byte(idToken))
	if err != nil {
		return nil, err
	}
	return c.sendPasskeyAction(req, events.Action{Verb: events.ConfirmPasskey, Passkey: key, IDToken: sealed})
}

type passkeysView struct {
	*api.PasskeyList
	Rows []passkeyRow
	// CanSign reports that the user has an active passkey.
	CanSign bool
}

type passkeyRow struct {
	*events.Passkey
	CanConfirm, CanSignIn, CanRemove bool
}

func (c *Console) buildPasskeysView(req *request, _ *emptyBody) (*passkeysView, error) {
	list, err := c.listPasskeys(req, &passkeysQuery{IncludesAll: true})
	if err != nil {
		return nil, err
	}
	user := req.principal
	canSignExcept := func(excludedID string) bool {
		return slices.ContainsFunc(list.Passkeys, func(key events.Passkey) bool {
			return key.IsActive() && key.Subject == user.Subject && key.Issuer == user.Issuer && key.ID != excludedID
		})
	}
	view := &passkeysView{PasskeyList: list, CanSign: canSignExcept("")}
	for i := range list.Passkeys {
		row := passkeyRow{Passkey: &list.Passkeys[i]}
		if isOwn := row.Subject == user.Subject; row.RemovedAt == 0 {
			row.CanConfirm = (row.Voucher == "" || isOwn && row.Voucher != events.VoucherPasskey) && canSignExcept(row.ID)
			row.CanSignIn, row.CanRemove = isOwn && !row.HasIDToken && row.Issuer != "" && row.Issuer == user.Issuer, isOwn || user.IsOperator()
		}
		view.Rows = append(view.Rows, row)
	}
	return view, nil
}
