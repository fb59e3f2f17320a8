package auditapi

import (
	"time"

	"writ/events"
)

// Filter selects the records that match all of its fields. An empty field matches every record. A value with surrounding whitespace
// also matches without it.
type Filter struct {
	Since   events.Time `json:"since,omitzero"`
	Until   events.Time `json:"until,omitzero"`
	Tenant  string      `json:"tenant,omitempty"`
	Subject string      `json:"subject,omitempty"`
	Actor   string      `json:"actor,omitempty"`
	// Principal is the user or agent that sent an action, such as an approval, a denial or a revocation. It also selects the calls
	// that started under that user's standing approval or plan approval.
	Principal string `json:"by,omitempty" msgpack:"By"`
	Tool      string `json:"tool,omitempty"`
	// Object is TYPE:ID, an ID of any type, or the hash in Record.Object.
	Object string `json:"object,omitempty"`
	// Once is the value of a once key, a JSON array of its parts, or the hash in Record.OnceKey.
	Once string `json:"once,omitempty" msgpack:",omitempty"`
	// Run is the name of a run, or the hash in Record.RunHash.
	Run            string `json:"run,omitempty" msgpack:",omitempty"`
	IdempotencyKey string `json:"idempotency_key,omitempty" msgpack:",omitempty"`
	// Find selects the records that have this value as Op, IdempotencyKey, Correlation, Trace, Object, Once or Run.
	Find string `json:"find,omitempty" msgpack:",omitempty"`
	// Event is the kind of an event that concerns no operation, or of an administrative act.
	Event string `json:"event,omitempty" msgpack:",omitempty"`
	// OnlyApprovals selects the records for which Record.ConcernsApproval is true.
	OnlyApprovals bool `json:"approvals,omitzero" msgpack:",omitempty"`
	// Trace is a trace ID or a complete traceparent header.
	Trace       string `json:"trace,omitempty"`
	Correlation string `json:"correlation,omitempty"`
	Op          string `json:"op,omitempty"`
	// State selects the records in which an operation entered this state.
	State  events.State  `json:"state,omitempty"`
	Reason events.Reason `json:"reason,omitempty"`
}

// Limits of a Query.
const (
	DefaultLimit = 100
	MaxLimit     = 1000
	// LongPollTimeout is the maximum time that a Query with Wait blocks.
	LongPollTimeout = 20 * time.Second
)

// Query requests one page of records.
type Query struct {
	Filter `json:",inline"`
	// NewestFirst reads backwards from the end of the log instead of forwards from its start.
	NewestFirst bool `json:"newest,omitzero" msgpack:"Newest"`
	// Cursor is the NextCursor of the previous page, or the EndCursor of any page.
	Cursor string `json:"after,omitempty" msgpack:"After"`
	Limit  int    `json:"limit,omitzero"`
	// Wait delays an empty response until a record matches or LongPollTimeout elapses.
	Wait bool `json:"wait,omitzero"`
	// Disclose adds the decrypted payloads to each record. It requires an operator token.
	Disclose bool `json:"disclose,omitzero"`
	// PayloadName limits Disclose to the payloads with this name, such as arguments.
	PayloadName string `json:"payload,omitempty"`
	// RequiredSubject and RequiredActor must match exactly. The audit service sets them from the reader's token.
	RequiredSubject string `json:"-" msgpack:"-"`
	RequiredActor   string `json:"-" msgpack:"-"`
}

// Page is the response to a Query. It reflects every record that was committed before the Query was received.
type Page struct {
	Records []Record `json:"records"`
	// NextCursor continues the Query. HasMore reports whether continuing now may return more records.
	NextCursor string `json:"next"`
	HasMore    bool   `json:"more"`
	// EndCursor is the Cursor from which a forward Query returns the records committed after this page was built.
	EndCursor string `json:"end"`
}

// Stats is a time series of operation counts and latencies.
type Stats struct {
	// StepSeconds is the length of each Point's interval.
	StepSeconds int `json:"step_seconds"`
	// Points are contiguous and ordered oldest first.
	Points []Point `json:"points"`
	// Total, Upstreams and Tools cover the time from the request's Since, rounded down to ten seconds. The lists are in descending
	// order of calls.
	Total     Counts       `json:"total"`
	Upstreams []ToolCounts `json:"upstreams"`
	Tools     []ToolCounts `json:"tools"`
	// Partitions is set only in responses to the operator.
	Partitions []PartitionStatus `json:"partitions,omitempty"`
}

