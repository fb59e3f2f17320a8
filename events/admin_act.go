package events

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// AdminActKind is the type of an AdminAct, in snake case. The package that records an act declares its kind.
type AdminActKind string

// The limits of an AdminAct.
const (
	MaxAdminActDetails    = 16
	MaxAdminActValueBytes = 1024
)

// Author identifies who performed an administrative act.
type Author struct {
	// Name is the actor of an agent, the subject of a user, or the name of a service.
	Name string `msgpack:"s,omitempty" json:"name"`
	// Issuer is empty for the embedded issuer.
	Issuer      string  `msgpack:"is,omitempty" json:"issuer,omitempty"`
	Channel     Channel `msgpack:"ch,omitempty" json:"channel,omitempty"`
	ChannelHost string  `msgpack:"cs,omitempty" json:"channel_host,omitempty"`
}

// NewAuthor returns the Author for principal.
func NewAuthor(principal *Principal) Author {
	return Author{Name: cmp.Or(principal.Actor, principal.Subject, principal.Workload), Issuer: principal.Issuer, Channel: principal.Channel, ChannelHost: principal.ChannelHost}
}

// AdminAct records an administrative act that changes no state in the log, such as an export or a key rotation. It is stored in
// plaintext and is never erased, so it must contain no secret or payload.
type AdminAct struct {
	// ID deduplicates the act: a log records each ID once.
	ID     string       `msgpack:"i" json:"id"`
	Kind   AdminActKind `msgpack:"k" json:"kind"`
	Author Author       `msgpack:"a" json:"author"`
	// Time is when the act was performed. Its record is later if no leader could record it then.
	Time Time `msgpack:"t" json:"time"`
	// Tenant is the tenant whose auditors can read the record. If it is empty, the record is in every tenant's export, so it
	// must not name a subject or an operation.
	Tenant string `msgpack:"n,omitempty" json:"tenant,omitempty"`
	// Subject and OpID are the subject and the operation that the act concerns.
	Subject string           `msgpack:"s,omitempty" json:"subject,omitempty"`
	OpID    string           `msgpack:"o,omitempty" json:"operation,omitempty"`
	Details []AdminActDetail `msgpack:"d,omitempty" json:"details,omitempty"`
}

// AdminActDetail is one named attribute of an AdminAct.
type AdminActDetail struct {
	Name  string `msgpack:"n" json:"name"`
	Value string `msgpack:"v" json:"value"`
}

// NewAdminAct returns an act that principal performs now. It has a new ID and no tenant.
func NewAdminAct(kind AdminActKind, principal *Principal) AdminAct {
	return AdminAct{ID: NewID(), Kind: kind, Author: NewAuthor(principal), Time: Now()}
}

// WithScope returns a copy of a that concerns subject in tenant. subject may be empty.
func (a AdminAct) WithScope(tenant, subject string) AdminAct {
	a.Tenant, a.Subject = tenant, subject
	return a
}

// WithDetail returns a copy of a with one more detail, whose value is truncated to MaxAdminActValueBytes. It omits an empty value.
func (a AdminAct) WithDetail(name, value string) AdminAct {
	if value != "" {
		a.Details = append(slices.Clip(a.Details), AdminActDetail{name, strings.ToValidUTF8(value[:min(len(value), MaxAdminActValueBytes)], "")})
	}
	return a
}

// Validate returns an error if a lacks a required field or exceeds a limit.
func (a *AdminAct) Validate() error {
	switch {
	case a.ID == "" || a.Kind == "":
		return fmt.Errorf("an administrative act requires an ID and a kind, got ID %.40q and kind %.40q", a.ID, a.Kind)
	case a.Tenant == "" && (a.Subject != "" || a.OpID != ""):
		return fmt.Errorf("the administrative act %.40q names a subject or an operation, so it requires a tenant", a.Kind)
	case len(a.Details) > MaxAdminActDetails:
		return fmt.Errorf("the administrative act %.40q has %d details, expected at most %d", a.Kind, len(a.Details), MaxAdminActDetails)
	}
	for _, detail := range a.Details {
		if size := max(len(detail.Name), len(detail.Value)); size > MaxAdminActValueBytes {
			return fmt.Errorf("the detail %.40q has %d bytes, expected at most %d", detail.Name, size, MaxAdminActValueBytes)
		}
	}
	return nil
}

// RefusalCounts aggregates the refusals of one node and tenant that have no records of their own: rejected tokens, and calls
// refused as Overloaded.
type RefusalCounts struct {
	// ID deduplicates the counts, like AdminAct.ID.
	ID string `msgpack:"i" json:"-"`
	// Tenant is empty for rejected tokens, whose claims are unverified.
	Tenant string `msgpack:"n,omitempty" json:"-"`
	// Since is the start of the interval in which the refusals were counted.
	Since  Time           `msgpack:"t" json:"since"`
	Counts []RefusalCount `msgpack:"c" json:"counts"`
}

// RefusalCount is the number of refusals with the same attributes.
type RefusalCount struct {
	Reason Reason `msgpack:"r" json:"reason"`
	// Cause classifies a rejected token.
	Cause    string `msgpack:"d,omitempty" json:"cause,omitempty"`
	Tool     string `msgpack:"t,omitempty" json:"tool,omitempty"`
	Upstream string `msgpack:"u,omitempty" json:"upstream,omitempty"`
	Count    int64  `msgpack:"n" json:"count"`
}

// GetDeduplicationID returns the ID of s's AdminAct or RefusalCounts, or "" if s has neither.
func (s *System) GetDeduplicationID() string {
	switch {
	case s.AdminAct != nil:
		return s.AdminAct.ID
	case s.RefusalCounts != nil:
		return s.RefusalCounts.ID
	}
	return ""
}
