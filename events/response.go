package events

// Response is the policy service's reply to one Command. It is sent only after every record that it reflects is durable.
type Response struct {
	// Refusal is set if the command was refused without creating or finding an operation.
	Refusal *Refusal `msgpack:"f,omitempty"`
	// CatalogStale reports that Call.CatalogVersion is out of date. Nothing was recorded: the sender must prepare the call again.
	CatalogStale bool `msgpack:"s,omitempty"`

	Op *Op `msgpack:"o,omitempty"`
	// PredictedOp is set instead of Op if a dry run would create a new operation.
	PredictedOp *Op `msgpack:"ry,omitempty"`
	// Result is the payload of the record at Op.ResultRef. It is set only if that record was still in the leader's memory.
	Result Sealed `msgpack:"r,omitempty,omitzero"`
	// Withheld reports that the sender may read Op's state, but not its result.
	Withheld bool `msgpack:"w,omitempty"`
	// WithheldBy is the authorization check that failed, if the sender requested a withheld result.
	WithheldBy *Refusal `msgpack:"wb,omitempty"`
	// FromOtherAgent reports that Op was created by a workload or delegation chain other than the sender's.
	FromOtherAgent bool `msgpack:"oa,omitempty"`
	// ShowObject reports that the sender may read the object on which Op had a conflict.
	ShowObject bool `msgpack:"so,omitempty"`
	// ConfirmDelivery requests a Command with DeliveredOpID after the outcome has been written to the caller.
	ConfirmDelivery bool `msgpack:"cd,omitempty"`
	// Replayed reports that an earlier call created Op.
	Replayed bool `msgpack:"p,omitempty"`
	// Repeated reports that the call did not run because Op is a duplicate that has already run.
	Repeated bool `msgpack:"d,omitempty"`
	// LaterEffects lists, if Repeated is set, the subject's most recent effects at the same upstream after Op.
	LaterEffects []EffectRef `msgpack:"m,omitempty"`

	QueryResult *QueryResult `msgpack:"l,omitempty"`
	// PartitionLayout is set in the response to every System command.
	PartitionLayout *PartitionLayout `msgpack:"y,omitempty"`
}

// PartitionLayout describes the partitions and the shared configuration that the responding partition has. PartitionCount and
// AssignedPartition are meaningful only from partition 0.
type PartitionLayout struct {
	PartitionCount int `msgpack:"n"`
	// AssignedPartition is the partition of the tenant in System.AssignTenant.
	AssignedPartition int `msgpack:"p,omitempty"`
	// SharedConfigChangedAt is the partition's SharedConfig.ChangedAt, and CatalogVersion is its CatalogSource.Version.
	SharedConfigChangedAt Time   `msgpack:"t,omitempty"`
	CatalogVersion        uint64 `msgpack:"v,omitempty"`
}

// QueryResult holds the data that a Query selected, or that an Action created or looked up.
type QueryResult struct {
	LegalHolds *LegalHolds `msgpack:"lh,omitempty"`

	Ops               []*Op              `msgpack:"o,omitempty"`
	Grants            []*Grant           `msgpack:"g,omitempty"`
	StandingApprovals []StandingApproval `msgpack:"s,omitempty"`
	CatalogSource     *CatalogSource     `msgpack:"u,omitempty"`
	Status            *Status            `msgpack:"t,omitempty"`
	Passkeys          []Passkey          `msgpack:"pk,omitempty"`
	// InUseGrantIDs lists the expired grants among Grants on which a running operation depends.
	InUseGrantIDs []string `msgpack:"iu,omitempty"`
	// AncestorGrants lists the ancestors of Grants that are not among them. GrantStatuses maps the IDs of both to their statuses.
	AncestorGrants []*Grant               `msgpack:"ag,omitempty"`
	GrantStatuses  map[string]GrantStatus `msgpack:"gs,omitempty"`
	// Duplicates maps the ID of an operation that awaits approval to an identical operation that has, or may have, taken effect.
	Duplicates map[string]*Op `msgpack:"w,omitempty"`
	// Denials maps the ID of an operation that awaits approval to the last identical operation that was denied.
	Denials      map[string]*Op `msgpack:"dn,omitempty"`
	SharedConfig *SharedConfig  `msgpack:"m,omitempty"`
	// SubjectRevocation is the current revocation of the subject that a query or an action names.
	SubjectRevocation *SubjectRevocation `msgpack:"sr,omitempty"`
	// AbandonedOpIDs lists the operations that await approval, and for which no caller has waited recently. The leader sets it.
	AbandonedOpIDs []string `msgpack:"ab,omitempty"`
	// TotalCount is the number of matching operations in all pages.
	TotalCount int `msgpack:"n,omitempty"`
	// NextCursor is the Query.After value for the next page. It is empty on the last page.
	NextCursor string `msgpack:"x,omitempty"`
	// Principal holds the claims for the token of a newly issued grant.
	Principal *Principal `msgpack:"p,omitempty"`
	// Problems lists the validation errors of a refused configuration.
	Problems []ConfigProblem `msgpack:"b,omitempty"`
}

