// Package projections derives the state that decisions read from the records of the log. The leader, standbys and replays all use
// the same State.Apply. The state contains no payloads and requires no keys, so an erasure does not change it.
package projections

import (
	"fmt"

	"writ/events"
	"writ/events/codec"
	"writ/events/logentry"
)

// layoutVersion is the version of the row encoding. A store with a different version is rebuilt from the log.
const layoutVersion = 9

// ErrLayoutMismatch indicates that the store has a different layout version, and must be rebuilt.
var ErrLayoutMismatch = fmt.Errorf("the stored projection does not have layout version %d", layoutVersion)

// State is the state of a partition after the last applied record. Changes stay in memory until TakeSnapshot. A State is not safe
// for concurrent use, and callers must not modify the values that it returns.
//
// After a store error, reads return zero values, so a caller must check Err before it acts on what it has read.
type State struct {
	store  Store
	err    error
	tables []anyTable
	head   logentry.Head

	meta          *Meta
	catalogSource *events.CatalogSource

	ops *table[events.Op]
	// maxStoredOpID is the greatest operation ID in the store or in the snapshot being written. IDs increase with time, so most
	// lookups of a new ID need no store read.
	maxStoredOpID string
	// These tables map a hash to an operation ID. The last three hold, for each fingerprint, the last operation that took effect,
	// that was denied, and whose outcome was not delivered.
	opIDsByKey, opIDsByOnceKey, committedByFingerprint, deniedByFingerprint, undeliveredByFingerprint *table[string]
	// liveOpIDs holds the IDs of the live operations, from which Open rebuilds liveIndex.
	liveOpIDs *table[string]
	// grantIndex lists each grant ID under its owner, under itself and under each of its ancestors.
	grantIndex *table[string]
	// grantTree lists the grants in depth-first order.
	grantTree *table[string]
	// untrustedResults holds the records of the newest untrusted results that each subject has read.
	untrustedResults *table[[]events.Ref]
	// grantIDsByKey holds the newest grant with each delegation key, and the one below each parent grant.
	grantIDsByKey *table[string]

	// onceKeysByTool and leasesByTool index the once keys and the leased objects by the tool that acquired them.
	onceKeysByTool, leasesByTool *table[events.Hash]
	// configNumbersByDigest holds the ConfigNumber under which each configuration was last applied.
	configNumbersByDigest *table[uint64]
	// attachmentsByCommandID holds the record of each keyless call that was attached to an earlier operation.
	attachmentsByCommandID *table[events.Ref]
	// recoveriesByUpstream holds the last record at which each upstream became available at an executor.
	recoveriesByUpstream *table[events.Ref]
	// quotaAccounts and quotaNodes hold the charges of all quotas, by the hash of their keys.
	quotaAccounts *table[quotaAccount]
	quotaNodes    *table[quotaNode]

	metaTable          *table[Meta]
	catalogSourceTable *table[events.CatalogSource]
	objects            *table[Object]
	handles            *table[events.Handle]
	grants             *table[events.Grant]
	recentEffects      *table[RecentEffects]
	taintTimes         *table[events.Time]
	subjectRevocations *table[events.SubjectRevocation]
	partitionsByTenant *table[int]
	actionsByCommandID *table[events.Ref]
	legalHolds         *table[events.LegalHolds]
	standingApprovals  *table[[]events.StandingApproval]

	runTables
	passkeyTables
	liveIndex
	changedOps []*events.Op
}

