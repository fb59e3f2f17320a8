package audit

import (
	"slices"
	"strings"

	"golang.org/x/mod/sumdb/note"
)

// An endorsement is a note in which a signing key vouches for its successor: this title, and a line with the successor.
const endorsementTitle = "writ key successor\n"

// maxEndorsements bounds the work for an untrusted file. It allows a daily rotation for ten years.
const maxEndorsements = 4096

// signEndorsements returns the chain of endorsements from the oldest key to the newest. A revoked key is not in the keyring, so it
// endorses nothing. If hasPreparedKey is true, the last of k.signers is the successor of the first.
func (k *auditKeys) signEndorsements(hasPreparedKey bool) ([]string, error) {
	activeCount := len(k.signers)
	if hasPreparedKey {
		activeCount--
	}
	var endorsements []string
	for i := activeCount - 1; i > 0 || i == 0 && hasPreparedKey; i-- {
		successor := k.publicKeys[(i+len(k.publicKeys)-1)%len(k.publicKeys)]
		signed, err := note.Sign(&note.Note{Text: endorsementTitle + successor + "\n"}, k.signers[i])
		if err != nil {
			return nil, err
		}
		endorsements = append(endorsements, string(signed))
	}
	return endorsements, nil
}

// addEndorsedKeys returns t with the keys that its keys vouch for, directly or through a chain. It ignores all other endorsements,
// such as those by keys older than t's.
func (t *TrustedKeys) addEndorsedKeys(endorsements []string) *TrustedKeys {
	keys, verifiers := slices.Clone(t.keys), t.verifiers
	for _, signed := range endorsements[:min(len(endorsements), maxEndorsements)] {
		n, err := note.Open([]byte(signed), verifiers)
		if err != nil {
			continue
		}
		text, hasTitle := strings.CutPrefix(n.Text, endorsementTitle)
		key := strings.TrimSuffix(text, "\n")
		if successor, err := note.NewVerifier(key); hasTitle && err == nil && successor.Name() == n.Sigs[0].Name {
			keys, verifiers = append(keys, key), extendedVerifiers{verifiers, successor}
		}
	}
	return &TrustedKeys{keys, verifiers}
}

// extendedVerifiers is a note.Verifiers with one more key.
type extendedVerifiers struct {
	note.Verifiers
	added note.Verifier
}

func (v extendedVerifiers) Verifier(name string, hash uint32) (note.Verifier, error) {
	if name == v.added.Name() && hash == v.added.KeyHash() {
		return v.added, nil
	}
	return v.Verifiers.Verifier(name, hash)
}

// findEndorsedKey returns the key of t that made signature, or "" if that key is in pinned.
func (t *TrustedKeys) findEndorsedKey(pinned *TrustedKeys, signature note.Signature) string {
	for _, key := range slices.Backward(t.keys) {
		if verifier, err := note.NewVerifier(key); err == nil && verifier.Name() == signature.Name && verifier.KeyHash() == signature.Hash {
			if slices.Contains(pinned.keys, key) {
				break
			}
			return key
		}
	}
	return ""
}