// Counts describes a set of calls as their callers saw them. A call counts once in CallCount, when it arrives, and once in one of
// the six fields after it, when it gets its first outcome.
type Counts struct {
	CallCount int64 `json:"calls"`
	// CommittedCount includes response_lost. RefusedCount excludes OverloadedCount.
	CommittedCount  int64 `json:"committed"`
	FailedCount     int64 `json:"failed"`
	UnknownCount    int64 `json:"outcome_unknown"`
	RefusedCount    int64 `json:"refused"`
	OverloadedCount int64 `json:"overloaded"`
	// ReplayedCount is the number of calls that received an earlier operation.
	ReplayedCount int64 `json:"replayed"`

	// AwaitingApprovalCount, QueuedCount and TimedOutCount overlap with the outcomes.
	AwaitingApprovalCount int64 `json:"held"`
	QueuedCount           int64 `json:"queued"`
	TimedOutCount         int64 `json:"timed_out"`

	// P50Millis, P99Millis and MaxMillis describe the time from acceptance to the outcome, of the calls that started or were queued.
	// For a call that awaited approval, it starts after that wait. The percentiles are rounded up, by at most 1/32.
	P50Millis float64 `json:"p50_ms"`
	P99Millis float64 `json:"p99_ms"`
	MaxMillis float64 `json:"max_ms"`
	// MaxQueueMillis is the longest time that a call was queued.
	MaxQueueMillis float64 `json:"max_queue_ms"`
}

// ToolCounts holds the Counts of one tool or, if Tool is empty, of one upstream. Both names are empty for calls of no known tool.
type ToolCounts struct {
	Upstream string `json:"upstream"`
	Tool     string `json:"tool,omitempty"`
	Counts   `json:",inline"`
}

// Point holds the counts and latencies of one interval.
type Point struct {
	Start  events.Time `json:"start"`
	Counts `json:",inline"`
	// MaxLagMillis is the longest delay between a record's timestamp and its indexing. It is zero for intervals that were indexed
	// by a rebuild.
	MaxLagMillis float64 `json:"lag_ms"`
}

// PartitionStatus reports how much of one partition's log the audit service has indexed.
type PartitionStatus struct {
	Partition   int    `json:"partition"`
	EntryCount  uint64 `json:"entries"`
	RecordCount int64  `json:"records"`
	// BacklogCount is the number of committed entries that were not yet indexed when the request arrived.
	BacklogCount uint64 `json:"behind"`
}

// Proof is a Merkle proof against the tree of Checkpoint: either an inclusion proof for a record, or a consistency proof for an
// older checkpoint.
type Proof struct {
	Checkpoint string `json:"checkpoint"`
	// RecordID, LeafIndex and Leaf are set in an inclusion proof. Data is the record's stored encoding.
	RecordID  RecordID `json:"record,omitzero"`
	LeafIndex int64    `json:"index,omitzero"`
	Leaf      []byte   `json:"leaf,omitempty"`
	Data      []byte   `json:"data,omitempty"`
	// OlderCheckpoint is set in a consistency proof.
	OlderCheckpoint string `json:"older,omitempty"`
	// Path is the audit path or consistency proof, as defined in RFC 6962.
	Path [][]byte `json:"path"`
	// Endorsements are the signed notes in which each signing key vouches for its successor.
	Endorsements []string `json:"endorsements,omitempty"`
}

// VerifyResult summarizes a successful verification.
type VerifyResult struct {
	PartitionCount int    `json:"partitions"`
	EntryCount     uint64 `json:"entries"`
	RecordCount    int64  `json:"records"`
	// WithheldCount is the number of other tenants' records, which a tenant export contains only as hashes.
	WithheldCount int64  `json:"withheld,omitzero"`
	Tenant        string `json:"tenant,omitempty"`
	ErasureCount  int    `json:"erasures"`
	// Passkeys is nil if the log has no passkey, and the auditor has kept none.
	Passkeys *PasskeyReport `json:"passkeys,omitempty"`
	// SavedCheckpointCount is the number of previously saved checkpoints that the log was verified against.
	SavedCheckpointCount int `json:"kept_checkpoints"`
	// Checkpoints are the signed tree heads that were verified, one per partition.
	Checkpoints []string  `json:"checkpoints"`
	Restores    []Restore `json:"restores,omitempty"`
	// LostCheckpointCount is the number of saved checkpoints that cover records which a restore dropped. SavedCheckpointCount
	// excludes them.
	LostCheckpointCount int `json:"lost_checkpoints,omitzero"`
	Assurance           `json:",inline"`
}

// Difference is a decision whose replayed result differs from the recorded result.
type Difference struct {
	Record Record `json:"record"`
	// Recorded and Replayed describe the two results in human-readable text.
	Recorded string `json:"was"`
	Replayed string `json:"now"`
	// Unverified reports whether the record was decided by an older version of the decision rules, which replay cannot run.
	Unverified bool `json:"unverified,omitzero"`
}

