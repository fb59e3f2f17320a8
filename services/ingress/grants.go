package ingress

import (
	"cmp"
	"context"
	"slices"

	"writ/events"
	"writ/events/api"
	"writ/services/config"
	"writ/services/decide"
	"writ/services/policyclient"
)

// MaxListLength limits the tools, objects, scopes and budgets of one grant or standing approval.
const MaxListLength = 1000

// checkListLength refuses a length above MaxListLength. field is the list's name in the refusal.
func checkListLength(field string, length int) error {
	if length > MaxListLength {
		return newInvalidRequest("%s has %d items, and may have at most %d", field, length, MaxListLength)
	}
	return nil
}

// CreateGrant records a child of principal's grant with terms, and with the objects and the key of d. It returns the principal for the
// grant's token.
func (s *Service) CreateGrant(ctx context.Context, principal *events.Principal, terms events.GrantTerms, d events.Delegation) (*events.Principal, error) {
	err := cmp.Or(
		checkListLength("tools", len(terms.Tools)), checkListLength("scopes", len(terms.Scopes)), checkListLength("budgets", len(terms.Budgets)),
		checkNameLength("actor", terms.Actor), checkNameLength("subject", terms.Subject), checkNameLength("purpose", terms.Purpose),
	)
	if err != nil {
		return nil, err
	}
	if err := s.checkToolPatterns(ctx, principal, terms.Tools); err != nil {
		return nil, err
	}
	if terms.Objects, err = s.HashObjects(principal.Tenant, d.Objects); err != nil {
		return nil, err
	}
	if terms.SealedObjectNames, err = s.sealObjectNames(principal, d.Objects); err != nil {
		return nil, err
	}
	key, err := s.buildDelegationKey(ctx, principal, d)
	if err != nil {
		return nil, err
	}
	response, err := s.Policy.SendAction(ctx, principal, events.Action{Verb: events.Delegate, Terms: &terms, DelegationKey: key})
	if err != nil {
		return nil, err
	}
	return response.QueryResult.Principal, nil
}

// checkToolPatterns refuses a pattern that matches no tool that exists for principal.
func (s *Service) checkToolPatterns(ctx context.Context, principal *events.Principal, patterns []string) error {
	if len(patterns) == 0 || principal.IsOperator() { // The leader refuses every delegation by the operator.
		return nil
	}
	unmatched := slices.Clone(patterns)
	// The cached catalog may lack a tool that has just been pinned.
	for _, loadCatalog := range [...]func(context.Context) (*policyclient.Catalog, error){s.Policy.LoadCatalog, s.Policy.ReloadCatalog} {
		tools, err := loadCatalog(ctx)
		if err != nil {
			return err
		}
		names := decide.ListCallableNames(tools.Catalog, principal)
		unmatched = slices.DeleteFunc(unmatched, func(pattern string) bool {
			return slices.ContainsFunc(names, func(name string) bool { return config.Match([]string{pattern}, name) })
		})
		if len(unmatched) == 0 {
			return nil
		}
	}
	listable, err := s.ListTools(ctx, principal) // A suggestion names only tools that principal may list.
	if err != nil {
		return err
	}
	var names []string
	for _, tool := range listable {
		names = append(names, tool.Name)
	}
	return newInvalidRequest("tools: %q matches no tool; %s", unmatched[0], config.SuggestName(unmatched[0], names, "writ tools lists them"))
}

// RevokeGrant revokes the grant grantID and its descendants. An empty grantID means principal's own grant.
func (s *Service) RevokeGrant(ctx context.Context, principal *events.Principal, grantID string) (*api.Revocation, error) {
	if err := checkNameLength("the grant id", grantID); err != nil {
		return nil, err
	}
	response, err := s.Policy.SendAction(ctx, principal, events.Action{Verb: events.Revoke, Target: grantID})
	if err != nil {
		return nil, err
	}
	result := response.QueryResult
	revocation := &api.Revocation{Grant: result.Grants[0].ID, Revoked: result.Grants[0].RevokedAt, Total: result.TotalCount}
	for _, op := range result.Ops {
		revocation.InFlight = append(revocation.InFlight, &BuildSummary(op).Operation)
	}
	return revocation, nil
}

// CreateStandingApproval records approval, limited to objects if there are any, and returns it as recorded. assertion may be nil.
func (s *Service) CreateStandingApproval(ctx context.Context, principal *events.Principal, approval events.StandingApproval, objects []string, assertion *events.Assertion) (events.StandingApproval, error) {
	names := slices.Concat(approval.Tools, approval.Actors, []string{approval.Tenant, approval.Subject})
	err := checkListLength("the list of tools, actors, tenant and subject", len(names))
	for _, name := range names {
		err = cmp.Or(err, checkNameLength("a name in the standing approval", name))
	}
	if err != nil {
		return approval, err
	}
	if approval.Objects, err = s.HashObjects(approval.Tenant, objects); err != nil {
		return approval, err
	}
	// The object names are sealed under the key of the subject that they concern, so that erasing that subject erases them.
	keyOwner := principal
	if approval.Subject != "" && (principal.IsOperator() || approval.Tenant == principal.Tenant) {
		keyOwner = &events.Principal{Tenant: cmp.Or(approval.Tenant, principal.Tenant), Subject: approval.Subject}
	}
	action := events.Action{Verb: events.CreateStandingApproval, StandingApproval: &approval, Assertion: assertion}
	if action.Text, err = s.sealObjectNames(keyOwner, objects); err != nil {
		return approval, err
	}
	response, err := s.Policy.SendAction(ctx, principal, action)
	if err != nil {
		return approval, err
	}
	return response.QueryResult.StandingApprovals[0], nil
}
