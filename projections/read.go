package projections

import (
	"iter"
	"strconv"

	"writ/events"
)

func formatHashKey(hash events.Hash) string { return string(hash[:]) }

func formatSubjectKey(tenant, subject string) string { return tenant + "\x00" + subject }

func formatRecentEffectsKey(op *events.Op) string {
	return op.Tenant + "\x00" + op.Subject + "\x00" + op.Upstream
}

func derefOrZero[T any](v *T) (zero T) {
	if v == nil {
		return zero
	}
	return *v
}

// Meta returns the partition's clock, leader, workers and pauses.
func (s *State) Meta() *Meta { return s.meta }

// CatalogSource returns the current configuration and contracts. The value is immutable, so it may be shared between goroutines.
func (s *State) CatalogSource() *events.CatalogSource { return s.catalogSource }

// FindOp returns the operation with id, or nil.
func (s *State) FindOp(id string) *events.Op {
	if op := s.activeOpsByID[id]; op != nil {
		return op
	}
	if op := s.awaitingOpsByID[id]; op != nil {
		return op
	}
	if id > s.maxStoredOpID || id == "" {
		op, _ := s.ops.getFromMemory(id)
		return op
	}
	return s.ops.get(id)
}

func (s *State) findIndexedOp(index *table[string], hash events.Hash) *events.Op {
	if hash.IsZero() {
		return nil
	}
	return s.FindOp(derefOrZero(index.get(formatHashKey(hash))))
}

// FindOpByKey returns the operation to which the idempotency key with keyHash is bound, or nil.
func (s *State) FindOpByKey(keyHash events.Hash) *events.Op {
	return s.findIndexedOp(s.opIDsByKey, keyHash)
}

// FindOnceHolder returns the operation that holds onceKey, or nil.
func (s *State) FindOnceHolder(onceKey events.Hash) *events.Op {
	return s.findIndexedOp(s.opIDsByOnceKey, onceKey)
}

// FindLastCommitted returns the last operation with fingerprint that took effect, or nil.
func (s *State) FindLastCommitted(fingerprint events.Hash) *events.Op {
	return s.findIndexedOp(s.committedByFingerprint, fingerprint)
}

// FindLastDenied returns the last operation with fingerprint that an approver denied, or nil.
func (s *State) FindLastDenied(fingerprint events.Hash) *events.Op {
	return s.findIndexedOp(s.deniedByFingerprint, fingerprint)
}

// FindUndelivered returns the last ended operation with fingerprint whose outcome was not delivered to its caller, or nil.
func (s *State) FindUndelivered(fingerprint events.Hash) *events.Op {
	return s.findIndexedOp(s.undeliveredByFingerprint, fingerprint)
}

// formatDisplacedKey returns the key in State.undeliveredByFingerprint to which actor's operation moves when another actor's
// duplicate ends.
func formatDisplacedKey(fingerprint events.Hash, actor string) string {
	return formatHashKey(fingerprint) + "/" + actor
}

// FindUndeliveredForActor is like FindUndelivered, but prefers an earlier operation of actor.
func (s *State) FindUndeliveredForActor(actor string, fingerprint events.Hash) *events.Op {
	if op := s.FindOp(derefOrZero(s.undeliveredByFingerprint.get(formatDisplacedKey(fingerprint, actor)))); op != nil {
		return op
	}
	return s.FindUndelivered(fingerprint)
}

// FindAction returns the record of the action with commandID, or zero.
func (s *State) FindAction(commandID string) events.Ref {
	return derefOrZero(s.actionsByCommandID.get(commandID))
}

// FindAttachment returns the record that attached the keyless call with commandID to an earlier operation, or zero.
func (s *State) FindAttachment(commandID string) events.Ref {
	if commandID > s.maxStoredOpID {
		ref, _ := s.attachmentsByCommandID.getFromMemory(commandID)
		return derefOrZero(ref)
	}
	return derefOrZero(s.attachmentsByCommandID.get(commandID))
}

