// Package config defines the types of writ.yaml, and parses and validates them from bytes. The struct tags are the single source
// for the decoder, the JSON Schema and the reference page. The package performs no I/O: package configfile reads files and the
// process environment.
package config

// File is a complete configuration. Its addresses and secrets never leave the process.
type File struct {
	Policy
	Identity  Identity            `json:"identity,omitzero" doc:"The public address of writ, and the external token issuers that it trusts."`
	CORS      CORS                `json:"cors,omitzero" doc:"The other sites whose pages may call the HTTP API."`
	Audit     Audit               `json:"audit,omitzero" doc:"Payload retention and checkpoint delivery."`
	Notify    Notify              `json:"notify,omitzero" doc:"Notifications about operations that need a person's action."`
	Upstreams map[string]Upstream `json:"upstreams,omitempty" doc:"The tool servers, keyed by a name of your choice."`
	Imported  map[string]Imported `json:"imported,omitempty" doc:"Settings for the servers that writ import imported from agent hosts, keyed by server name."`

	// Clustered makes targets depend on env and headers before variable expansion, because the nodes of a cluster may expand
	// variables differently, or not at all.
	Clustered bool `json:"-"`

	origin             sourceMap
	unexpandedSettings map[string]map[string]string
}

// Upstream is the connection settings and the policy of one tool server.
type Upstream struct {
	UpstreamPolicy
	RESTSettings
	Command  []string          `json:"command,omitempty" doc:"The program and arguments of a server that uses MCP over standard input and output."`
	Env      map[string]string `json:"env,omitempty" doc:"Environment variables for the command."`
	Cwd      string            `json:"cwd,omitempty" path:"file" doc:"The working directory of the command. Default: the directory of the configuration file."`
	Sandbox  string            `json:"sandbox,omitempty" enum:"namespace,landlock,off" doc:"The mechanism that denies the command access to the data directory. Default: the first of namespace, landlock and off that the Linux kernel allows."`
	URL      string            `json:"url,omitempty" doc:"The server's Streamable HTTP or HTTP+SSE endpoint, or with openapi, the base URL of the API."`
	Headers  map[string]string `json:"headers,omitempty" doc:"HTTP headers for each request to url."`
	Auth     Auth              `json:"auth,omitzero" doc:"How writ obtains its credential for this server."`
	Instance string            `json:"instance,omitempty" enum:"subject,client,shared" doc:"Which callers share one server process or session: those of one subject, those of one client, or all. Default subject."`
	// MaxInstances is zero for the default of the transport.
	MaxInstances int      `json:"max_instances,omitzero" doc:"The maximum number of server processes or sessions per executor. Default 64 for a command, and 1024 for a url."`
	CAFile       string   `json:"ca_file,omitempty" path:"file" doc:"A PEM file with certificate authorities that are trusted for url, in addition to the system's. Default: the file in NODE_EXTRA_CA_CERTS."`
	Roots        []string `json:"roots,omitempty" doc:"Absolute paths of the directories that a legacy server gets as its roots. Default: none."`
	Apps         bool     `json:"apps,omitzero" doc:"Declare support for MCP Apps to the server. Some servers list their apps only to such a client."`
	Results      Results  `json:"results,omitzero" doc:"The content filter for this server's arguments and results."`
	// Program, if set, is the path of Command[0], resolved with the PATH of a host session.
	Program string `json:"-"`
	// HostSession is nil unless the upstream is an imported server. It then describes the host session that started it.
	HostSession *HostSession `json:"-"`
	// Dormant is true if no host session uses the upstream. Its policy and pins remain, and no server is started.
	Dormant bool `json:"-"`
}
