package logentry_test

import (
	"errors"
	"testing"

	"pgregory.net/rapid"

	"writ/events/logentry"
)

// In any order of reads, a Verifier rejects an entry exactly if it has accepted one with a newer key at or before that sequence.
func TestVerifierRejectsRevokedKeyAfterNewerKey(t *testing.T) {
	macKeys := [][]byte{[]byte("newest"), []byte("middle"), []byte("oldest")}
	rapid.Check(t, func(t *rapid.T) {
		verifier, lowestSeqs := logentry.NewVerifier(macKeys, 0), [3]uint64{99, 99, 99}
		for range 12 {
			keyIndex, seq := rapid.IntRange(0, 2).Draw(t, "keyIndex"), rapid.Uint64Range(1, 8).Draw(t, "seq")
			raw, _, err := logentry.Encode(macKeys[keyIndex], 0, logentry.Head{Seq: seq - 1}, logentry.CommitID{}, nil)
			if err != nil {
				t.Fatal(err)
			}
			var want error
			for _, lowestSeq := range lowestSeqs[:keyIndex] {
				if lowestSeq <= seq {
					want = logentry.ErrRevokedKey
				}
			}
			if _, err := verifier.Open(raw); !errors.Is(err, want) {
				t.Fatalf("Open of entry %d with key %d returned %v, want %v", seq, keyIndex, err, want)
			} else if err == nil {
				lowestSeqs[keyIndex] = min(lowestSeqs[keyIndex], seq)
			}
		}
	})
}
