package keyring

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"testing"

	"writ/events/fileformat"
)

func exportKeyring(t *testing.T, keys *Keyring) []byte {
	t.Helper()
	data, err := keys.Export()
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestRotatePreservesEarlierKeys(t *testing.T) {
	original := New()
	rotated, err := Parse(exportKeyring(t, original.Rotate()))
	if err != nil {
		t.Fatal(err)
	}
	tokenKeys, auditKeys := rotated.ListTokenKeys(), rotated.ListAuditKeys()
	if !bytes.Equal(rotated.DeriveMACKey(), original.DeriveMACKey()) {
		t.Error("the MAC key changed, want the original key")
	}
	if !tokenKeys[1].Equal(original.ListTokenKeys()[0]) || !auditKeys[1].Equal(original.ListAuditKeys()[0]) {
		t.Error("the second generation differs from the original signing keys, want equal keys")
	}
	if tokenKeys[0].Equal(tokenKeys[1]) || auditKeys[0].Equal(auditKeys[1]) || tokenKeys[0].Equal(auditKeys[0]) {
		t.Error("two signing keys are equal, want distinct keys")
	}
}

func TestDescendsFrom(t *testing.T) {
	original := New()
	rotated := original.Rotate()
	for _, test := range []struct {
		name        string
		keys, older *Keyring
		want        bool
	}{
		{"same keyring", original, original, true},
		{"rotated", rotated, original, true},
		{"reversed order", original, rotated, false},
		{"independent rotation", original.Rotate(), rotated, false},
		{"revoked", rotated.Revoke("alice").Rotate(), original, true},
		{"before the revocation", rotated, original.Revoke("alice"), false},
		{"independent revocation", original.Revoke("alice").Revoke("alice"), original.Revoke("mallory"), false},
		{"different root", New(), original, false},
	} {
		if got := test.keys.DescendsFrom(test.older); got != test.want {
			t.Errorf("%s: DescendsFrom() = %v, want %v", test.name, got, test.want)
		}
	}
}

func TestListSecretsIncludesPreparedKeys(t *testing.T) {
	keys := New().PrepareRotation()
	secrets := keys.ListSecrets()
	for i, key := range slices.Concat(keys.ListTokenKeys(), keys.ListAuditKeys()) {
		if !slices.Contains(secrets, base64.RawStdEncoding.EncodeToString(key.Seed())) {
			t.Errorf("ListSecrets() omits the seed of signing key %d, want every seed", i)
		}
	}
}

func TestFormatHidesSecrets(t *testing.T) {
	keys := New()
	if got := fmt.Sprintf("%v %#v", keys, *keys); got != "keyring keyring" {
		t.Errorf("the formatted keyrings have %d bytes, want only the text \"keyring keyring\"", len(got))
	}
}

func TestParseRejectsInvalidFiles(t *testing.T) {
	valid := exportKeyring(t, New())
	for name, data := range map[string][]byte{"empty": nil, "no secrets": []byte(`{"version":1}`), "truncated": valid[:len(valid)/2]} {
		if _, err := Parse(data); err == nil {
			t.Errorf("%s: Parse succeeded, want an error", name)
		}
	}
	if _, err := Parse([]byte(`{"version":3}`)); !errors.Is(err, fileformat.ErrNewerFormat) {
		t.Errorf("Parse of version 3 returned %v, want ErrNewerFormat", err)
	}
}
