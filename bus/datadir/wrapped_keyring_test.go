package datadir

import (
	"bytes"
	"encoding/base64"
	"testing"

	_ "gocloud.dev/secrets/localsecrets"

	"writ/bus/kms"
	"writ/events/keyring"
)

// FuzzDecodeKeyring checks that every accepted file yields a usable keyring, which survives a round trip.
func FuzzDecodeKeyring(f *testing.F) {
	key := "base64key://" + base64.URLEncoding.EncodeToString(bytes.Repeat([]byte{7}, 32))
	f.Setenv(kms.URLVariable, key) // it overrides any URL in the input
	revoked := keyring.New().Revoke("alice").PrepareRotation()
	for _, stored := range []StoredKeyring{{Keyring: keyring.New()}, {Keyring: revoked}, {Keyring: revoked.ExportForExecutor([]string{"a"}, []string{"b"})}, {Keyring: revoked, KMSKey: kms.Key(key)}} {
		content, err := encodeKeyring(stored)
		if _, decodeErr := decodeKeyring(content); err != nil || decodeErr != nil {
			f.Fatal(err, decodeErr)
		}
		f.Add(content)
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		stored, err := decodeKeyring(content)
		if err != nil {
			return
		}
		encoded, err := encodeKeyring(stored)
		if err != nil {
			t.Fatal(err)
		}
		decoded, err := decodeKeyring(encoded)
		if err != nil || !decoded.Keyring.DescendsFrom(stored.Keyring) || !bytes.Equal(decoded.Keyring.DeriveMACKey(), stored.Keyring.DeriveMACKey()) {
			t.Fatalf("the round trip changed the keyring (error: %v)", err)
		}
	})
}
