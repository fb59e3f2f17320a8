package audit

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json/v2"
	"errors"
	"fmt"

	"golang.org/x/mod/sumdb/tlog"

	"writ/events"
	"writ/events/auditapi"
)

// treeReader implements tlog.HashReader for a partitionView.
type treeReader struct {
	*partitionView
	tagger *tagger
}

func (t treeReader) ReadHashes(indexes []int64) (hashes []tlog.Hash, err error) {
	hashes = make([]tlog.Hash, len(indexes))
	for i, index := range indexes {
		if hashes[i], err = t.readHash(index); err != nil {
			return nil, err
		}
	}
	return hashes, nil
}

func (t treeReader) readHash(index int64) (tlog.Hash, error) {
	if level, n := tlog.SplitStoredHashIndex(index); level < minStoredLevel {
		var subtree merkleFrontier
		for r, err := range t.findRecords(nil, n<<level, (n+1)<<level, false) {
			if err != nil {
				return tlog.Hash{}, err
			}
			l := t.tagger.buildLeaf(r.Tenant, r.recordID.Ref, r.data)
			subtree.addLeaf(l.computeHash(), nil)
		}
		return subtree.computeTree().Hash, nil
	}
	for _, n := range t.openSegment.nodes {
		if n.index == index {
			return n.hash, nil
		}
	}
	raw, err := t.readRow(rowNode, index)
	if len(raw) != tlog.HashSize {
		return tlog.Hash{}, errors.Join(errIndexMismatch, err)
	}
	return tlog.Hash(raw), nil
}

func (s *Service) signCheckpoints(h *logSnapshot) ([]string, error) {
	var checkpoints []string
	for _, v := range h.views {
		signed, err := s.keys.Load().signer.signCheckpoint(v.computeTreeHead())
		if err != nil {
			return nil, err
		}
		checkpoints = append(checkpoints, string(signed))
	}
	return checkpoints, nil
}

func (s *Service) buildProof(h *logSnapshot, req *auditapi.Request) (*auditapi.Proof, error) {
	if (req.RecordID.Ref != 0) == (req.OlderCheckpoint != "") {
		return nil, newInvalidRequest("a proof request requires exactly one of a record ID and an older checkpoint")
	}
	keys := s.keys.Load()
	proof := &auditapi.Proof{RecordID: req.RecordID, OlderCheckpoint: req.OlderCheckpoint, Endorsements: keys.endorsements}
	older := verifiedCheckpoint{partition: req.RecordID.Partition}
	var err error
	if req.OlderCheckpoint != "" {
		if older, err = keys.trustedKeys.verifyCheckpoint(req.OlderCheckpoint); err != nil {
			return nil, newInvalidRequest("verify the older checkpoint: %v", err)
		}
	}
	switch {
	case older.partition >= len(h.views) && req.OlderCheckpoint == "":
		return nil, errNotFound
	case older.partition >= len(h.views):
		return nil, newCorruptionRefusal("the log was truncated: the checkpoint is for partition %d, and the log's partition count is %d", older.partition, len(h.views))
	case older.N > h.views[older.partition].countRecords() && older.restoredAt < h.views[older.partition].openSegment.RestoredAt:
		return nil, newRestoreRefusal(older.treeHead, h.views[older.partition].openSegment.RestoredAt)
	case older.N > h.views[older.partition].countRecords():
		return nil, newCorruptionRefusal("partition %d was truncated: it has %d records, and the checkpoint has %d", older.partition, h.views[older.partition].countRecords(), older.N)
	}
	t := treeReader{h.views[older.partition], newTagger(s.opts.Keys)}
	var path []tlog.Hash
	if req.OlderCheckpoint == "" {
		path, err = t.proveInclusion(proof, req.Tenant)
	} else if older.N > 0 {
		path, err = tlog.ProveTree(t.countRecords(), older.N, t)
	}
	if err != nil {
		return nil, err
	}
	for i := range path {
		proof.Path = append(proof.Path, path[i][:])
	}
	signed, err := keys.signer.signCheckpoint(t.computeTreeHead())
	if err != nil {
		return nil, err
	}
	proof.Checkpoint = string(signed)
	return proof, keys.trustedKeys.CheckProof(proof)
}

func (t treeReader) proveInclusion(proof *auditapi.Proof, tenant string) ([]tlog.Hash, error) {
	r, err := t.readRecordByRef(proof.RecordID.Ref)
	if err != nil {
		return nil, err
	}
	if r == nil || !isUnsetOrEqual(tenant, r.Tenant) {
		return nil, errNotFound
	}
	l := t.tagger.buildLeaf(r.Tenant, r.recordID.Ref, r.data)
	proof.LeafIndex, proof.Leaf, proof.Data = r.position, l[:], r.data
	return tlog.ProveRecord(t.countRecords(), r.position, t)
}

// FetchProof requests a proof from c, and verifies it against the record or checkpoint in req.
func (t *TrustedKeys) FetchProof(ctx context.Context, c auditapi.Client, principal *events.Principal, req *auditapi.Request) (*auditapi.Proof, error) {
	proof, err := auditapi.Fetch[auditapi.Proof](ctx, c, principal, req)
	if err != nil {
		return nil, err
	}
	proof.RecordID, proof.OlderCheckpoint = req.RecordID, req.OlderCheckpoint
	return proof, t.CheckProof(proof)
}

