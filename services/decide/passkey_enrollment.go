package decide

import (
	"cmp"
	"fmt"
	"slices"

	"writ/events"
	"writ/events/passkey"
)

// maxPasskeysPerSubject limits a subject's passkeys that have not been removed.
const maxPasskeysPerSubject = 16

// findPasskey returns a copy of the passkey of subject with id, or nil.
func (d *decisionBuilder) findPasskey(tenant, subject, id string) *events.Passkey {
	for _, key := range d.State.ListPasskeys(tenant, subject) {
		if key.ID == id {
			return &key
		}
	}
	return nil
}

func hasActivePasskey(keys []events.Passkey) bool {
	return slices.ContainsFunc(keys, func(key events.Passkey) bool { return key.IsActive() })
}

// changePasskey decides an action whose Passkey is set.
func (d *decisionBuilder) changePasskey(a *events.Action) *events.Refusal {
	principal := d.cmd.Principal
	switch {
	case d.tools.Format < events.Format2:
		return newRefusal(events.InvalidRequest, "passkeys require log format 2: upgrade every node first")
	case !principal.IsUser || principal.Delegated:
		return newRefusal(events.NotPermitted, "managing passkeys requires a user token that is not delegated")
	case principal.ChannelHost != "":
		return newHostRefusal(principal.ChannelHost, "enrol, confirm or remove a passkey")
	case a.Verb == events.EnrollPasskey:
		return d.enrollPasskey(a.Passkey)
	}
	key := d.findPasskey(cmp.Or(a.Passkey.Tenant, principal.Tenant), a.Passkey.Subject, a.Target)
	switch {
	case key == nil || !d.canViewPasskey(key):
		return newRefusal(events.NotFound, "the subject has no such passkey; run writ passkeys to list them")
	case key.RemovedAt != 0:
		return newRefusal(events.InvalidState, "passkey "+key.ID+" was removed at "+key.RemovedAt.String())
	case a.Verb == events.ConfirmPasskey:
		return d.confirmPasskey(key, a)
	case !principal.IsOperator() && key.Subject != principal.Subject:
		return newRefusal(events.NotPermitted, "only the operator or "+key.Subject+" can remove passkey "+key.ID)
	}
	key.RemovedAt, key.RemovedBy, d.AffectsAllOperations = d.now, principal.Subject, true
	d.emitPasskeyEvent(events.PasskeyRemoved, key)
	return nil
}

// endPasskeys removes the passkeys of subject, whom the sender revokes. A logout at an issuer ends only sessions, and no passkey.
func (d *decisionBuilder) endPasskeys(tenant, subject string) {
	for _, key := range d.State.ListPasskeys(tenant, subject) {
		if key.RemovedAt == 0 && d.cmd.Principal.Channel != events.ChannelLogout {
			key.RemovedAt = d.now
			d.emitPasskeyEvent(events.PasskeyRemoved, &key)
		}
	}
}

func (d *decisionBuilder) emitPasskeyEvent(kind events.Kind, key *events.Passkey) {
	d.Tenant, key.UpdatedAt, key.Records = key.Tenant, d.now, nil
	d.emitEvent(events.Event{Kind: kind, Passkey: key})
	d.Response.QueryResult = &events.QueryResult{Passkeys: []events.Passkey{*key}}
}

