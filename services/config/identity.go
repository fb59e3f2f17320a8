package config

// Identity configures writ's public URL and the external issuers whose tokens it accepts.
type Identity struct {
	URL     string            `json:"url,omitempty" doc:"The URL at which callers and tool servers reach writ, such as https://writ.example.com. Default: the listen address."`
	Scopes  []string          `json:"scopes,omitempty" doc:"The scopes that agent hosts initially request from an issuer. They request more when a tool requires them. Default: openid."`
	Issuers map[string]Issuer `json:"issuers,omitempty" doc:"Trusted OpenID Connect issuers, keyed by a name of your choice."`

	Advertise string     `json:"advertise,omitempty" doc:"Where agent hosts sign in: embedded, for writ's own authorization server, or the name of an issuer. Default: embedded, unless there are issuers and none has sign_in."`
	Hosts     HostSignIn `json:"hosts,omitzero" doc:"Settings of writ's own authorization server."`
}

// Issuer is an external OpenID Connect issuer of access tokens.
type Issuer struct {
	URL            string   `json:"url" doc:"The issuer identifier, exactly as it appears in the iss claim."`
	JWKSURL        string   `json:"jwks_url,omitempty" doc:"The URL of the issuer's signing keys (JWKS). Default: from the issuer's OpenID Connect or RFC 8414 metadata."`
	Audience       string   `json:"audience,omitempty" doc:"The value that the aud claim must contain. Default: the URL of writ, with or without /mcp."`
	Algorithms     []string `json:"algorithms,omitempty" empty:"refuse" doc:"The accepted signature algorithms. Default: RS256, PS256, ES256 and EdDSA."`
	MaxClockSkew   Duration `json:"skew,omitzero" doc:"The maximum time by which the issuer's clock may be ahead. Default 1m."`
	Tenants        []string `json:"tenants,omitempty" empty:"refuse" doc:"The tenants for which this issuer is trusted, as names or patterns. Default: the tenant named default."`
	SubjectPrefix  string   `json:"subject_prefix,omitempty" doc:"A prefix added to this issuer's subjects and workloads, so that they cannot collide with those of another issuer."`
	SharedSubjects bool     `json:"shared_subjects,omitzero" doc:"Declares that a subject name identifies the same person at all issuers that set this key."`
	Claims         Claims   `json:"claims,omitzero" doc:"Expressions that derive the caller's identity from the token's claims."`
	Condition      Expr     `json:"when,omitempty" doc:"A condition that the claims of an access token must satisfy. Default: every valid token for writ's audience is accepted."`
	SignIn         *SignIn  `json:"sign_in,omitempty" doc:"Enables sign-in to the console through this issuer."`

	Introspection *Introspection `json:"introspection,omitempty" doc:"Accepts this issuer's opaque access tokens, by asking the issuer about each (RFC 7662). Only one issuer may set it."`
	SCIM          *SCIM          `json:"scim,omitempty" doc:"Lets the issuer disable subjects through SCIM 2.0, at /scim/NAME/v2."`
}

// Introspection is writ's registration with an issuer's token introspection endpoint.
type Introspection struct {
	ClientID     string `json:"client_id" doc:"The client ID with which writ authenticates."`
	ClientSecret string `json:"client_secret" doc:"Its secret."`
	URL          string `json:"url,omitempty" doc:"The introspection endpoint. Default: from the issuer's metadata."`
}

// SCIM configures the SCIM endpoint of an issuer.
type SCIM struct {
	Token   string `json:"token" doc:"The bearer token that the issuer sends, of at least 32 characters."`
	Subject string `json:"subject" enum:"userName,externalId" doc:"The attribute that has the same value as claims.subject."`
	Tenant  string `json:"tenant,omitempty" doc:"The tenant of the provisioned users. Default: the issuer's tenant, if it has exactly one."`
}

// Claims maps a token's claims to a principal.
type Claims struct {
	Tenant   Expr `json:"tenant,omitempty" doc:"The caller's tenant. Default: the issuer's tenant, if it has exactly one."`
	Subject  Expr `json:"subject,omitempty" doc:"The subject. Default: the sub claim."`
	Workload Expr `json:"workload,omitempty" doc:"The workload. Default: the first of the claims client_id, azp, cid and appid."`
	Actor    Expr `json:"actor,omitempty" doc:"The actor. Default: the act.sub claim, else the workload, else the subject."`
	Roles    Expr `json:"roles,omitempty" doc:"The list of roles. Default: none."`
	Scopes   Expr `json:"scopes,omitempty" doc:"The scopes, as a list or a space-separated string. Default: the scope claim, else scp."`
	IsUser   Expr `json:"person,omitempty" doc:"Whether the token is a user token, which can approve calls. It must be true only for tokens that no agent has access to. Default false."`
}

// SignIn is the console's registration with an issuer.
type SignIn struct {
	ClientID     string   `json:"client_id" doc:"The console's OAuth client ID."`
	ClientSecret string   `json:"client_secret,omitempty" doc:"The console's client secret. Omit it for a public client."`
	Scopes       []string `json:"scopes,omitempty" doc:"The scopes to request in addition to openid."`
	Condition    Expr     `json:"when,omitempty" doc:"A condition that the ID token's claims must satisfy. Default: every user that the issuer authenticates may sign in."`
}

// The values of Auth.Mode.
const (
	AuthWrit              = "writ"
	AuthClientCredentials = "client_credentials"
	AuthTokenExchange     = "token_exchange"
	AuthLogin             = "login"
	AuthPerSubject        = "per_subject"
)

// Auth configures how writ authenticates to an upstream.
type Auth struct {
	Mode           string   `json:"mode,omitempty" enum:"writ,client_credentials,token_exchange,login,per_subject" doc:"How the credential is obtained. With per_subject, each person connects their own account. Default: writ if owner_kit is set, else login."`
	Audience       string   `json:"audience,omitempty" doc:"The audience of the credential. Default: url, or writ:upstream:NAME for a command."`
	TokenURL       string   `json:"token_url,omitempty" doc:"The token endpoint, for the modes client_credentials and token_exchange."`
	ClientID       string   `json:"client_id,omitempty" doc:"The client ID of writ at the authorization server. For login and per_subject, it may be the URL of a client ID metadata document, and the default is dynamic client registration."`
	ClientSecret   string   `json:"client_secret,omitempty" doc:"The secret for client_id."`
	Issuer         string   `json:"issuer,omitempty" doc:"For login and per_subject: the authorization server with which the client is registered. Required if client_secret is set."`
	Scopes         []string `json:"scopes,omitempty" doc:"The scopes to request."`
	AssumePKCE     bool     `json:"assume_pkce,omitzero" doc:"For login and per_subject: proceed although the authorization server's metadata does not list PKCE. writ still sends a PKCE challenge."`
	MetadataIssuer string   `json:"metadata_issuer,omitempty" doc:"For login and per_subject: an issuer that is accepted in the authorization server's metadata, in place of the one that the tool server names."`
	RedirectURL    string   `json:"redirect_url,omitempty" doc:"For the command writ login: the loopback redirect URL that is registered for the client. Default: any free port."`
}
