package events

// GrantTerms are the restrictions of one grant. A field that is empty adds no restriction to those of the grant's ancestors.
type GrantTerms struct {
	Actor string `msgpack:"a,omitempty" json:"actor,omitempty"`
	// Subject is set when a workload requests a token on behalf of a subject.
	Subject string   `msgpack:"s,omitempty" json:"subject,omitempty"`
	Scopes  []string `msgpack:"c,omitempty" json:"scopes,omitempty"`
	// Tools lists the allowed tool names or patterns.
	Tools []string `msgpack:"t,omitempty" json:"tools,omitempty"`
	// Objects lists the hashes of the allowed objects, each written type:id. SealedObjectNames is the sealed JSON list of those
	// names, for display.
	Objects           []Hash `msgpack:"o,omitempty" json:"-"`
	SealedObjectNames Sealed `msgpack:"n,omitempty,omitzero" json:"-"`
	// Condition is a CEL expression that each call must satisfy.
	Condition string `msgpack:"w,omitempty" json:"when,omitempty"`
	Purpose   string `msgpack:"p,omitempty" json:"purpose,omitempty"`
	// Expires defaults to the parent's expiry.
	Expires Time `msgpack:"x,omitempty" json:"expires,omitzero"`
	// Depth is the number of further delegation levels allowed. It defaults to the parent's Depth minus one.
	Depth    *int     `msgpack:"d,omitempty" json:"depth,omitempty"`
	MaxCalls int64    `msgpack:"m,omitempty" json:"max_calls,omitzero"`
	Budgets  []Amount `msgpack:"b,omitempty" json:"budgets,omitempty"`
}

// Grant is a node in the delegation tree. A root grant is recorded when its token is first used.
type Grant struct {
	ID       string `msgpack:"i" json:"id"`
	ParentID string `msgpack:"P,omitempty" json:"parent,omitempty"`
	Tenant   string `msgpack:"T" json:"tenant"`
	// GrantTerms has all defaults resolved, including Subject and Scopes. Its SealedObjectNames is zero.
	GrantTerms `msgpack:",inline,flatten" json:",inline"`
	Workload   string `msgpack:"W,omitempty" json:"workload,omitempty"`
	// Issuer is the Principal.Issuer of the root grant. ConfigNumber is the CatalogSource.ConfigNumber at the time the grant was
	// recorded.
	Issuer       string `msgpack:"is,omitempty" json:"issuer,omitempty"`
	ConfigNumber uint64 `msgpack:"cn,omitempty" json:"-"`
	// Key is set if the grant was requested with an idempotency key.
	Key *DelegationKey `msgpack:"rk,omitempty" json:"-"`
	// OriginID is the first grant with the same Key, if a renewed token requested this one. All grants with one key share
	// CallCount, Spent and RevokedAt.
	OriginID string `msgpack:"ro,omitempty" json:"origin,omitempty"`
	// Record is the record that issued the grant.
	Record    Ref      `msgpack:"R,omitempty" json:"-"`
	Created   Time     `msgpack:"C,omitempty" json:"created,omitzero"`
	RevokedAt Time     `msgpack:"V,omitempty" json:"revoked,omitzero"`
	CallCount int64    `msgpack:"N,omitempty" json:"calls"`
	Spent     []Amount `msgpack:"S,omitempty" json:"spent,omitempty"`
}

// DelegationKey identifies a Delegation that has an idempotency key. It requires Format2.
type DelegationKey struct {
	// KeyHash is a keyed hash of the key and the delegator's identity, and TermsHash one of the requested terms.
	KeyHash   Hash `msgpack:"k"`
	TermsHash Hash `msgpack:"t"`
}

// Quorum specifies the approvers that one rule requires. If Role and Subjects are empty, the call's subject or the operator may
// approve.
type Quorum struct {
	Role     string   `msgpack:"r,omitempty" json:"role,omitempty"`
	Subjects []string `msgpack:"s,omitempty" json:"subjects,omitempty"`
	Count    int      `msgpack:"c,omitempty" json:"count"`
	// AllowSelf counts a vote by the call's own subject, if that subject has Role.
	AllowSelf bool `msgpack:"f,omitempty" json:"self,omitzero"`
	// RequiresPasskey counts only votes that were signed with a passkey.
	RequiresPasskey bool `msgpack:"pk,omitempty" json:"passkey,omitzero"`
	// Issuer, if not empty, counts only votes with that Vote.Issuer.
	Issuer string `msgpack:"is,omitempty" json:"issuer,omitempty"`
}

// DescribeRequirements returns the issuer and passkey requirements of q as the suffix of a description of its approvers, or "".
func (q Quorum) DescribeRequirements() (suffix string) {
	if q.Issuer != "" {
		suffix = ", signed in at " + q.Issuer
	}
	if q.RequiresPasskey {
		suffix += ", with a passkey"
	}
	return suffix
}

