package audit

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"errors"
	"io"
	"slices"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/sync/errgroup"

	"writ/bus/eventlog"
	"writ/bus/vault"
	"writ/events"
	"writ/events/auditapi"
	"writ/events/codec"
	"writ/events/logentry"
)

const (
	// recordsPerCheckpoint is the number of records between checkpoints in an export. It determines how precisely verification can
	// locate a modification.
	recordsPerCheckpoint = 1024
	// maxTrackedKeys limits an exporter's memory use. Beyond it, a key may be written to the export twice.
	maxTrackedKeys = 1 << 16
)

// exporter writes one export directly from the log, so the export does not depend on the index.
type exporter struct {
	*Service
	ctx     context.Context
	req     *auditapi.Request
	out     *sectionWriter
	tagger  *tagger
	signer  *checkpointSigner
	body    []byte
	checker *vault.PayloadChecker

	manifest exportManifest
	// cosignatures holds the witnesses' signature lines for the last checkpoint of each partition.
	cosignatures []string
	// restoredAt is the time of the last restore record written for the current partition.
	restoredAt events.Time
	// subjectKeyIDs are the sorted IDs of the keys to disclose, if disclosure is limited to one subject.
	subjectKeyIDs   []string
	isReadableByKey map[string]bool
}

func (s *Service) writeExport(ctx context.Context, req *auditapi.Request, w io.Writer) error {
	partitions, err := s.listPartitions(ctx)
	if err != nil {
		return err
	}
	keys := s.keys.Load()
	x := &exporter{Service: s, ctx: ctx, req: req, tagger: newTagger(s.opts.Keys), signer: keys.signer, isReadableByKey: map[string]bool{}}
	x.checker = s.vault.NewPayloadChecker()
	header := exportHeader{LogName: x.signer.Name(), CreatedAt: events.Now(), Tenant: req.Tenant, Endorsements: keys.endorsements, RevokedKeys: keys.revokedKeys}
	if req.Tenant != "" {
		header.Salt = *x.tagger.getSalt(req.Tenant)
	}
	if header.EntryCounts, err = x.selectEntryCounts(partitions); err != nil {
		return err
	}
	if req.Subject != "" {
		if x.subjectKeyIDs, err = s.vault.ListKeys(ctx, req.Tenant, req.Subject); err != nil {
			return err
		}
	}
	if req.Disclose {
		s.vault.RetireKeys()
	}
	if err := s.opts.Logs.RefreshFormat(ctx); err != nil { // the exported entries may include a format upgrade
		return err
	}
	x.out = newSectionWriter(w, s.opts.DataDir.Format())
	writeJSONSection(x.out, sectionHeader, header)
	if err := x.writeBody(partitions, header.EntryCounts); err != nil {
		// Part of the response has been sent, so report the error in a section that verification will return.
		writeJSONSection(x.out, sectionFailure, toRefusal(err))
	}
	return errors.Join(x.out.err, x.out.out.Flush())
}

// selectEntryCounts returns the number of entries to export from each partition. If there are witnesses, it has them cosign those
// entries first, because they refuse a checkpoint once they have seen a later one.
func (x *exporter) selectEntryCounts(partitions []*indexedPartition) ([]uint64, error) {
	entryCounts := make([]uint64, len(partitions))
	x.cosignatures = make([]string, len(partitions))
	var group errgroup.Group
	for i, p := range partitions {
		group.Go(func() error {
			if len(x.settings.Load().Checkpoints.Witnesses) == 0 {
				head, err := p.log.ReadHead(x.ctx)
				entryCounts[i] = head.Seq
				return err
			}
			round, err := x.cosignPartition(x.ctx, p, func(*witnessRound) bool { return false })
			if err == nil {
				entryCounts[i], x.cosignatures[i] = round.entryCount, round.cosignatures
			}
			return err
		})
	}
	return entryCounts, group.Wait()
}

func (x *exporter) writeBody(partitions []*indexedPartition, entryCounts []uint64) error {
	for i, p := range partitions {
		if err := x.writePartition(p.log, entryCounts[i]); err != nil {
			return err
		}
	}
	x.manifest.Digest = x.out.digest.Sum(nil)
	text, err := json.Marshal(x.manifest)
	if err != nil {
		return err
	}
	signed, err := note.Sign(&note.Note{Text: manifestTitle + string(text) + "\n"}, x.signer)
	if err == nil {
		x.out.writeSection(sectionManifest, signed)
	}
	return err
}

func (x *exporter) writePartition(log *eventlog.Log, entryCount uint64) error {
	var tree merkleFrontier
	var signedSize int64
	x.restoredAt = 0
	writeCheckpoint := func(cosignatures string) error {
		signed, err := x.signer.signCheckpoint(treeHead{log.Partition(), x.restoredAt, tree.computeTree()})
		x.out.writeSection(sectionCheckpoint, append(signed, cosignatures...))
		signedSize = tree.Size
		return errors.Join(err, x.out.err)
	}
	var err error
	if entryCount > 0 {
		err = log.Read(x.ctx, logentry.Head{}, entryCount, func(e *logentry.Entry) error {
			if err := x.writeEntry(e, &tree); err != nil || tree.Size-signedSize < recordsPerCheckpoint || e.Head.Seq == entryCount {
				return err
			}
			return writeCheckpoint("")
		})
	}
	if err != nil {
		return err
	}
	x.manifest.Partitions = append(x.manifest.Partitions, partitionHead{entryCount, tree.Size, tree.computeTree().Hash})
	return writeCheckpoint(x.cosignatures[log.Partition()])
}