// Meta holds the partition-wide state.
type Meta struct {
	// Clock is the time of the last record.
	Clock    events.Time `msgpack:"t"`
	LeaderID string      `msgpack:"l,omitempty"`
	// Workers lists the active workers, in the order in which they joined.
	Workers []events.Worker `msgpack:"w,omitempty"`
	// AbsentWorkers lists the most recent workers whose heartbeats stopped, and DeadWorkerIDs the most recent ones known to have
	// terminated.
	AbsentWorkers []events.Worker `msgpack:"a,omitempty"`
	DeadWorkerIDs []string        `msgpack:"d,omitempty"`
	Pauses        []events.Pause  `msgpack:"p,omitempty"`
	MaxOpID       string          `msgpack:"o,omitempty"`
	// TenantCounts holds the number of tenants of each partition. It is set only in partition 0.
	TenantCounts []int `msgpack:"n,omitempty"`
	// SharedConfigChangedAt and RestoredAt correspond to ChangedAt and RestoredAt of events.SharedConfig.
	SharedConfigChangedAt events.Time `msgpack:"c,omitempty"`
	RestoredAt            events.Time `msgpack:"r,omitempty"`
	// KeyEpoch is the newest recorded epoch of the keyring. KeysRevokedRef and KeysRevokedAt identify its record.
	KeyEpoch       int         `msgpack:"ke,omitempty"`
	KeysRevokedRef events.Ref  `msgpack:"kr,omitempty"`
	KeysRevokedAt  events.Time `msgpack:"kt,omitempty"`
	// Hosts lists the agent hosts that have connected. It is set only in partition 0.
	Hosts []events.HostConnection `msgpack:"hu,omitempty"`
	// HasSubjectRevocations is false until the first subject is revoked, which saves a lookup for each grant.
	HasSubjectRevocations bool `msgpack:"sr,omitempty"`
	// QuotaLedgers lists the ledgers of the configured quotas, and those of removed quotas that may still hold charges.
	QuotaLedgers []*QuotaLedger `msgpack:"ql,omitempty"`
}

// Object is the concurrency control state of a resource that effects modify.
type Object struct {
	// Version is incremented whenever an effect on the object starts or settles. LastRef is the record that last incremented it.
	Version uint64     `msgpack:"v,omitempty"`
	LastRef events.Ref `msgpack:"c,omitempty"`
	// HolderOpIDs lists the effects that are in flight or have an unknown outcome. There is more than one only if a user repeated
	// an effect with an unknown outcome.
	HolderOpIDs []string `msgpack:"h,omitempty"`
	// Fence is incremented for every new lease.
	Fence uint64 `msgpack:"f,omitempty"`
	// LeaseHolderGrantID is the grant that holds the lease until LeaseExpires.
	LeaseHolderGrantID string      `msgpack:"l,omitempty"`
	LeaseExpires       events.Time `msgpack:"e,omitempty"`
}

// RecentEffects lists the most recent effects that one subject started at one upstream, oldest first.
type RecentEffects []events.EffectRef

// cursor is the stored row that identifies the layout version and the last applied entry.
type cursor struct {
	LayoutVersion int           `msgpack:"l"`
	Head          logentry.Head `msgpack:"h"`
}

const cursorKey = "@"

// ReadStoredHead returns the Head of the last entry whose changes are in store.
func ReadStoredHead(store Store) (logentry.Head, error) {
	raw, err := store.Get(cursorKey)
	if err != nil || raw == nil {
		return logentry.Head{}, err
	}
	stored, err := codec.Decode[cursor](raw)
	if err != nil {
		return logentry.Head{}, fmt.Errorf("%w: %w", ErrLayoutMismatch, err)
	}
	if stored.LayoutVersion != layoutVersion {
		return logentry.Head{}, fmt.Errorf("%w: found version %d", ErrLayoutMismatch, stored.LayoutVersion)
	}
	return stored.Head, nil
}

