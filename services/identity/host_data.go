package identity

import (
	"encoding/json/jsontext"

	"github.com/go-jose/go-jose/v4"
)

// hostDataType is the typ header of the client IDs, codes, refresh tokens and records of the authorization server for hosts.
const hostDataType = "writ-host+jwt"

func (i *Issuer) loadHostSigner() (*signer, error) { return i.signers.Load().loadHostSigner() }

// SignHostData returns a compact JWS of payload. Its key signs nothing else, so the result is never valid as an access token.
func (i *Issuer) SignHostData(payload jsontext.Value) (string, error) {
	return signClaims(i.loadHostSigner, &payload)
}

// VerifyHostData returns the payload of compact, which must be a result of SignHostData.
func (i *Issuer) VerifyHostData(compact string) (payload jsontext.Value, err error) {
	token, err := jose.ParseSignedCompact(compact, []jose.SignatureAlgorithm{jose.EdDSA})
	if err == nil {
		err = verifyClaims(i.loadHostSigner, token, &payload)
	}
	return payload, err
}
