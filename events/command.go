package events

// Command asks the policy service for one decision. Exactly one of its bodies is set.
// Sending it again under the same ID never does its work twice.
type Command struct {
	// ID is made by the sender. An operation, grant or standing approval takes the ID of the command that made it.
	ID string `msgpack:"i,omitempty"`
	// Principal is the verified sender. It is nil for the commands of writ's own services.
	Principal *Principal `msgpack:"b,omitempty"`
	// Wait asks that the answer be kept back, for a short while, until the operation needs its caller.
	Wait bool `msgpack:"w,omitempty"`

	Call    *Call    `msgpack:"c,omitempty"`
	Report  *Report  `msgpack:"r,omitempty"`
	Advance *Advance `msgpack:"a,omitempty"`
	Fetch   *Fetch   `msgpack:"f,omitempty"`
	// DeliveredOpID is the id of an operation whose outcome a gateway has written to its caller.
	DeliveredOpID string `msgpack:"dl,omitempty"`
	// Action is what a person or an agent does to something that exists.
	Action *Action `msgpack:"x,omitempty"`
	// System is what writ's services tell each other.
	System *System `msgpack:"s,omitempty"`
	// Query changes nothing, and is not recorded.
	Query *Query `msgpack:"q,omitempty"`
}

// ResolveCaller returns the principal that c's call runs as.
func (c *Command) ResolveCaller() *Principal {
	if c.Call != nil && c.Call.GetOptions().OriginalCaller != nil {
		return c.Call.Options.OriginalCaller
	}
	return c.Principal
}

// MethodCall is the MCP method of a Call that names none.
const MethodCall = "tools/call"

// A plan is an operation of this tool, at an upstream that planners serve.
const (
	PlanTool     = "writ_plan"
	PlanUpstream = "writ:planner"
)

// Call asks for an operation. A door has parsed, checked, hashed and sealed it.
type Call struct {
	// Tool is the name that the caller used, or an MCP method such as resources/read.
	Tool string `msgpack:"t,omitempty"`
	// Upstream is set only with a method.
	Upstream string `msgpack:"u,omitempty"`
	// CatalogVersion is the version of the catalog that the door checked the call against.
	CatalogVersion uint64 `msgpack:"v,omitempty"`
	// Args are the arguments, byte for byte as the tool will get them.
	Args Sealed `msgpack:"a,omitempty,omitzero"`
	// Fingerprint covers the subject, the upstream, the tool and the canonical arguments.
	Fingerprint Hash `msgpack:"f,omitempty,omitzero"`
	// FormerFingerprints are those of the same request under the tool's former names and format 1 addresses.
	FormerFingerprints []Hash `msgpack:"ff,omitempty"`
	// ValidationError is what the door found wrong. Its words would quote the arguments, so the door keeps them.
	ValidationError Reason `msgpack:"w,omitempty"`

	Key string `msgpack:"k,omitempty"`
	// KeyHash scopes Key to the tenant and subject.
	KeyHash Hash `msgpack:"h,omitempty,omitzero"`
	// Protocol is where the call came in.
	Protocol Protocol `msgpack:"d,omitempty"`
	// Interactive says that the client is a known agent host.
	Interactive bool `msgpack:"in,omitempty"`
	// Traceparent is the W3C traceparent that the tool gets.
	Traceparent   string `msgpack:"tp,omitempty"`
	CorrelationID string `msgpack:"co,omitempty"`

	// ParsedArgs, if set, is the *expr.Doc of small arguments. It reaches only a leader in the same process, and spares it a second parse.
	ParsedArgs any `msgpack:"-"`

	// Options is nil for a plain call; read it through Opts.
	Options *CallOptions `msgpack:"o,omitempty"`
}

var noOptions CallOptions

// GetOptions returns c.Options, or empty ones. The caller must not change them.
func (c *Call) GetOptions() *CallOptions {
	if c.Options == nil {
		return &noOptions
	}
	return c.Options
}

