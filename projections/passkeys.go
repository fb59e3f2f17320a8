package projections

import (
	"iter"
	"slices"

	"writ/events"
)

const (
	// maxRemovedPasskeys is the number of removed passkeys that the state retains for each subject.
	maxRemovedPasskeys = 16
	// maxPasskeyChanges is the length of the list of recent changes.
	maxPasskeyChanges = 256
)

type passkeyTables struct {
	passkeysBySubject *table[[]events.Passkey]
	// passkeyTenants holds the record that first activated a passkey in each tenant.
	passkeyTenants *table[events.Ref]
	// passkeyNonces holds the record of each accepted assertion, by its passkey and nonce.
	passkeyNonces  *table[events.Ref]
	passkeyChanges *table[[]events.Passkey]
}

func newPasskeyTables(s *State) passkeyTables {
	return passkeyTables{
		newTable[[]events.Passkey](s, "Y", true), newTable[events.Ref](s, "y", false), newTable[events.Ref](s, "Z", false), newTable[[]events.Passkey](s, "z", true),
	}
}

// ListPasskeys returns the passkeys of subject in tenant, oldest first, including recently removed ones.
func (s *State) ListPasskeys(tenant, subject string) []events.Passkey {
	return derefOrZero(s.passkeysBySubject.get(formatSubjectKey(tenant, subject)))
}

// ScanPasskeys yields the result of ListPasskeys for each subject of tenant that has one.
func (s *State) ScanPasskeys(tenant string) iter.Seq[*[]events.Passkey] {
	return s.passkeysBySubject.scan(formatSubjectKey(tenant, ""), "")
}

// HasActivatedPasskey reports whether any passkey has ever been active in tenant.
func (s *State) HasActivatedPasskey(tenant string) bool { return s.passkeyTenants.get(tenant) != nil }

// IsAssertionUsed reports whether a record has an assertion with the passkey and the nonce of assertion.
func (s *State) IsAssertionUsed(assertion *events.Assertion) bool {
	return s.passkeyNonces.get(assertion.PasskeyID+assertion.Nonce) != nil
}

// ListPasskeyChanges returns the state of a passkey after each recent change, oldest first.
func (s *State) ListPasskeyChanges() []events.Passkey { return derefOrZero(s.passkeyChanges.get("")) }

// markAssertionUsed stores the nonce of the record's assertion. That of a refused command is stored too, since the log discloses it.
func (a recordApplier) markAssertionUsed() {
	if assertion := a.Command.FindAssertion(); assertion != nil {
		a.passkeyNonces.put(assertion.PasskeyID+assertion.Nonce, new(a.ref))
	}
}

// storePasskey replaces the stored state of key. It copies each list, because responses may refer to the previous one.
func (a recordApplier) storePasskey(key events.Passkey) {
	keys := slices.Clone(a.ListPasskeys(key.Tenant, key.Subject))
	index := slices.IndexFunc(keys, func(other events.Passkey) bool { return other.ID == key.ID })
	if index < 0 {
		index, keys = len(keys), append(keys, events.Passkey{})
	}
	if key.Records = keys[index].Records; key.RemovedAt == 0 {
		key.Records = append(slices.Clip(key.Records), a.ref)
	}
	keys[index] = key
	isRemoved := func(k events.Passkey) bool { return k.RemovedAt != 0 }
	if len(keys)-len(slices.DeleteFunc(slices.Clone(keys), isRemoved)) > maxRemovedPasskeys {
		oldest := slices.IndexFunc(keys, isRemoved)
		keys = slices.Delete(keys, oldest, oldest+1)
	}
	a.passkeysBySubject.put(formatSubjectKey(key.Tenant, key.Subject), &keys)
	if key.IsActive() && !a.HasActivatedPasskey(key.Tenant) {
		a.passkeyTenants.put(key.Tenant, new(a.ref))
	}
	changes := a.ListPasskeyChanges()
	a.passkeyChanges.put("", new(append(slices.Clip(changes[max(0, len(changes)+1-maxPasskeyChanges):]), key)))
}
