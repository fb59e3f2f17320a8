package events

import (
	"fmt"
	"maps"
	"slices"
)

// Delegation requests a token with fewer permissions than the caller's. It has the same JSON form in every protocol.
type Delegation struct {
	Actor string `json:"actor"`
	// Subject is set when a workload requests a token on behalf of a subject.
	Subject string   `json:"subject,omitempty"`
	Scopes  []string `json:"scopes,omitempty"`
	Tools   []string `json:"tools,omitempty"`
	// Objects lists the allowed objects, each written type:id.
	Objects []string `json:"objects,omitempty"`
	When    string   `json:"when,omitempty"`
	Purpose string   `json:"purpose,omitempty"`
	// TTL is the token's lifetime, as a duration such as 10m.
	TTL string `json:"ttl,omitempty"`
	// Depth and MaxCalls are pointers, so that an explicit zero is distinct from "no limit".
	Depth    *int   `json:"depth,omitempty"`
	MaxCalls *int64 `json:"max_calls,omitempty"`
	// Budgets maps a budget name to its limit, as an exact decimal.
	Budgets map[string]string `json:"budgets,omitempty"`
	// Key is an idempotency key. A request with the same key and terms gets the same grant. With a renewed token of the same
	// principal it gets a new grant, which shares the budgets of the first.
	Key string `json:"key,omitempty"`
}

// BuildTerms validates d and converts it to GrantTerms, with the expiry relative to now. It omits d.Objects, which the ingress
// must hash. Every error is a *Refusal.
func (d *Delegation) BuildTerms(now Time) (GrantTerms, error) {
	terms := GrantTerms{Actor: d.Actor, Subject: d.Subject, Scopes: d.Scopes, Tools: d.Tools, Condition: d.When, Purpose: d.Purpose, Depth: d.Depth}
	refuse := func(detail string) (GrantTerms, error) {
		return GrantTerms{}, &Refusal{Code: InvalidRequest, Detail: detail}
	}
	for _, field := range []struct {
		name   string
		values []string
	}{{"scopes", d.Scopes}, {"tools", d.Tools}, {"objects", d.Objects}} {
		if field.values != nil && len(field.values) == 0 {
			return refuse(field.name + " must not be empty: omit the field to inherit the parent grant's value")
		}
		if index := slices.Index(field.values, ""); index >= 0 {
			return refuse(fmt.Sprintf("%s[%d] must not be empty: remove the empty string from the list", field.name, index))
		}
	}
	if d.Actor == "" {
		return refuse("actor is required: name the actor that will use the token")
	}
	if d.MaxCalls != nil {
		if terms.MaxCalls = *d.MaxCalls; terms.MaxCalls < 1 {
			return refuse(fmt.Sprintf("max_calls must be at least 1, got %d", terms.MaxCalls))
		}
	}
	if d.TTL != "" {
		ttl, err := ParseDuration(d.TTL)
		if err != nil {
			return refuse("ttl: " + err.Error())
		}
		if ttl <= 0 {
			return refuse(fmt.Sprintf("ttl must be a positive duration, such as 10m, got %.40q", d.TTL))
		}
		terms.Expires = now.Add(ttl)
	}
	for _, name := range slices.Sorted(maps.Keys(d.Budgets)) {
		terms.Budgets = append(terms.Budgets, Amount{Budget: name, Value: d.Budgets[name]})
	}
	return terms, nil
}

// Token is the response to a Delegation.
type Token struct {
	AccessToken string `json:"access_token"`
	Grant       string `json:"grant"`
	Expires     Time   `json:"expires"`
	// Scope is the space-separated list of the token's scopes.
	Scope string `json:"scope,omitempty"`
}
