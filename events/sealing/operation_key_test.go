package sealing_test

import (
	"bytes"
	"crypto/hkdf"
	"crypto/sha256"
	"testing"

	"pgregory.net/rapid"

	"writ/events/sealing"
)

func TestDeriveOperationSecretMatchesHKDFExpand(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secret := [sealing.KeySize]byte(rapid.SliceOfN(rapid.Byte(), sealing.KeySize, sealing.KeySize).Draw(t, "secret"))
		key, err := sealing.NewKey("k", secret)
		if err != nil {
			t.Fatal(err)
		}
		for _, id := range rapid.SliceOfN(rapid.StringN(0, 600, -1), 1, 3).Draw(t, "ids") {
			want, _ := hkdf.Expand(sha256.New, secret[:], "writ operation "+id, sealing.KeySize)
			if got, err := key.DeriveOperationSecret(id); err != nil || !bytes.Equal(got[:], want) {
				t.Fatalf("got %x, %v, want %x", got, err, want)
			}
		}
	})
}
