package sealing_test

import (
	"encoding/hex"
	"encoding/json/v2"
	"errors"
	"reflect"
	"testing"

	"github.com/vmihailenco/msgpack/v5"

	"writ/events"
	"writ/events/keyring"
	"writ/events/sealing"
)

func TestMemoryVault(t *testing.T) {
	seal := func(v events.Vault, subject string) events.Sealed {
		sealed, err := v.Seal("acme", subject, "op", []byte("payload"))
		if err != nil {
			t.Fatal(err)
		}
		return sealed
	}
	v := sealing.NewMemoryVault(1)
	erased, retained := seal(v, "dana"), seal(v, "lee")
	if !reflect.DeepEqual(erased, seal(sealing.NewMemoryVault(1), "dana")) || reflect.DeepEqual(erased, seal(v, "dana")) {
		t.Error("want equal ciphertexts from equal seeds, and different ciphertexts from successive calls")
	}
	v.DestroyKeys(v.ListKeyIDs("acme", "dana"))
	if _, err := v.Open(erased); !errors.Is(err, events.ErrErased) {
		t.Errorf("Open of an erased payload returned %v, want ErrErased", err)
	}
	for _, sealed := range []events.Sealed{retained, seal(v, "dana")} {
		if plaintext, err := v.Open(sealed); err != nil || string(plaintext) != "payload" {
			t.Errorf("Open = %q, %v; want the original payload", plaintext, err)
		}
	}
	for n := range len(retained.Data) {
		if _, err := v.Open(events.Sealed{KeyID: retained.KeyID, Data: retained.Data[:n]}); err == nil {
			t.Errorf("Open of the first %d bytes succeeded, want an error", n)
		}
	}
}

func TestHashSeparatesTenantsAndParts(t *testing.T) {
	v := sealing.NewMemoryVault(1)
	seen := map[events.Hash]bool{sealing.NewMemoryVault(2).Hash("a", "bc"): true}
	for _, input := range [][]string{{"a", "bc"}, {"ab", "c"}, {"b", "bc"}, {"a", "b", "c"}, {"a", "bc", ""}, {"abc"}} {
		hash := v.Hash(input[0], input[1:]...)
		if seen[hash] || hash != v.Hash(input[0], input[1:]...) {
			t.Errorf("Hash(%q) collides with another input, or differs between calls", input)
		}
		seen[hash] = true
	}
}

func TestHashAndSealedEncodeCompactly(t *testing.T) {
	type record struct {
		Digest  events.Hash   `msgpack:"h,omitempty"`
		Payload events.Sealed `msgpack:"s,omitempty"`
	}
	for wantSize, input := range map[int]record{1: {}, 21: {Digest: events.Hash{1}}, 8: {Payload: events.Sealed{KeyID: "k"}}} {
		var fromMsgpack, fromJSON record
		msgpackData, msgpackErr := msgpack.Marshal(input)
		jsonData, jsonErr := json.Marshal(input)
		err := errors.Join(msgpackErr, jsonErr, msgpack.Unmarshal(msgpackData, &fromMsgpack), json.Unmarshal(jsonData, &fromJSON))
		if err != nil || len(msgpackData) != wantSize || !reflect.DeepEqual(fromMsgpack, input) || !reflect.DeepEqual(fromJSON, input) {
			t.Errorf("%+v encoded as %x and %s (%v), want %d msgpack bytes and a lossless round trip", input, msgpackData, jsonData, err, wantSize)
		}
	}
}

// Every existing log depends on the expected values, which were computed with Python's hmac module.
func TestDerivedKeysMatchKnownVectors(t *testing.T) {
	const encodedSecret = `"AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQE="`
	keys, err := keyring.Parse([]byte(`{"version":1,"root":` + encodedSecret + `,"generations":[{"token":` + encodedSecret + `,"audit":` + encodedSecret + `}]}`))
	if err != nil {
		t.Fatal(err)
	}
	if got, want := hex.EncodeToString(keys.DeriveMACKey()), "53b7e05b7bb9564f910921866e589e85cb8c5ba674deb40b65e9b18832b16dfd"; got != want {
		t.Errorf("DeriveMACKey() = %s, want %s", got, want)
	}
	if got, want := sealing.NewHasher(keys).Hash("acme", "order", "1").String(), "50c4fdea374e2eac594cd8d2c20ee801"; got != want {
		t.Errorf("Hash() = %s, want %s", got, want)
	}
}
