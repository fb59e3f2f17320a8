package api

import "writ/events"

// SignInLink is a single-use URL that signs a user in to the console.
type SignInLink struct {
	URL     string      `json:"url"`
	Expires events.Time `json:"expires"`
}

// OperatorPrefix is the prefix of the subject with which commands act as the data directory's operator.
const OperatorPrefix = events.OperatorPrefix

// IsOperator reports whether subject has OperatorPrefix. It is not an authorization check: use events.Principal.IsOperator for
// that.
func IsOperator(subject string) bool { return events.IsOperatorSubject(subject) }
