package logentry_test

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"writ/events/fileformat"
	"writ/events/logentry"
)

var macKey = []byte("key")

// appendMAC appends the MAC that docs/format.md specifies, independently of the code under test.
func appendMAC(body []byte) []byte {
	digest := sha256.Sum256(body)
	mac := hmac.New(sha256.New, macKey)
	mac.Write(digest[:])
	return mac.Sum(body)
}

func encodeSampleEntry(t testing.TB) []byte {
	raw, _, err := logentry.Encode(macKey, 2, logentry.Head{Seq: 6, Hash: [32]byte{0xaa}}, logentry.CommitID{0xcc},
		[]logentry.Frame{{WorkerIDs: []string{"w1"}, Data: []byte("abc")}, {}})
	if err != nil {
		t.Fatal(err)
	}
	return raw
}

func TestEncodeMatchesDocumentedLayout(t *testing.T) {
	body, err := hex.DecodeString("0001" + "00000002" + "0000000000000007" + "cc" + strings.Repeat("00", 15) +
		"aa" + strings.Repeat("00", 31) + "02" + "01027731" + "03616263" + "0000")
	if got := encodeSampleEntry(t); err != nil || !bytes.Equal(got, appendMAC(body)) {
		t.Fatalf("encoded entry = %x (%v), want %x", got, err, appendMAC(body))
	}
}

func TestEntryRoundTrip(t *testing.T) {
	frameGenerator := rapid.Custom(func(t *rapid.T) logentry.Frame {
		return logentry.Frame{
			WorkerIDs: rapid.SliceOfN(rapid.SampledFrom([]string{"", "a", "b"}), 0, 2).Draw(t, "to"),
			Data:      rapid.SliceOfN(rapid.Byte(), 0, 300).Draw(t, "data"),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		frames := rapid.SliceOf(frameGenerator).Draw(t, "frames")
		previous := logentry.Head{Seq: rapid.Uint64Max(1<<62).Draw(t, "seq"), Hash: [32]byte{1}}
		raw, head, err := logentry.Encode(macKey, 3, previous, logentry.CommitID{9}, frames)
		if err != nil || head.Hash != sha256.Sum256(raw) {
			t.Fatalf("Encode returned head %+v, %v; want hash %x", head, err, sha256.Sum256(raw))
		}
		opened, openErr := logentry.Open(macKey, raw)
		unverified, headerErr := logentry.DecodeHeader(raw)
		if err := errors.Join(openErr, headerErr); err != nil {
			t.Fatal(err)
		}
		if err := unverified.DecodeFrames(); err != nil {
			t.Fatal(err)
		}
		for _, e := range []*logentry.Entry{opened, unverified} {
			framesEqual := slices.EqualFunc(e.Frames, frames, func(a, b logentry.Frame) bool {
				return slices.Equal(a.WorkerIDs, b.WorkerIDs) && bytes.Equal(a.Data, b.Data)
			})
			if !framesEqual || e.Head != head || e.CommitID != (logentry.CommitID{9}) || e.CheckFollows(3, previous) != nil {
				t.Fatalf("decoded entry = %+v, want head %+v and frames %+v", e, head, frames)
			}
		}
	})
}

func TestOpenRejectsModifiedAndTruncatedEntries(t *testing.T) {
	raw := encodeSampleEntry(t)
	for i := range raw {
		modified := bytes.Clone(raw)
		modified[i] ^= 0x10
		if _, err := logentry.Open(macKey, modified); !errors.Is(err, logentry.ErrBadMAC) {
			t.Errorf("Open with byte %d modified returned %v, want ErrBadMAC", i, err)
		}
		if _, err := logentry.Open(macKey, raw[:i]); err == nil {
			t.Errorf("Open of the first %d bytes succeeded, want an error", i)
		}
	}
}

func TestOpenRejectsNewerFormat(t *testing.T) {
	if _, err := logentry.Open(macKey, appendMAC([]byte{0, logentry.FormatVersion + 1})); !errors.Is(err, fileformat.ErrNewerFormat) {
		t.Fatalf("Open returned %v, want ErrNewerFormat", err)
	}
}

func FuzzEntry(f *testing.F) {
	raw := encodeSampleEntry(f)
	f.Add(raw)
	f.Add(slices.Concat(raw[:62], bytes.Repeat([]byte{0xff}, 9), raw[62:]))
	f.Fuzz(func(t *testing.T, raw []byte) {
		e, err := logentry.DecodeHeader(raw)
		if err != nil || e.DecodeFrames() != nil {
			return
		}
		// Apart from the format version and the MAC, only a non-minimal varint can make the encodings differ, and the re-encoded
		// entry is then shorter.
		reencoded, _, err := logentry.Encode(macKey, e.Partition, logentry.Head{Seq: e.Head.Seq - 1, Hash: e.PrevHash}, e.CommitID, e.Frames)
		if end := len(raw) - 32; err != nil || len(reencoded) > len(raw) || len(reencoded) == len(raw) && !bytes.Equal(reencoded[2:end], raw[2:end]) {
			t.Fatalf("re-encoded entry = %x, %v; want %x", reencoded, err, raw)
		}
	})
}