// Protocol names a way in.
type Protocol string

// The doors. Only MCP may send an effect without a key.
const (
	ProtocolMCP  Protocol = "mcp"
	ProtocolBus  Protocol = "bus"
	ProtocolHTTP Protocol = "http"
)

// CallOptions are the parts of a Call that most calls lack.
type CallOptions struct {
	// ExpectedVersion is the object version that the caller expects.
	ExpectedVersion *uint64 `msgpack:"e,omitempty"`
	// LeaseSeconds asks for the call's object, for this many seconds.
	LeaseSeconds int `msgpack:"l,omitempty"`
	// Fence is the fencing number of the lease that the caller believes it holds.
	Fence uint64 `msgpack:"n,omitempty"`
	// ApprovalID names the approval that the caller relies on.
	ApprovalID string `msgpack:"ap,omitempty"`
	// RepeatsOpID, Compensates and Edits name the operation that this one runs again, undoes or replaces.
	RepeatsOpID     string `msgpack:"rp,omitempty"`
	CompensatesOpID string `msgpack:"cp,omitempty"`
	EditsOpID       string `msgpack:"ed,omitempty"`
	// ClosesOpID names the operation whose ended handle this call closes. Only an executor sets it.
	ClosesOpID string `msgpack:"cl,omitempty"`
	// OriginalCaller is the caller of the edited operation; Command.By is then the approver.
	OriginalCaller *Principal `msgpack:"fo,omitempty"`
	// Plan makes this a plan, whose arguments are its steps.
	Plan *Plan `msgpack:"pl,omitempty"`
	// PlanID and Step name the plan and the step that this call carries out, or undoes.
	PlanID   string `msgpack:"ip,omitempty"`
	StepName string `msgpack:"st,omitempty"`
	// PlanAssignment is the plan's assignment that the step is asked for under. It fences a planner that was replaced.
	PlanAssignment Ref `msgpack:"un,omitempty"`
	// Meta is a JSON object that the tool gets in _meta, such as tracestate and baggage.
	Meta Sealed `msgpack:"m,omitempty,omitzero"`
	// Capabilities are the client's, as JSON.
	Capabilities []byte `msgpack:"ca,omitempty"`
	// RestoresRedacted says that the arguments have redaction markers, which the executor replaces with the values of the file that they overwrite.
	RestoresRedacted bool `msgpack:"rr,omitempty"`
	// RelayNotifications asks the executor to relay progress and log messages.
	RelayNotifications bool `msgpack:"lv,omitempty"`
}

// Plan is what decisions need to know of a plan.
type Plan struct {
	Steps []PlanStep `msgpack:"s,omitempty"`
	// RequiresApproval holds the whole plan for approval before any step runs.
	RequiresApproval bool `msgpack:"a,omitempty"`
	// DeadlineSeconds is how long after its start new steps may begin.
	DeadlineSeconds int `msgpack:"d,omitempty"`
}

// PlanStep is one step's share of its plan's authority.
type PlanStep struct {
	Name string `msgpack:"n"`
	Tool string `msgpack:"t"`
	// Fingerprint is set if every argument is literal. Only then does approving the plan cover the step.
	Fingerprint Hash `msgpack:"f,omitempty,omitzero"`
}

// Outcome is what a worker saw.
type Outcome uint8

// The outcomes of a piece of work.
const (
	// Succeeded and Errored are a tool's answers, without and with isError.
	Succeeded Outcome = iota + 1
	Errored
	// NotSent means that no byte left. Sending again is safe.
	NotSent
	// Rejected is a refusal that provably came before execution.
	Rejected
	// Indeterminate is everything else. The worker has stopped sending.
	Indeterminate
	// NeedsInput is not an end: the server has questions for the caller.
	NeedsInput
	// PlanCompensated is a plan that failed and was compensated in full.
	PlanCompensated
	// ResultPending is not an end: the server is answering, and the result waits for the executor's memory. It needs Format2.
	ResultPending
)

