// Package credential defines the contract between writ and a tool server: the claims of the credential that accompanies a call,
// and the owner kit's outcome lookup.
package credential

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json/jsontext"

	"writ/events/canon"
)

const (
	// Type is the JWT typ header of a credential, as specified by RFC 9068.
	Type = "at+jwt"
	// KeysPath is the HTTP path at which writ serves the JWKS that verifies credentials.
	KeysPath = "/.well-known/jwks.json"
	// MetaKey is the key in a call's _meta that holds the credential, on transports without HTTP headers.
	MetaKey = "writ/credential"
	// OutcomeTool is the name of the owner kit's outcome lookup. It takes {"operation": ID} and returns an Outcome.
	OutcomeTool = "writ_outcome"
)

// Claims identifies the caller and the single call for which a credential is valid. All fields are empty in the credential of a
// request that is not a call, such as tools/list.
type Claims struct {
	Tenant   string `json:"tenant,omitempty"`
	Subject  string `json:"sub,omitempty"`
	Workload string `json:"workload,omitempty"`
	// Actor and Delegators, outermost first, are encoded as the nested act claim.
	Actor      string   `json:"-"`
	Delegators []string `json:"-"`
	Operation  string   `json:"operation,omitempty"`
	// Read reports that the call was allowed as a read, or is a lookup for Operation, and therefore must have no side effects.
	Read bool `json:"read,omitzero"`
	// Tool is the server's own name for the tool.
	Tool string `json:"tool,omitempty"`
	// Arguments holds the call's arguments. The token contains only their hash.
	Arguments jsontext.Value `json:"-"`
	// Approval is the ID of the approval that the call consumed, if any. An approval of this call alone has the ID of the
	// operation.
	Approval string `json:"approval,omitempty"`
	// Fence is the fencing number of the caller's lease on the object.
	Fence uint64 `json:"fence,omitzero"`
	// Expect is the tool server's version of the object at the time of the decision.
	Expect string `json:"expect,omitempty"`
}

// Payload is the body of the JWT.
type Payload struct {
	Claims   `json:",inline"`
	Issuer   string `json:"iss"`
	Audience string `json:"aud"`
	ClientID string `json:"client_id"`
	ID       string `json:"jti"`
	IssuedAt int64  `json:"iat"`
	Expires  int64  `json:"exp"`
	Act      *Act   `json:"act,omitempty"`
	// ArgumentsHash is HashArguments of the call's arguments.
	ArgumentsHash string `json:"args_sha256,omitempty"`
}

// Act is the actor claim of RFC 8693: the current actor, with the previous actor nested in it.
type Act struct {
	Subject string `json:"sub"`
	Act     *Act   `json:"act,omitempty"`
}

// BuildActClaim returns the nested claim for actor and its delegators, which are ordered outermost first.
func BuildActClaim(actor string, delegators []string) *Act {
	var act *Act
	for _, delegator := range delegators {
		act = &Act{delegator, act}
	}
	if actor == "" {
		return act
	}
	return &Act{actor, act}
}

// Flatten is the inverse of BuildActClaim.
func (a *Act) Flatten() (actor string, delegators []string) {
	if a == nil {
		return "", nil
	}
	if a.Act != nil {
		previousActor, earlierDelegators := a.Act.Flatten()
		delegators = append(earlierDelegators, previousActor)
	}
	return a.Subject, delegators
}

// HashArguments returns the SHA-256 of the canonical form of arguments, in
// unpadded base64url. Absent arguments count as the empty object.
func HashArguments(arguments []byte) (string, error) {
	if len(arguments) == 0 || string(arguments) == "null" {
		arguments = []byte("{}")
	}
	canonical, err := canon.Canonicalize(arguments)
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(canonical)
	return base64.RawURLEncoding.EncodeToString(sum[:]), nil
}

// The states of an Outcome.
const (
	// Committed means that the operation took effect.
	Committed = "committed"
	// Failed means that the tool returned an error, and changed nothing.
	Failed = "failed"
	// Absent means that the operation has not run, and is now prevented from running.
	Absent = "absent"
)

// Outcome is the structured result of OutcomeTool.
type Outcome struct {
	State string `json:"state"`
	// Result is the CallToolResult that the operation returned.
	Result jsontext.Value `json:"result,omitzero"`
}
