package api

import "writ/events"

// Grant describes a node in the delegation tree.
type Grant struct {
	events.Grant       `json:",inline"`
	events.GrantStatus `json:",inline"`
	// ObjectNames lists the allowed objects, as written in the request.
	ObjectNames []string `json:"objects,omitempty"`
}

// GrantList is one page of grants, oldest first. Next may be set even if the page is not full.
type GrantList struct {
	Grants []Grant `json:"grants"`
	Next   string  `json:"next,omitempty"`
}

// Revocation is the response to a request to revoke a grant.
type Revocation struct {
	Grant   string      `json:"grant"`
	Revoked events.Time `json:"revoked"`
	// InFlight lists the first operations that started under the grant and have no known outcome. Total is the number of all such
	// operations.
	InFlight []*Operation `json:"in_flight"`
	Total    int          `json:"in_flight_total"`
}
