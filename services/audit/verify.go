package audit

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json/v2"
	"errors"
	"fmt"
	"hash"
	"io"
	"slices"
	"strings"

	"writ/events"
	"writ/events/auditapi"
)

// Verifier verifies exports and receipts.
type Verifier struct {
	TrustedKeys *TrustedKeys
	// SavedCheckpoints are earlier checkpoints with which the export must be consistent.
	SavedCheckpoints []string
	// Witnesses, if not nil, must have cosigned the last checkpoint of each partition, at or after WitnessedSince.
	Witnesses      *WitnessPolicy
	WitnessedSince events.Time
	// Passkeys identifies the holders of passkeys.
	Passkeys PasskeyTrust
	// ExportFile, if not nil, has the content of the export. It is read again to compare signatures with the disclosed payloads.
	ExportFile io.ReaderAt
	// OnProgress, if not nil, is called after each entry with the number of verified entries and the total.
	OnProgress func(doneCount, totalCount uint64)
}

// verification is the state of verifying one export.
type verification struct {
	*Verifier
	reader          sectionReader
	digest          hash.Hash
	visit           func(section) error
	header          exportHeader
	totalEntryCount uint64
	keys            *TrustedKeys // the trusted keys, and those that they endorse
	saved           savedCheckpoints
	// restoreTimes holds the time of the last restore of each verified partition, or zero.
	restoreTimes []events.Time
	result       auditapi.VerifyResult
	heads        []partitionHead

	// State of the current partition. seq is the last entry read, and signedSeq is the last entry that a checkpoint covers.
	seq, signedSeq uint64
	tree           merkleFrontier
	items          []exportItem
	lastRestore    restoreRecord

	passkeys *passkeyVerification
}

// Verify reads an export to its end, using memory that grows only with its approvers and signatures. It succeeds only if a trusted key's signature
// covers every byte. If the export is invalid, the error is an *events.Refusal that locates the first invalid section.
func (v *Verifier) Verify(export io.Reader) (*auditapi.VerifyResult, error) {
	return v.verifySections(export, nil)
}

// FetchAndVerify requests an export from c, and verifies it while copying it to dst.
func (v *Verifier) FetchAndVerify(ctx context.Context, c auditapi.Client, principal *events.Principal, scope auditapi.Query, dst io.Writer) (*auditapi.VerifyResult, error) {
	export, stop := c.OpenStream(ctx, principal, &auditapi.Request{Topic: auditapi.TopicExport, Query: scope})
	defer stop()
	return v.Verify(io.TeeReader(export, dst))
}

// verifySections is like Verify, but also passes each section to visit. A section is not verified until verifySections returns
// without error.
func (v *Verifier) verifySections(export io.Reader, visit func(section) error) (*auditapi.VerifyResult, error) {
	if v.TrustedKeys == nil {
		return nil, ErrNoKey
	}
	state := &verification{Verifier: v, reader: sectionReader{in: bufio.NewReaderSize(export, 256<<10)}, digest: sha256.New(), visit: visit}
	state.passkeys = newPasskeyVerification(v.Passkeys)
	s, err := state.readSections()
	var readErr *readError
	var refusal *events.Refusal
	switch {
	case err == nil:
		return &state.result, state.reportPasskeys()
	case errors.As(err, &readErr):
		return nil, readErr.error
	case errors.As(err, &refusal):
		return nil, refusal
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return nil, err
	}
	return nil, newCorruptionRefusal("%s, at byte %d: %v", state.describeLocation(s), s.offset, err)
}

func newCorruptionRefusal(format string, args ...any) error {
	return &events.Refusal{Code: auditapi.ReasonCorrupt, Detail: fmt.Sprintf(format, args...)}
}

func (v *verification) getCurrentPartition() int { return len(v.heads) }

// describeLocation returns the location of s in the export, for an error message.
func (v *verification) describeLocation(s section) string {
	switch {
	case v.header.EntryCounts == nil:
		return "the header"
	case v.getCurrentPartition() == len(v.header.EntryCounts):
		return "the manifest"
	case v.seq == v.header.EntryCounts[v.getCurrentPartition()] || s.kind == sectionCheckpoint:
		return fmt.Sprintf("the checkpoint after entry %d of partition %d", v.seq, v.getCurrentPartition())
	}
	return fmt.Sprintf("entry %d of partition %d", v.seq+1, v.getCurrentPartition())
}

