package events

// LegalHold prevents the erasure of a subject's or a tenant's payloads. Tenant, Subject and Matter identify it.
type LegalHold struct {
	Tenant string `msgpack:"n" json:"tenant"`
	// Subject is empty for a hold on the whole tenant.
	Subject string `msgpack:"s,omitempty" json:"subject,omitempty"`
	// Matter names the case, so that holds on the same payloads are released independently.
	Matter string `msgpack:"m" json:"matter"`
	// Author placed the hold or, in System.ReleaseLegalHold, releases it.
	Author Author `msgpack:"a" json:"author"`
	// PlacedAt is set by the projection.
	PlacedAt Time `msgpack:"t,omitempty" json:"placed,omitzero"`
}

// Covers reports whether h applies to the payloads of subject in tenant.
func (h LegalHold) Covers(tenant, subject string) bool {
	return h.Tenant == tenant && (h.Subject == "" || h.Subject == subject)
}

// HasSameIdentity reports whether h and other are the same hold.
func (h LegalHold) HasSameIdentity(other LegalHold) bool {
	return h.Tenant == other.Tenant && h.Subject == other.Subject && h.Matter == other.Matter
}

// LegalHolds is the set of active holds in one partition.
type LegalHolds struct {
	Holds []LegalHold `msgpack:"h,omitempty"`
	// Version is the number of holds that were ever placed.
	Version uint64 `msgpack:"v,omitempty"`
}
