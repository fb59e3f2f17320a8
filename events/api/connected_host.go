package api

import "writ/events"

// ConnectedHost is an agent host that a user has authorized at writ's authorization server.
type ConnectedHost struct {
	ID      string `json:"id"`
	Tenant  string `json:"tenant"`
	Subject string `json:"subject"`
	// Name is chosen by the host, and is not verified.
	Name  string `json:"name"`
	Actor string `json:"actor"`
	// Workload is the URL of the host's client ID metadata document, if writ has fetched one.
	Workload    string   `json:"workload,omitempty"`
	RedirectURI string   `json:"redirect_uri"`
	Scopes      []string `json:"scopes,omitempty"`
	// Grant is the grant of all of the host's access tokens.
	Grant   string      `json:"grant"`
	Created events.Time `json:"created"`
	// Refreshed is when the host last obtained an access token.
	Refreshed events.Time `json:"refreshed"`
	Expires   events.Time `json:"expires"`
}

// ConnectedHostList is one page of connected hosts. If Next is not empty, it is the cursor of the next page.
type ConnectedHostList struct {
	Hosts []ConnectedHost `json:"hosts"`
	Next  string          `json:"next,omitempty"`
}

// ConsentRequest is a user's decision on a host's authorization request.
type ConsentRequest struct {
	// Request is the query string of the authorization request.
	Request string `json:"request"`
	Allow   bool   `json:"allow"`
}

// ConsentResponse has the URL that delivers the authorization response to the host.
type ConsentResponse struct {
	RedirectTo string `json:"redirect_to"`
}