// ConfigProblem is a validation error at a key path of the configuration.
type ConfigProblem struct {
	Path    string `msgpack:"p"`
	Message string `msgpack:"m"`
}

// Status summarizes the leader, workers, pauses and operation counts of a partition.
type Status struct {
	Leader                string   `msgpack:"l" json:"leader"`
	EntryCount            uint64   `msgpack:"e" json:"entries"`
	Workers               []Worker `msgpack:"w" json:"workers"`
	Pauses                []Pause  `msgpack:"p" json:"pauses"`
	PendingCount          int      `msgpack:"q" json:"pending"`
	AwaitingApprovalCount int      `msgpack:"a" json:"awaiting_approval"`
	StartedCount          int      `msgpack:"s" json:"started"`
	OutcomeUnknownCount   int      `msgpack:"u" json:"outcome_unknown"`
	AlarmCount            int      `msgpack:"m" json:"alarms"`
	// Quotas lists the configured quotas.
	Quotas []QuotaStatus `msgpack:"qs,omitempty" json:"quotas,omitempty"`
	// ConfigNumber is the current CatalogSource.ConfigNumber. Retention is the recorded audit.retention, or empty if none is
	// recorded.
	ConfigNumber uint64 `msgpack:"cn,omitempty" json:"configuration,omitzero"`
	Retention    string `msgpack:"rt,omitempty" json:"retention,omitempty"`
	// Time is the leader's current decision time.
	Time Time `msgpack:"ti,omitempty" json:"time,omitzero"`
	// RestoredAt is the time of the last restore from a backup.
	RestoredAt Time `msgpack:"r,omitempty" json:"restored,omitzero"`
	// TenantCounts has the number of tenants of each partition. The ingress sets Partitions when it merges the statuses of several
	// partitions; the counts above are then sums over all partitions.
	TenantCounts []int             `msgpack:"t,omitempty" json:"-"`
	Partitions   []PartitionStatus `msgpack:"n,omitempty" json:"partitions,omitempty"`
}

// PartitionStatus is one partition's part of a merged Status.
type PartitionStatus struct {
	Partition int `msgpack:"p" json:"partition"`
	// Leader is empty if no leader responded. The counts are then unknown.
	Leader      string `msgpack:"l" json:"leader"`
	EntryCount  uint64 `msgpack:"e" json:"entries"`
	TenantCount int    `msgpack:"t" json:"tenants"`
}

// EffectRef identifies an effect that started, and the record that started it.
type EffectRef struct {
	OpID   string `msgpack:"o" json:"id"`
	Tool   string `msgpack:"t" json:"tool"`
	Record Ref    `msgpack:"r" json:"-"`
}

// MessageBatch holds the commands or responses of one transport message.
type MessageBatch struct {
	// Seq is the sequence of the newest entry that the sender knows to be durable. A leader with a lower sequence has been
	// replaced.
	Seq      uint64    `msgpack:"s"`
	Messages []Message `msgpack:"l"`
	// Format is the newest log format that the sender reads. Zero means Format1.
	Format int `msgpack:"f,omitempty"`
}

// Message holds one command or one encoded Response. RequestID is chosen by the command's sender, and correlates the two.
type Message struct {
	RequestID uint64   `msgpack:"n"`
	Command   *Command `msgpack:"c,omitempty"`
	Response  []byte   `msgpack:"a,omitempty,zerocopy"`
}
