package ingress

import (
	"context"
	"encoding/json/v2"
	"slices"
	"strconv"

	"writ/events"
)

// buildDelegationKey returns the hashes of the key and the terms of d, or nil if d has no key. The key is scoped to the identity of
// principal and not to its token, so that a renewed token finds it.
func (s *Service) buildDelegationKey(ctx context.Context, principal *events.Principal, d events.Delegation) (*events.DelegationKey, error) {
	if d.Key == "" {
		return nil, nil
	}
	if err := checkNameLength("key", d.Key); err != nil {
		return nil, err
	}
	tools, err := s.Policy.LoadCatalog(ctx)
	if err != nil {
		return nil, err
	}
	if err := requireFormat2(tools, "a delegation's key"); err != nil {
		return nil, err
	}
	for _, list := range []*[]string{&d.Scopes, &d.Tools, &d.Objects} {
		*list = slices.Compact(slices.Sorted(slices.Values(*list)))
	}
	if ttl, err := events.ParseDuration(d.TTL); err == nil {
		d.TTL = ttl.String()
	}
	encodedTerms, err := json.Marshal(d, json.Deterministic(true))
	if err != nil {
		return nil, newInvalidRequest("the delegation has a value that is not valid UTF-8")
	}
	identity := []string{"delegation", d.Key, principal.Issuer, principal.Subject, principal.Workload, strconv.FormatBool(principal.IsUser), principal.Actor}
	return &events.DelegationKey{
		KeyHash:   s.Vault.Hash(principal.Tenant, append(identity, principal.Delegators...)...),
		TermsHash: s.Vault.Hash(principal.Tenant, "delegation terms", string(encodedTerms)),
	}, nil
}
