package vault_test

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"writ/bus"
	"writ/bus/bustest"
	"writ/bus/vault"
	"writ/events"
	"writ/events/sealing"
	"writ/simulation/testutil"
)

const payloadStreamName = "WRIT_PAYLOADS"

func TestPayloadsOfBothFormatsOpenAfterRestart(t *testing.T) {
	dir := t.TempDir()
	storage := bustest.StartStorageInFormat(t, dir, events.Format1)
	var plaintexts [][]byte
	var sealedPayloads []events.Sealed
	for _, inlineLimit := range []int{64 << 10, vault.MaxInlinePayload} {
		for _, size := range []int{0, 200, inlineLimit, inlineLimit + 1, 1<<20 - 30, 5 << 20} {
			plaintext := bustest.GenerateRandomBytes(size)
			s := bustest.SealPayload(t, storage.Vault, "acme", "dana", plaintext)
			isStored, isFormat2 := size > inlineLimit, storage.DataDir().Format() == events.Format2
			if s.Size != size || (s.BlobHash != "") != isStored || (s.Data == nil) != isStored || (s.OpID != "") != isFormat2 || (s.Segment != 0) != (isStored && isFormat2) {
				t.Fatalf("%d bytes: got %d inline bytes, blob %q, segment %d, operation %q; want stored %v, format 2 %v", size, len(s.Data), s.BlobHash, s.Segment, s.OpID, isStored, isFormat2)
			}
			plaintexts, sealedPayloads = append(plaintexts, plaintext), append(sealedPayloads, s)
		}
		storage.DataDir().SetFormat(events.Format2)
	}
	if got, limit := bustest.SealPayload(t, storage.Vault, "acme", "dana", largePayload).Length, len(largePayload)/10; got > limit {
		t.Errorf("got %d stored bytes for a repetitive payload, want at most %d", got, limit)
	}
	testutil.RequireNoError(t, storage.Close())

	v := bustest.StartStorage(t, bus.Options{Dir: dir}).Vault
	for i, sealed := range sealedPayloads {
		bustest.RequireOpenResult(t, v, sealed, plaintexts[i], nil)
	}
}

func TestDisclosedKeyOpensOnlyItsOperation(t *testing.T) {
	v := bustest.StartStorageInFormat(t, t.TempDir(), events.Format2).Vault
	for _, operationIDs := range [][2]string{{"first", "second"}, {"", ""}} {
		disclosed, err := v.Seal("acme", "dana", operationIDs[0], smallPayload)
		testutil.RequireNoError(t, err)
		other, err := v.Seal("acme", "dana", operationIDs[1], smallPayload)
		testutil.RequireNoError(t, err)
		secret, err := v.DiscloseKey(t.Context(), disclosed)
		testutil.RequireNoError(t, err)
		key, err := sealing.NewKey(disclosed.KeyID, secret)
		testutil.RequireNoError(t, err)
		if got, err := key.OpenPayload(disclosed, disclosed.Data); err != nil || !bytes.Equal(got, smallPayload) {
			t.Fatalf("got %q, %v; want %q", got, err, smallPayload)
		}
		if _, err := key.OpenPayload(other, other.Data); err == nil {
			t.Fatalf("the key of operation %q opened a payload of operation %q, want an error", disclosed.OpID, other.OpID)
		}
	}
}

