package audit

import (
	"cmp"
	"fmt"
	"slices"

	"writ/events"
	"writ/events/auditapi"
)

// savedCheckpoints compares an export's trees with the checkpoints that the verifier saved earlier.
type savedCheckpoints struct {
	// pending holds the checkpoints not yet reached, sorted by partition and size.
	pending   []verifiedCheckpoint
	conflicts []checkpointConflict
	// matchedCount is the number of checkpoints that matched, and sizesByPartition has the largest of each partition.
	matchedCount     int
	sizesByPartition map[int]int64
}

// checkpointConflict is a saved checkpoint that the export does not extend.
type checkpointConflict struct {
	treeHead
	// isRetained is true if the checkpoint covers only records that no restore has dropped, so that no restore explains the conflict.
	isRetained bool
	err        error
}

// load verifies notes. A revoked key suffices, because the verifier has had custody of them, and they can only make an export fail.
func (s *savedCheckpoints) load(trusted *TrustedKeys, notes []string, header *exportHeader) error {
	keys, err := NewTrustedKeys(slices.Concat(trusted.keys, header.RevokedKeys))
	if err != nil {
		return fmt.Errorf("parse the revoked keys: %w", err)
	}
	s.sizesByPartition = map[int]int64{}
	for i, signed := range notes {
		switch c, err := keys.verifyCheckpoint(signed); {
		case err != nil:
			return newCorruptionRefusal("saved checkpoint %d: %v", i+1, err)
		case c.logName != header.LogName:
			return newCorruptionRefusal("log name mismatch: a saved checkpoint has %s, and the export has %.80q", c.logName, header.LogName)
		case c.partition >= len(header.EntryCounts):
			s.addConflict(c, false, "partition %d is missing: a saved checkpoint covers it, and the export's partition count is %d", c.partition, len(header.EntryCounts))
		default:
			s.pending = append(s.pending, c)
		}
	}
	slices.SortFunc(s.pending, func(a, b verifiedCheckpoint) int {
		return cmp.Or(cmp.Compare(a.partition, b.partition), cmp.Compare(a.N, b.N))
	})
	return nil
}

func (s *savedCheckpoints) addConflict(c verifiedCheckpoint, isRetained bool, format string, args ...any) {
	s.conflicts = append(s.conflicts, checkpointConflict{c.treeHead, isRetained, newCorruptionRefusal(format, args...)})
}

// endPartition records a conflict for each pending checkpoint of a partition that ended with entryCount entries.
func (s *savedCheckpoints) endPartition(partition int, entryCount uint64, recordCount int64) {
	for ; len(s.pending) > 0 && s.pending[0].partition == partition; s.pending = s.pending[1:] {
		s.addConflict(s.pending[0], false, "partition %d ends at entry %d with %d records, and a saved checkpoint has %d: the log was truncated, or the checkpoint is newer than this export",
			partition, entryCount, recordCount, s.pending[0].N)
	}
}

// compareSavedCheckpoints compares the current tree with the saved checkpoints of its size.
func (v *verification) compareSavedCheckpoints() {
	s := &v.saved
	for ; len(s.pending) > 0 && s.pending[0].partition == v.getCurrentPartition() && s.pending[0].N == v.tree.Size; s.pending = s.pending[1:] {
		if c, tree := s.pending[0], v.tree.computeTree(); c.Tree == tree {
			s.matchedCount, s.sizesByPartition[c.partition] = s.matchedCount+1, c.N
		} else {
			s.addConflict(c, c.restoredAt == v.lastRestore.Time, "history was rewritten: the first %d records of partition %d, up to entry %d, have root hash %s, and a saved checkpoint has %s",
				tree.N, c.partition, v.seq+1, tree.Hash, c.Hash)
		}
	}
}

// addRestore reports the restore record at ref, which is the next leaf of the tree.
func (v *verification) addRestore(r *restoreRecord, ref events.Ref) {
	v.lastRestore = *r
	v.result.Restores = append(v.result.Restores, auditapi.Restore{
		RecordID: auditapi.RecordID{Partition: v.getCurrentPartition(), Ref: ref}, Time: r.Time, Author: r.Author, GapStart: r.GapStart, RetainedCount: v.tree.Size,
	})
}

// checkHistory checks a fully read export against the saved checkpoints and the witnesses, and lists what remains unproved.
func (v *verification) checkHistory() error {
	for _, c := range v.saved.conflicts {
		restoredAt := v.restoreTimes[0] // A restore drops a partition that was added after its backup.
		if c.partition < len(v.restoreTimes) {
			restoredAt = v.restoreTimes[c.partition]
		}
		if c.isRetained || c.restoredAt >= restoredAt {
			return c.err
		}
	}
	v.result.SavedCheckpointCount, v.result.LostCheckpointCount = v.saved.matchedCount, len(v.saved.conflicts)
	// Without this bound, a rolled-back log could present the cosignatures that it received before the rollback.
	since := max(v.WitnessedSince, v.header.CreatedAt.Add(-MaxWitnessClockSkew))
	for _, signed := range v.result.Checkpoints {
		cosignatures, err := v.Witnesses.checkCosignatures(signed, since)
		if err != nil {
			return err
		}
		v.result.Cosignatures = append(v.result.Cosignatures, cosignatures...)
	}
	v.result.NotEstablished = append(v.listUnprovedClaims(), v.result.NotEstablished...)
	return nil
}

func (v *verification) listUnprovedClaims() []string {
	var claims []string
	var uncoveredCount int64
	for partition, head := range v.heads {
		uncoveredCount += head.RecordCount - v.saved.sizesByPartition[partition]
	}
	switch {
	case len(v.result.Cosignatures) > 0:
		oldest := slices.MinFunc(v.result.Cosignatures, func(a, b auditapi.Cosignature) int { return cmp.Compare(a.Time, b.Time) })
		claims = append(claims, fmt.Sprintf("that the log has no records after %s, when it was cosigned, and no partition other than these %d", oldest.Time, len(v.heads)))
	case v.saved.matchedCount > 0:
		claims = append(claims, fmt.Sprintf("that the log was not rolled back or rewritten after the saved checkpoints: %d records are newer, and no witness was checked", uncoveredCount))
	default:
		claims = append(claims, "that the operator did not roll back or rewrite the log: no witness (--witnesses) or saved checkpoint (--checkpoint) confirms it")
	}
	if len(v.result.Restores) > 0 {
		claims = append(claims, "what a restore dropped, or that the backup was unmodified, except as far as a saved checkpoint matched: witnesses start again at a restore")
	}
	return claims
}
