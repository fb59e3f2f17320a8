package audit

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"os"

	"writ/events"
	"writ/events/auditapi"
	"writ/events/logentry"
	"writ/events/sealing"
	"writ/projections/pebblestore"
)

// Export serves audit requests from a verified export file. It needs no server and no secrets.
type Export struct {
	file      *os.File
	tempDir   string
	store     *pebblestore.Store
	indexes   []*partitionIndex
	vault     *disclosedVault
	isPartial bool
}

// OpenExport verifies the file at path, and then indexes it in a temporary directory.
func OpenExport(ctx context.Context, path string, v Verifier) (_ *Export, err error) {
	x := new(Export)
	if x.file, err = os.Open(path); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, x.Close())
		}
	}()
	x.vault = &disclosedVault{file: x.file, secretsByID: map[secretID][sealing.KeySize]byte{}, erasedKeyIDs: map[string]bool{}, blobOffsetsByHash: map[string]int64{}, hashKeysByTenant: map[string][]byte{}}
	onProgress := v.OnProgress
	if onProgress == nil {
		onProgress = func(uint64, uint64) {}
	}
	v.OnProgress = func(done, total uint64) { onProgress(done, 2*total) }
	offsetsByPartition := map[int][]int64{}
	result, err := v.verifySections(x.file, func(s section) error {
		if s.kind != sectionEntry {
			return x.vault.addSection(s)
		}
		partition, _, _, err := parseEntry(s.body[:12], nil)
		offsetsByPartition[partition] = append(offsetsByPartition[partition], s.offset)
		return errors.Join(err, ctx.Err())
	})
	if err != nil {
		return nil, err
	}
	x.isPartial = result.WithheldCount > 0
	if x.tempDir, err = os.MkdirTemp("", "writ-audit-"); err != nil {
		return nil, err
	}
	if x.store, err = pebblestore.Open(x.tempDir, slog.New(slog.DiscardHandler)); err != nil {
		return nil, err
	}
	doneCount := result.EntryCount
	for partition := range result.PartitionCount {
		entries := exportEntrySource{x.file, offsetsByPartition[partition]}
		index, err := openIndex(partition, entries, x.store)
		if err != nil {
			return nil, err
		}
		index.onErasure = x.vault.markErased
		x.indexes = append(x.indexes, index)
		if err := entries.Scan(ctx, 1, uint64(len(entries.offsets)), func(e *logentry.Entry) error {
			doneCount++
			onProgress(doneCount, 2*result.EntryCount)
			return index.indexEntry(ctx, e)
		}); err != nil {
			return nil, err
		}
	}
	return x, nil
}

// ServeRequest is an auditapi.Client for the records, explain and replay topics. It ignores the principal, because anyone with the
// file can read all of it.
func (x *Export) ServeRequest(ctx context.Context, _ *events.Principal, req *auditapi.Request, w io.Writer) error {
	h := &logSnapshot{vault: x.vault, isPartial: x.isPartial, tempDir: x.tempDir}
	for _, index := range x.indexes {
		v, err := index.takeView(ctx)
		if err != nil {
			return err
		}
		h.views = append(h.views, v)
	}
	return h.serveRequest(req, w)
}

// Close closes the file and removes the temporary index.
func (x *Export) Close() error {
	err := x.file.Close()
	if x.store != nil {
		err = errors.Join(err, x.store.Close())
	}
	return errors.Join(err, os.RemoveAll(x.tempDir))
}

func readSectionAt(file io.ReaderAt, offset int64) (section, error) {
	r := sectionReader{in: io.NewSectionReader(file, offset, math.MaxInt64-offset)}
	s, err := r.readSection()
	if err != nil {
		return s, fmt.Errorf("read the section at byte %d: the export changed after it was verified: %w", offset, err)
	}
	return s, nil
}

// exportEntrySource is the entrySource of one partition of an export.
type exportEntrySource struct {
	file    io.ReaderAt
	offsets []int64
}

func (x exportEntrySource) Scan(ctx context.Context, first, last uint64, fn func(*logentry.Entry) error) error {
	for _, offset := range x.offsets[first-1 : last] {
		s, err := readSectionAt(x.file, offset)
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		partition, seq, items, err := parseEntry(s.body, nil)
		if err != nil {
			return err
		}
		e := &logentry.Entry{Partition: partition, Head: logentry.Head{Seq: seq}, Frames: make([]logentry.Frame, len(items)), Raw: s.body}
		for i := range items {
			e.Frames[i].Data = items[i].data
		}
		if err := fn(e); err != nil {
			return err
		}
	}
	return nil
}

// disclosedVault is a read-only events.Vault over the keys and blobs that an export discloses.
type disclosedVault struct {
	file              io.ReaderAt
	secretsByID       map[secretID][sealing.KeySize]byte
	erasedKeyIDs      map[string]bool
	blobOffsetsByHash map[string]int64
	hashKeysByTenant  map[string][]byte
}

// secretID identifies a disclosed key. operationID is empty for a format 1 key.
type secretID struct{ keyID, operationID string }

func (v *disclosedVault) addSection(s section) (err error) {
	var d disclosedKey
	switch s.kind {
	case sectionBlob:
		digest := sha256.Sum256(s.body)
		v.blobOffsetsByHash[hex.EncodeToString(digest[:])] = s.offset
	case sectionHashKey:
		err = json.Unmarshal(s.body, &d)
		v.hashKeysByTenant[d.ID] = d.Secret
	case sectionKey:
		if err = json.Unmarshal(s.body, &d); len(d.Secret) == sealing.KeySize {
			v.secretsByID[secretID{d.ID, d.OpID}] = [sealing.KeySize]byte(d.Secret)
		}
	}
	return err
}

// markErased records the keys of e as erased. A key is reported as erased only if a signed record lists it.
func (v *disclosedVault) markErased(_ context.Context, e *events.Erasure) error {
	for _, id := range e.KeyIDs {
		v.erasedKeyIDs[id] = true
	}
	return nil
}

func (v *disclosedVault) Seal(string, string, string, []byte) (events.Sealed, error) {
	return events.Sealed{}, errors.New("cannot seal a payload: an export is read-only")
}

func (v *disclosedVault) Open(s events.Sealed) ([]byte, error) {
	secret, hasKey := v.secretsByID[secretID{s.KeyID, s.OpID}]
	offset, hasBlob := v.blobOffsetsByHash[s.BlobHash]
	switch {
	case s.IsZero():
		return nil, nil
	case v.erasedKeyIDs[s.KeyID]:
		return nil, events.ErrErased
	case !hasKey, s.BlobHash != "" && !hasBlob:
		return nil, errSealed
	case hasBlob:
		blob, err := readSectionAt(v.file, offset)
		if err != nil {
			return nil, err
		}
		s.Data = blob.body
	}
	key, err := sealing.NewKey(s.KeyID, secret)
	if err != nil {
		return nil, err
	}
	return key.OpenPayload(s, s.Data)
}

// Hash returns the keyed hash of parts, or the zero hash if the export does not disclose the tenant's hash key.
func (v *disclosedVault) Hash(tenant string, parts ...string) events.Hash {
	if key := v.hashKeysByTenant[tenant]; key != nil {
		return sealing.HashWithKey(key, parts...)
	}
	return events.Hash{}
}