// ReplaySummary holds the totals of a replay.
type ReplaySummary struct {
	RecordCount    int64 `json:"records"`
	SameCount      int64 `json:"same"`
	DifferentCount int64 `json:"different"`
	// UnverifiedCount is the number of differences in records decided by an older version of the decision rules. DifferentCount
	// excludes them.
	UnverifiedCount int64 `json:"unverified"`
	// ErasedCount and SealedCount are the numbers of decisions that were skipped because they need an erased payload, or data that
	// the export does not disclose.
	ErasedCount int64 `json:"erased"`
	SealedCount int64 `json:"sealed"`
	// CountsByState is the number of operations in each state after the last replayed record.
	CountsByState map[events.State]int64 `json:"states,omitempty"`
	// OpenOps is a prefix of the list of operations that were unfinished after that record.
	OpenOps []OpenOp `json:"open,omitempty"`
}

// OpenOp is an unfinished operation.
type OpenOp struct {
	ID      string        `json:"id"`
	Tool    string        `json:"tool"`
	State   events.State  `json:"state"`
	Reason  events.Reason `json:"reason"`
	Subject string        `json:"subject"`
}

// ReplayUpdate is one line of a streamed replay response. The last line has Summary or Failure set.
type ReplayUpdate struct {
	// DoneCount and TotalCount report progress in records.
	DoneCount  uint64          `json:"done,omitzero"`
	TotalCount uint64          `json:"total,omitzero"`
	Difference *Difference     `json:"difference,omitempty"`
	Summary    *ReplaySummary  `json:"replayed,omitempty"`
	Failure    *events.Refusal `json:"failure,omitempty"`
}

// EraseResult is the response to an erasure request.
type EraseResult struct {
	Tenant  string `json:"tenant"`
	Subject string `json:"subject"`
	// DestroyedKeyCount is the number of payload keys that the erasure destroyed.
	DestroyedKeyCount int `json:"keys"`
}

// LegalHoldList is the response to a request that lists, places or releases legal holds.
type LegalHoldList struct {
	Holds   []events.LegalHold `json:"holds"`
	Warning string             `json:"warning,omitempty"`
}

// Topic is the type of a Request.
type Topic string

// The topics. Each comment lists the Request fields that the topic reads, and then the response.
const (
	TopicRecords     Topic = "records"     // Query: a Page
	TopicExplain     Topic = "explain"     // Op, Disclose: an OperationHistory
	TopicStats       Topic = "stats"       // Tenant, Since, StepSeconds: a Stats
	TopicKeys        Topic = "keys"        // no fields: a list of verifier keys, the current signing key first
	TopicCheckpoints Topic = "checkpoints" // no fields: a list of signed notes, one per partition
	TopicProve       Topic = "prove"       // RecordID or OlderCheckpoint: a Proof
	TopicExport      Topic = "export"      // Tenant, Disclose, Subject: the export file
	TopicReceipt     Topic = "receipt"     // Op: the receipt file
	TopicReplay      Topic = "replay"      // Until, RecordID, Policy: a stream of ReplayUpdate lines
	TopicErase       Topic = "erase"       // Tenant, Subject: an EraseResult
)

// The topics of legal holds. The response is a LegalHoldList.
const (
	TopicHolds       Topic = "holds"        // Tenant
	TopicPlaceHold   Topic = "place_hold"   // Tenant, Subject, Matter
	TopicReleaseHold Topic = "release_hold" // Tenant, Subject, Matter
)

// Request is a request to the audit service. Topic determines which other fields are read.
//
// Nodes exchange it as msgpack, where a field without a msgpack tag is encoded under its Go name.
type Request struct {
	Topic Topic `json:"-"`
	Query `json:",inline"`
	// Matter names a legal hold.
	Matter string `json:"matter,omitempty" msgpack:",omitempty"`
	// StepSeconds is the interval length for TopicStats.
	StepSeconds int      `json:"step,omitzero" msgpack:"Step"`
	RecordID    RecordID `json:"record,omitzero" msgpack:"Record"`
	// OlderCheckpoint is a checkpoint that the caller saved earlier.
	OlderCheckpoint string `json:"older,omitempty" msgpack:"Older"`
	// Policy is a config.Policy encoded as JSON. If set, a replay evaluates it instead of the recorded policy.
	Policy []byte `json:"policy,omitempty"`
}

// Refusal reasons that only the audit service returns.
const (
	// ReasonCorrupt means that a log, an export or a proof failed verification.
	ReasonCorrupt events.Reason = "log_damaged"
	// ReasonNotWitnessed means that a checkpoint's cosignatures do not satisfy the verifier's witness policy.
	ReasonNotWitnessed events.Reason = "not_witnessed"
	// ReasonUnavailable means that the audit service could not serve the request.
	ReasonUnavailable events.Reason = "audit_unavailable"
)
