package api

import "writ/events"

// PasskeyList lists the passkeys that a user may view.
type PasskeyList struct {
	Passkeys []events.Passkey `json:"passkeys"`
	// Origin is the web origin at which the console enrols passkeys and signs with them.
	Origin string `json:"origin"`
	// Required reports that the configuration requires a passkey for every approval.
	Required bool `json:"required,omitzero"`
}

// PasskeyEnrollment enrols the credential that navigator.credentials.create returned.
type PasskeyEnrollment struct {
	CredentialID      []byte `json:"credential_id"`
	ClientDataJSON    []byte `json:"client_data"`
	AttestationObject []byte `json:"attestation_object"`
}

// PasskeyChange confirms or removes a passkey.
type PasskeyChange struct {
	// Tenant and Subject identify the key's owner. They default to those of the sender.
	Tenant  string `json:"tenant,omitempty"`
	Subject string `json:"subject,omitempty"`
	// Passkey is the signature of another passkey, which a confirmation requires.
	Passkey *PasskeySignature `json:"passkey,omitempty"`
}

// PasskeySignature is the result of navigator.credentials.get for a Statement.
type PasskeySignature struct {
	CredentialID      []byte `json:"credential_id"`
	AuthenticatorData []byte `json:"authenticator_data"`
	ClientDataJSON    []byte `json:"client_data"`
	Signature         []byte `json:"signature"`
	// Nonce and Salt are the random strings with which the signer computed the challenge. Each has 22 to 64 bytes.
	Nonce string `json:"nonce"`
	Salt  string `json:"salt"`
	// Expires is the statement's field of that name, for a standing approval.
	Expires events.Time `json:"expires,omitzero"`
}

// StatementRequest requests the statement that a passkey must sign for a request. Exactly one of Approve, Resolve, StandingApproval
// and Confirm holds that request's body.
type StatementRequest struct {
	// ID is the operation or the passkey in the request's path.
	ID               string                   `json:"id,omitempty"`
	Approve          *ApproveRequest          `json:"approve,omitzero"`
	Resolve          *Resolution              `json:"resolve,omitempty"`
	StandingApproval *StandingApprovalRequest `json:"standing,omitempty"`
	Confirm          *PasskeyChange           `json:"confirm,omitzero"`
}

// Statement is what a user sees and signs.
type Statement struct {
	Fields []StatementField `json:"fields"`
	// Required reports that writ refuses the request without a signature.
	Required bool `json:"required,omitzero"`
}

// StatementField is one field of a Statement.
type StatementField struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	// Salted reports that the challenge covers a salted digest of Value.
	Salted bool `json:"salted,omitzero"`
}

// PasskeySignIn is the state of a sign-in that vouches for a passkey. The page opens AuthorizationURL, and sends PendingState back
// with the Query of the issuer's redirect.
type PasskeySignIn struct {
	AuthorizationURL string `json:"page,omitempty"`
	PendingState     string `json:"pending"`
	Query            string `json:"query,omitempty"`
}