// enrollPasskey enrols the sender's credential. A token of the embedded issuer vouches only for a subject's first key and, if all
// approvals require a passkey, only for the tenant's first key. Any other such key awaits confirmation.
func (d *decisionBuilder) enrollPasskey(credential *events.Passkey) *events.Refusal {
	principal := d.cmd.Principal
	key := &events.Passkey{
		ID: passkey.ComputeKeyID(credential.Origin, credential.PublicKey), Tenant: principal.Tenant, Subject: principal.Subject, Issuer: principal.Issuer,
		Origin: credential.Origin, CredentialID: credential.CredentialID, PublicKey: credential.PublicKey, EnrolledAt: d.now,
	}
	keys := d.State.ListPasskeys(key.Tenant, key.Subject)
	switch {
	case d.findPasskey(key.Tenant, key.Subject, key.ID) != nil:
		return newRefusal(events.InvalidState, "passkey "+key.ID+" has been enrolled before: create a new one")
	case len(slices.DeleteFunc(slices.Clone(keys), func(k events.Passkey) bool { return k.RemovedAt != 0 })) >= maxPasskeysPerSubject:
		return newRefusal(events.InvalidRequest, fmt.Sprintf("you have too many passkeys (the limit is %d): remove one first", maxPasskeysPerSubject))
	case principal.Issuer != "":
		key.Voucher = events.VoucherIssuer
	case !hasActivePasskey(keys) && (!d.tools.Policy.Approvals.RequiresPasskey || !d.State.HasActivatedPasskey(key.Tenant)):
		key.Voucher = events.VoucherToken
	}
	d.emitPasskeyEvent(events.PasskeyEnrolled, key)
	return nil
}

// confirmPasskey records that an ID token, or the signature of another passkey, vouches for key.
func (d *decisionBuilder) confirmPasskey(key *events.Passkey, a *events.Action) *events.Refusal {
	principal := d.cmd.Principal
	isOwner := key.Tenant == principal.Tenant && key.Subject == principal.Subject
	switch {
	case !a.IDToken.IsZero() && (!isOwner || key.Issuer == "" || key.Issuer != principal.Issuer || a.Assertion != nil):
		return newRefusal(events.NotPermitted, "a sign-in confirms only a passkey that the same subject enrolled through the same issuer")
	case !a.IDToken.IsZero() && key.HasIDToken, a.IDToken.IsZero() && key.VoucherKeyID != "":
		return newRefusal(events.InvalidState, "passkey "+key.ID+" has already been confirmed in this way")
	case !a.IDToken.IsZero():
		key.HasIDToken = true
	case !isOwner && !d.isConfirmableByOthers(key):
		return newRefusal(events.NotPermitted, "only "+key.Subject+" can confirm passkey "+key.ID)
	case a.Assertion != nil && a.Assertion.PasskeyID == key.ID:
		return newRefusal(events.NotPermitted, "passkey "+key.ID+" cannot confirm itself: sign with another passkey")
	default:
		if r := d.checkSignature(key.Tenant, true); r != nil {
			return r
		}
		key.Voucher, key.VoucherKeyID, key.VoucherSubject = events.VoucherPasskey, a.Assertion.PasskeyID, principal.Subject
	}
	d.emitPasskeyEvent(events.PasskeyConfirmed, key)
	return nil
}

// isConfirmableByOthers reports whether key awaits confirmation, and its subject has no active passkey with which to confirm it.
func (d *decisionBuilder) isConfirmableByOthers(key *events.Passkey) bool {
	return key.Voucher == "" && key.RemovedAt == 0 && !hasActivePasskey(d.State.ListPasskeys(key.Tenant, key.Subject))
}

// canViewPasskey reports whether the sender may view key: its owner, the operator, an auditor, or a user who could confirm it.
func (d *decisionBuilder) canViewPasskey(key *events.Passkey) bool {
	principal := d.cmd.Principal
	return principal.IsOperator() || principal.Tenant == key.Tenant && (principal.HasRole(events.RoleAuditor) || principal.IsUser &&
		(principal.Subject == key.Subject || d.isConfirmableByOthers(key) && hasActivePasskey(d.State.ListPasskeys(principal.Tenant, principal.Subject))))
}

// queryPasskeys returns the passkeys of the sender's tenant that it may view, or only its own.
func (d *decisionBuilder) queryPasskeys(onlyOwn bool) (keys []events.Passkey) {
	principal := d.cmd.Principal
	if principal.IsUser {
		keys = d.State.ListPasskeys(principal.Tenant, principal.Subject)
	}
	if onlyOwn || !hasActivePasskey(keys) && !principal.IsOperator() && !principal.HasRole(events.RoleAuditor) {
		return keys
	}
	keys = nil
	for stored := range d.State.ScanPasskeys(principal.Tenant) {
		for _, key := range *stored {
			if d.canViewPasskey(&key) {
				keys = append(keys, key)
			}
		}
	}
	return keys
}
