package vault

import (
	"context"
	"iter"
	"strings"

	"writ/events"
	"writ/events/sealing"
)

// An object is a blob or a segment, exported under a name that starts with one of these prefixes.
const (
	BlobPrefix    = "blobs/"
	SegmentPrefix = "segments/"
)

// IsVaultStream reports whether the JetStream stream called name belongs to the vault.
func IsVaultStream(name string) bool {
	return name == keyStream || name == blobStream || name == payloadStream
}

// HashOwner returns the value of KeyMessage.ParseOwnerHash for the keys of tenant and subject.
func HashOwner(hasher *sealing.Hasher, tenant, subject string) string {
	return keyOwner{tenant, subject}.computeHash(hasher).String()
}

// ExportKeys returns every tombstone, and the shares of every key that has none.
func (v *Vault) ExportKeys(ctx context.Context) ([]KeyMessage, error) {
	return v.keyStore.listMessages(ctx)
}

// FormatLossMarkerName returns the name of the empty object that marks the payload s as lost.
func FormatLossMarkerName(s events.Sealed) string {
	return SegmentPrefix + computeLossMarkerID(s).String()
}

// CollectObjects returns, by name, the objects that hold the stored payload s, and reads each with
// readObject. It verifies the hash of a payload that is stored in segments.
func CollectObjects(ctx context.Context, s events.Sealed, readObject func(name string) ([]byte, error)) (objectsByName map[string][]byte, err error) {
	objectsByName = map[string][]byte{}
	collectObject := func(name string) (data []byte, err error) {
		objectsByName[name], err = readObject(name)
		return objectsByName[name], err
	}
	if s.Segment == 0 {
		_, err = collectObject(BlobPrefix + formatBlobName(s))
	} else {
		_, err = assembleCiphertext(ctx, s, func(_ context.Context, id segmentID) ([]byte, error) {
			return collectObject(SegmentPrefix + id.String())
		})
	}
	return objectsByName, err
}

// Import loads exported keys and objects into an empty vault. objects yields each object's name and
// a function that reads its content. For a key that is in erasedKeyIDs or has a tombstone,
// Import writes only a tombstone: neither the shares nor the objects reach the disk.
func (v *Vault) Import(ctx context.Context, messages []KeyMessage, erasedKeyIDs map[string]bool, objects iter.Seq2[string, func() ([]byte, error)]) error {
	publisher, tombstonedKeyIDs := v.streams.NewBulkPublisher(keyStream, 0), map[string]bool{}
	for _, message := range messages {
		keyID, isTombstone := message.ParseKeyID()
		if tombstonedKeyIDs[keyID] {
			continue
		}
		if isTombstone || erasedKeyIDs[keyID] {
			message, tombstonedKeyIDs[keyID] = KeyMessage{Subject: tombstoneSubjectPrefix + keyID}, true
		}
		if err := publisher.Add(ctx, message.Subject, message.Data); err != nil {
			return err
		}
	}
	if err := v.importObjects(ctx, objects, tombstonedKeyIDs); err != nil {
		return err
	}
	return publisher.Flush(ctx)
}

// importObjects stores objects, except those of the keys in skippedKeyIDs.
func (v *Vault) importObjects(ctx context.Context, objects iter.Seq2[string, func() ([]byte, error)], skippedKeyIDs map[string]bool) error {
	var batch []segment
	for name, readContent := range objects {
		_, baseName, _ := strings.Cut(name, "/")
		keyID, _, _ := strings.Cut(baseName, ".")
		if skippedKeyIDs[keyID] {
			continue
		}
		data, err := readContent()
		if err != nil {
			return err
		}
		if strings.HasPrefix(name, BlobPrefix) {
			if _, err := v.blobs.putBlob(ctx, events.Sealed{KeyID: keyID, Data: data, Size: len(data)}); err != nil {
				return err
			}
			continue
		}
		id, err := parseSegmentID(baseName)
		if err != nil {
			return err
		}
		batch = append(batch, segment{id, data})
		if count := countBatchSegments(batch); count < len(batch) {
			if err := v.segments.putSegments(ctx, batch[:count]); err != nil {
				return err
			}
			batch = []segment{batch[count]}
		}
	}
	return v.segments.putSegments(ctx, batch)
}
