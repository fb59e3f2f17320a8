package config

import (
	"maps"
	"slices"
)

// AdvertiseEmbedded is the value of Identity.Advertise that selects writ's own authorization server.
const AdvertiseEmbedded = "embedded"

// HostSignIn configures writ's own authorization server.
type HostSignIn struct {
	TTL      Duration `json:"ttl,omitzero" doc:"How long a host stays connected before its user must sign in again. Default 30d."`
	TokenTTL Duration `json:"token_ttl,omitzero" doc:"The lifetime of a host's access token. Default 1h."`
	URLs     URLs     `json:"urls,omitzero" doc:"The egress policy for fetching client ID metadata documents."`
}

// ListAdvertisedIssuers returns the names of the external issuers at which agent hosts sign in. It is empty if they sign in at
// writ's own authorization server.
func (i Identity) ListAdvertisedIssuers() []string {
	if _, isIssuer := i.Issuers[i.Advertise]; isIssuer && i.Advertise != "" {
		return []string{i.Advertise}
	}
	names := slices.Sorted(maps.Keys(i.Issuers))
	if i.Advertise != "" || slices.ContainsFunc(names, func(name string) bool { return i.Issuers[name].SignIn != nil }) {
		return nil
	}
	return names
}
