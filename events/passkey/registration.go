package passkey

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"

	"github.com/go-webauthn/webauthn/protocol"
	"github.com/go-webauthn/webauthn/protocol/webauthncose"

	"writ/events"
)

// registrationChallenge is constant, because writ requests no attestation: nothing signs the challenge of a registration.
const registrationChallenge = "writ passkey registration"

// maxPublicKeyBytes admits a COSE_Key of RSA with 8,192 bits.
const maxPublicKeyBytes = 1100

var credentialParameters = []protocol.CredentialParameter{
	{Type: protocol.PublicKeyCredentialType, Algorithm: webauthncose.AlgES256},
	{Type: protocol.PublicKeyCredentialType, Algorithm: webauthncose.AlgEdDSA},
	{Type: protocol.PublicKeyCredentialType, Algorithm: webauthncose.AlgRS256},
}

// ParseRegistration returns the Origin, CredentialID and PublicKey of a credential that a page of origin created with user verification.
func ParseRegistration(origin string, credentialID, clientDataJSON, attestationObject []byte) (*events.Passkey, error) {
	parsed, err := protocol.CredentialCreationResponse{
		PublicKeyCredential: describeCredential(credentialID),
		AttestationResponse: protocol.AuthenticatorAttestationResponse{ClientDataJSON: clientDataJSON, AttestationObject: attestationObject},
	}.Parse()
	if err != nil {
		return nil, describeRegistrationError(err)
	}
	// An attestation statement is discarded, so that no certificate from the request is ever followed.
	attestation := &parsed.Response.AttestationObject
	attestation.Format, attestation.AttStatement = string(protocol.AttestationFormatNone), nil
	_, err = parsed.Verify(context.Background(), base64.RawURLEncoding.EncodeToString([]byte(registrationChallenge)), RelyingPartyID(origin), []string{origin}, nil, nil,
		protocol.TopOriginExplicitVerificationMode, false, true, true, nil, credentialParameters, protocol.AttestationPolicy{}, protocol.SignaturePolicy{})
	if err != nil {
		return nil, describeRegistrationError(err)
	}
	credential := attestation.AuthData.AttData
	if size := len(credential.CredentialPublicKey); size > maxPublicKeyBytes {
		return nil, fmt.Errorf("the public key has %d bytes, and the limit is %d", size, maxPublicKeyBytes)
	}
	if _, err := webauthncose.ParsePublicKey(credential.CredentialPublicKey); err != nil {
		return nil, describeRegistrationError(err)
	}
	return &events.Passkey{Origin: origin, CredentialID: credential.CredentialID, PublicKey: credential.CredentialPublicKey}, nil
}

func describeRegistrationError(err error) error {
	if protocolErr, ok := errors.AsType[*protocol.Error](err); ok && protocolErr.DevInfo != "" {
		return fmt.Errorf("the WebAuthn registration is invalid: %w (%.200s)", err, protocolErr.DevInfo)
	}
	return fmt.Errorf("the WebAuthn registration is invalid: %w", err)
}
