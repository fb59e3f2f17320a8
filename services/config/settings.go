package config

import (
	"slices"
	"strings"
	"time"

	"writ/events"
)

// CommandUpstream is the name of the upstream in `writ serve -- COMMAND`.
const CommandUpstream = "tools"

// BuildRecordedSettings returns the settings that the log records besides the policy: the retention, and each issuer's URL and
// tenants.
func (f *File) BuildRecordedSettings() *events.Settings {
	settings := new(events.Settings)
	if retention := time.Duration(f.Audit.Retention); retention != 0 {
		settings.RetentionMillis = max(retention.Milliseconds(), 1)
	}
	for _, issuer := range f.Identity.Issuers {
		settings.Issuers = append(settings.Issuers, events.Issuer{URL: issuer.URL, Tenants: issuer.ListTrustedTenants()})
	}
	slices.SortFunc(settings.Issuers, func(a, b events.Issuer) int { return strings.Compare(a.URL, b.URL) })
	settings.NoFile = f.origin.fileName == ""
	return settings
}

// ListTrustedTenants returns i.Tenants, or the default tenant if that is empty.
func (i *Issuer) ListTrustedTenants() []string {
	if len(i.Tenants) == 0 {
		return []string{events.DefaultTenant}
	}
	return i.Tenants
}
