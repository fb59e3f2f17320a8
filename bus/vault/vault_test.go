package vault_test

import (
	"bytes"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"writ/bus"
	"writ/bus/bustest"
	"writ/bus/vault"
	"writ/events"
	"writ/simulation/testutil"
)

const keyStreamName = "WRIT_KEYS"

var (
	smallPayload = []byte("pay 50 to the account that ends in 1234")
	largePayload = bytes.Repeat(smallPayload, 5000)
)

func readShares(t *testing.T, storage *bustest.Storage, keyID string) (shares []*jetstream.RawStreamMsg) {
	for _, index := range []string{"0", "1"} {
		share, err := storage.LookupStream(t, keyStreamName).GetLastMsgForSubject(t.Context(), "writ.key."+keyID+"."+index+".>")
		testutil.RequireNoError(t, err)
		shares = append(shares, share)
	}
	return shares
}

// deleteFirstShare deletes one share of a key without writing a tombstone, and returns it.
func deleteFirstShare(t *testing.T, storage *bustest.Storage, keyID string) *jetstream.RawStreamMsg {
	share := readShares(t, storage, keyID)[0]
	testutil.RequireNoError(t, storage.LookupStream(t, keyStreamName).DeleteMsg(t.Context(), share.Sequence))
	return share
}

func openBlobBucket(t *testing.T, storage *bustest.Storage) jetstream.ObjectStore {
	bucket, err := storage.Streams().JetStream().ObjectStore(t.Context(), "WRIT_BLOBS")
	testutil.RequireNoError(t, err)
	return bucket
}

