package events

import "slices"

// DefaultTenant is the tenant of a credential that specifies none.
const DefaultTenant = "default"

// The built-in roles. Rules may refer to any other role name.
const (
	// RoleOperator permits every action in every tenant. Only the embedded issuer can grant it.
	RoleOperator = "operator"
	// RoleAuditor permits only reading the audit records of the principal's tenant.
	RoleAuditor = "auditor"
)

// HostConnection records that a kind of agent host has connected to an upstream. An empty Upstream means all configured upstreams.
type HostConnection struct {
	Kind     string `msgpack:"k"`
	Upstream string `msgpack:"u,omitempty"`
}

// Channel is the interface through which a user sends a request.
type Channel string

// The channels.
const (
	ChannelCLI     Channel = "cli"
	ChannelConsole Channel = "console"
	ChannelAPI     Channel = "api"
)

// Principal is the identity and the permissions of an authenticated caller. It never contains the credential itself.
type Principal struct {
	Tenant string `msgpack:"t,omitempty" json:"tenant"`
	// Subject is the owner on whose behalf the caller acts.
	Subject string `msgpack:"s,omitempty" json:"subject,omitempty"`
	// Issuer is the URL of the OpenID Connect issuer at the root of the credential's grants. It is empty for the embedded issuer.
	Issuer string `msgpack:"is,omitempty" json:"issuer,omitempty"`
	// Workload identifies the software that holds the credential.
	Workload string `msgpack:"w,omitempty" json:"workload,omitempty"`
	// Actor is the agent that makes the request. It is empty for a user token.
	Actor string `msgpack:"a,omitempty" json:"actor,omitempty"`
	// Delegators lists the actors from which the grant was delegated, outermost first.
	Delegators []string `msgpack:"d,omitempty" json:"delegators,omitempty"`
	Scopes     []string `msgpack:"c,omitempty" json:"scopes,omitempty"`
	Roles      []string `msgpack:"r,omitempty" json:"roles,omitempty"`
	// IsUser is true only for a user token, never for a delegated token.
	IsUser bool `msgpack:"p,omitempty" json:"person,omitzero"`
	// GrantID is the credential's node in the grant tree. A token that was not delegated is a root grant, whose ID the identity
	// service derives from the token.
	GrantID string `msgpack:"g,omitempty" json:"grant,omitempty"`
	// Delegated reports that GrantID is not a root grant, and therefore must exist in the log.
	Delegated bool `msgpack:"e,omitempty" json:"delegated,omitzero"`
	// Host is the kind list (see package agenthost) of the agent host that sends the caller's MCP requests.
	Host string `msgpack:"ho,omitempty" json:"host,omitempty"`
	// Channel is the interface through which a user's request arrived. It is empty for an agent.
	Channel Channel `msgpack:"ch,omitempty" json:"channel,omitempty"`
	// ChannelHost is the kind list of the agent hosts inside which a user token was created or is used.
	ChannelHost string `msgpack:"cs,omitempty" json:"channel_host,omitempty"`
	// Upstreams, if not empty, restricts the caller to the listed upstreams.
	Upstreams []string `msgpack:"u,omitempty" json:"upstreams,omitempty"`
	// ClientID distinguishes the sessions of one agent host, for upstreams that run one instance per client.
	ClientID string `msgpack:"l,omitempty" json:"client,omitempty"`
	Expires  Time   `msgpack:"x,omitempty" json:"expires,omitzero"`
	// IssuedAt is the issue time of the credential's root grant. A restore invalidates credentials issued before it.
	IssuedAt Time `msgpack:"i,omitempty" json:"issued,omitzero"`
}

// HasRole reports whether the credential carries role.
func (p *Principal) HasRole(role string) bool { return slices.Contains(p.Roles, role) }

// IsOperator reports whether p has a user token with RoleOperator.
func (p *Principal) IsOperator() bool { return p.IsUser && p.HasRole(RoleOperator) }

// BuildVote returns a vote by p with the time castAt.
func (p *Principal) BuildVote(castAt Time) Vote {
	return Vote{Subject: p.Subject, Roles: p.Roles, Issuer: p.Issuer, GrantID: p.GrantID, Time: castAt, Channel: p.Channel, ChannelHost: p.ChannelHost}
}
