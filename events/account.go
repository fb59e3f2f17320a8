package events

import "slices"

// AccountBinding names the account that a call's subject had connected at an upstream when the call was made. The call's requests
// are sent with no other account.
type AccountBinding struct {
	Upstream string `msgpack:"u"`
	// AccountID is opaque. It changes unless a new login is known to be for the same account.
	AccountID string `msgpack:"i"`
}

// FindAccountID returns the ID of the account at upstream to which c is bound, or "".
func (c *Call) FindAccountID(upstream string) string {
	bindings := c.GetOptions().Accounts
	if i := slices.IndexFunc(bindings, func(b AccountBinding) bool { return b.Upstream == upstream }); i >= 0 {
		return bindings[i].AccountID
	}
	return ""
}

// NewLoginRequiredRefusal returns the refusal of a call whose subject has no usable login at upstream.
func NewLoginRequiredRefusal(upstream string) *Refusal {
	return &Refusal{Code: LoginRequired, Detail: "upstream " + upstream + " uses each person's own account, and the subject has not connected one, or its login has expired"}
}

// NewAccountChangedRefusal returns the refusal of a request that is bound to another account at upstream than the connected one.
func NewAccountChangedRefusal(upstream string) *Refusal {
	return &Refusal{Code: AccountChanged, Detail: "the login at upstream " + upstream + " has been replaced since the original call was made, and may be for another account"}
}