func (x *exporter) writeEntry(e *logentry.Entry, tree *merkleFrontier) error {
	x.body = appendEntryHeader(x.body[:0], e.Partition, e.Head.Seq)
	for i, frame := range e.Frames {
		recordID := auditapi.RecordID{Partition: e.Partition, Ref: events.NewRef(e.Head.Seq, i)}
		tenant, err := decodeTenant(frame.Data)
		if err != nil {
			return err
		}
		item := exportItem{tag: x.tagger.computeTag(tenant, recordID.Ref), digest: computeRecordDigest(frame.Data)}
		if restore := findRestore(frame.Data); restore != nil {
			x.restoredAt = restore.Time
		}
		if x.req.Tenant == "" || tenant == "" || tenant == x.req.Tenant {
			item.data = frame.Data
			if err := x.checker.CheckRecord(x.ctx, frame.Data); errors.Is(err, vault.ErrPayloadCorrupt) {
				return newCorruptionRefusal("record %s of partition %d: %v. To recover, restore the output of writ backup --salvage --mend BACKUP", recordID.Ref, e.Partition, err)
			} else if err != nil {
				return err
			}
			if err := x.inspectRecord(recordID, frame.Data); err != nil {
				return err
			}
		}
		l := newLeaf(recordID.Ref, item.tag, item.digest)
		tree.addLeaf(l.computeHash(), nil)
		x.body = item.appendTo(x.body)
	}
	x.out.writeSection(sectionEntry, x.body)
	return x.out.err
}

// inspectRecord adds the record's erasure, if any, to the manifest, and discloses its payloads if requested. Without disclosure,
// it decodes only records that may contain an erasure.
func (x *exporter) inspectRecord(recordID auditapi.RecordID, data []byte) error {
	if !x.req.Disclose && !bytes.Contains(data, []byte(events.KeysErased)) {
		return nil
	}
	r, err := codec.Decode[events.Record](data)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(r.Events, func(e events.Event) bool { return e.Kind == events.KeysErased }) {
		erasure := r.Command.System.Erasure
		x.manifest.Erasures = append(x.manifest.Erasures, erasureSummary{recordID, erasure.Tenant, erasure.Subject, len(erasure.KeyIDs)})
	}
	if !x.req.Disclose {
		return nil
	}
	// Omit the hash key from a single-subject export, because it would allow guessing other subjects' arguments from their
	// fingerprints.
	if name := "tenant " + r.Tenant; x.req.Subject == "" && r.Tenant != "" && !x.isReadableByKey[name] {
		x.isReadableByKey[name] = true
		writeJSONSection(x.out, sectionHashKey, disclosedKey{ID: r.Tenant, Secret: x.vault.DeriveTenantKey(r.Tenant)})
	}
	for _, part := range r.ListPayloads() {
		if part.Name == events.OriginalPayloadName {
			continue
		}
		if err := x.disclosePayload(part.Sealed); err != nil {
			return err
		}
	}
	return nil
}

// disclosePayload writes the key of sealed, and its blob if it has one. Disclosing keys instead of plaintexts lets a reader
// decrypt the signed records without trusting the exporter.
func (x *exporter) disclosePayload(sealed events.Sealed) error {
	if _, isSubjectKey := slices.BinarySearch(x.subjectKeyIDs, sealed.KeyID); x.req.Subject != "" && !isSubjectKey {
		return nil
	}
	name := sealed.KeyID + " " + sealed.OpID
	isReadable, isTracked := x.isReadableByKey[name]
	if !isTracked {
		secret, err := x.vault.DiscloseKey(x.ctx, sealed)
		if isReadable = err == nil; isReadable {
			writeJSONSection(x.out, sectionKey, disclosedKey{ID: sealed.KeyID, OpID: sealed.OpID, Secret: secret[:]})
		} else if !errors.Is(err, events.ErrErased) {
			return err
		}
		if len(x.isReadableByKey) >= maxTrackedKeys {
			clear(x.isReadableByKey)
		}
		x.isReadableByKey[name] = isReadable
	}
	if !isReadable || sealed.BlobHash == "" {
		return nil
	}
	blob, err := x.vault.ReadCiphertext(sealed)
	if err == nil {
		x.out.writeSection(sectionBlob, blob)
	} else if errors.Is(err, events.ErrErased) { // the payload was erased after its key was disclosed
		return nil
	} else if errors.Is(err, vault.ErrPayloadCorrupt) { // CheckRecord accepted the record, so a salvage has reported this loss
		return nil
	}
	return err
}
