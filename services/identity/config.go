package identity

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/go-jose/go-jose/v4"

	"writ/services/config"
	"writ/services/decide/expr"
	"writ/services/keyset"
)

// CheckConfig validates the identity section and each upstream's auth section of file. The error is a config.Problems. CheckConfig
// makes no network requests.
func CheckConfig(file *config.File) error {
	var problems config.Problems
	_, err := compileIssuers(file.Identity, resolveBaseURL(file.Identity, "http://localhost"))
	if problem, ok := errors.AsType[config.Problem](err); ok {
		problems = append(problems, problem)
	}
	for _, name := range slices.Sorted(maps.Keys(file.Upstreams)) {
		if err := checkUpstreamAuth(name, file.Upstreams[name]); err != nil {
			problems = append(problems, config.Problem{Path: "upstreams." + name + ".auth", Message: err.Error()})
		}
	}
	if problems == nil {
		return nil
	}
	return problems
}

func compileIssuers(cfg config.Identity, baseURL string) ([]*externalIssuer, error) {
	if u, err := url.Parse(baseURL); cfg.URL != "" && (err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" || baseURL != u.Scheme+"://"+u.Host) {
		return nil, config.Problem{Path: "identity.url", Message: "must be a scheme and a host with no path, such as https://writ.example.com"}
	}
	var issuers []*externalIssuer
	for _, name := range slices.Sorted(maps.Keys(cfg.Issuers)) {
		external := newExternalIssuer(name, cfg.Issuers[name], baseURL)
		err := external.checkConfig()
		for _, other := range issuers {
			err = cmp.Or(err, isolateSubjects(external, other))
			if err == nil && external.Introspection != nil && other.Introspection != nil {
				err = fmt.Errorf("introspection: issuer %s sets it too, and an opaque token does not say which issuer may see it", other.name)
			}
		}
		if err != nil {
			return nil, config.Problem{Path: "identity.issuers." + name, Message: err.Error()}
		}
		issuers = append(issuers, external)
	}
	return issuers, nil
}

func newExternalIssuer(name string, cfg config.Issuer, baseURL string) *externalIssuer {
	external := &externalIssuer{Issuer: cfg, name: name, audiences: []string{cfg.Audience}}
	if cfg.Audience == "" {
		external.audiences = []string{baseURL + mcpPath, baseURL, baseURL + "/"}
	}
	if len(external.Algorithms) == 0 {
		external.Algorithms = []string{"RS256", "PS256", "ES256", "EdDSA"}
	}
	external.Tenants = cfg.ListTrustedTenants()
	external.keys = keyset.New(external.resolveJWKSURL)
	return external
}

func (external *externalIssuer) checkConfig() error {
	if err := keyset.CheckURL(external.URL); err != nil {
		return fmt.Errorf("url: %w", err)
	}
	if err := keyset.CheckURL(external.JWKSURL); external.JWKSURL != "" && err != nil {
		return fmt.Errorf("jwks_url: %w", err)
	}
	for _, name := range external.Algorithms {
		if !slices.Contains(publicKeyAlgorithms, jose.SignatureAlgorithm(name)) {
			return fmt.Errorf("algorithms: %q is not one of %v", name, publicKeyAlgorithms)
		}
	}
	if external.Claims.Tenant == "" && external.hasSeveralTenants() {
		return fmt.Errorf("tenants allows several tenants, so claims.tenant must be set to select a token's tenant from %.80q", external.Tenants)
	}
	if err := cmp.Or(external.checkIntrospectionConfig(), external.checkSCIMConfig()); err != nil {
		return err
	}
	c := external.Claims
	expressions := []config.Expr{c.Tenant, c.Subject, c.Workload, c.Actor, c.Roles, c.Scopes, c.IsUser, external.Condition}
	if external.SignIn != nil {
		if external.SignIn.ClientID == "" {
			return errors.New("sign_in.client_id: must be set")
		}
		expressions = append(expressions, external.SignIn.Condition)
	}
	for _, expression := range expressions {
		if expression == "" {
			continue
		}
		if _, err := expr.Compile(string(expression), expr.Scope{"claims": nil}); err != nil {
			return fmt.Errorf("claims: %w", err)
		}
	}
	return nil
}

func (external *externalIssuer) hasSeveralTenants() bool {
	return len(external.Tenants) > 1 || isPattern(external.Tenants[0])
}

// isolateSubjects ensures that issuers a and b cannot produce the same subject in the same tenant, unless both set
// shared_subjects. If one's subject prefix extends the other's, it adds the longer prefix to the other's reservedPrefixes.
func isolateSubjects(a, b *externalIssuer) error {
	switch {
	case a.URL == b.URL:
		return fmt.Errorf("url: issuer %s has the same url as issuer %s", b.name, a.name)
	case !mayShareTenant(a.Tenants, b.Tenants) || a.SharedSubjects && b.SharedSubjects:
	case a.SubjectPrefix == b.SubjectPrefix:
		return fmt.Errorf("subjects could collide with those of issuer %s in the same tenant: set subject_prefix on one issuer, or set shared_subjects on both if equal subjects are the same user", b.name)
	case strings.HasPrefix(a.SubjectPrefix, b.SubjectPrefix):
		b.reservedPrefixes = append(b.reservedPrefixes, a.SubjectPrefix)
	case strings.HasPrefix(b.SubjectPrefix, a.SubjectPrefix):
		a.reservedPrefixes = append(a.reservedPrefixes, b.SubjectPrefix)
	}
	return nil
}

// mayShareTenant reports whether the tenant lists a and b may match a common tenant. It conservatively treats any two patterns as
// overlapping.
func mayShareTenant(a, b []string) bool {
	return slices.ContainsFunc(a, isPattern) && slices.ContainsFunc(b, isPattern) ||
		slices.ContainsFunc(a, func(t string) bool { return config.Match(b, t) }) ||
		slices.ContainsFunc(b, func(t string) bool { return config.Match(a, t) })
}

func isPattern(s string) bool { return strings.Contains(s, "*") }
