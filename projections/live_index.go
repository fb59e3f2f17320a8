package projections

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"

	"writ/events"
)

type stringPair [2]string

// liveIndex indexes the operations for which Op.IsLive is true. It is held in memory only, and is derived from the operations'
// rows.
type liveIndex struct {
	// awaitingOpsByID holds the operations that await approval, and activeOpsByID all other live operations. awaitingOpsByGrant
	// lists each awaiting operation under its grant and under every ancestor of that grant.
	activeOpsByID, awaitingOpsByID map[string]*events.Op
	awaitingOpsByGrant             map[string]map[*events.Op]struct{}
	// isInLiveTable holds the IDs that are in State.liveOpIDs.
	isInLiveTable    map[string]bool
	opsByFingerprint map[events.Hash][]*events.Op
	opsByQueue       map[string][]*events.Op
	// runningCountBySubject is keyed by tenant and subject, and workCountByWorker by worker ID and upstream.
	runningCountBySubject, workCountByWorker map[stringPair]int
	runningCountByTenant                     map[string]int
	assignedCount                            int
}

func newLiveIndex() liveIndex {
	return liveIndex{
		activeOpsByID: map[string]*events.Op{}, awaitingOpsByID: map[string]*events.Op{}, awaitingOpsByGrant: map[string]map[*events.Op]struct{}{}, isInLiveTable: map[string]bool{},
		opsByFingerprint: map[events.Hash][]*events.Op{}, opsByQueue: map[string][]*events.Op{},
		runningCountBySubject: map[stringPair]int{}, workCountByWorker: map[stringPair]int{}, runningCountByTenant: map[string]int{},
	}
}

// indexedFields holds the mutable properties of an operation on which liveIndex depends.
type indexedFields struct {
	isActive, isAwaitingApproval, isRunning, isDuplicateCandidate bool
	// mayTakeEffect is true in every state but not_started.
	mayTakeEffect       bool
	queueName, workerID string
}

func extractIndexedFields(op *events.Op) indexedFields {
	details := op.GetDetails()
	fields := indexedFields{isAwaitingApproval: op.State == events.AwaitingApproval, isRunning: op.State.IsRunning(), queueName: details.Queue}
	fields.mayTakeEffect = op.State != events.NotStarted
	fields.isActive = !fields.isAwaitingApproval && op.IsLive()
	fields.isDuplicateCandidate = (fields.isRunning || op.State == events.OutcomeUnknown) && (op.IsEffect || details.Approval != nil)
	if op.Work != nil {
		fields.workerID = op.Work.WorkerID
	}
	return fields
}

// updateIndexes updates liveIndex after op has changed from the properties in before.
func (s *State) updateIndexes(op *events.Op, before indexedFields) {
	l, after := &s.liveIndex, extractIndexedFields(op)
	if after.isActive != before.isActive {
		setMember(l.activeOpsByID, op.ID, op, after.isActive)
	}
	if after.isAwaitingApproval != before.isAwaitingApproval {
		s.setAwaitingApproval(op, after.isAwaitingApproval)
	}
	if after.isRunning != before.isRunning {
		delta := 1
		if before.isRunning {
			delta = -1
		}
		addCount(l.runningCountBySubject, stringPair{op.Tenant, op.Subject}, delta)
		addCount(l.runningCountByTenant, op.Tenant, delta)
	}
	if after.isDuplicateCandidate != before.isDuplicateCandidate {
		setSortedMember(l.opsByFingerprint, op.Fingerprint, op, after.isDuplicateCandidate)
	}
	if after.queueName != before.queueName {
		setSortedMember(l.opsByQueue, before.queueName, op, false)
		setSortedMember(l.opsByQueue, after.queueName, op, after.queueName != "")
	}
	if after.workerID != before.workerID {
		if before.workerID != "" {
			addCount(l.workCountByWorker, stringPair{before.workerID, op.Upstream}, -1)
			l.assignedCount--
		}
		if after.workerID != "" {
			addCount(l.workCountByWorker, stringPair{after.workerID, op.Upstream}, 1)
			l.assignedCount++
		}
	}
}

func (s *State) setAwaitingApproval(op *events.Op, isAwaiting bool) {
	setMember(s.awaitingOpsByID, op.ID, op, isAwaiting)
	for _, g := range s.ListGrantChain(op.GrantID) {
		ops := s.awaitingOpsByGrant[g.ID]
		if ops == nil {
			ops = map[*events.Op]struct{}{}
		}
		setMember(ops, op, struct{}{}, isAwaiting)
		setMember(s.awaitingOpsByGrant, g.ID, ops, len(ops) > 0)
	}
}

