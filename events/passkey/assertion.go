package passkey

import (
	"encoding/base64"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/url"

	"github.com/go-webauthn/webauthn/protocol"

	"writ/events"
)

// RelyingPartyID returns the WebAuthn relying party ID of origin, which is its host name.
func RelyingPartyID(origin string) string {
	parsed, err := url.Parse(origin)
	if err != nil {
		return ""
	}
	return parsed.Hostname()
}

// ParseOrigin returns the origin that the browser recorded in clientDataJSON, or "" if that is malformed.
func ParseOrigin(clientDataJSON []byte) string {
	var clientData struct {
		Origin string `json:"origin"`
	}
	if json.Unmarshal(clientDataJSON, &clientData) != nil {
		return ""
	}
	return clientData.Origin
}

// VerifyAssertion verifies that key signed statement, after it verified its user, on a top-level page of key.Origin. A key of
// localhost is valid on every port, because a local installation may change its port. The error quotes nothing from assertion, so it
// may be recorded.
func VerifyAssertion(key *events.Passkey, statement Statement, assertion *events.Assertion) error {
	if statement == nil {
		return errors.New("the command has a signature, but only an approval, an edit, a resolution, a standing approval or a confirmation can be signed")
	}
	parsed, err := protocol.CredentialAssertionResponse{
		PublicKeyCredential: describeCredential(key.CredentialID),
		AssertionResponse: protocol.AuthenticatorAssertionResponse{
			ClientDataJSON: assertion.ClientDataJSON, AuthenticatorData: assertion.AuthenticatorData, Signature: assertion.Signature,
		},
	}.Parse()
	if err != nil {
		return errors.New("the assertion's client data or authenticator data is malformed")
	}
	challenge, clientData := statement.ComputeChallenge(assertion.Nonce), &parsed.Response.CollectedClientData
	encodedChallenge, relyingPartyID, origin := base64.RawURLEncoding.EncodeToString(challenge[:]), RelyingPartyID(key.Origin), key.Origin
	if relyingPartyID == "localhost" && RelyingPartyID(clientData.Origin) == relyingPartyID {
		origin = clientData.Origin
	}
	err = parsed.Verify(encodedChallenge, relyingPartyID, "", []string{origin}, nil, nil, protocol.TopOriginExplicitVerificationMode, false, true, true, key.PublicKey, protocol.SignaturePolicy{})
	switch {
	case err == nil:
		return nil
	case clientData.Challenge != encodedChallenge:
		return errors.New("the signature is for another call, decision or scope: its challenge differs from the hash of the statement")
	case !parsed.Response.AuthenticatorData.Flags.UserVerified():
		return errors.New("the authenticator did not verify its user")
	}
	return fmt.Errorf("the assertion is not a valid signature of passkey %s on a top-level page of %s", key.ID, key.Origin)
}

func describeCredential(credentialID []byte) protocol.PublicKeyCredential {
	return protocol.PublicKeyCredential{ID: base64.RawURLEncoding.EncodeToString(credentialID), Type: string(protocol.PublicKeyCredentialType), RawID: credentialID}
}

// CheckCall returns an error unless assertion was made for a call of tool by the subject caller. It needs no payload.
func CheckCall(assertion *events.Assertion, caller, tool string) error {
	if assertion.Tool != tool || assertion.Caller != caller {
		return fmt.Errorf("the signature is for a call of %.80q by %.80q, but the operation is a call of %.80q by %.80q", assertion.Tool, assertion.Caller, tool, caller)
	}
	return nil
}

// CheckArguments returns an error unless assertion was made for the call of tool by the subject caller with args. salt is the
// plaintext of assertion.Salt. For an edit, args are the new arguments.
func CheckArguments(assertion *events.Assertion, salt []byte, caller, tool string, args []byte) error {
	if err := CheckCall(assertion, caller, tool); err != nil {
		return err
	}
	if assertion.ArgsDigest != ComputeDigest(string(salt), FieldArguments, args) {
		return errors.New("the operation's arguments differ from those that the approver signed")
	}
	return nil
}

// CheckFacts returns an error unless assertion was made for facts, the Report.Result of the record assertion.FactsRef. facts is nil
// if that is zero. For an edit, the record belongs to the replaced operation.
func CheckFacts(assertion *events.Assertion, salt, facts []byte) error {
	if assertion.FactsDigest != ComputeDigest(string(salt), FieldFacts, facts) {
		return errors.New("the operation's facts differ from those that the approver signed")
	}
	return nil
}