func TestHashIsStableAcrossRestart(t *testing.T) {
	opts := bus.Options{Dir: t.TempDir()}
	storage := bustest.StartStorage(t, opts)
	want := storage.Vault.Hash("acme", "order", "1")
	testutil.RequireNoError(t, storage.Close())
	if got := bustest.StartStorage(t, opts).Vault.Hash("acme", "order", "1"); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestDestroyKeysLeavesNoKeyMaterialOnDisk(t *testing.T) {
	opts := bus.Options{Dir: t.TempDir()}
	storage := bustest.StartStorage(t, opts)
	localVault, remoteVault := storage.Vault, storage.OpenVault(t)
	retained := []events.Sealed{bustest.SealPayload(t, localVault, "acme", "lee", largePayload), bustest.SealPayload(t, localVault, "other", "dana", largePayload)}
	erased := []events.Sealed{bustest.SealPayload(t, localVault, "acme", "dana", smallPayload), bustest.SealPayload(t, remoteVault, "acme", "dana", largePayload)}
	bustest.RequireOpenResult(t, remoteVault, erased[0], smallPayload, nil)

	keyIDs, err := localVault.PrepareErasure(t.Context(), "acme", "dana")
	testutil.RequireNoError(t, err)
	if want := slices.Sorted(slices.Values([]string{erased[0].KeyID, erased[1].KeyID})); !slices.Equal(keyIDs, want) {
		t.Fatalf("PrepareErasure: got %v, want %v", keyIDs, want)
	}
	secrets := [][]byte{smallPayload}
	for _, keyID := range keyIDs {
		secret, err := localVault.DiscloseKey(t.Context(), events.Sealed{KeyID: keyID})
		testutil.RequireNoError(t, err)
		secrets = append(secrets, secret[:])
		for _, share := range readShares(t, storage, keyID) {
			if len(bustest.FindFilesContaining(t, opts.Dir, share.Data)) == 0 {
				t.Fatal("got no file with the share before DestroyKeys, want one")
			}
			secrets = append(secrets, share.Data)
		}
	}
	for range 2 {
		testutil.RequireNoError(t, localVault.DestroyKeys(t.Context(), keyIDs))
	}

	requireErased := func(v *vault.Vault) {
		t.Helper()
		for _, secret := range secrets {
			if paths := bustest.FindFilesContaining(t, opts.Dir, secret); len(paths) > 0 {
				t.Fatalf("got %x in %v, want it in no file", secret, paths)
			}
		}
		for i := range 2 {
			bustest.RequireOpenResult(t, v, erased[i], nil, events.ErrErased)
			bustest.RequireOpenResult(t, v, retained[i], largePayload, nil)
		}
	}
	requireErased(localVault)
	if blobs, err := openBlobBucket(t, storage).List(t.Context()); err != nil || len(blobs) != len(retained) {
		t.Fatalf("got %d blobs, %v; want %d", len(blobs), err, len(retained))
	}
	testutil.WaitUntil(t, "the other node to evict the keys", func() bool {
		_, err := remoteVault.Open(erased[0])
		return err != nil && bustest.SealPayload(t, remoteVault, "acme", "dana", nil).KeyID != erased[1].KeyID
	})
	requireErased(remoteVault)
	bustest.RequireOpenResult(t, localVault, bustest.SealPayload(t, remoteVault, "acme", "dana", smallPayload), smallPayload, nil)
	testutil.RequireNoError(t, storage.Close())
	requireErased(bustest.StartStorage(t, opts).Vault)
}

func TestListExpiredKeysIncludesOnlyCompletedDays(t *testing.T) {
	v := bustest.StartStorage(t, bus.Options{}).Vault
	midnight := time.Date(2030, 5, 2, 0, 0, 0, 0, time.UTC)
	v.SetClock(func() time.Time { return midnight.Add(-time.Second) })
	oldKeyID := bustest.SealPayload(t, v, "acme", "dana", smallPayload).KeyID
	v.SetClock(func() time.Time { return midnight })
	if bustest.SealPayload(t, v, "acme", "dana", smallPayload).KeyID == oldKeyID {
		t.Fatal("got the same key on two days, want a new key")
	}
	for offset, want := range map[time.Duration][]string{-time.Second: nil, 0: {oldKeyID}, 23 * time.Hour: {oldKeyID}} {
		if got, err := v.ListExpiredKeys(t.Context(), midnight.Add(offset)); err != nil || !slices.Equal(got, want) {
			t.Errorf("cutoff %v from midnight: got %v, %v; want %v", offset, got, err, want)
		}
	}
}

func TestListExpiredKeysSpansPages(t *testing.T) {
	const keyCount = 20_000
	v := bustest.StartStorage(t, bus.Options{}).Vault
	testutil.RequireNoError(t, v.AddKeyShares(t.Context(), keyCount))
	if keyIDs, err := v.ListExpiredKeys(t.Context(), time.Now()); err != nil || len(keyIDs) != keyCount {
		t.Fatalf("got %d keys, %v; want %d", len(keyIDs), err, keyCount)
	}
}

func TestFormatSwitchReplacesSealingKey(t *testing.T) {
	storage := bustest.StartStorage(t, bus.Options{})
	oldKeyID := bustest.SealPayload(t, storage.Vault, "acme", "dana", smallPayload).KeyID
	storage.DataDir().SetFormat(events.Format2)
	if got := bustest.SealPayload(t, storage.Vault, "acme", "dana", smallPayload).KeyID; got == oldKeyID {
		t.Fatalf("got the format 1 key %s in format 2, want a new key", got)
	}
}

func TestMissingShareIsNotErasure(t *testing.T) {
	storage := bustest.StartStorage(t, bus.Options{})
	sealed := bustest.SealPayload(t, storage.Vault, "acme", "dana", smallPayload)
	deleteFirstShare(t, storage, sealed.KeyID)
	bustest.RequireOpenResult(t, storage.OpenVault(t), sealed, nil, events.ErrKeyMissing)
	// A crash in DestroyKeys also leaves one share, and the next erasure must find it.
	if keyIDs, err := storage.Vault.PrepareErasure(t.Context(), "acme", "dana"); err != nil || len(keyIDs) != 1 {
		t.Fatalf("PrepareErasure: got %v, %v; want one key", keyIDs, err)
	}
}

func TestOpenRetriesStaleMissingShare(t *testing.T) {
	storage := bustest.StartStorage(t, bus.Options{StaleReadTimeout: testutil.WaitTimeout})
	sealed := bustest.SealPayload(t, storage.Vault, "acme", "dana", smallPayload)
	share, remoteVault := deleteFirstShare(t, storage, sealed.KeyID), storage.OpenVault(t)
	// Like a deposed leader, the server reports the share as missing, for more
	// attempts than would confirm a loss. Each attempt makes three requests.
	requests := storage.ObserveRequests(t, "$JS.API.STREAM.MSG.GET."+keyStreamName)
	publishResult := make(chan error, 1)
	go func() {
		for range 4 * 3 {
			_, _ = requests.NextMsgWithContext(t.Context())
		}
		_, err := storage.Streams().JetStream().Publish(t.Context(), share.Subject, share.Data)
		publishResult <- err
	}()
	bustest.RequireOpenResult(t, remoteVault, sealed, smallPayload, nil)
	testutil.RequireNoError(t, <-publishResult)
}

func TestDestroyKeysRejectsWildcard(t *testing.T) {
	storage := bustest.StartStorage(t, bus.Options{})
	sealed := bustest.SealPayload(t, storage.Vault, "acme", "dana", smallPayload)
	bustest.RequireErrorContains(t, storage.Vault.DestroyKeys(t.Context(), []string{sealed.KeyID, "*"}), "invalid key ID")
	bustest.RequireOpenResult(t, storage.OpenVault(t), sealed, smallPayload, nil)
}

func TestOpenRejectsSubstitutedBlob(t *testing.T) {
	storage := bustest.StartStorage(t, bus.Options{})
	sealed, other := bustest.SealPayload(t, storage.Vault, "acme", "dana", largePayload), bustest.SealPayload(t, storage.Vault, "acme", "dana", largePayload[1:])
	ciphertext, err := storage.Vault.ReadCiphertext(other)
	testutil.RequireNoError(t, err)
	_, err = openBlobBucket(t, storage).PutBytes(t.Context(), sealed.KeyID+"."+sealed.BlobHash, ciphertext)
	testutil.RequireNoError(t, err)
	bustest.RequireOpenResult(t, storage.Vault, sealed, nil, vault.ErrPayloadCorrupt)
}

func TestConcurrentSealsShareOneKey(t *testing.T) {
	v := bustest.StartStorage(t, bus.Options{}).Vault
	var group sync.WaitGroup
	for range 32 {
		group.Go(func() {
			if _, err := v.Seal("acme", "dana", "op", smallPayload); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	if keyIDs, err := v.ListKeys(t.Context(), "acme", "dana"); err != nil || len(keyIDs) != 1 {
		t.Fatalf("ListKeys: got %v, %v; want one key", keyIDs, err)
	}
}

func BenchmarkVault(b *testing.B) {
	v := bustest.StartStorageInFormat(b, b.TempDir(), events.Format2).Vault
	plaintext := make([]byte, 200)
	sealed, text := bustest.SealPayload(b, v, "acme", "dana", plaintext), string(plaintext)
	for name, operation := range map[string]func(){
		"Seal":                func() { _, _ = v.Seal("acme", "dana", "op", plaintext) },
		"SealForNewOperation": func() { _, _ = v.Seal("acme", "dana", events.NewID(), plaintext) },
		"Open":                func() { _, _ = v.Open(sealed) },
		"Hash":                func() { v.Hash("acme", text) },
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				operation()
			}
		})
	}
}
