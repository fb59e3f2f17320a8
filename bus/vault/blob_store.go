package vault

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/v2"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"writ/bus"
	"writ/events"
)

const (
	blobBucket = "WRIT_BLOBS"
	blobStream = "OBJ_" + blobBucket
	// The subject prefixes of an object's metadata and chunks.
	blobMetaSubjectPrefix  = "$O." + blobBucket + ".M."
	blobChunkSubjectPrefix = "$O." + blobBucket + ".C."
	// Each chunk of a blob costs an fsync.
	blobChunkSize = 1 << 20
)

// blobStore stores the large ciphertexts of format 1 in a JetStream object store, named <key ID>.<SHA-256>.
type blobStore struct {
	streams *bus.Streams
	objects jetstream.ObjectStore
	stream  jetstream.Stream
	// readSlots bounds the number of chunk reads in flight.
	readSlots *semaphore.Weighted

	// An object's name is encoded as one subject token, so no filter can select a key's objects. Instead, refsByKeyID indexes the
	// metadata before nextSequence, and each deletion scans only newer messages.
	mu           sync.Mutex
	refsByKeyID  map[string][]blobRef
	nextSequence uint64
}

// blobRef holds the subjects of an object's messages.
type blobRef struct{ metaSubject, chunkSubject string }

func openBlobStore(ctx context.Context, streams *bus.Streams) (*blobStore, error) {
	objects, err := bus.RetryValue(ctx, streams, func(ctx context.Context) (jetstream.ObjectStore, error) {
		if objects, err := streams.JetStream().ObjectStore(ctx, blobBucket); !errors.Is(err, jetstream.ErrBucketNotFound) {
			return objects, err
		}
		return streams.JetStream().CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: blobBucket, Replicas: streams.ReplicaCount()})
	})
	if err != nil {
		return nil, fmt.Errorf("open the object store %s: %w", blobBucket, err)
	}
	// While several nodes create the store concurrently, a server of the cluster may not have its stream yet.
	stream, err := bus.RetryStaleRead(ctx, streams, jetstream.ErrStreamNotFound, func(ctx context.Context) (jetstream.Stream, error) {
		return streams.JetStream().Stream(ctx, blobStream)
	})
	if err != nil {
		return nil, fmt.Errorf("open stream %s: %w", blobStream, err)
	}
	return &blobStore{
		streams: streams, objects: objects, stream: stream, readSlots: semaphore.NewWeighted(maxConcurrentReads),
		refsByKeyID: map[string][]blobRef{}, nextSequence: 1,
	}, nil
}

func formatBlobName(s events.Sealed) string { return s.KeyID + "." + s.BlobHash }

func computeHexDigest(b []byte) string {
	sum := sha256.Sum256(b)
	return hex.EncodeToString(sum[:])
}

// putBlob durably stores s.Data, and returns s with BlobHash set and Data cleared.
func (b *blobStore) putBlob(ctx context.Context, s events.Sealed) (events.Sealed, error) {
	s.BlobHash = computeHexDigest(s.Data)
	meta := jetstream.ObjectMeta{Name: formatBlobName(s), Opts: &jetstream.ObjectMetaOptions{ChunkSize: blobChunkSize}}
	if _, err := b.objects.Put(ctx, meta, bytes.NewReader(s.Data)); err != nil {
		return events.Sealed{}, fmt.Errorf("store a payload of %d bytes: %w", s.Size, err)
	}
	s.Data = nil
	return s, nil
}

// getBlob returns the ciphertext of s, after checking it against s.BlobHash.
func (b *blobStore) getBlob(ctx context.Context, s events.Sealed) ([]byte, error) {
	data, err := b.readChunks(ctx, formatBlobName(s))
	if err != nil {
		return nil, fmt.Errorf("fetch payload %s: %w", s.BlobHash, err)
	}
	if digest := computeHexDigest(data); digest != s.BlobHash {
		return nil, fmt.Errorf("%w: the content of payload %s does not match its hash: the computed hash is %s", ErrPayloadCorrupt, s.BlobHash, digest)
	}
	return data, nil
}

// readChunks requests an object's chunks one at a time. ObjectStore.Get would create a consumer, and a stream permits only 1,000.
func (b *blobStore) readChunks(ctx context.Context, name string) ([]byte, error) {
	if err := b.readSlots.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer b.readSlots.Release(1)
	info, err := b.objects.GetInfo(ctx, name)
	if err != nil {
		return nil, err
	}
	var data []byte
	sequence := uint64(1)
	for range info.Chunks {
		chunk, err := b.stream.GetMsg(ctx, sequence, jetstream.WithGetMsgSubject(blobChunkSubjectPrefix+info.NUID))
		if err != nil {
			return nil, err
		}
		data, sequence = append(data, chunk.Data...), chunk.Sequence+1
	}
	return data, nil
}

// deleteBlobs deletes everything that was sealed under keyIDs.
func (b *blobStore) deleteBlobs(ctx context.Context, keyIDs []string) error {
	if len(keyIDs) == 0 {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.streams.Scan(ctx, b.stream, blobMetaSubjectPrefix+">", b.nextSequence, b.indexObject); err != nil {
		return fmt.Errorf("list payloads: %w", err)
	}
	for _, keyID := range keyIDs {
		for _, ref := range b.refsByKeyID[keyID] {
			// The metadata is deleted last, so that a retry finds an interrupted deletion.
			for _, subject := range []string{ref.chunkSubject, ref.metaSubject} {
				if err := b.streams.PurgeSubject(ctx, b.stream, subject); err != nil {
					return fmt.Errorf("delete a payload of key %s: %w", keyID, err)
				}
			}
		}
		delete(b.refsByKeyID, keyID)
	}
	return nil
}

func (b *blobStore) indexObject(m bus.ScannedMessage) {
	b.nextSequence = m.Sequence + 1
	var info struct {
		Name string `json:"name"`
		NUID string `json:"nuid"`
	}
	if json.Unmarshal(m.Data, &info) == nil {
		keyID, _, _ := strings.Cut(info.Name, ".")
		b.refsByKeyID[keyID] = append(b.refsByKeyID[keyID], blobRef{m.Subject, blobChunkSubjectPrefix + info.NUID})
	}
}