// FindObject returns the object with hash. For an object that no effect has used, it returns the zero Object.
func (s *State) FindObject(hash events.Hash) Object {
	return derefOrZero(s.objects.get(formatHashKey(hash)))
}

// FindHandle returns the handle with hash, or nil.
func (s *State) FindHandle(hash events.Hash) *events.Handle {
	return s.handles.get(formatHashKey(hash))
}

// FindGrant returns the grant with id, or nil.
func (s *State) FindGrant(id string) *events.Grant {
	if id == "" {
		return nil
	}
	return s.resolveGrant(s.grants.get(id))
}

// ListGrantChain returns the grant with id, followed by its ancestors up to the root.
func (s *State) ListGrantChain(id string) []*events.Grant {
	var chain []*events.Grant
	for g := s.FindGrant(id); g != nil; g = s.FindGrant(g.ParentID) {
		chain = append(chain, g)
	}
	return chain
}

// ScanGrants yields the grants whose ID is greater than after, ordered by ID.
func (s *State) ScanGrants(after string) iter.Seq[*events.Grant] {
	return func(yield func(*events.Grant) bool) {
		s.grants.scan("", after)(func(g *events.Grant) bool { return yield(s.resolveGrant(g)) })
	}
}

// ScanGrantsBySubject is like ScanGrants, restricted to the grants of subject in tenant.
func (s *State) ScanGrantsBySubject(tenant, subject, after string) iter.Seq[*events.Grant] {
	return s.scanGrantIndex(formatOwnerPrefix(tenant, subject), after)
}

// ScanGrantSubtree is like ScanGrants, restricted to grantID and its descendants.
func (s *State) ScanGrantSubtree(grantID, after string) iter.Seq[*events.Grant] {
	return s.scanGrantIndex(formatSubtreePrefix(grantID), after)
}

// formatOwnerPrefix and formatSubtreePrefix return key prefixes of State.grantIndex. Quoting ensures that no prefix is a prefix of
// another.
func formatOwnerPrefix(tenant, subject string) string {
	return "o" + strconv.Quote(tenant) + strconv.Quote(subject)
}
func formatSubtreePrefix(grantID string) string { return "g" + strconv.Quote(grantID) }

func (s *State) scanGrantIndex(keyPrefix, after string) iter.Seq[*events.Grant] {
	return func(yield func(*events.Grant) bool) {
		for id := range s.grantIndex.scan(keyPrefix, after) {
			if g := s.FindGrant(*id); g == nil || !yield(g) {
				return
			}
		}
	}
}

// ListRecentEffects returns the most recent effects of op's subject at op's upstream.
func (s *State) ListRecentEffects(op *events.Op) RecentEffects {
	return derefOrZero(s.recentEffects.get(formatRecentEffectsKey(op)))
}

// FindTaintTime returns the time at which subject last read from an untrusted source, or zero.
func (s *State) FindTaintTime(tenant, subject string) events.Time {
	return derefOrZero(s.taintTimes.get(formatSubjectKey(tenant, subject)))
}

// ListStandingApprovals returns the unrevoked standing approvals of all tenants. Some may be expired or exhausted.
func (s *State) ListStandingApprovals() []events.StandingApproval {
	return derefOrZero(s.standingApprovals.get(""))
}

// FindTenantPartition returns the partition assigned to tenant, or nil if there is none.
func (s *State) FindTenantPartition(tenant string) *int { return s.partitionsByTenant.get(tenant) }

// CountPartitions returns the number of partitions. The result is valid only for partition 0.
func (m *Meta) CountPartitions() int { return max(len(m.TenantCounts), 1) }

// FindConfigNumber returns the ConfigNumber under which the configuration with digest was last applied, or zero.
func (s *State) FindConfigNumber(digest string) uint64 {
	return derefOrZero(s.configNumbersByDigest.get(digest))
}
