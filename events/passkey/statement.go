// Package passkey defines the statements that users sign with passkeys, and verifies WebAuthn assertions over them. It performs no
// I/O, so the decision core, the log verifier and the receipt verifier share it. docs/passkeys.md specifies the encoding.
package passkey

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"slices"
	"strconv"
	"time"

	"writ/events"
	"writ/events/canon"
)

// The values of a statement's field decision.
const (
	DecisionApprove  = "approve"
	DecisionEdit     = "edit"
	DecisionResolve  = "resolve"
	DecisionStanding = "standing"
	DecisionConfirm  = "confirm"
)

// The names of the fields whose values are salted digests.
const (
	FieldArguments = "arguments"
	FieldFacts     = "facts"
)

// Field is one named value of a Statement.
type Field struct{ Name, Value string }

// Statement is the ordered list of fields that an assertion signs. The first field is the decision.
type Statement []Field

// BuildStatement returns the statement of cmd, whose record belongs to tenant. It returns nil if cmd has no assertion, or is not a
// command that can be signed.
func BuildStatement(tenant string, cmd *events.Command) Statement {
	assertion, action := cmd.FindAssertion(), cmd.Action
	if assertion == nil || cmd.Principal == nil {
		return nil
	}
	build := func(decision string, scope ...Field) Statement {
		return append(Statement{{"decision", decision}, {"tenant", tenant}, {"approver", cmd.Principal.Subject}}, scope...)
	}
	buildForCall := func(decision, opID string, last Field) Statement {
		return build(decision, Field{"operation", opID}, Field{"caller", assertion.Caller}, Field{"tool", assertion.Tool}, Field{FieldArguments, assertion.ArgsDigest}, last)
	}
	switch facts := (Field{FieldFacts, assertion.FactsDigest}); {
	case action == nil:
		return buildForCall(DecisionEdit, cmd.Call.Options.EditsOpID, facts)
	case action.Verb == events.Approve:
		return buildForCall(DecisionApprove, action.Target, facts)
	case action.Verb == events.Resolve:
		return buildForCall(DecisionResolve, action.Target, Field{"outcome", string(action.ResolvedState)})
	case action.Verb == events.CreateStandingApproval && action.StandingApproval != nil:
		return build(DecisionStanding, listScopeFields(action.StandingApproval)...)
	case action.Verb == events.ConfirmPasskey && action.Passkey != nil:
		return build(DecisionConfirm, Field{"passkey", action.Target}, Field{"owner", action.Passkey.Subject})
	}
	return nil
}

// Decision returns the value of the field decision.
func (s Statement) Decision() string { return s[0].Value }

// listScopeFields returns the fields that limit the calls that approval covers.
func listScopeFields(approval *events.StandingApproval) []Field {
	return []Field{
		{"caller", approval.Subject}, {"actors", encodeList(approval.Actors)}, {"tools", encodeList(approval.Tools)}, {"objects", encodeList(approval.Objects)},
		{"when", approval.Condition}, {"uses", strconv.Itoa(approval.MaxUses)}, {"expires", approval.Expires.Time().UTC().Format(time.RFC3339Nano)},
		{"skip_waiting", strconv.FormatBool(approval.SkipWaiting)}, {"include", encodeList(approval.Include)},
	}
}

// HaveSameScope reports whether the standing approvals a and b have the same tenant and the same statement fields.
func HaveSameScope(a, b *events.StandingApproval) bool {
	return a.Tenant == b.Tenant && slices.Equal(listScopeFields(a), listScopeFields(b))
}

func encodeList[T any](list []T) string {
	encoded, _ := json.Marshal(list, jsontext.AllowInvalidUTF8(true)) // A list of strings or hashes always encodes.
	return string(encoded)
}

// ComputeChallenge returns the WebAuthn challenge for s with nonce.
func (s Statement) ComputeChallenge(nonce string) [sha256.Size]byte {
	parts := []string{"writ statement 1", nonce}
	for _, field := range s {
		parts = append(parts, field.Name, field.Value)
	}
	return hashNetstrings(parts...)
}

// FormatPayload returns the text that a statement shows for payload: its canonical JSON, or payload itself if it has no canonical form.
func FormatPayload(payload []byte) string {
	if canonical, err := canon.Canonicalize(payload); err == nil {
		return string(canonical)
	}
	return string(payload)
}

// ComputeDigest returns the value of the salted field name for payload, which is empty for a call without facts.
func ComputeDigest(salt, name string, payload []byte) string {
	digest := hashNetstrings("writ digest 1", salt, name, FormatPayload(payload))
	return hex.EncodeToString(digest[:])
}

// ComputeKeyID returns the fingerprint of the COSE_Key publicKey that was enrolled at origin.
func ComputeKeyID(origin string, publicKey []byte) string {
	digest := hashNetstrings("writ passkey 1", origin, string(publicKey))
	return hex.EncodeToString(digest[:16])
}

// ComputeSignInNonce returns the OpenID Connect nonce with which an ID token vouches for key.
func ComputeSignInNonce(key *events.Passkey) string {
	digest := hashNetstrings("writ sign-in 1", key.Tenant, key.Subject, key.ID)
	return hex.EncodeToString(digest[:])
}

// hashNetstrings returns the SHA-256 of parts, each encoded as "<length in bytes>:<bytes>,".
func hashNetstrings(parts ...string) [sha256.Size]byte {
	hash := sha256.New()
	for _, part := range parts {
		_, _ = fmt.Fprintf(hash, "%d:%s,", len(part), part) // A hash never fails to write.
	}
	return [sha256.Size]byte(hash.Sum(nil))
}