func TestDestroyKeysFreesDiskAndRetainsOtherPayloadsOfBatch(t *testing.T) {
	const payloadCount, subjectCount = 600, 30
	dir := t.TempDir()
	storage := bustest.StartStorageInFormat(t, dir, events.Format2)
	plaintexts, sealedPayloads := make([][]byte, payloadCount), make([]events.Sealed, payloadCount)
	for subject := range subjectCount {
		bustest.SealPayload(t, storage.Vault, "acme", strconv.Itoa(subject), nil)
	}
	var group sync.WaitGroup
	for i := range payloadCount {
		group.Go(func() {
			var err error
			plaintexts[i] = bustest.GenerateRandomBytes(2000 + 100*i)
			if sealedPayloads[i], err = storage.Vault.Seal("acme", strconv.Itoa(i%subjectCount), strconv.Itoa(i), plaintexts[i]); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	eraseSubject := func(subject int) {
		keyIDs, err := storage.Vault.PrepareErasure(t.Context(), "acme", strconv.Itoa(subject))
		testutil.RequireNoError(t, errors.Join(err, storage.Vault.DestroyKeys(t.Context(), keyIDs)))
	}

	eraseSubject(0)
	for _, v := range []*vault.Vault{storage.Vault, storage.OpenVault(t)} {
		for i, sealed := range sealedPayloads {
			if i%subjectCount == 0 {
				bustest.RequireOpenResult(t, v, sealed, nil, events.ErrErased)
			} else {
				bustest.RequireOpenResult(t, v, sealed, plaintexts[i], nil)
			}
		}
	}
	for subject := range subjectCount {
		eraseSubject(subject)
	}
	if got := testutil.MeasureDirectorySize(dir); got > 1<<20 {
		t.Fatalf("got %d bytes on disk after erasing 19 MB, want at most 1 MiB", got)
	}
}

func TestOpenCreatesNoConsumer(t *testing.T) {
	for _, format := range []int{events.Format1, events.Format2} {
		t.Run(fmt.Sprint("format ", format), func(t *testing.T) {
			storage := bustest.StartStorageInFormat(t, t.TempDir(), format)
			plaintext := bustest.GenerateRandomBytes(81_000)
			sealed, remoteVault := bustest.SealPayload(t, storage.Vault, "acme", "dana", plaintext), storage.OpenVault(t)
			requests := storage.ObserveRequests(t, "$JS.API.CONSUMER.CREATE.>")
			var group sync.WaitGroup
			var failureCount atomic.Int64
			for range 1100 {
				group.Go(func() {
					if got, err := remoteVault.Open(sealed); err != nil || !bytes.Equal(got, plaintext) {
						failureCount.Add(1)
					}
				})
			}
			group.Wait()
			if consumerCount := storage.CountRequests(t, requests); consumerCount != 0 || failureCount.Load() != 0 {
				t.Fatalf("got %d new consumers and %d failed reads, want none", consumerCount, failureCount.Load())
			}
		})
	}
}

func TestModifiedOrMissingSegmentIsCorruption(t *testing.T) {
	storage := bustest.StartStorageInFormat(t, t.TempDir(), events.Format2)
	sealed := bustest.SealPayload(t, storage.Vault, "acme", "dana", largePayload)
	subject := fmt.Sprintf("writ.payload.%s.%d", sealed.KeyID, sealed.Segment)
	_, err := storage.Streams().JetStream().Publish(t.Context(), subject, make([]byte, sealed.Length))
	testutil.RequireNoError(t, err)
	bustest.RequireOpenResult(t, storage.OpenVault(t), sealed, nil, vault.ErrPayloadCorrupt)
	testutil.RequireNoError(t, storage.LookupStream(t, payloadStreamName).Purge(t.Context(), jetstream.WithPurgeSubject(subject)))
	bustest.RequireOpenResult(t, storage.OpenVault(t), sealed, nil, vault.ErrPayloadCorrupt)
}

func TestOpenRetriesTransientMissingSegment(t *testing.T) {
	v := bustest.StartStorageInFormat(t, t.TempDir(), events.Format2).Vault
	sealed := bustest.SealPayload(t, v, "acme", "dana", largePayload)
	v.InjectNotFoundErrors(2)
	bustest.RequireOpenResult(t, v, sealed, largePayload, nil)
}

func TestSealRecoversAfterRejectedWrite(t *testing.T) {
	storage := bustest.StartStorageInFormat(t, t.TempDir(), events.Format2)
	config := storage.LookupStream(t, payloadStreamName).CachedInfo().Config
	setMaxMessageSize := func(size int32) {
		config.MaxMsgSize = size
		_, err := storage.Streams().JetStream().UpdateStream(t.Context(), config)
		testutil.RequireNoError(t, err)
	}
	setMaxMessageSize(10)
	_, err := storage.Vault.Seal("acme", "dana", "op", largePayload)
	bustest.RequireErrorContains(t, err, "store a payload")
	setMaxMessageSize(-1)
	bustest.RequireOpenResult(t, storage.OpenVault(t), bustest.SealPayload(t, storage.Vault, "acme", "dana", largePayload), largePayload, nil)
}

func BenchmarkConcurrentSeals(b *testing.B) {
	for _, subjectCount := range []int64{1, 8, 16, 64} {
		b.Run(fmt.Sprint(subjectCount, " subjects"), func(b *testing.B) {
			v, plaintext := bustest.StartStorageInFormat(b, b.TempDir(), events.Format2).Vault, bustest.GenerateRandomBytes(4000)
			var workerCount atomic.Int64
			b.SetParallelism(32)
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				for subject := fmt.Sprint(workerCount.Add(1) % subjectCount); pb.Next(); {
					if _, err := v.Seal("acme", subject, "op", plaintext); err != nil {
						b.Error(err)
					}
				}
			})
		})
	}
}
