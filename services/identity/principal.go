package identity

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"writ/events"
)

const (
	maxNameBytes  = 256
	maxListLength = 256
)

// checkPrincipal checks the invariants that every principal must satisfy, regardless of its issuer.
func checkPrincipal(p *events.Principal) error {
	switch {
	case p.Tenant == "":
		return fmt.Errorf("the token has no tenant (subject %.80q, workload %.80q)", p.Subject, p.Workload)
	case p.Subject == "" && (p.IsUser || p.Workload == ""): // a workload token has no subject, and is valid only for token exchange
		return fmt.Errorf("the token has no subject, which only a workload token may omit (user token: %t, workload %.80q)", p.IsUser, p.Workload)
	case p.GrantID == "":
		return fmt.Errorf("the token has no grant ID (subject %.80q, workload %.80q)", p.Subject, p.Workload)
	case p.IsUser && p.Actor != "":
		return fmt.Errorf("a user token cannot have an actor, got %.80q", p.Actor)
	case p.IsUser && (p.Delegated || len(p.Delegators) > 0):
		return fmt.Errorf("a user token cannot be delegated or have delegators (delegated: %t, delegator count: %d)", p.Delegated, len(p.Delegators))
	case !p.IsUser && p.Actor == "":
		return fmt.Errorf("an agent token requires an actor, and the token of subject %.80q has none", p.Subject)
	case !p.IsUser && p.HasRole(events.RoleOperator):
		return fmt.Errorf("an agent token cannot have the operator role (actor %.80q)", p.Actor)
	}
	return checkNames([]string{p.Tenant, p.Subject, p.Workload, p.Actor, p.ClientID}, p.Delegators, p.Scopes, p.Roles, p.Upstreams)
}

func checkNames(lists ...[]string) error {
	for _, names := range lists {
		if len(names) > maxListLength {
			return fmt.Errorf("a list of scopes, roles, delegators or upstreams has %d items, and the maximum is %d", len(names), maxListLength)
		}
		for _, name := range names {
			if len(name) > maxNameBytes {
				return fmt.Errorf("a name is %d bytes long, and the maximum is %d", len(name), maxNameBytes)
			}
			if !utf8.ValidString(name) {
				return fmt.Errorf("a name contains invalid UTF-8: %.80q", name)
			}
			if i := strings.IndexFunc(name, isUnprintable); i >= 0 {
				return fmt.Errorf("a name contains a character that is not printable, at byte %d", i)
			}
		}
	}
	return nil
}

// isUnprintable reports whether r is not printable. Such characters could make two names look identical, or control a terminal.
func isUnprintable(r rune) bool { return !unicode.IsPrint(r) }
