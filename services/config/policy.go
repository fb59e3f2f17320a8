package config

// Policy is the part of the configuration that decisions depend on. It is recorded in the log as JSON, so it never contains a
// secret or an address.
type Policy struct {
	Approvals Approvals `json:"approvals,omitzero" doc:"Time limits for approvals, and whether they require a passkey."`
	// RepeatWindow defaults to 10 minutes.
	RepeatWindow Duration `json:"repeat_window,omitzero" doc:"The period during which an identical effect without an idempotency key is treated as a retry. Default 10m."`
	// Observe runs the calls that rules would deny or that would need approval. Identity, grants, ownership and idempotency are
	// still enforced.
	Observe bool `json:"observe,omitzero" doc:"Run the calls that rules would refuse or that would need approval, and record the decision that would have applied."`
	// TaintTTL defaults to 8 hours.
	TaintTTL         Duration                  `json:"taint_ttl,omitzero" doc:"How long a subject remains tainted after reading from an untrusted source. Default 8h."`
	Rules            []Rule                    `json:"rules,omitempty" doc:"Rules that allow calls, deny them or require approval. The strictest matching rule applies."`
	Quotas           []Quota                   `json:"quotas,omitempty" doc:"Limits on the total amount or number of calls within a sliding window."`
	ActFor           []ActFor                  `json:"act_for,omitempty" doc:"Workloads that may act on behalf of subjects."`
	Limits           Limits                    `json:"limits,omitzero" doc:"Load limits. A call that exceeds one is refused as overloaded."`
	UpstreamPolicies map[string]UpstreamPolicy `json:"guards,omitempty" doc:"-"`
	// ApproverIssuers holds the URL of each issuer that an Approvers.Issuer names.
	ApproverIssuers map[string]string `json:"approver_issuers,omitempty" doc:"-"`
	// DiscardState applies only to the reload that adds an entry, so an entry left in the file cannot permit a later loss of
	// state.
	DiscardState []string `json:"discard_state,omitempty" doc:"Upstreams, or UPSTREAM/TOOL, whose once keys, leases and unknown-outcome holds this edit may discard, or quotas/NAME for the charges of a quota. An entry applies only to the reload that adds it."`
}

// Approvals is the settings that apply to all approvals.
type Approvals struct {
	LongPollTimeout *NonNegativeDuration `json:"hold,omitzero" doc:"How long an MCP call waits for approval before writ responds with awaiting_approval. With 0s, writ responds immediately. Default: as long as an agent host can wait, and 4s for other clients."`
	TTL             Duration             `json:"ttl,omitzero" doc:"The time after which an approval request expires. Default 15m."`
	MaxStandingTTL  Duration             `json:"max_standing,omitzero" doc:"The maximum duration of a standing approval. Default 168h."`
	RequiresPasskey bool                 `json:"passkey,omitzero" doc:"Every approval, edit, standing approval and resolution must be signed with a passkey."`
}

// Limits bounds the open operations, queues and recorded refusals that callers can create.
type Limits struct {
	MaxOpenPerSubject    int `json:"open_per_subject,omitzero" doc:"The maximum number of unfinished operations per subject. Default 20000."`
	MaxOpenPerTenant     int `json:"open_per_tenant,omitzero" doc:"The maximum number of unfinished operations per tenant. Default 100000."`
	MaxUpstreamQueue     int `json:"upstream_queue,omitzero" doc:"The maximum number of operations per tenant that wait for capacity at one upstream. Default 2048."`
	MaxObjectQueue       int `json:"object_queue,omitzero" doc:"The maximum number of effects that wait for one object. Default 512."`
	MaxRefusalsPerSecond int `json:"refusals_per_second,omitzero" doc:"The maximum sustained rate of recorded refusals per subject. A burst may be 100 times this number. Each KiB of a large refusal counts as one more refusal. Default 50."`
}

// ActFor allows a workload to exchange its own token for a grant from a subject.
type ActFor struct {
	Workload string   `json:"workload" doc:"The name of the workload."`
	Subjects []string `json:"subjects" doc:"Patterns for the subjects that the workload may act for, within its own tenant."`
}

// Decision is the result of a rule for the calls that it matches.
type Decision string

