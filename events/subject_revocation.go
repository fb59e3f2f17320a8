package events

// The verbs that change a subject's revocation. Each uses Action.Subject and Action.Tenant, and requires Format2.
const (
	// RevokeSubject ends every token that was issued to the subject until now.
	RevokeSubject Verb = "revoke_subject"
	// DisableSubject also refuses all later tokens, until EnableSubject.
	DisableSubject Verb = "disable_subject"
	EnableSubject  Verb = "enable_subject"
)

// SubjectRevoked revokes the tokens and grants that exist for Action.Subject in the record's tenant, and removes the standing approvals
// by and for that subject. It sets IsSubjectDisabled, and requires Format2.
const SubjectRevoked Kind = "subject_revoked"

// TopicSubjectRevocation selects QueryResult.SubjectRevocation for Query.Tenant and Query.Subject; for services.
const TopicSubjectRevocation Topic = "subject_revocation"

// The channels through which an issuer revokes a subject. No token has them.
const (
	ChannelSCIM   Channel = "scim"
	ChannelLogout Channel = "logout"
)

// SubjectRevocation is the last revocation of a subject. The zero value means that there was none.
type SubjectRevocation struct {
	Time Time `msgpack:"t,omitempty"`
	// Record revokes all grants of earlier records, whatever the clocks said.
	Record     Ref  `msgpack:"r,omitempty"`
	IsDisabled bool `msgpack:"d,omitempty"`
}

// CheckIssueTime refuses a root token of the subject that was issued at issuedAt, if r revokes it.
func (r SubjectRevocation) CheckIssueTime(issuedAt Time) *Refusal {
	switch {
	case r.IsDisabled:
		return &Refusal{Code: GrantInvalid, Detail: "the token's subject was disabled at " + r.Time.String()}
	case r.Time != 0 && issuedAt <= r.Time:
		return &Refusal{Code: GrantInvalid, Detail: "all tokens of this subject were revoked at " + r.Time.String() + ", and this one was not provably issued later"}
	}
	return nil
}

// IsSubjectDisabled reports whether the subject of a SubjectRevoked event is disabled after it.
func (e *Event) IsSubjectDisabled() bool { return e.KindSpecificFlag }

// WithSubjectDisabled sets the value of [Event.IsSubjectDisabled].
func (e Event) WithSubjectDisabled(isDisabled bool) Event {
	e.KindSpecificFlag = isDisabled
	return e
}