func setMember[K comparable, V any](members map[K]V, key K, value V, isMember bool) {
	if isMember {
		members[key] = value
	} else {
		delete(members, key)
	}
}

func addCount[K comparable](counts map[K]int, key K, delta int) {
	if delta += counts[key]; delta == 0 {
		delete(counts, key)
	} else {
		counts[key] = delta
	}
}

// CompareByArrival orders operations by the log position of the record that created them.
func CompareByArrival(a, b *events.Op) int { return cmp.Compare(a.CallRef, b.CallRef) }

// setSortedMember inserts op into opsByKey[key] or, if isMember is false, removes it. The list stays sorted by arrival.
func setSortedMember[K comparable](opsByKey map[K][]*events.Op, key K, op *events.Op, isMember bool) {
	ops := opsByKey[key]
	i, found := slices.BinarySearchFunc(ops, op, CompareByArrival)
	switch {
	case isMember == found:
	case isMember:
		opsByKey[key] = slices.Insert(ops, i, op)
	case len(ops) == 1:
		delete(opsByKey, key)
	case i == 0:
		opsByKey[key] = ops[1:]
	default:
		opsByKey[key] = slices.Delete(ops, i, i+1)
	}
}

func (s *State) loadLiveOps() {
	for id := range s.liveOpIDs.scan("", "") {
		op := s.ops.get(*id)
		if op == nil {
			s.setError(fmt.Errorf("live operation %s has no row in the projection", *id))
			return
		}
		s.isInLiveTable[op.ID] = true
		s.updateIndexes(op, indexedFields{})
	}
}

// updateLiveTable adds op to State.liveOpIDs or removes it, before op's row is encoded. An operation that starts and ends between
// two snapshots is never added.
func (s *State) updateLiveTable(op *events.Op) {
	switch isLive := op.IsLive(); {
	case isLive == s.isInLiveTable[op.ID]:
	case isLive:
		s.isInLiveTable[op.ID] = true
		s.liveOpIDs.putEncoded(op.ID, &op.ID)
	default:
		delete(s.isInLiveTable, op.ID)
		s.liveOpIDs.putEncoded(op.ID, nil)
	}
}

// ListLiveOps returns the live operations for which match returns true, in order of arrival.
func (l *liveIndex) ListLiveOps(match func(*events.Op) bool) []*events.Op {
	return filterOps(match, maps.Values(l.activeOpsByID), maps.Values(l.awaitingOpsByID))
}

// ListLiveOpsForGrant is like ListLiveOps, but skips the operations that await approval outside the subtree of grantID.
func (l *liveIndex) ListLiveOpsForGrant(grantID string, match func(*events.Op) bool) []*events.Op {
	return filterOps(match, maps.Values(l.activeOpsByID), maps.Keys(l.awaitingOpsByGrant[grantID]))
}

func filterOps(match func(*events.Op) bool, sets ...iter.Seq[*events.Op]) (ops []*events.Op) {
	for _, set := range sets {
		for op := range set {
			if match(op) {
				ops = append(ops, op)
			}
		}
	}
	slices.SortFunc(ops, CompareByArrival)
	return ops
}

// ListDuplicates returns the operations with fingerprint that are running or have an unknown outcome, oldest first. It includes
// effects, and reads that required approval.
func (l *liveIndex) ListDuplicates(fingerprint events.Hash) []*events.Op {
	return l.opsByFingerprint[fingerprint]
}

// ListQueuedOps returns the operations in the queue name, oldest first.
func (l *liveIndex) ListQueuedOps(name string) []*events.Op { return l.opsByQueue[name] }

// ListQueueNames returns the names of the non-empty queues, in unspecified order.
func (l *liveIndex) ListQueueNames() iter.Seq[string] { return maps.Keys(l.opsByQueue) }

// HasQueuedOps reports whether any queue is non-empty.
func (l *liveIndex) HasQueuedOps() bool { return len(l.opsByQueue) > 0 }

// CountRunningOps returns the numbers of running operations of subject and of tenant.
func (l *liveIndex) CountRunningOps(tenant, subject string) (subjectCount, tenantCount int) {
	return l.runningCountBySubject[stringPair{tenant, subject}], l.runningCountByTenant[tenant]
}

// CountAssignedOps returns the number of operations that have assigned work.
func (l *liveIndex) CountAssignedOps() int { return l.assignedCount }

// CountWorkerLoad returns the number of operations at upstream whose work is assigned to workerID.
func (l *liveIndex) CountWorkerLoad(workerID, upstream string) int {
	return l.workCountByWorker[stringPair{workerID, upstream}]
}