// Open loads the state from store.
func Open(store Store) (*State, error) {
	head, err := ReadStoredHead(store)
	if err != nil {
		return nil, err
	}
	s := &State{store: store, head: head, liveIndex: newLiveIndex()}
	s.ops = newTable[events.Op](s, "o", false)
	s.opIDsByKey = newTable[string](s, "k", false)
	s.opIDsByOnceKey = newTable[string](s, "n", false)
	s.committedByFingerprint = newTable[string](s, "d", false)
	s.deniedByFingerprint = newTable[string](s, "D", false)
	s.undeliveredByFingerprint = newTable[string](s, "u", false)
	s.liveOpIDs = newTable[string](s, "l", false)
	s.grantIndex = newTable[string](s, "w", false)
	s.grantTree = newTable[string](s, "W", false)
	s.untrustedResults = newTable[[]events.Ref](s, "X", true)
	s.grantIDsByKey = newTable[string](s, "K", false)
	s.onceKeysByTool = newTable[events.Hash](s, "N", false)
	s.leasesByTool = newTable[events.Hash](s, "B", false)
	s.configNumbersByDigest = newTable[uint64](s, "C", false)
	s.quotaAccounts = newTable[quotaAccount](s, "q", true)
	s.quotaNodes = newTable[quotaNode](s, "Q", true) // Expiry reads each node twice.
	s.metaTable = newTable[Meta](s, "m", false)
	s.catalogSourceTable = newTable[events.CatalogSource](s, "c", false)
	s.objects = newTable[Object](s, "b", true)
	s.handles = newTable[events.Handle](s, "h", true)
	s.grants = newTable[events.Grant](s, "g", true)
	s.recentEffects = newTable[RecentEffects](s, "t", true)
	s.taintTimes = newTable[events.Time](s, "x", true)
	s.subjectRevocations = newTable[events.SubjectRevocation](s, "V", true)
	s.actionsByCommandID = newTable[events.Ref](s, "a", false)
	s.legalHolds = newTable[events.LegalHolds](s, "H", false)
	s.attachmentsByCommandID = newTable[events.Ref](s, "T", false)
	s.recoveriesByUpstream = newTable[events.Ref](s, "U", true)
	s.partitionsByTenant = newTable[int](s, "p", false)
	s.standingApprovals = newTable[[]events.StandingApproval](s, "s", true)
	s.runTables = newRunTables(s)
	s.passkeyTables = newPasskeyTables(s)
	s.meta, s.catalogSource = s.metaTable.getForUpdate(""), s.catalogSourceTable.getForUpdate("")
	s.maxStoredOpID = s.meta.MaxOpID
	s.loadLiveOps()
	return s, s.err
}

func (s *State) setError(err error) {
	if s.err == nil {
		s.err = err
	}
}

// Err returns the first error. After an error, the State must be discarded and opened again.
func (s *State) Err() error { return s.err }

// Head returns the last entry that was in the store when Open was called.
func (s *State) Head() logentry.Head { return s.head }

// CountUnsavedRows returns the number of rows that changed since the last snapshot.
func (s *State) CountUnsavedRows() int {
	rowCount := 0
	for _, t := range s.tables {
		rowCount += t.countUnsavedRows()
	}
	return rowCount
}

// Snapshot holds the rows that changed up to the end of one entry.
type Snapshot struct {
	store Store
	rows  []Row
}

// TakeSnapshot captures the unsaved changes. Call it only at an entry boundary, and call MarkSaved before taking another snapshot.
func (s *State) TakeSnapshot() *Snapshot {
	s.metaTable.put("", s.meta)
	for _, op := range s.ops.dirtyRows {
		s.updateLiveTable(op)
	}
	rows := make([]Row, 0, s.CountUnsavedRows()+1)
	for _, t := range s.tables {
		rows = t.appendSnapshotRows(rows)
	}
	s.maxStoredOpID = s.meta.MaxOpID
	return &Snapshot{s.store, rows}
}

// Write stores the snapshot. head is the entry with which the snapshot ends, which must be durable. Write may run concurrently
// with the State's methods.
func (s *Snapshot) Write(head logentry.Head) error {
	return s.store.Write(append(s.rows, Row{cursorKey, codec.Encode(&cursor{layoutVersion, head})}))
}

// MarkSaved releases the rows of the last snapshot from memory. Call it after Snapshot.Write has succeeded.
func (s *State) MarkSaved() {
	for _, t := range s.tables {
		t.markSaved()
	}
}

// Save synchronously writes all unsaved changes. head is the last applied entry.
func (s *State) Save(head logentry.Head) error {
	if s.err == nil {
		s.setError(s.TakeSnapshot().Write(head))
		s.MarkSaved()
	}
	return s.err
}
