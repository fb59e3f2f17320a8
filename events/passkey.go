package events

// The verbs that change a passkey. They require Format2.
const (
	EnrollPasskey  Verb = "enroll_passkey"  // Passkey: Origin, CredentialID and PublicKey
	ConfirmPasskey Verb = "confirm_passkey" // Target: passkey ID; Passkey: Subject; Assertion or IDToken
	RemovePasskey  Verb = "remove_passkey"  // Target: passkey ID; Passkey: Tenant and Subject
)

// The kinds of event that change a passkey. Each sets Event.Passkey to the new state of the key.
const (
	PasskeyEnrolled  Kind = "passkey_enrolled"
	PasskeyConfirmed Kind = "passkey_confirmed"
	PasskeyRemoved   Kind = "passkey_removed"
)

// The query topics for passkeys. Both return QueryResult.Passkeys.
const (
	TopicPasskeys       Topic = "passkeys"        // the keys of the sender's tenant that the sender may view
	TopicPasskeyChanges Topic = "passkey_changes" // the state of a key after each recent change; for services
)

// Voucher is the source of the claim that a passkey belongs to its subject.
type Voucher string

// The vouchers.
const (
	// VoucherToken is a token of the embedded issuer, which the operator can create for any subject.
	VoucherToken Voucher = "token"
	// VoucherIssuer is a credential of the external issuer Passkey.Issuer.
	VoucherIssuer Voucher = "issuer"
	// VoucherPasskey is a signature of the passkey Passkey.VoucherKeyID.
	VoucherPasskey Voucher = "passkey"
)

// Passkey is a WebAuthn credential with which a user signs decisions.
type Passkey struct {
	// ID is a fingerprint of Origin and PublicKey.
	ID      string `msgpack:"i,omitempty" json:"id"`
	Tenant  string `msgpack:"T,omitempty" json:"tenant"`
	Subject string `msgpack:"s,omitempty" json:"subject"`
	// Issuer is the Principal.Issuer of the user who enrolled the key. The key signs only for a principal of that issuer.
	Issuer string `msgpack:"is,omitempty" json:"issuer,omitempty"`
	// Origin is the web origin of the console. Its host name is the WebAuthn relying party ID.
	Origin       string `msgpack:"o,omitempty" json:"origin"`
	CredentialID []byte `msgpack:"c,omitempty" json:"credential_id"`
	// PublicKey is a COSE_Key.
	PublicKey []byte `msgpack:"k,omitempty" json:"public_key"`
	// Voucher is empty while the key awaits confirmation. Such a key cannot sign.
	Voucher Voucher `msgpack:"v,omitempty" json:"vouched_by,omitempty"`
	// VoucherKeyID and VoucherSubject identify the passkey that confirmed this one.
	VoucherKeyID   string `msgpack:"vk,omitempty" json:"voucher_passkey,omitempty"`
	VoucherSubject string `msgpack:"vs,omitempty" json:"voucher_subject,omitempty"`
	// HasIDToken reports that a record holds an ID token of Issuer whose nonce identifies the key.
	HasIDToken bool `msgpack:"it,omitempty" json:"id_token,omitzero"`
	EnrolledAt Time `msgpack:"t,omitempty" json:"enrolled"`
	// UpdatedAt is the time of the key's last record.
	UpdatedAt Time `msgpack:"u,omitempty" json:"updated"`
	RemovedAt Time `msgpack:"x,omitempty" json:"removed,omitzero"`
	// RemovedBy is empty for a key that ended because its subject was revoked.
	RemovedBy string `msgpack:"xb,omitempty" json:"removed_by,omitempty"`
	// Records lists the records that enrolled and confirmed the key. It is set only in the projected state.
	Records []Ref `msgpack:"R,omitempty" json:"-"`
}

// IsActive reports whether k can sign: it has a voucher, and was not removed. k may be nil.
func (k *Passkey) IsActive() bool { return k != nil && k.Voucher != "" && k.RemovedAt == 0 }

// DescribeVoucher returns who vouched for k, for messages to users.
func (k *Passkey) DescribeVoucher() string {
	switch {
	case k.Voucher == VoucherPasskey:
		return "vouched for by passkey " + k.VoucherKeyID + " of " + k.VoucherSubject
	case k.HasIDToken:
		return "vouched for by a sign-in at " + k.Issuer + ", whose ID token is on record"
	case k.Voucher == VoucherIssuer:
		return "vouched for by a sign-in at " + k.Issuer + ", with no ID token on record"
	case k.Voucher == VoucherToken:
		return "vouched for only by a token that the operator can create"
	}
	return "awaiting confirmation by another passkey"
}

// Assertion is a WebAuthn assertion over the statement that package passkey builds from the command that contains it.
type Assertion struct {
	PasskeyID string `msgpack:"k"`
	// KeyRecords is a copy of Passkey.Records. It is not signed, and only locates those records.
	KeyRecords        []Ref  `msgpack:"R,omitempty"`
	AuthenticatorData []byte `msgpack:"a"`
	ClientDataJSON    []byte `msgpack:"c"`
	Signature         []byte `msgpack:"s"`
	// Nonce is chosen by the signer, and makes each statement unique.
	Nonce string `msgpack:"n"`

	// The remaining fields describe the call that was shown. They are empty for a standing approval and a confirmation.

	Tool string `msgpack:"t,omitempty"`
	// Caller is the subject of the call.
	Caller string `msgpack:"b,omitempty"`
	// ArgsDigest and FactsDigest are salted digests of the arguments and of the lookup result in the record FactsRef.
	ArgsDigest  string `msgpack:"ad,omitempty"`
	FactsDigest string `msgpack:"fd,omitempty"`
	FactsRef    Ref    `msgpack:"f,omitempty"`
	// Salt is sealed like the arguments, so the digests reveal nothing after an erasure.
	Salt Sealed `msgpack:"sl,omitempty,omitzero"`
}

// FindAssertion returns the passkey assertion in c, or nil.
func (c *Command) FindAssertion() *Assertion {
	switch {
	case c.Action != nil:
		return c.Action.Assertion
	case c.Call != nil:
		return c.Call.GetOptions().EditAssertion
	}
	return nil
}

// BuildVote returns the vote of c's sender, with the passkey that signed c.
func (c *Command) BuildVote(castAt Time) Vote {
	vote := c.Principal.BuildVote(castAt)
	if assertion := c.FindAssertion(); assertion != nil {
		vote.PasskeyID = assertion.PasskeyID
	}
	return vote
}