// The decisions, from least to most strict.
const (
	Allow   Decision = "allow"
	Approve Decision = "approve"
	Deny    Decision = "deny"
)

// Rule allows, requires approval for, or denies the calls that it matches.
type Rule struct {
	Name      string    `json:"name,omitempty" doc:"The name shown in responses and audit records."`
	Upstreams []string  `json:"upstreams,omitempty" doc:"The upstreams whose tools the rule covers, as names or patterns. The name of an imported server covers it in every project. Default: all upstreams."`
	Tools     []string  `json:"tools,omitempty" doc:"The tools that the rule covers, as names or patterns. Default: all tools."`
	Condition Expr      `json:"when,omitempty" doc:"The condition under which the rule matches. Default: always."`
	Decision  Decision  `json:"then" enum:"allow,approve,deny" doc:"The decision for matching calls: allow them, require approval, or deny them."`
	Approvers Approvers `json:"approvers,omitzero" doc:"Who must approve. Default: the subject."`
}

// Approvers specifies who must approve a call.
type Approvers struct {
	Role      string   `json:"role,omitempty" doc:"Users with this role may approve."`
	Subjects  []string `json:"subjects,omitempty" doc:"These subjects may approve."`
	Count     int      `json:"count,omitzero" doc:"The number of distinct approvers required. Default 1."`
	AllowSelf bool     `json:"self,omitzero" doc:"Allow a subject who has the role to count as an approver of their own call."`
	// Without Role and Subjects, RequiresPasskey and Issuer restrict the approvers of all matching rules.
	RequiresPasskey bool   `json:"passkey,omitzero" doc:"Count only approvals that are signed with a passkey."`
	Issuer          string `json:"issuer,omitempty" doc:"Count only approvers who were authenticated by the issuer with this name in identity.issuers."`
}

// UpstreamPolicy is the part of an upstream's configuration that decisions depend on.
type UpstreamPolicy struct {
	// Address is a hash of the upstream's URL, or of its command and directory.
	Address string `json:"address,omitempty" doc:"-"`
	// Target is a hash of the settings that select the server, without credentials, which may be rotated. It is empty in format 1.
	Target string `json:"target,omitempty" doc:"-"`
	// Identity, if set, replaces the upstream's name as the key of its protections. It is the name of the first upstream of an
	// imported entry.
	Identity string `json:"identity,omitempty" doc:"-"`
	// RenamedFrom lists former names, under which older protections are stored.
	RenamedFrom []string `json:"renamed_from,omitempty" doc:"Former names of this upstream. It inherits their once keys, unknown-outcome holds, leases and pins."`
	// Isolated is true if the upstream's tools have a separate namespace, and only a credential issued for this upstream can call
	// them.
	Isolated bool `json:"apart,omitzero" doc:"-"`
	// ProfileReads holds the patterns of the tools that Profile declares as reads.
	ProfileReads []string `json:"profile_reads,omitempty" doc:"-"`
	// ProfileWritingArgument is the Profile's WritingArgument.
	ProfileWritingArgument string `json:"profile_writing_argument,omitempty" doc:"-"`
	// PerSubject is true if the upstream's auth mode is AuthPerSubject.
	PerSubject bool `json:"per_subject,omitzero" doc:"-"`
	// Local is true if the server is a child process of one executor.
	Local       bool              `json:"local,omitzero" doc:"-"`
	Worker      *Worker           `json:"worker,omitzero" doc:"Serve this upstream from programs that connect to writ, instead of from a command or url."`
	Profile     string            `json:"profile,omitempty" enum:"filesystem,git,github,memory,playwright,chrome-devtools" doc:"The maintained settings of a widely used server: which tools are reads, and whether results are untrusted."`
	Prefix      string            `json:"prefix,omitempty" doc:"A prefix added to the name of each tool and prompt."`
	Tenants     []string          `json:"tenants,omitempty" doc:"The tenants that this upstream serves, as names or patterns. Default: the tenant named default."`
	Timeout     Duration          `json:"timeout,omitzero" doc:"The timeout for one call. Default 5m."`
	Concurrency int               `json:"concurrency,omitzero" doc:"The maximum number of calls in flight per executor. Default 512."`
	Unlisted    Decision          `json:"unlisted,omitempty" enum:"allow,deny" doc:"With deny, tools that are not listed under tools are refused."`
	Repeat      string            `json:"repeat,omitempty" enum:"run" doc:"With run, identical calls without an idempotency key run again, for all tools of this upstream."`
	Untrusted   bool              `json:"untrusted,omitzero" doc:"Results from this upstream taint the subject who reads them."`
	NewTools    string            `json:"new_tools,omitempty" enum:"pin,review" doc:"With pin, a tool that the server adds while it is running is pinned automatically. With review, it is withheld until the operator pins it. Default: review; an imported server's tool is pinned, but is an effect even if it sets readOnlyHint."`
	CleanError  Expr              `json:"clean_error,omitempty" doc:"The default clean_error for the tools of this upstream."`
	OwnerKit    bool              `json:"owner_kit,omitzero" doc:"Declares that the server uses the owner kit, so writ reconciles unknown outcomes automatically."`
	Handles     map[string]Handle `json:"handles,omitempty" doc:"The kinds of handle that this upstream's tools return."`
	// Tools is keyed by the upstream's name for a tool, or by an MCP method such as resources/read.
	Tools map[string]Tool `json:"tools,omitempty" doc:"Settings for individual tools, keyed by the upstream's name for the tool."`
}

