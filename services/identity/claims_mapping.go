package identity

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"slices"
	"strings"

	"writ/events"
	"writ/events/api"
	"writ/services/config"
	"writ/services/decide/expr"
)

// claimsEvaluator evaluates configured expressions on one token's claims and records the first error.
type claimsEvaluator struct {
	payload []byte
	vars    expr.Vars
	err     error
}

func newClaimsEvaluator(payload []byte) *claimsEvaluator {
	return &claimsEvaluator{payload: payload, vars: expr.Vars{Claims: expr.NewDoc(payload)}}
}

// evaluateSetting evaluates source, the expression configured at the key setting. It returns fallback if source is empty. An error
// is recorded in evaluator.err.
func evaluateSetting[T any](evaluator *claimsEvaluator, setting string, source config.Expr, evaluate func(*expr.Program, *expr.Vars) (T, error), fallback T) T {
	if source == "" {
		return fallback
	}
	var value T
	program, err := expr.CompileUnscoped(string(source))
	if err == nil {
		value, err = evaluate(program, &evaluator.vars)
	}
	if err != nil && evaluator.err == nil {
		evaluator.err = newInvalidTokenError("writ's " + setting + " expression cannot be evaluated on the token's claims: " + err.Error())
	}
	return value
}

// buildPrincipal maps the claims of a token to a principal. The token's signature must already be verified.
func (external *externalIssuer) buildPrincipal(evaluator *claimsEvaluator, c *standardClaims, isUser bool, expires events.Time) (*events.Principal, error) {
	evalText, evalTexts := (*expr.Program).EvalID, (*expr.Program).EvalIDs
	p := &events.Principal{
		Tenant:   evaluateSetting(evaluator, "claims.tenant", external.Claims.Tenant, evalText, external.Tenants[0]),
		Subject:  evaluateSetting(evaluator, "claims.subject", external.Claims.Subject, evalText, c.Subject),
		Workload: evaluateSetting(evaluator, "claims.workload", external.Claims.Workload, evalText, cmp.Or(c.ClientID, c.AuthorizedParty, c.OktaClientID, c.EntraClientID)),
		Roles:    slices.DeleteFunc(evaluateSetting(evaluator, "claims.roles", external.Claims.Roles, evalTexts, nil), func(r string) bool { return r == events.RoleOperator }),
		Issuer:   external.URL,
		IsUser:   isUser,
		GrantID:  computeGrantID(evaluator.payload), // not of the signature, whose several valid encodings would escape revocation
		Expires:  expires,
	}
	if issuedAt := cmp.Or(c.IssuedAt, c.NotBefore); issuedAt != nil {
		p.IssuedAt = events.FromTime(issuedAt.Time())
	}
	if !isUser {
		actor, delegators := c.Act.Flatten()
		p.Actor, p.Delegators = evaluateSetting(evaluator, "claims.actor", external.Claims.Actor, evalText, cmp.Or(actor, p.Workload, p.Subject)), delegators
	}
	p.Scopes = strings.Fields(strings.Join(evaluateSetting(evaluator, "claims.scopes", external.Claims.Scopes, evalTexts, c.parseScopes()), " "))
	switch {
	case evaluator.err != nil:
		return nil, evaluator.err
	case p.Subject == "":
		return nil, newInvalidTokenError("the token has no subject")
	case !config.Match(external.Tenants, p.Tenant):
		return nil, newInvalidTokenError("the token's tenant is not among the issuer's configured tenants")
	}
	for _, name := range []*string{&p.Subject, &p.Workload} {
		var err error
		if *name, err = external.addSubjectPrefix(*name); err != nil {
			return nil, newInvalidTokenError(err.Error())
		}
	}
	if api.IsOperator(p.Subject) {
		return nil, newInvalidTokenError("the subject has a name that is reserved for the operator")
	}
	if err := checkPrincipal(p); err != nil {
		return nil, newInvalidTokenError(err.Error())
	}
	return p, nil
}

// computeGrantID returns the ID of the root grant of an external token, from the bytes that identify the token.
func computeGrantID(identifier []byte) string {
	sum := sha256.Sum256(identifier)
	return hex.EncodeToString(sum[:16])
}

// addSubjectPrefix returns writ's name for the issuer's subject or workload name. An empty name stays empty.
func (external *externalIssuer) addSubjectPrefix(name string) (string, error) {
	if name == "" {
		return "", nil
	}
	name = external.SubjectPrefix + name
	if slices.ContainsFunc(external.reservedPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
		return "", errors.New("the subject or workload starts with the subject_prefix of another issuer")
	}
	return name, nil
}

// parseScopes returns the scope claim or, failing that, the scp claim. Each may be a space-separated string or an array.
func (c *standardClaims) parseScopes() []string {
	for _, claim := range []jsontext.Value{c.Scope, c.Scp} {
		var joined string
		var list []string
		if json.Unmarshal(claim, &joined) == nil {
			return strings.Fields(joined)
		} else if json.Unmarshal(claim, &list) == nil {
			return list
		}
	}
	return nil
}
