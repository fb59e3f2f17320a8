package api

import "writ/events"

// SubjectRequest names a subject. Tenant defaults to the caller's.
type SubjectRequest struct {
	Subject string `json:"subject"`
	Tenant  string `json:"tenant,omitempty"`
}

// RevokeSubjectRequest ends every token that was issued to a subject until now.
type RevokeSubjectRequest struct {
	SubjectRequest `json:",inline"`
	// Disable also refuses the subject's future tokens.
	Disable bool `json:"disable,omitzero"`
}

// SubjectRevocation is the result of revoking, disabling or enabling a subject.
type SubjectRevocation struct {
	Subject    string      `json:"subject"`
	Tenant     string      `json:"tenant"`
	Revoked    events.Time `json:"revoked,omitzero"`
	IsDisabled bool        `json:"disabled"`
	// InFlight lists the subject's first operations that started and have no known outcome. Total is the number of all such operations.
	InFlight []*Operation `json:"in_flight"`
	Total    int          `json:"in_flight_total"`
	// Warning is set if no token of the subject has been used, which suggests a misspelling.
	Warning string `json:"warning,omitempty"`
}