// NewToolsPin is the UpstreamPolicy.NewTools that trusts an added tool like a tool of the first listing.
const NewToolsPin = "pin"

// PinsNewTools reports whether a tool that the server adds while it is running is pinned automatically.
func (p *UpstreamPolicy) PinsNewTools() bool {
	return p.NewTools == NewToolsPin || p.NewTools == "" && p.Isolated
}

// SchemaIgnore is the Tool.Schema that disables validation.
const SchemaIgnore = "ignore"

// Tool is the operator's settings for one tool.
type Tool struct {
	Kind         string                  `json:"kind,omitempty" enum:"read,effect" doc:"Whether the tool is a read or an effect. Default: read if the pinned contract sets readOnlyHint, else effect."`
	Scope        string                  `json:"scope,omitempty" doc:"The scope that a caller must have."`
	Key          string                  `json:"key,omitempty" enum:"optional,required" doc:"With required, calls without an idempotency key are refused."`
	Repeat       string                  `json:"repeat,omitempty" enum:"guard,run" doc:"With run, identical calls without an idempotency key run again instead of being treated as retries."`
	Run          string                  `json:"run,omitempty" enum:"always,while_waiting" doc:"With while_waiting, an approved call starts only while its caller is waiting for it."`
	Timeout      Duration                `json:"timeout,omitzero" doc:"The timeout for one call. Default: the upstream's timeout."`
	Untrusted    bool                    `json:"untrusted,omitzero" doc:"Results from this tool taint the subject who reads them."`
	Object       *Object                 `json:"object,omitempty" doc:"The object that the call acts on."`
	Facts        map[string]CallTemplate `json:"facts,omitempty" doc:"Additional lookups. Expressions read their results as facts.NAME."`
	Release      Expr                    `json:"release,omitempty" doc:"A condition on the result. If it is not true, the result is withheld."`
	Once         []Expr                  `json:"once,omitempty" doc:"A business key. At most one effect runs for each value."`
	RenamedFrom  []string                `json:"renamed_from,omitempty" doc:"Tools of this upstream whose once keys and unknown-outcome holds this tool inherits."`
	Cost         map[string]Expr         `json:"cost,omitempty" doc:"The cost of a call, keyed by budget name."`
	CleanFailure Expr                    `json:"clean_failure,omitempty" doc:"A condition on an error result. If it is true, the call is known to have had no effect."`
	CleanError   Expr                    `json:"clean_error,omitempty" doc:"A condition on the variable error, a JSON-RPC error from the server. If it is true, the call is known to have had no effect."`
	Schema       string                  `json:"schema,omitempty" enum:"enforce,ignore" doc:"With ignore, arguments and results are not validated against the tool's schemas. No rule, quota or setting may then read its arguments."`
	Reconcile    *Reconcile              `json:"reconcile,omitempty" doc:"A call that determines whether the effect happened."`
	Compensate   *CallTemplate           `json:"compensate,omitempty" doc:"The call that undoes this effect."`
	Deduplicate  *Deduplicate            `json:"deduplicates,omitzero" doc:"Declares that the tool runs each operation ID at most once, so writ may send a call again."`
	Creates      *HandleCreation         `json:"creates,omitempty" doc:"The handle that the result contains."`
	Uses         *HandleUse              `json:"uses,omitempty" doc:"The handle that the arguments refer to."`
}

