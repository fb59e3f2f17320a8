package audit

import (
	"bytes"
	"encoding/binary"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"

	"github.com/tinylib/msgp/msgp"
	"golang.org/x/mod/sumdb/tlog"

	"writ/events"
	"writ/events/auditapi"
	"writ/events/codec"
	"writ/events/fileformat"
	"writ/events/sealing"
)

// VerifyReceipt reads a receipt, and returns what it proves. It succeeds only if a trusted key's signature covers every byte, and
// every record is in the checkpoint's tree. If the receipt is invalid, the error is an *events.Refusal.
func (v *Verifier) VerifyReceipt(receipt io.Reader) (*auditapi.ReceiptResult, error) {
	switch {
	case v.TrustedKeys == nil:
		return nil, ErrNoKey
	case len(v.SavedCheckpoints) > 0:
		return nil, errors.New("a receipt cannot be compared with saved checkpoints: use a witness policy, or verify an export")
	}
	data, err := io.ReadAll(io.LimitReader(receipt, maxReceiptBytes+1))
	if err != nil {
		return nil, err
	}
	result, err := v.checkReceipt(data)
	if _, isRefusal := errors.AsType[*events.Refusal](err); err == nil || isRefusal || errors.Is(err, fileformat.ErrNewerFormat) {
		return result, err
	}
	return nil, newCorruptionRefusal("the receipt is invalid: %v", err)
}

func (v *Verifier) checkReceipt(data []byte) (*auditapi.ReceiptResult, error) {
	if len(data) > maxReceiptBytes {
		return nil, fmt.Errorf("it is longer than the maximum of %d bytes", maxReceiptBytes)
	}
	header, rest, _ := bytes.Cut(data, []byte("\n"))
	if err := receiptFormat.CheckHeader(string(header)); err != nil {
		return nil, err
	}
	bodyJSON, _, _ := bytes.Cut(rest, []byte("\n"))
	var unsigned struct {
		Endorsements []string `json:"endorsements"`
	}
	if err := json.Unmarshal(bodyJSON, &unsigned); err != nil {
		return nil, fmt.Errorf("decode line 2: %w", err)
	}
	keys := v.TrustedKeys.addEndorsedKeys(unsigned.Endorsements)
	n, err := keys.openCanonicalNote(data)
	if err != nil {
		return nil, err
	}
	if expected := len(header) + len(bodyJSON) + 2; len(n.Text) != expected {
		return nil, fmt.Errorf("the signed text has %d bytes, expected the %d of its first two lines", len(n.Text), expected)
	}
	var body receiptBody
	if err := json.Unmarshal(bodyJSON, &body, json.RejectUnknownMembers(true)); err != nil {
		return nil, fmt.Errorf("decode line 2: %w", err)
	}
	checkpoint, err := keys.verifyCheckpoint(body.Checkpoint)
	if err != nil {
		return nil, fmt.Errorf("verify its checkpoint: %w", err)
	}
	if checkpoint.logName != n.Sigs[0].Name {
		return nil, fmt.Errorf("log name mismatch: it is signed for %s, and its checkpoint for %s", n.Sigs[0].Name, checkpoint.logName)
	}
	reader := &receiptReader{Verifier: v, body: &body, head: checkpoint.treeHead}
	reader.result.Checkpoint, reader.result.Origin = body.Checkpoint, checkpoint.formatOrigin(checkpoint.logName)
	reader.result.EndorsedKey = keys.findEndorsedKey(v.TrustedKeys, n.Sigs[0])
	if reader.result.Cosignatures, err = v.Witnesses.checkCosignatures(body.Checkpoint, v.WitnessedSince); err != nil {
		return nil, err
	}
	if reader.records, err = decodeProvedRecords(body.Records, checkpoint.treeHead); err != nil {
		return nil, err
	}
	if reader.vault, err = newReceiptVault(&body); err != nil {
		return nil, err
	}
	return reader.buildResult()
}

// checkLeaf verifies that p proves a merkleLeaf in the tree of head, and returns the leaf's record ID and digest.
func (p *inclusionProof) checkLeaf(head treeHead) (id auditapi.RecordID, digest tlog.Hash, err error) {
	if len(p.Leaf) != len(merkleLeaf{}) {
		return id, digest, fmt.Errorf("leaf %d is %d bytes long, expected %d", p.Index, len(p.Leaf), len(merkleLeaf{}))
	}
	if tlog.CheckRecord(p.Path, head.N, head.Hash, p.Index, tlog.RecordHash(p.Leaf)) != nil {
		return id, digest, fmt.Errorf("the path from leaf %d does not produce the checkpoint's root hash %s", p.Index, head.Hash)
	}
	return auditapi.RecordID{Partition: head.partition, Ref: events.Ref(binary.BigEndian.Uint64(p.Leaf))}, tlog.Hash(p.Leaf[8+tagSize:]), nil
}