// Report tells how assigned work ended.
type Report struct {
	OpID string `msgpack:"o"`
	// WorkID is the record that assigned it.
	WorkID  Ref     `msgpack:"w"`
	Outcome Outcome `msgpack:"c"`
	// Result is an MCP result. After a lookup it is {"object": …, "facts": {…}}, after a
	// reconciliation the answer as expressions see it, and with NeedsInput the server's requests.
	Result Sealed `msgpack:"r,omitempty,omitzero"`
	// RecoveredResult is the effect's own MCP result, where a reconciliation's answer held it.
	RecoveredResult Sealed `msgpack:"v,omitempty,omitzero"`
	// IsRPCError says that Result is a JSON-RPC error object.
	IsRPCError bool `msgpack:"e,omitempty"`
	// Reason and Detail are writ's own words. They never quote a payload.
	Reason Reason `msgpack:"n,omitempty"`
	Detail string `msgpack:"d,omitempty"`
	// InputRound counts a call's requests for input, from 1.
	InputRound int `msgpack:"u,omitempty"`
	// DurationMicros is how long the tool took.
	DurationMicros int64 `msgpack:"m,omitempty"`
	// Filtered says that the boundary changed or withheld an effect's result. Original is then that
	// result as the server sent it, less writ's credentials, unless it could not be stored.
	Filtered       bool   `msgpack:"fi,omitempty"`
	OriginalResult Sealed `msgpack:"og,omitempty,omitzero"`
	// UnredactedHash is a keyed hash of a lookup before the boundary, where that changed what an approver is shown.
	UnredactedHash Hash `msgpack:"ur,omitempty,omitzero"`
}

// Advance asks what an open operation should do now. The policy service sends it to itself.
type Advance struct {
	OpID string `msgpack:"o"`
	// CallerWaiting says that the operation's caller is waiting for it.
	CallerWaiting bool `msgpack:"t,omitempty"`
}

// Fetch asks for an operation, by id or by key, and for its result if the sender is entitled to it.
type Fetch struct {
	OpID    string `msgpack:"o,omitempty"`
	KeyHash Hash   `msgpack:"h,omitempty,omitzero"`
	// IsOriginalCall says that the sender is the call that made the operation, so the answer is no replay.
	IsOriginalCall bool `msgpack:"w,omitempty"`
	// ForStep says that a planner reads the result to compute a later step's arguments.
	ForStep bool `msgpack:"fs,omitempty"`
	// ReusesArgs says that the sender will use the operation's arguments, so its grants and the deny rules must allow that call.
	ReusesArgs bool `msgpack:"ra,omitempty"`
	// Peek asks for the state alone. It is not recorded, and does not count as collecting the outcome.
	Peek bool `msgpack:"p,omitempty"`
	// LastSeenRef is the Op.Last that the sender knows. With Peek and Wait, the answer is kept back until there is news.
	LastSeenRef Ref `msgpack:"s,omitempty"`
}

// Verb is what an Action does.
type Verb string

// The verbs, and what each takes.
const (
	Approve                Verb = "approve"  // Target is an operation
	Deny                   Verb = "deny"     // Target is an operation
	Withdraw               Verb = "withdraw" // Target is an operation, whose approval the sender takes back
	Resolve                Verb = "resolve"  // Target is an operation; As
	Cancel                 Verb = "cancel"   // Target is an operation, a plan, or the operation that made a handle
	Release                Verb = "release"  // Target is the operation that took a lease
	Reply                  Verb = "reply"    // Target is an operation that asked for input; Round, Text
	CreateStandingApproval Verb = "stand"    // Standing
	RevokeStandingApproval Verb = "unstand"  // Target is a standing approval; Tenant
	Delegate               Verb = "delegate" // Terms
	Revoke                 Verb = "revoke"   // Target is a grant, or empty for the sender's own
	PauseCalls             Verb = "pause"    // Pause
	ResumeCalls            Verb = "resume"   // Pause
	Pin                    Verb = "pin"      // Target is an upstream; Revisions
)

