package keyring

import (
	"bytes"
	"encoding/base64"
	"slices"
	"testing"
)

func TestRevokeReplacesCredentialsAndKeepsDataKeys(t *testing.T) {
	original := New().Rotate().PrepareRotation()
	first := original.Revoke("alice")
	exported := exportKeyring(t, first.Revoke("bob"))
	second, err := Parse(exported)
	if err != nil {
		t.Fatal(err)
	}
	want := [][]byte{second.Derive("a"), first.Derive("a"), original.Derive("a")}
	if !slices.EqualFunc(second.ListDataKeys("a"), want, bytes.Equal) || len(slices.CompactFunc(want, bytes.Equal)) != 3 {
		t.Error("ListDataKeys() differs from three distinct keys of epochs 2, 1 and 0")
	}
	if !bytes.Equal(second.DerivePermanentKey("a"), original.Derive("a")) || !second.IsSameInstallation(original) {
		t.Error("the permanent key changed, want the key of epoch 0")
	}
	for i, key := range slices.Concat(original.ListTokenKeys(), original.ListAuditKeys(), first.ListTokenKeys(), first.ListAuditKeys()) {
		if bytes.Contains(exported, []byte(base64.StdEncoding.EncodeToString(key.Seed()))) {
			t.Errorf("the keyring file contains the seed of revoked signing key %d, want none", i)
		}
	}
	if got := second.ListRevokedAuditKeys(); len(got) != 3 || !got[1].Equal(original.ListAuditKeys()[0].Public()) {
		t.Errorf("ListRevokedAuditKeys() = %x, want the 3 keys that signed, newest first", got)
	}
	if second.Epoch() != 2 || second.Generation() != 4 || second.GetLastRevocation().Author != "bob" {
		t.Errorf("epoch %d, generation %d, revocation %v; want 2, 4 and bob's", second.Epoch(), second.Generation(), second.GetLastRevocation())
	}
}
