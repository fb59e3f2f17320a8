package decide

import (
	"slices"
	"strings"

	"writ/events"
	"writ/services/config"
)

// externalGrantIDLength is the length of the root grant ID of an OpenID Connect token. The IDs of the embedded issuer are shorter.
const externalGrantIDLength = 32

// findIssuer returns the issuer with that URL, or the zero Issuer.
func findIssuer(issuers []events.Issuer, url string) events.Issuer {
	if i := slices.IndexFunc(issuers, func(issuer events.Issuer) bool { return issuer.URL == url }); i >= 0 {
		return issuers[i]
	}
	return events.Issuer{}
}

// trustsIssuer reports whether the active configuration accepts tokens for tenant from the issuer at url.
func (d *decisionBuilder) trustsIssuer(url, tenant string) bool {
	settings := d.State.CatalogSource().Settings
	return url == "" || settings == nil || config.Match(findIssuer(settings.Issuers, url).Tenants, tenant)
}

// isIssuerRemoved reports whether the issuer of the root of chain is not trusted, or was removed after that root was recorded.
func (d *decisionBuilder) isIssuerRemoved(chain []*events.Grant) bool {
	settings := d.State.CatalogSource().Settings
	if len(chain) == 0 || settings == nil {
		return false
	}
	root := chain[len(chain)-1]
	if root.Issuer != "" {
		issuer := findIssuer(settings.Issuers, root.Issuer)
		return !config.Match(issuer.Tenants, root.Tenant) || root.ConfigNumber < issuer.RemovedInConfig
	}
	if len(root.ID) != externalGrantIDLength {
		return false
	}
	// A format 1 grant does not record its issuer, so the removal of any issuer invalidates it.
	return slices.ContainsFunc(settings.Issuers, func(issuer events.Issuer) bool { return issuer.RemovedInConfig != 0 }) ||
		!slices.ContainsFunc(settings.Issuers, func(issuer events.Issuer) bool { return config.Match(issuer.Tenants, root.Tenant) })
}

// newIssuerRefusal refuses a token for tenant from the issuer at url, which is no longer trusted.
func (d *decisionBuilder) newIssuerRefusal(url, tenant string) *events.Refusal {
	if tenants := findIssuer(d.State.CatalogSource().Settings.Issuers, url).Tenants; len(tenants) > 0 && !config.Match(tenants, tenant) {
		return newRefusal(events.GrantInvalid, "the token's issuer is no longer trusted for the tenant "+tenant)
	}
	return newRefusal(events.GrantInvalid, "the token's issuer was removed from identity.issuers") // url may contain an expanded secret.
}

// mergeIssuers returns the issuers to record in configuration configNumber: the configured ones, and the removed ones with an
// empty tenant list.
func mergeIssuers(recorded, configured []events.Issuer, configNumber uint64, now events.Time) []events.Issuer {
	merged := slices.Clone(configured)
	for i := range merged {
		previous := findIssuer(recorded, merged[i].URL)
		merged[i].RemovedInConfig, merged[i].RemovedAt = previous.RemovedInConfig, previous.RemovedAt
	}
	for _, issuer := range recorded {
		if findIssuer(configured, issuer.URL).URL != "" {
			continue
		}
		if len(issuer.Tenants) > 0 {
			issuer.Tenants, issuer.RemovedInConfig, issuer.RemovedAt = nil, configNumber, now
		}
		merged = append(merged, issuer)
	}
	slices.SortFunc(merged, func(a, b events.Issuer) int { return strings.Compare(a.URL, b.URL) })
	return merged
}