// CheckProofs verifies one JSON proof per line, and returns a human-readable statement of what each proves.
func (t *TrustedKeys) CheckProofs(lines []byte) (statements []string, err error) {
	for line := range bytes.SplitSeq(bytes.TrimSpace(lines), []byte("\n")) {
		var p auditapi.Proof
		if err := json.Unmarshal(line, &p); err != nil {
			return nil, newCorruptionRefusal("line %d is not a proof: expected a JSON object as printed by `writ audit prove`: %v", len(statements)+1, err)
		}
		if err := t.CheckProof(&p); err != nil {
			return nil, err
		}
		keys := t.addEndorsedKeys(p.Endorsements)
		c, _ := keys.verifyCheckpoint(p.Checkpoint) // CheckProof has verified both checkpoints
		subject := "record " + p.RecordID.String() + " is"
		if older, err := keys.verifyCheckpoint(p.OlderCheckpoint); err == nil {
			subject = fmt.Sprintf("the %d records of root %s are", older.N, older.Hash)
		}
		statements = append(statements, fmt.Sprintf("proved: %s among the %d of partition %d, with root %s", subject, c.N, c.partition, c.Hash))
	}
	return statements, nil
}

// CheckProof returns nil if p is valid and its checkpoints are signed by a trusted key.
func (t *TrustedKeys) CheckProof(p *auditapi.Proof) error {
	keys := t.addEndorsedKeys(p.Endorsements)
	c, err := keys.verifyCheckpoint(p.Checkpoint)
	if err != nil {
		return newCorruptionRefusal("verify the proof's checkpoint: %v", err)
	}
	path := make([]tlog.Hash, len(p.Path))
	for i, h := range p.Path {
		if len(h) != tlog.HashSize {
			return newCorruptionRefusal("hash %d of the proof's path is %d bytes long, expected %d", i, len(h), tlog.HashSize)
		}
		path[i] = tlog.Hash(h)
	}
	if p.OlderCheckpoint != "" {
		return keys.checkConsistency(p, c, path)
	}
	if err := checkInclusion(p, c, path); err != nil {
		return newCorruptionRefusal("the proof does not show that record %s is in the log: %v", p.RecordID, err)
	}
	return nil
}

// checkConsistency verifies that the tree of c extends the tree of p.OlderCheckpoint.
func (t *TrustedKeys) checkConsistency(p *auditapi.Proof, c verifiedCheckpoint, path []tlog.Hash) error {
	older, err := t.verifyCheckpoint(p.OlderCheckpoint)
	switch {
	case err != nil:
		return newCorruptionRefusal("verify the older checkpoint: %v", err)
	case p.RecordID.Ref != 0:
		return newCorruptionRefusal("the proof has both record %s and an older checkpoint, expected only one", p.RecordID)
	case older.logName != c.logName || older.partition != c.partition:
		return newCorruptionRefusal("the older checkpoint is for partition %d of log %s, expected partition %d of log %s", older.partition, older.logName, c.partition, c.logName)
	case older.N == 0 || tlog.CheckTree(path, c.N, c.Hash, older.N, older.Hash) == nil:
		return nil
	case older.restoredAt < c.restoredAt:
		return newRestoreRefusal(older.treeHead, c.restoredAt)
	}
	return newCorruptionRefusal("history was rewritten: the %d records of partition %d with root hash %s do not extend the older checkpoint's %d with %s",
		c.N, c.partition, c.Hash, older.N, older.Hash)
}

// newRestoreRefusal reports that a partition that was restored at restoredAt does not extend older.
func newRestoreRefusal(older treeHead, restoredAt events.Time) error {
	return &events.Refusal{Code: events.InvalidState, Detail: fmt.Sprintf("partition %d was restored from a backup at %s, and no longer extends the older checkpoint of %d records: "+
		"run writ audit verify --checkpoint to check that the restore explains the difference", older.partition, restoredAt, older.N)}
}

// checkInclusion verifies that p.Data is the record p.RecordID in the tree of c.
func checkInclusion(p *auditapi.Proof, c verifiedCheckpoint, path []tlog.Hash) error {
	if len(p.Leaf) != len(merkleLeaf{}) {
		return fmt.Errorf("the leaf is %d bytes long, expected %d", len(p.Leaf), len(merkleLeaf{}))
	}
	leafID := auditapi.RecordID{Partition: c.partition, Ref: events.Ref(binary.BigEndian.Uint64(p.Leaf))}
	leafDigest, digest := p.Leaf[len(p.Leaf)-sha256.Size:], computeRecordDigest(p.Data)
	switch {
	case !bytes.Equal(leafDigest, digest[:]):
		return fmt.Errorf("record digest mismatch: the leaf has %x, computed %x", leafDigest, digest)
	case leafID != p.RecordID:
		return fmt.Errorf("the leaf is for record %s, expected record %s", leafID, p.RecordID)
	case tlog.CheckRecord(path, c.N, c.Hash, p.LeafIndex, tlog.RecordHash(p.Leaf)) != nil:
		return fmt.Errorf("the path from leaf %d does not produce the checkpoint's root hash %s", p.LeafIndex, c.Hash)
	}
	return nil
}