func decodeProvedRecords(proofs []receiptRecord, head treeHead) ([]*storedRecord, error) {
	var records []*storedRecord
	for i, p := range proofs {
		id, leafDigest, err := p.checkLeaf(head)
		switch digest := computeRecordDigest(p.Data); {
		case err != nil:
			return nil, err
		case digest != leafDigest:
			return nil, fmt.Errorf("digest mismatch for record %s: the leaf has %x, computed %x", id, leafDigest[:], digest)
		case i > 0 && p.Index <= proofs[i-1].Index:
			return nil, fmt.Errorf("leaf %d follows leaf %d, expected ascending indexes", p.Index, proofs[i-1].Index)
		}
		record, err := decodeUntrustedRecord(p.Data)
		if err != nil {
			return nil, fmt.Errorf("record %s: %w", id, err)
		}
		records = append(records, &storedRecord{record, p.Index, id, p.Data})
	}
	return records, nil
}

// decodeUntrustedRecord decodes a record that a dishonest operator may have written. It rejects an event that lacks the data that
// its kind requires.
func decodeUntrustedRecord(data []byte) (*events.Record, error) {
	// Skip verifies every length against the data, so that Decode cannot allocate for elements that are absent.
	if _, err := msgp.Skip(data); err != nil {
		return nil, fmt.Errorf("malformed msgpack: %w", err)
	}
	r, err := codec.Decode[events.Record](data)
	if err != nil {
		return nil, err
	}
	for _, payload := range r.ListPayloads() {
		if size := payload.Sealed.Size; size < 0 || size > maxReceiptBytes {
			return nil, fmt.Errorf("the size of the payload %s is %d, expected 0 to %d", payload.Name, size, maxReceiptBytes)
		}
	}
	for _, e := range r.Events {
		isComplete := true
		switch e.Kind {
		case events.CallAccepted:
			isComplete = r.Command.Call != nil && r.Command.Principal != nil
		case events.OpApproved, events.ApprovalWithdrawn:
			isComplete = r.Command.Principal != nil
		case events.ApprovalRequested:
			isComplete = e.Approval != nil
		case events.WorkAssigned:
			isComplete = e.Work != nil
		case events.HandleChanged:
			isComplete = e.Handle != nil
		case events.GrantIssued:
			isComplete = e.Grant != nil && r.Command.Principal != nil
		case events.StandingApprovalIssued:
			isComplete = e.StandingApproval != nil && r.Command.Principal != nil
		}
		if isKeyEvent := e.Kind == events.PasskeyEnrolled || e.Kind == events.PasskeyConfirmed || e.Kind == events.PasskeyRemoved; e.Passkey != nil && !isKeyEvent {
			return nil, fmt.Errorf("the event %.80q has a passkey, expected none for its kind", e.Kind)
		}
		if !isComplete {
			return nil, fmt.Errorf("the event %q lacks the data that its kind requires", e.Kind)
		}
	}
	return r, nil
}

// newReceiptVault returns a vault of the payloads that body discloses.
func newReceiptVault(body *receiptBody) (*disclosedVault, error) {
	vault := &disclosedVault{secretsByID: map[secretID][sealing.KeySize]byte{}, blobOffsetsByHash: map[string]int64{}}
	for _, key := range body.Keys {
		if len(key.Secret) != sealing.KeySize {
			return nil, fmt.Errorf("key %.80q is %d bytes long, expected %d", key.ID, len(key.Secret), sealing.KeySize)
		}
		vault.secretsByID[secretID{key.ID, body.OpID}] = [sealing.KeySize]byte(key.Secret)
	}
	var file bytes.Buffer
	w := newSectionWriter(&file, events.Format2)
	for _, blob := range body.Blobs {
		w.recordError(vault.addSection(section{kind: sectionBlob, offset: int64(file.Len() + w.out.Buffered()), body: blob}))
		w.writeSection(sectionBlob, blob)
	}
	w.recordError(w.out.Flush())
	vault.file = bytes.NewReader(file.Bytes())
	return vault, w.err
}