// Action is a command that a person or an agent gives.
type Action struct {
	Verb   Verb   `msgpack:"v"`
	Target string `msgpack:"t,omitempty"`
	Tenant string `msgpack:"e,omitempty"`
	// Text is a person's note, or with Reply the caller's responses.
	Text             Sealed            `msgpack:"x,omitempty,omitzero"`
	ResolvedState    State             `msgpack:"a,omitempty"`
	InputRound       int               `msgpack:"u,omitempty"`
	StandingApproval *StandingApproval `msgpack:"s,omitempty"`
	Terms            *GrantTerms       `msgpack:"g,omitempty"`
	Pause            *Pause            `msgpack:"p,omitempty"`
	// Revisions are the offered contracts that the operator saw, without definitions.
	// An empty revision accepts that the tool is gone.
	Revisions []Contract `msgpack:"r,omitempty"`
}

// System is a command from one of writ's own services. At most one field is set, but Offers may come with Configure, and Home with Place.
type System struct {
	// LeaderID opens a term.
	LeaderID     string        `msgpack:"l,omitempty"`
	Configure    *Configure    `msgpack:"c,omitempty"`
	ToolListings []ToolListing `msgpack:"o,omitempty"`
	// Worker is a heartbeat. It is recorded only when it differs from the last.
	Worker *Worker `msgpack:"w,omitempty"`
	// DepartedWorkerID names a worker that left, or whose heartbeats stopped.
	DepartedWorkerID string   `msgpack:"g,omitempty"`
	Erasure          *Erasure `msgpack:"e,omitempty"`
	// AssignTenant asks partition 0 where a tenant lives, and Partitions tells it how many there are to be.
	AssignTenant   string `msgpack:"t,omitempty"`
	PartitionCount int    `msgpack:"n,omitempty"`
	// RestoredPartition is the partition for Place, where a restore finds the tenant's records and not the record of its place.
	RestoredPartition int `msgpack:"h,omitempty"`
	// SharedConfig gives another partition what partition 0 decides for all.
	SharedConfig *SharedConfig `msgpack:"m,omitempty"`
	Restore      *Restore      `msgpack:"r,omitempty"`
	// PreviousClock is the time of the last record, where the leader's clock is now well behind it.
	PreviousClock Time `msgpack:"cw,omitempty"`
	// Format switches the log to that format. Send it only when every node can read it.
	Format int `msgpack:"f,omitempty"`
	// Hosts come from a gateway, when an agent host connects.
	Hosts []HostConnection `msgpack:"hu,omitempty"`
}

// ExtractConfigure returns the configuration that s puts in force, or nil.
func (s *System) ExtractConfigure() *Configure {
	if s.SharedConfig != nil {
		return &Configure{Policy: s.SharedConfig.CatalogSource.Policy, Author: s.SharedConfig.CatalogSource.Author}
	}
	return s.Configure
}

// Mirror is what all partitions have in common. A copy keeps the setup's version, so one catalog serves them all.
type SharedConfig struct {
	// Changed grows with every change.
	ChangedAt     Time          `msgpack:"t"`
	CatalogSource CatalogSource `msgpack:"s"`
	Pauses        []Pause       `msgpack:"p,omitempty"`
	RestoredAt    Time          `msgpack:"r,omitempty"`
}

// Restore records that the log was cut back to a backup. What happened in the gap is unknown.
type Restore struct {
	// GapStart is when the gap began.
	GapStart Time   `msgpack:"t"`
	Author   string `msgpack:"a,omitempty"`
	// ErasuresUnknown says that the gap's erasures were not known, and so were not applied again.
	ErasuresUnknown bool `msgpack:"u,omitempty"`
}

