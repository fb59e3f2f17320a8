package passkey_test

import (
	"bytes"
	"encoding/hex"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"writ/events"
	"writ/events/passkey"
	"writ/simulation/testutil/authenticator"
)

const origin = "https://writ.example.com"

var statement = passkey.Statement{{Name: "decision", Value: "confirm"}, {Name: "tenant", Value: "default"}}

// The expected value is the output of the command in docs/passkeys.md.
func TestChallengeMatchesDocumentedEncoding(t *testing.T) {
	if got := statement.ComputeChallenge("n"); hex.EncodeToString(got[:]) != "07a4d7caab91b3010461dc4c65d5efbd1a9b4e9ee4acd0c87468b764e401434d" {
		t.Errorf("challenge = %x", got)
	}
}

func TestDifferentStatementsHaveDifferentChallenges(t *testing.T) {
	text := rapid.StringMatching(`[12:,]{0,4}`)
	statements := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) passkey.Field {
		return passkey.Field{Name: text.Draw(t, "name"), Value: text.Draw(t, "value")}
	}), 0, 2)
	rapid.Check(t, func(t *rapid.T) {
		a, b := passkey.Statement(statements.Draw(t, "a")), passkey.Statement(statements.Draw(t, "b"))
		if isEqual := a.ComputeChallenge("n") == b.ComputeChallenge("n"); isEqual != slices.Equal(a, b) {
			t.Errorf("the challenges of %q and %q are equal: %t", a, b, isEqual)
		}
	})
}

func signStatement(credential *authenticator.Authenticator) *events.Assertion {
	challenge := statement.ComputeChallenge("n")
	signature := credential.SignChallenge(challenge[:])
	return &events.Assertion{Nonce: "n", AuthenticatorData: signature.AuthenticatorData, ClientDataJSON: signature.ClientDataJSON, Signature: signature.Signature}
}

func TestAssertionIsBoundToOrigin(t *testing.T) {
	for _, test := range []struct {
		enrolled, signed string
		isValid          bool
	}{
		{origin, origin, true}, {origin, origin + ":8443", false}, {origin, "https://example.com", false},
		{"http://localhost:1", "http://localhost:2", true}, {"http://localhost:1", origin, false},
	} {
		credential := authenticator.New(test.signed)
		key := &events.Passkey{Origin: test.enrolled, CredentialID: credential.CredentialID, PublicKey: credential.PublicKey()}
		if err := passkey.VerifyAssertion(key, statement, signStatement(credential)); (err == nil) != test.isValid {
			t.Errorf("%+v: got error %v", test, err)
		}
	}
}

func FuzzAssertion(f *testing.F) {
	credential := authenticator.New(origin)
	valid := signStatement(credential)
	f.Add(valid.AuthenticatorData, valid.ClientDataJSON, valid.Signature, credential.PublicKey())
	f.Fuzz(func(t *testing.T, authenticatorData, clientData, signature, publicKey []byte) {
		assertion := &events.Assertion{Nonce: "n", AuthenticatorData: authenticatorData, ClientDataJSON: clientData, Signature: signature}
		key := &events.Passkey{Origin: origin, CredentialID: credential.CredentialID, PublicKey: publicKey}
		if passkey.VerifyAssertion(key, statement, assertion) == nil && (!bytes.Equal(authenticatorData, valid.AuthenticatorData) || !bytes.Equal(clientData, valid.ClientDataJSON)) {
			t.Errorf("changed data has a valid signature: %x, %q", authenticatorData, clientData)
		}
	})
}

func FuzzRegistration(f *testing.F) {
	credential := authenticator.New(origin)
	verified := credential.BuildEnrollment()
	if key, err := passkey.ParseRegistration(origin, verified.CredentialID, verified.ClientDataJSON, verified.AttestationObject); err != nil || !bytes.Equal(key.PublicKey, credential.PublicKey()) {
		f.Fatalf("ParseRegistration = %+v, %v", key, err)
	}
	credential.Flags = authenticator.FlagUserPresent
	unverified := credential.BuildEnrollment()
	if _, err := passkey.ParseRegistration(origin, unverified.CredentialID, unverified.ClientDataJSON, unverified.AttestationObject); err == nil {
		f.Fatal("a registration without user verification is accepted")
	}
	f.Add(verified.CredentialID, verified.ClientDataJSON, verified.AttestationObject)
	f.Fuzz(func(t *testing.T, credentialID, clientData, attestationObject []byte) {
		if key, err := passkey.ParseRegistration(origin, credentialID, clientData, attestationObject); err == nil && (len(key.PublicKey) == 0 || len(key.CredentialID) == 0) {
			t.Errorf("an incomplete credential is accepted: %+v", key)
		}
	})
}
