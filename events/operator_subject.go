package events

import "strings"

// OperatorPrefix is the prefix of the subject with which commands act as the data directory's operator.
const OperatorPrefix = "operator:"

// IsOperatorSubject reports whether subject has OperatorPrefix. It is not an authorization check: use Principal.IsOperator for that.
func IsOperatorSubject(subject string) bool { return strings.HasPrefix(subject, OperatorPrefix) }
