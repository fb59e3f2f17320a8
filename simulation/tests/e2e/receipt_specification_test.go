package e2e

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/vmihailenco/msgpack/v5"

	"writ/simulation/testutil"
)

// This file is a second receipt verifier that follows docs/receipts.md. It uses no code of writ, and no note or Merkle library.

type specifiedProof struct {
	Index int64
	Leaf  []byte
	Path  [][]byte
}

// computeRoot returns the root that p implies for a tree of size leaves, by RFC 9162, section 2.1.3.2.
func (p specifiedProof) computeRoot(size int64) []byte {
	hash := sha256.Sum256(append([]byte{0}, p.Leaf...))
	index, last := p.Index, size-1
	for _, sibling := range p.Path {
		for index%2 == 0 && index == last && index > 0 {
			index, last = index/2, last/2
		}
		if index%2 == 1 {
			hash = sha256.Sum256(slices.Concat([]byte{1}, sibling, hash[:]))
		} else {
			hash = sha256.Sum256(slices.Concat([]byte{1}, hash[:], sibling))
		}
		index, last = index/2, last/2
	}
	return hash[:]
}

// openSpecifiedNote returns the lines of a note whose first signature is by verifierKey.
func openSpecifiedNote(t *testing.T, signed, verifierKey string) []string {
	text, signatures, _ := strings.Cut(signed, "\n\n")
	publicKey := testutil.Must(base64.StdEncoding.DecodeString(strings.SplitN(verifierKey, "+", 3)[2]))[1:]
	if signature := testutil.Must(base64.StdEncoding.DecodeString(strings.Fields(signatures)[2]))[4:]; !ed25519.Verify(publicKey, []byte(text+"\n"), signature) {
		t.Fatalf("invalid signature on %.80q", text)
	}
	return strings.Split(text, "\n")
}

type specifiedAccount struct{ arguments, rule, state string }

func verifyReceiptIndependently(t *testing.T, receipt []byte, verifierKey string) (account specifiedAccount) {
	var body struct {
		Operation, Checkpoint string
		Records               []struct {
			specifiedProof
			Data []byte
		}
		Rule struct {
			specifiedProof
			Size          int64
			Configuration specifiedProof
		}
		Keys []struct {
			ID     string
			Secret []byte
		}
	}
	testutil.RequireNoError(t, json.Unmarshal([]byte(openSpecifiedNote(t, string(receipt), verifierKey)[1]), &body, json.MatchCaseInsensitiveNames(true)))
	checkpoint := openSpecifiedNote(t, body.Checkpoint, verifierKey)
	checkInclusion := func(proof specifiedProof, digest []byte) {
		root := base64.StdEncoding.EncodeToString(proof.computeRoot(testutil.Must(strconv.ParseInt(checkpoint[1], 10, 64))))
		if root != checkpoint[2] || !bytes.Equal(proof.Leaf[22:], digest) {
			t.Fatalf("leaf %d: got root %s and digest %x, want %s and %x", proof.Index, root, digest, checkpoint[2], proof.Leaf[22:])
		}
	}
	checkInclusion(body.Rule.Configuration, body.Rule.computeRoot(body.Rule.Size))
	account.rule = string(body.Rule.Leaf[49:])
	for _, proved := range body.Records {
		digest := sha256.Sum256(proved.Data)
		checkInclusion(proved.specifiedProof, digest[:])
		var record map[string]any
		testutil.RequireNoError(t, msgpack.Unmarshal(proved.Data, &record))
		for _, element := range record["e"].([]any) {
			switch event := element.(map[string]any); {
			case event["o"] != body.Operation:
			case event["k"] == "settled":
				account.state = event["s"].(string)
			case event["k"] == "accepted":
				sealed := record["c"].(map[string]any)["c"].(map[string]any)["a"].(map[string]any)
				for _, key := range body.Keys {
					if ciphertext := sealed["d"].([]byte); key.ID == sealed["k"] {
						aead := testutil.Must(cipher.NewGCM(testutil.Must(aes.NewCipher(key.Secret))))
						account.arguments = string(testutil.Must(aead.Open(nil, ciphertext[:12], ciphertext[12:], nil)))
					}
				}
			}
		}
	}
	return account
}