func (v *verification) readSections() (section, error) {
	if err := v.reader.readBytes(int64(len(exportMagic))); err != nil && !errors.Is(err, errTruncated) {
		return section{}, err
	}
	if err := exportFormat.CheckHeader(v.reader.buf.String()); err != nil {
		return section{}, err
	}
	for {
		v.digest.Write(v.reader.buf.Bytes())
		s, err := v.reader.readSection()
		if err == nil {
			err = v.checkSection(s)
		}
		if err == nil && v.visit != nil {
			err = v.visit(s)
		}
		if err != nil {
			return s, err
		}
		if s.kind == sectionManifest {
			if err = v.reader.readBytes(1); err == nil {
				return s, fmt.Errorf("unexpected data after the manifest: expected the end of the file at byte %d", v.reader.offset-1)
			} else if !errors.Is(err, errTruncated) {
				return s, err
			}
			return s, nil
		}
	}
}

func (v *verification) checkSection(s section) error {
	if v.header.EntryCounts == nil {
		return v.checkHeader(s)
	}
	switch isAfterLastPartition := v.getCurrentPartition() == len(v.header.EntryCounts); {
	case s.kind == sectionFailure:
		failure := new(events.Refusal)
		if err := json.Unmarshal(s.body, failure); err != nil {
			return fmt.Errorf("decode the failure section: %w", err)
		}
		return failure
	case isAfterLastPartition && s.kind == sectionManifest:
		return v.checkManifest(s.body)
	case isAfterLastPartition:
		return fmt.Errorf("unexpected section kind %q: expected the manifest", s.kind)
	case s.kind == sectionEntry:
		return v.checkEntry(s.body)
	case s.kind == sectionCheckpoint:
		return v.checkCheckpoint(string(s.body))
	case s.kind == sectionKey, s.kind == sectionHashKey, s.kind == sectionBlob:
		v.passkeys.hasDisclosure = true
		return nil // verified by the manifest's digest
	}
	return fmt.Errorf("unexpected section kind %q: expected an entry, a checkpoint, a key or a blob", s.kind)
}

func (v *verification) checkHeader(s section) error {
	var header exportHeader
	if s.kind != sectionHeader {
		return fmt.Errorf("unexpected section kind %q: expected the header", s.kind)
	}
	if err := json.Unmarshal(s.body, &header); err != nil {
		return fmt.Errorf("decode the header: %w", err)
	}
	if len(header.EntryCounts) == 0 {
		return errors.New("the header lists 0 partitions, expected at least 1")
	}
	v.keys = v.TrustedKeys.addEndorsedKeys(header.Endorsements)
	if err := v.saved.load(v.keys, v.SavedCheckpoints, &header); err != nil {
		return err
	}
	v.header, v.result.Tenant, v.result.PartitionCount = header, header.Tenant, len(header.EntryCounts)
	for _, n := range header.EntryCounts {
		v.totalEntryCount += n
	}
	v.compareSavedCheckpoints()
	return nil
}

func (v *verification) checkEntry(body []byte) error {
	partition, seq, items, err := parseEntry(body, v.items)
	switch v.items = items; {
	case err != nil:
		return err
	case partition != v.getCurrentPartition() || seq != v.seq+1:
		return fmt.Errorf("found entry %d of partition %d, expected entry %d of partition %d", seq, partition, v.seq+1, v.getCurrentPartition())
	case seq > v.header.EntryCounts[partition]:
		return fmt.Errorf("found entry %d, expected only the %d entries that the header lists", seq, v.header.EntryCounts[partition])
	}
	for i := range items {
		item, ref := &items[i], events.NewRef(seq, i)
		if err := v.checkTenant(item, ref); err != nil {
			return err
		}
		if item.data != nil {
			item.digest = computeRecordDigest(item.data)
			v.result.RecordCount++
			v.passkeys.checkRecord(auditapi.RecordID{Partition: partition, Ref: ref}, item.data)
			if restore := findRestore(item.data); restore != nil {
				v.addRestore(restore, ref)
			}
		} else {
			v.result.WithheldCount++
		}
		l := newLeaf(ref, item.tag, item.digest)
		v.tree.addLeaf(l.computeHash(), nil)
		v.compareSavedCheckpoints()
	}
	v.seq = seq
	if v.result.EntryCount++; v.OnProgress != nil {
		v.OnProgress(v.result.EntryCount, v.totalEntryCount)
	}
	return nil
}

