package audit

import (
	"bytes"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"

	"github.com/go-jose/go-jose/v4"

	"writ/events"
	"writ/events/passkey"
)

// PasskeyTrust holds what an auditor has kept, outside the operator's reach, to identify the holders of passkeys. The zero value holds
// nothing.
type PasskeyTrust struct {
	keptKeys        []keptKey
	isKeptByName    map[keptKey]bool
	issuerKeysByURL map[string]*jose.JSONWebKeySet
}

// keptKey binds the fingerprint of a passkey to its owner.
type keptKey struct {
	ID      string `json:"id"`
	Tenant  string `json:"tenant"`
	Subject string `json:"subject"`
}

// FormatKeptKey returns key as one line of the text that AddKeptKeys parses, without a line break.
func FormatKeptKey(key *events.Passkey) ([]byte, error) {
	return json.Marshal(struct {
		keptKey    `json:",inline"`
		EnrolledAt events.Time `json:"enrolled"`
		RemovedAt  events.Time `json:"removed,omitzero"`
		Voucher    string      `json:"voucher"`
	}{keptKey{key.ID, key.Tenant, key.Subject}, key.EnrolledAt, key.RemovedAt, key.DescribeVoucher()})
}

// AddKeptKeys adds the keys in text, which has a JSON object with id, tenant and subject on each line. Even an empty text makes every
// other key untrusted.
func (t *PasskeyTrust) AddKeptKeys(text []byte) error {
	if t.isKeptByName == nil {
		t.isKeptByName = map[keptKey]bool{}
	}
	for index, line := range bytes.Split(text, []byte("\n")) {
		if len(bytes.TrimSpace(line)) == 0 {
			continue
		}
		var key keptKey
		if err := json.Unmarshal(line, &key); err != nil {
			return fmt.Errorf("line %d: expected a line of writ audit passkeys: %w", index+1, err)
		}
		if key.ID == "" || key.Tenant == "" || key.Subject == "" {
			return fmt.Errorf("line %d: expected the members id, tenant and subject, got %.80q, %.80q and %.80q", index+1, key.ID, key.Tenant, key.Subject)
		}
		if !t.isKeptByName[key] {
			t.isKeptByName[key], t.keptKeys = true, append(t.keptKeys, key)
		}
	}
	return nil
}

// AddIssuerKeys adds the JSON Web Key Set jwks of the OpenID Connect issuer at issuerURL.
func (t *PasskeyTrust) AddIssuerKeys(issuerURL string, jwks []byte) error {
	keySet := new(jose.JSONWebKeySet)
	if err := json.Unmarshal(jwks, keySet); err != nil {
		return fmt.Errorf("expected a JSON Web Key Set: %w", err)
	}
	if len(keySet.Keys) == 0 {
		return errors.New("the JSON Web Key Set has 0 keys, expected at least 1")
	}
	if t.issuerKeysByURL == nil {
		t.issuerKeysByURL = map[string]*jose.JSONWebKeySet{}
	}
	if earlier := t.issuerKeysByURL[issuerURL]; earlier != nil {
		keySet.Keys = append(keySet.Keys, earlier.Keys...)
	}
	t.issuerKeysByURL[issuerURL] = keySet
	return nil
}

// IsEmpty reports whether the auditor has given neither a list of passkeys nor an issuer's keys.
func (t *PasskeyTrust) IsEmpty() bool { return t.isKeptByName == nil && t.issuerKeysByURL == nil }

// IsKept reports whether the auditor has kept key for its tenant and subject.
func (t *PasskeyTrust) IsKept(key *events.Passkey) bool {
	return t.isKeptByName[keptKey{key.ID, key.Tenant, key.Subject}]
}

var idTokenAlgorithms = []jose.SignatureAlgorithm{jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA}

// verifyIDToken verifies that a kept key of key.Issuer signed idToken for the subject of key, with the nonce that identifies key.
func (t *PasskeyTrust) verifyIDToken(key *events.Passkey, idToken string) error {
	token, err := jose.ParseSignedCompact(idToken, idTokenAlgorithms)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(t.issuerKeysByURL[key.Issuer].Keys, func(issuerKey jose.JSONWebKey) bool {
		_, err := token.Verify(issuerKey.Public())
		return err == nil
	}) {
		return errors.New("no kept key of " + key.Issuer + " signed it")
	}
	var claims struct {
		Issuer  string `json:"iss"`
		Subject string `json:"sub"`
		Email   string `json:"email"`
		Nonce   string `json:"nonce"`
	}
	switch err := json.Unmarshal(token.UnsafePayloadWithoutVerification(), &claims); {
	case err != nil:
		return fmt.Errorf("decode its claims: %w", err)
	case claims.Issuer != key.Issuer:
		return fmt.Errorf("its iss claim is %.80q, expected %.80q", claims.Issuer, key.Issuer)
	case claims.Nonce != passkey.ComputeSignInNonce(key):
		return errors.New("its nonce identifies another passkey")
	case claims.Subject != key.Subject && claims.Email != key.Subject:
		return fmt.Errorf("the issuer signed it for this key, but for sub %.80q and email %.80q. If that is the same person, keep the key", claims.Subject, claims.Email)
	}
	return nil
}
