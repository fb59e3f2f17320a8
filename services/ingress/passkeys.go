package ingress

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"writ/events"
	"writ/events/api"
	"writ/events/passkey"
	"writ/services/decide"
)

// The size limits of a signature's members, in bytes.
const (
	minRandomBytes    = 22
	maxRandomBytes    = 64
	maxAssertionBytes = 4 << 10
)

// ShownCall is the content of a call that a signature covers.
type ShownCall struct {
	Op *events.Op
	// Args are the call's arguments, or those of the approver's edit. Facts is the lookup result that approvers see, or nil.
	Args, Facts []byte
}

// ReadShownCall returns what the user principal sees of the operation opID before signing. editedArgs is nil unless principal edits it.
func (s *Service) ReadShownCall(ctx context.Context, principal *events.Principal, opID string, editedArgs []byte) (*ShownCall, error) {
	if !principal.IsUser {
		return nil, &events.Refusal{Code: events.NotPermitted, Detail: "only a user token can sign a decision, and this is an agent token"}
	}
	response, err := s.Policy.Query(ctx, principal, events.Query{Topic: events.TopicOp, OpID: opID})
	if err != nil {
		return nil, err
	}
	shown := &ShownCall{Op: response.Op, Args: editedArgs}
	if editedArgs == nil {
		cmd, err := s.readCallCommand(ctx, shown.Op)
		if err != nil {
			return nil, err
		}
		if shown.Args, err = s.Vault.Open(cmd.Call.Args); err != nil {
			return nil, err
		}
	}
	shown.Facts, err = s.readReportPayload(ctx, shown.Op, decide.FindSignedFacts(shown.Op))
	return shown, err
}

// ListPasskeys returns principal's own passkeys or, unless onlyOwn, all that it may view in its tenant.
func (s *Service) ListPasskeys(ctx context.Context, principal *events.Principal, onlyOwn bool) ([]events.Passkey, error) {
	response, err := s.Policy.Query(ctx, principal, events.Query{Topic: events.TopicPasskeys, OnlyOwn: onlyOwn})
	if err != nil {
		return nil, err
	}
	return response.QueryResult.Passkeys, nil
}

// BuildAssertion returns the stored form of principal's signature, which may be nil. origin is the only origin whose pages may sign.
// Package decide verifies the result.
func (s *Service) BuildAssertion(ctx context.Context, principal *events.Principal, signature *api.PasskeySignature, origin string) (*events.Assertion, error) {
	if signature == nil {
		return nil, nil
	}
	if err := cmp.Or(checkRandomLength("passkey.nonce", signature.Nonce), checkRandomLength("passkey.salt", signature.Salt)); err != nil {
		return nil, err
	}
	if size := len(signature.AuthenticatorData) + len(signature.ClientDataJSON) + len(signature.Signature); size > maxAssertionBytes {
		return nil, newInvalidRequest("the passkey's authenticator_data, client_data and signature have %d bytes together, and the limit is %d", size, maxAssertionBytes)
	}
	// Every port of localhost can request a signature, so the port is checked here, where the current one is known.
	if signedOrigin := passkey.ParseOrigin(signature.ClientDataJSON); signedOrigin != origin {
		return nil, newInvalidRequest("the passkey signed on a page of %.80q, expected %s", signedOrigin, origin)
	}
	keys, err := s.ListPasskeys(ctx, principal, true)
	if err != nil {
		return nil, err
	}
	index := slices.IndexFunc(keys, func(key events.Passkey) bool {
		return key.RemovedAt == 0 && bytes.Equal(key.CredentialID, signature.CredentialID)
	})
	if index < 0 {
		return nil, &events.Refusal{Code: events.NotPermitted, Detail: "passkey.credential_id is not that of a passkey of " + principal.Subject}
	}
	return &events.Assertion{
		PasskeyID: keys[index].ID, KeyRecords: keys[index].Records, Nonce: signature.Nonce,
		AuthenticatorData: signature.AuthenticatorData, ClientDataJSON: signature.ClientDataJSON, Signature: signature.Signature,
	}, nil
}

func checkRandomLength(field, value string) error {
	if len(value) < minRandomBytes || len(value) > maxRandomBytes {
		return newInvalidRequest("%s has %d bytes, expected %d to %d", field, len(value), minRandomBytes, maxRandomBytes)
	}
	return nil
}

// BindAssertion sets the fields of assertion that describe shown. It seals salt like the arguments of the operation saltOpID, which
// is shown.Op or the edit that replaces it.
func (s *Service) BindAssertion(assertion *events.Assertion, shown *ShownCall, salt, saltOpID string) (err error) {
	assertion.Tool, assertion.Caller, assertion.FactsRef = shown.Op.Tool, shown.Op.Subject, decide.FindSignedFacts(shown.Op)
	assertion.ArgsDigest = passkey.ComputeDigest(salt, passkey.FieldArguments, shown.Args)
	assertion.FactsDigest = passkey.ComputeDigest(salt, passkey.FieldFacts, shown.Facts)
	assertion.Salt, err = s.Vault.Seal(shown.Op.Tenant, shown.Op.Subject, saltOpID, []byte(salt))
	return err
}
