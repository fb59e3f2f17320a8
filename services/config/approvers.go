package config

import (
	"fmt"
	"iter"
	"maps"
	"slices"
)

// NamesUsers reports whether a selects approvers by role or by subject.
func (a *Approvers) NamesUsers() bool { return a.Role != "" || len(a.Subjects) > 0 }

// IsRestrictive reports whether a demands more than the default approvers do.
func (a *Approvers) IsRestrictive() bool {
	return a.NamesUsers() || a.RequiresPasskey || a.Issuer != ""
}

// scanApprovers yields the approvers of every rule and quota, with their key paths.
func (p *Policy) scanApprovers() iter.Seq2[string, *Approvers] {
	return func(yield func(string, *Approvers) bool) {
		for i := range p.Rules {
			if !yield(fmt.Sprintf("rules[%d].approvers", i), &p.Rules[i].Approvers) {
				return
			}
		}
		for i := range p.Quotas {
			if !yield(fmt.Sprintf("quotas[%d].approvers", i), &p.Quotas[i].Approvers) {
				return
			}
		}
	}
}

// findPasskeyOrIssuerKey returns the path of a key that requires a passkey or an issuer of approvers, or "".
func (p *Policy) findPasskeyOrIssuerKey() string {
	if p.Approvals.RequiresPasskey {
		return "approvals.passkey"
	}
	for path, approvers := range p.scanApprovers() {
		if approvers.RequiresPasskey {
			return path + ".passkey"
		} else if approvers.Issuer != "" {
			return path + ".issuer"
		}
	}
	return ""
}

// buildApproverIssuers returns the value of Policy.ApproverIssuers.
func (f *File) buildApproverIssuers() map[string]string {
	urlsByName := map[string]string{}
	for _, approvers := range f.scanApprovers() {
		if issuer, isConfigured := f.Identity.Issuers[approvers.Issuer]; isConfigured {
			urlsByName[approvers.Issuer] = issuer.URL
		}
	}
	return urlsByName
}

// listUnknownIssuers returns a Problem for each issuer of approvers that identity.issuers lacks.
func (f *File) listUnknownIssuers() (problems Problems) {
	for path, approvers := range f.scanApprovers() {
		if _, isConfigured := f.Identity.Issuers[approvers.Issuer]; !isConfigured && approvers.Issuer != "" {
			hint := SuggestName(approvers.Issuer, slices.Collect(maps.Keys(f.Identity.Issuers)), "add it under identity.issuers")
			problems = append(problems, Problem{Path: path + ".issuer", Message: fmt.Sprintf("unknown issuer %q; %s", approvers.Issuer, hint)})
		}
	}
	return problems
}