// Configure puts a configuration in force, unless it has problems.
type Configure struct {
	Policy []byte `msgpack:"p"`
	Author string `msgpack:"a,omitempty"`
	// Initial leaves a configuration that is already in force as it is.
	Initial bool `msgpack:"i,omitempty"`
	// Settings are the file's. They need Format2; nil keeps the recorded ones.
	Settings *Settings `msgpack:"se,omitempty"`
	// NoRollback refuses, with InvalidState, a configuration that a later one has superseded.
	NoRollback bool `msgpack:"nr,omitempty"`
	// Format1Digest is the Digest that the same file had in format 1, which recorded less of it.
	Format1Digest string `msgpack:"fd,omitempty"`
}

// Worker is one instance of an executor or a planner. A restart makes a new one.
type Worker struct {
	ID string `msgpack:"i" json:"id"`
	// InstanceLockID is a place that only one instance can hold at a time, such as a locked
	// data directory. A newcomer to a seat proves that its last holder is dead.
	InstanceLockID string   `msgpack:"s,omitempty" json:"seat,omitempty"`
	Upstreams      []string `msgpack:"u,omitempty" json:"upstreams"`
	// Draining workers finish what they have, and take nothing new.
	Draining bool `msgpack:"d,omitempty" json:"draining,omitzero"`
}

// Erasure records that sealing keys are to be destroyed.
type Erasure struct {
	Tenant string `msgpack:"t,omitempty" json:"tenant,omitempty"`
	// Subject is empty when retention is the cause.
	Subject string   `msgpack:"s,omitempty" json:"subject,omitempty"`
	KeyIDs  []string `msgpack:"k,omitempty" json:"keys"`
	// RequestedAt is when a subject's erasure was asked for. It covers every backup from before then, whatever keys that has.
	RequestedAt Time `msgpack:"a,omitempty" json:"asked,omitzero"`
}

// Topic is what a Query asks about.
type Topic string

// The topics. Each answers only what Command.By may see.
const (
	TopicCatalogSource     Topic = "setup"     // for services: Listing.Setup
	TopicOp                Topic = "op"        // Answer.Op, for its subject, its approvers and the operator
	TopicApprovals         Topic = "approvals" // Listing.Ops that wait for approval, oldest first
	TopicCovered           Topic = "covered"   // those of TopicApprovals that Query.Standing would cover
	TopicInbox             Topic = "inbox"     // Listing.Ops that need a person for any reason
	TopicUnsettled         Topic = "unsettled" // those of the inbox that do not wait for approval
	TopicOpen              Topic = "open"      // Listing.Ops that are unfinished
	TopicGrantChain        Topic = "chain"     // Listing.Grants from the sender's own up to its root
	TopicGrants            Topic = "grants"    // Listing.Grants, by id
	TopicStandingApprovals Topic = "standings" // Listing.Standings
	TopicStatus            Topic = "status"    // for the operator: Listing.Status
)

// The topics of a door that serves several partitions.
const (
	TopicLive         Topic = "live"   // for services: Listing.Ops that writ may still have work for
	TopicSharedConfig Topic = "mirror" // Listing.Mirror
	TopicExists       Topic = "holds"  // refused unless Op or KeyHash names an operation, grant or standing approval here
)

// Query reads the state.
type Query struct {
	Topic Topic  `msgpack:"t"`
	OpID  string `msgpack:"o,omitempty"`
	// KeyHash finds the operation where Op is empty.
	KeyHash Hash `msgpack:"h,omitempty,omitzero"`
	// StandingApproval is the standing approval that TopicCovered previews.
	StandingApproval *StandingApproval `msgpack:"sa,omitempty"`
	// After and Limit page through a list, by id.
	After string `msgpack:"a,omitempty"`
	Limit int    `msgpack:"l,omitempty"`
}
