package authserver

import (
	"context"
	"errors"
	"strings"
	"time"

	"writ/events"
	"writ/events/api"
)

// The kinds of administrative act that this package records.
const (
	actHostConnected events.AdminActKind = "host_connected"
	actHostRevoked   events.AdminActKind = "host_revoked"
)

// connection is the stored record of one consent. It contains no secret, and is signed, so that access to the store yields no token.
type connection struct {
	// Root is the user at the root of the host's grant. It expires with the connection.
	Root events.Principal `json:"root"`
	// ConsentGrantID is the grant of the token or console session with which the user consented.
	ConsentGrantID string `json:"consent_grant"`
	// GrantID is the host's grant. It is empty until the authorization code is redeemed.
	GrantID string `json:"grant,omitempty"`
	Actor   string `json:"actor"`
	// HostKind is the client's kind, if package agenthost knows it.
	HostKind      string        `json:"host,omitempty"`
	ClientName    string        `json:"name"`
	ClientIDHash  string        `json:"client"`
	RedirectURI   string        `json:"redirect_uri"`
	CodeChallenge string        `json:"challenge"`
	Author        events.Author `json:"author"`
	Created       events.Time   `json:"created"`
	Refreshed     events.Time   `json:"refreshed,omitzero"`
	// Generation counts the token responses. The code has generation 0, and only the credential of the current generation is unused.
	Generation int `json:"generation,omitzero"`

	// version is the record's version in the store.
	version uint64
}

// credential is the content of an authorization code or a refresh token.
type credential struct {
	Key        string `json:"key"`
	Generation int    `json:"generation,omitzero"`
}

// buildSubjectPrefix returns the first token of the keys of a subject's connections.
func buildSubjectPrefix(tenant, subject string) string { return hashIdentifier(tenant, subject) }

// buildKey returns the connection's key in the store, which is also its ID in the API.
func (c *connection) buildKey() string {
	return buildSubjectPrefix(c.Root.Tenant, c.Root.Subject) + "." + c.Root.GrantID
}

// buildAgent returns the principal of the host's access tokens, with the expiry of the connection.
func (c *connection) buildAgent() *events.Principal {
	agent := c.Root
	agent.IsUser, agent.Channel = false, ""
	agent.Actor, agent.Host, agent.GrantID, agent.Delegated = c.Actor, c.HostKind, c.GrantID, true
	return &agent
}

// IsConnectedHost reports whether principal has the form that buildAgent returns. Another delegate can have it too, so the result must
// not grant any authority.
func IsConnectedHost(principal *events.Principal) bool {
	return principal.Delegated && len(principal.Delegators) == 0 && strings.HasPrefix(principal.Actor, actorPrefix)
}

func (c *connection) describe() api.ConnectedHost {
	return api.ConnectedHost{
		ID: c.buildKey(), Tenant: c.Root.Tenant, Subject: c.Root.Subject, Name: c.ClientName, Actor: c.Actor, Workload: c.Root.Workload,
		RedirectURI: c.RedirectURI, Scopes: c.Root.Scopes, Grant: c.GrantID, Created: c.Created, Refreshed: c.Refreshed, Expires: c.Root.Expires,
	}
}

// decodeConnection returns nil unless value was signed for key, with a key that has not been revoked.
func (s *Server) decodeConnection(key string, value []byte, version uint64) *connection {
	c := verifyValue[connection](s.Issuer, kindConnection, string(value))
	if c == nil || c.buildKey() != key {
		return nil
	}
	c.version = version
	return c
}

// findConnection returns the connection with key, or nil.
func (s *Server) findConnection(ctx context.Context, key string) (*connection, error) {
	value, version, err := s.Store.Get(ctx, key)
	return s.decodeConnection(key, value, version), err
}

// saveConnection returns bus.ErrVersionConflict if the stored record has changed since c was read.
func (s *Server) saveConnection(ctx context.Context, c *connection, ttl time.Duration) error {
	value, err := signValue(s.Issuer, kindConnection, c)
	if err == nil {
		c.version, err = s.Store.Put(ctx, c.buildKey(), []byte(value), c.version, ttl)
	}
	return err
}

func (s *Server) listSubjectConnections(ctx context.Context, tenant, subject string) (connections []*connection, err error) {
	entries, err := s.Store.List(ctx, buildSubjectPrefix(tenant, subject))
	for _, entry := range entries {
		if c := s.decodeConnection(entry.Key, entry.Value, entry.Version); c != nil {
			connections = append(connections, c)
		}
	}
	return connections, err
}

// DeleteSubjectHosts deletes the connections of a subject that has been revoked.
func (s *Server) DeleteSubjectHosts(ctx context.Context, tenant, subject string) error {
	connections, err := s.listSubjectConnections(ctx, tenant, subject)
	for _, c := range connections {
		err = errors.Join(err, s.Store.Delete(ctx, c.buildKey()))
	}
	return err
}

// findInvalidGrantRefusal returns the refusal in err if it means that a grant has ended for good, and otherwise nil.
func findInvalidGrantRefusal(err error) *events.Refusal {
	if refusal, ok := errors.AsType[*events.Refusal](err); ok && refusal.Code == events.GrantInvalid {
		return refusal
	}
	return nil
}

// revokeConnection revokes the grants of c as sender, and deletes c. It records author and cause.
func (s *Server) revokeConnection(ctx context.Context, c *connection, sender *events.Principal, author events.Author, cause string) (*api.Revocation, error) {
	ctx = context.WithoutCancel(ctx) // A client must not prevent its revocation by disconnecting.
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	revocation, err := s.Ingress.RevokeGrant(ctx, sender, c.Root.GrantID)
	if err != nil {
		return nil, err
	}
	s.recordAct(ctx, actHostRevoked, c, author, cause)
	return revocation, s.Store.Delete(ctx, c.buildKey())
}

// recordAct only logs a failure, because the log already has the grant or its revocation.
func (s *Server) recordAct(ctx context.Context, kind events.AdminActKind, c *connection, author events.Author, cause string) {
	act := events.AdminAct{ID: events.NewID(), Kind: kind, Author: author, Time: events.Now()}.WithScope(c.Root.Tenant, c.Root.Subject).
		WithDetail("actor", c.Actor).WithDetail("workload", c.Root.Workload).WithDetail("redirect_uri", c.RedirectURI).
		WithDetail("grant", c.GrantID).WithDetail("cause", cause)
	if err := s.RecordAdminAct(ctx, act); err != nil {
		s.Logger.Warn("could not record an act on a connected host", "kind", kind, "grant", c.GrantID, "error", err)
	}
}
