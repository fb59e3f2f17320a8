package api

import "writ/events"

// AccountsPagePath is the console page on which a user connects their accounts.
const AccountsPagePath = "/accounts"

// AccountState is the state of a subject's login at an upstream.
type AccountState string

// The account states. An expired login can no longer be renewed, so the user must connect again.
const (
	AccountNotConnected AccountState = "not_connected"
	AccountConnected    AccountState = "connected"
	AccountExpired      AccountState = "expired"
)

// Account is a subject's login at an upstream with the auth mode per_subject. It contains no token.
type Account struct {
	Upstream string       `json:"upstream"`
	State    AccountState `json:"state"`
	// Host is the host in the upstream's URL.
	Host string `json:"host"`
	// Name is the issuer's name for the account, if its tokens state one.
	Name        string      `json:"name,omitempty"`
	Scopes      []string    `json:"scopes,omitempty"`
	ConnectedAt events.Time `json:"connected_at,omitzero"`
	// Warning is set in the response to a disconnection if the issuer did not revoke the tokens.
	Warning string `json:"warning,omitempty"`
}

// AccountList lists a subject's accounts, sorted by upstream.
type AccountList struct {
	Accounts []Account `json:"accounts"`
}

// AccountAuthorization is the response to a request to connect an account.
type AccountAuthorization struct {
	// URL is the issuer's authorization page. It redirects to the console, where the same user must be signed in.
	URL     string      `json:"url"`
	Expires events.Time `json:"expires"`
}

// AccountCallback completes the connection of an account.
type AccountCallback struct {
	// Query is the query string of the issuer's redirect.
	Query string `json:"query"`
}