// Vote is one approver's decision to approve.
type Vote struct {
	Subject string   `msgpack:"s" json:"subject"`
	Roles   []string `msgpack:"r,omitempty" json:"roles,omitempty"`
	// Issuer is the voter's Principal.Issuer.
	Issuer string `msgpack:"is,omitempty" json:"issuer,omitempty"`
	// PasskeyID is the passkey that signed the vote, if any. The assertion is in the vote's record.
	PasskeyID string `msgpack:"pk,omitempty" json:"passkey,omitempty"`
	// VoidReason explains why the vote no longer counts. It is empty for a valid vote.
	VoidReason string `msgpack:"vo,omitempty" json:"void,omitempty"`
	// GrantID is the grant of the token with which the vote was cast.
	GrantID string `msgpack:"g,omitempty" json:"-"`
	Time    Time   `msgpack:"t" json:"at"`
	// Channel and ChannelHost are copied from the voter's Principal.
	Channel     Channel `msgpack:"ch,omitempty" json:"channel,omitempty"`
	ChannelHost string  `msgpack:"cs,omitempty" json:"channel_host,omitempty"`
}

// Approval is an operation's approval request and its votes. Its ID is the operation's ID, which binds it to that caller, tool
// revision, key and arguments. It can be consumed once.
type Approval struct {
	Quorums []Quorum `msgpack:"n,omitempty" json:"needs,omitempty"`
	Votes   []Vote   `msgpack:"v,omitempty" json:"votes,omitempty"`
	Expires Time     `msgpack:"x,omitempty" json:"expires,omitzero"`
	// FactsRef is the record of the lookup result that approvers see. DisplayedFactsHash is the hash of the part of that result
	// that must be unchanged at the start.
	FactsRef           Ref  `msgpack:"f,omitempty" json:"-"`
	DisplayedFactsHash Hash `msgpack:"h,omitempty,omitzero" json:"-"`
	// ExceededQuotas lists the quotas that approvers see the call exceed. Their votes cover no other quota.
	ExceededQuotas []QuotaCharge `msgpack:"qe,omitempty" json:"exceeded_quotas,omitempty"`
	// ConsumedApprovalID identifies the approval that the operation consumed when it started: this one, a standing approval or a
	// plan's approval.
	ConsumedApprovalID string `msgpack:"u,omitempty" json:"used,omitempty"`
}

// StandingApproval approves in advance up to MaxUses calls that match its tools, actors, objects and condition.
type StandingApproval struct {
	ID     string `msgpack:"i,omitempty" json:"id"`
	Tenant string `msgpack:"T,omitempty" json:"tenant"`
	// Subject is empty only if the operator issued the approval for all subjects.
	Subject string `msgpack:"s,omitempty" json:"subject,omitempty"`
	// SkipWaiting excludes the calls that already awaited approval when the standing approval was issued, except the operations in
	// Include.
	SkipWaiting bool     `msgpack:"sw,omitempty" json:"skip_waiting,omitzero"`
	Include     []string `msgpack:"in,omitempty" json:"include,omitempty"`
	// Actors is the required prefix of the caller's actor chain, outermost first.
	Actors    []string `msgpack:"a,omitempty" json:"actors,omitempty"`
	Tools     []string `msgpack:"t,omitempty" json:"tools"`
	Objects   []Hash   `msgpack:"o,omitempty" json:"-"`
	Condition string   `msgpack:"w,omitempty" json:"when,omitempty"`
	Expires   Time     `msgpack:"x,omitempty" json:"expires"`
	MaxUses   int      `msgpack:"u,omitempty" json:"uses"`
	UseCount  int      `msgpack:"d,omitempty" json:"used"`
	Approver  Vote     `msgpack:"b" json:"by"`
	// OriginOpID is the operation whose approval created this standing approval, if any.
	OriginOpID string `msgpack:"og,omitempty" json:"-"`
	// Bindings is the sorted list of hashes of the covered servers and contract revisions. HasBindings is false in format 1, which
	// did not record them.
	Bindings    []Hash `msgpack:"bi,omitempty" json:"-"`
	HasBindings bool   `msgpack:"bo,omitempty" json:"-"`
	// Record is the record that issued the standing approval.
	Record Ref `msgpack:"R,omitempty" json:"-"`
}

// Pause blocks the calls that match all of its fields. An empty field matches every call.
type Pause struct {
	Tenant string `msgpack:"t,omitempty" json:"tenant,omitempty"`
	Actor  string `msgpack:"a,omitempty" json:"actor,omitempty"`
	// Subject requires Format2.
	Subject string `msgpack:"s,omitempty" json:"subject,omitempty"`
	// Tool is a tool name or pattern.
	Tool string `msgpack:"o,omitempty" json:"tool,omitempty"`
	// EffectsOnly exempts reads from the pause.
	EffectsOnly bool `msgpack:"e,omitempty" json:"effects_only,omitzero"`
}

// Handle describes a reference to state in a tool server, and the callers that may use the reference.
type Handle struct {
	// CreatorOpID is the operation whose result contained the handle.
	CreatorOpID string `msgpack:"o"`
	GrantID     string `msgpack:"g,omitempty"`
	Workload    string `msgpack:"w,omitempty"`
	Purpose     string `msgpack:"p,omitempty"`
	WorkerID    string `msgpack:"k,omitempty"`
	State       string `msgpack:"s,omitempty"`
	Expires     Time   `msgpack:"x"`
	Closed      bool   `msgpack:"c,omitempty"`
	// ActiveOpID is the operation that currently uses the handle, if any.
	ActiveOpID string `msgpack:"u,omitempty"`
}