// CallTemplate describes a call that writ itself makes to a tool of the same upstream.
type CallTemplate struct {
	Tool string          `json:"tool" doc:"The upstream's name for the tool, without the prefix."`
	Args map[string]Expr `json:"args,omitempty" doc:"An expression for each argument."`
}

// Object binds a call to a resource that has an owner, a state and a version.
type Object struct {
	Type         string        `json:"type,omitempty" doc:"The object type. Tools that act on the same objects must use the same type. Default: UPSTREAM/object."`
	RenamedFrom  []string      `json:"renamed_from,omitempty" doc:"Former names of the type. It inherits their versions, leases and unknown-outcome holds."`
	ID           Expr          `json:"id,omitempty" doc:"The object's ID, computed from the arguments."`
	Lookup       *CallTemplate `json:"lookup,omitempty" doc:"The read whose result becomes the variable object."`
	CanonicalID  Expr          `json:"canonical_id,omitempty" doc:"The object's ID, computed from the variable object. Default: the field of object with the same name as the ID argument, else object.id, if either exists."`
	Owner        Expr          `json:"owner,omitempty" doc:"The object's owner. It must equal the subject."`
	Tenant       Expr          `json:"tenant,omitempty" doc:"The object's tenant. It must equal the caller's tenant."`
	Precondition Expr          `json:"require,omitempty" doc:"A precondition. If it is false, the call is refused with invalid_state."`
	Display      Expr          `json:"show,omitempty" doc:"The part of the object that an approval is bound to. Default: the whole object."`
	ETag         Expr          `json:"etag,omitempty" doc:"The object's version at the owning service, passed to the tool in _meta."`
}

// Reconcile describes the call that settles an unknown outcome by querying the owning service.
type Reconcile struct {
	CallTemplate
	Committed   Expr     `json:"committed" doc:"A condition on the result that is true if the effect happened."`
	Result      Expr     `json:"result,omitempty" doc:"The result of the original effect, if the reconciliation result contains it."`
	SettleAfter Duration `json:"settle_after,omitzero" doc:"The time after the last possible send at which a negative result proves that the effect never happened."`
}

// Deduplicate specifies how a tool receives the operation ID that it deduplicates by.
type Deduplicate struct {
	Argument string   `json:"argument,omitempty" doc:"The argument that receives the operation ID. The ID is also always sent in _meta."`
	Window   Duration `json:"window,omitzero" doc:"How long the tool remembers an operation ID. writ sends a call again only within this time of its first attempt. Default 1h."`
}

// Handle is a kind of reference to server-side state, such as a shopping cart.
type Handle struct {
	TTL   Duration      `json:"ttl,omitzero" doc:"The lifetime of a handle. Default 1h."`
	Close *CallTemplate `json:"close,omitempty" doc:"The call made when a handle expires. Its expressions read the handle's ID as the variable handle."`
}

// HandleCreation declares that a tool's result contains a new handle.
type HandleCreation struct {
	Handle string `json:"handle" doc:"A handle kind declared under the upstream's handles."`
	ID     Expr   `json:"id" doc:"The handle's ID, computed from the result."`
	State  string `json:"state,omitempty" doc:"The handle's initial state. Default open."`
}

// HandleUse declares that a tool's arguments refer to a handle.
type HandleUse struct {
	Handle     string   `json:"handle" doc:"A handle kind declared under the upstream's handles."`
	ID         Expr     `json:"id" doc:"The handle's ID, computed from the arguments."`
	FromStates []string `json:"from,omitempty" doc:"The states in which the handle may be used. Default: any state."`
	ToState    string   `json:"to,omitempty" doc:"The handle's state after the call commits."`
	Closes     bool     `json:"closes,omitzero" doc:"The handle is closed when the call commits."`
}

// Expr is the source of a CEL expression.
type Expr string