// checkTenant verifies that the export contains every record of its tenant, and withholds every record of other tenants.
func (v *verification) checkTenant(item *exportItem, ref events.Ref) error {
	isInScope := v.header.Tenant == "" || item.tag == tenantTag{} || item.tag == v.header.Salt.computeTag(ref)
	switch {
	case item.data == nil && isInScope:
		return fmt.Errorf("record %s belongs in this export, but the entry contains only the record's hash, expected its data", ref)
	case item.data == nil || v.header.Tenant == "":
		return nil
	}
	tenant, err := decodeTenant(item.data)
	switch isShared := item.tag == (tenantTag{}); {
	case err != nil:
		return fmt.Errorf("decode the tenant of record %s: %w", ref, err)
	case !isInScope:
		return fmt.Errorf("record %s has the wrong tenant tag: expected the tag of tenant %.80q or of a shared record", ref, v.header.Tenant)
	case isShared && tenant != "":
		return fmt.Errorf("record %s has the wrong tenant tag: found the tag of a shared record, expected that of tenant %.80q", ref, tenant)
	case !isShared && (tenant == "" || tenant != v.header.Tenant):
		return fmt.Errorf("record %s has the wrong tenant: found %.80q, expected %.80q", ref, tenant, v.header.Tenant)
	}
	return nil
}

func (v *verification) checkCheckpoint(signed string) error {
	c, err := v.keys.verifyCheckpoint(signed)
	switch {
	case err != nil:
		return err
	case c.logName != v.header.LogName || c.partition != v.getCurrentPartition():
		return fmt.Errorf("the checkpoint is for partition %d of log %s, expected partition %d of log %.80q", c.partition, c.logName, v.getCurrentPartition(), v.header.LogName)
	case c.Tree != v.tree.computeTree():
		return newCorruptionRefusal("entries %d to %d of partition %d are not the ones that were signed: computed %d records with root hash %s, and the checkpoint has %d with %s",
			min(v.signedSeq+1, v.seq), v.seq, v.getCurrentPartition(), v.tree.Size, v.tree.computeTree().Hash, c.N, c.Hash)
	case c.restoredAt != v.lastRestore.Time && (c.restoredAt != 0 || v.lastRestore.isFormat2): // Release 0.1.0 kept the origin after a restore.
		return fmt.Errorf("the checkpoint has the origin %s, expected %s", c.formatOrigin(c.logName), treeHead{partition: c.partition, restoredAt: v.lastRestore.Time}.formatOrigin(c.logName))
	}
	if v.signedSeq = v.seq; v.seq < v.header.EntryCounts[v.getCurrentPartition()] {
		return nil
	}
	v.saved.endPartition(c.partition, v.seq, c.N)
	v.restoreTimes = append(v.restoreTimes, v.lastRestore.Time)
	v.heads = append(v.heads, partitionHead{v.seq, c.N, c.Hash})
	v.result.Checkpoints = append(v.result.Checkpoints, signed)
	v.seq, v.signedSeq, v.tree, v.lastRestore = 0, 0, merkleFrontier{}, restoreRecord{}
	v.compareSavedCheckpoints()
	return nil
}

func (v *verification) checkManifest(signed []byte) error {
	n, err := v.keys.openCanonicalNote(signed)
	if err != nil {
		return err
	}
	var m exportManifest
	text, hasTitle := strings.CutPrefix(n.Text, manifestTitle)
	if !hasTitle {
		return fmt.Errorf("the signed note is not an export manifest: found %.80q, expected the title %q", n.Text, manifestTitle)
	}
	switch err := json.Unmarshal([]byte(text), &m); {
	case err != nil:
		return fmt.Errorf("decode the export manifest: %w", err)
	case n.Sigs[0].Name != v.header.LogName:
		return fmt.Errorf("log name mismatch: the manifest is signed for %s, and the header has %.80q", n.Sigs[0].Name, v.header.LogName)
	case !slices.Equal(m.Partitions, v.heads):
		return fmt.Errorf("partition heads mismatch: the manifest has %v, computed %v", m.Partitions, v.heads)
	case !bytes.Equal(m.Digest, v.digest.Sum(nil)):
		return fmt.Errorf("export digest mismatch: the manifest has %x, computed %x", m.Digest, v.digest.Sum(nil))
	}
	v.result.ErasureCount, v.result.EndorsedKey = len(m.Erasures), v.keys.findEndorsedKey(v.TrustedKeys, n.Sigs[0])
	return v.checkHistory()
}
