package audit

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
	"pgregory.net/rapid"

	"writ/events"
	"writ/events/auditapi"
	"writ/events/keyring"
	"writ/simulation/testutil"
)

func TestFrontierMatchesTlog(t *testing.T) {
	var f merkleFrontier
	var completed []subtreeNode
	var storedHashes []tlog.Hash
	reader := tlog.HashReaderFunc(func(indexes []int64) (hashes []tlog.Hash, _ error) {
		for _, i := range indexes {
			hashes = append(hashes, storedHashes[i])
		}
		return hashes, nil
	})
	for n := range int64(1100) {
		if want := testutil.Must(tlog.TreeHash(n, reader)); f.computeTree() != (tlog.Tree{N: n, Hash: want}) {
			t.Fatalf("size %d: got root %s, want %s", n, f.computeTree().Hash, want)
		}
		h := tlog.RecordHash(fmt.Append(nil, n))
		storedHashes = append(storedHashes, testutil.Must(tlog.StoredHashesForRecordHash(n, h, reader))...)
		f.addLeaf(h, &completed)
	}
	if len(completed) != 4+2+1 || slices.ContainsFunc(completed, func(n subtreeNode) bool { return storedHashes[n.index] != n.hash }) {
		t.Errorf("got completed subtrees %v, want 7 whose hashes match tlog's", completed)
	}
}

func splitSections(file []byte) (sections []section) {
	r := sectionReader{in: bytes.NewReader(file[len(exportMagic):]), offset: int64(len(exportMagic))}
	for s, err := r.readSection(); err == nil; s, err = r.readSection() {
		s.body = bytes.Clone(s.body)
		sections = append(sections, s)
	}
	return sections
}

// joinSections encodes sections with valid checksums. If manifestSigner is not nil, it also updates the manifest's digest and
// signs it again.
func joinSections(sections []section, manifestSigner *checkpointSigner) []byte {
	var file bytes.Buffer
	w := newSectionWriter(&file, events.Format1)
	for _, s := range sections {
		if s.kind == sectionManifest && manifestSigner != nil {
			var m exportManifest
			testutil.Must(0, json.Unmarshal(bytes.Split(s.body, []byte("\n"))[1], &m))
			m.Digest = w.digest.Sum(nil)
			s.body = testutil.Must(note.Sign(&note.Note{Text: manifestTitle + string(testutil.Must(json.Marshal(m))) + "\n"}, manifestSigner))
		}
		w.writeSection(s.kind, s.body)
	}
	testutil.Must(0, w.out.Flush())
	return file.Bytes()
}

func newSmallFixture(t testing.TB) *fixture {
	w := newFixture(t)
	w.reportSuccess(w.callRefund(newAgent("acme", "dana"), "first", 5), emptyResult)
	w.batchSize = 3
	w.reportSuccess(w.callRefund(newAgent("zeta", "zed"), "secret-of-zeta", 5), emptyResult)
	w.callRefund(newAgent("acme", "dana"), "last", 200)
	w.batchSize = 1
	w.openPartition(1).callRefund(newAgent("omega", "otto"), "far", 5)
	return w
}

func TestVerifyDetectsModifiedByteAndTruncation(t *testing.T) {
	w := newSmallFixture(t)
	file, v := w.fetchExport(operator, auditapi.Query{Disclose: true}), w.newVerifier()
	if result := testutil.Must(v.Verify(bytes.NewReader(file))); result.PartitionCount != 2 || result.EntryCount != 8 || result.RecordCount != 10 {
		t.Fatalf("got %+v, want 2 partitions, 8 entries and 10 records", result)
	}
	sections := splitSections(file)
	for i := range file {
		file[i] ^= 1 << (i % 8)
		_, err := v.Verify(bytes.NewReader(file))
		file[i] ^= 1 << (i % 8)
		_, truncatedErr := v.Verify(bytes.NewReader(file[:i]))
		if getRefusalReason(err) != auditapi.ReasonCorrupt || getRefusalReason(truncatedErr) != auditapi.ReasonCorrupt {
			t.Fatalf("byte %d: got %v when modified and %v when truncated, want corruption errors", i, err, truncatedErr)
		}
		for _, s := range sections {
			if s.kind == sectionEntry && int64(i) > s.offset && int64(i) < s.offset+int64(len(s.body)) {
				partition, seq, _, _ := parseEntry(s.body, nil)
				if want := fmt.Sprintf("entry %d of partition %d,", seq, partition); !strings.Contains(err.Error(), want) {
					t.Fatalf("byte %d: want an error that contains %q, got %v", i, want, err)
				}
			}
		}
	}
	if _, err := v.Verify(bytes.NewReader(append(file, 0))); getRefusalReason(err) != auditapi.ReasonCorrupt {
		t.Errorf("appended byte: got %v, want a corruption error", err)
	}
}

func TestVerifyDetectsModifiedSections(t *testing.T) {
	w := newSmallFixture(t)
	files := [][]byte{w.fetchExport(operator, auditapi.Query{Disclose: true}), w.fetchExport(newUser("acme", "ada", events.RoleAuditor), auditapi.Query{})}
	v := w.newVerifier()
	rapid.Check(t, func(t *rapid.T) {
		file := rapid.SampledFrom(files).Draw(t, "file")
		for range 20 {
			sections := splitSections(file)
			i, j := rapid.IntRange(0, len(sections)-1).Draw(t, "i"), rapid.IntRange(0, len(sections)-1).Draw(t, "j")
			switch body := sections[i].body; rapid.SampledFrom([]string{"change", "shorten", "extend", "remove", "swap", "repeat", "relabel"}).Draw(t, "how") {
			case "change":
				body[rapid.IntRange(0, len(body)-1).Draw(t, "at")] ^= rapid.ByteMin(1).Draw(t, "by")
			case "shorten":
				sections[i].body = body[:rapid.IntRange(0, len(body)-1).Draw(t, "to")]
			case "extend":
				sections[i].body = append(body, "— witness AAAAAAAAAAAA\n"...)
			case "remove":
				sections = slices.Delete(sections, min(i, j), max(i, j)+1)
			case "swap":
				sections[i], sections[j] = sections[j], sections[i]
			case "repeat":
				sections = slices.Insert(sections, j, sections[i])
			case "relabel":
				sections[i].kind = sections[j].kind
			}
			forged := joinSections(sections, nil)
			if _, err := v.Verify(bytes.NewReader(forged)); (err == nil) != bytes.Equal(forged, file) {
				t.Fatalf("got %v, want an error exactly if the file was modified", err)
			}
		}
	})
}

func FuzzVerify(f *testing.F) {
	w := newSmallFixture(f)
	file, v := w.fetchExport(newUser("acme", "ada", events.RoleAuditor), auditapi.Query{}), w.newVerifier()
	for i, s := range splitSections(file) {
		f.Add(uint8(i), s.kind, s.body)
	}
	f.Fuzz(func(t *testing.T, sectionIndex, kind uint8, body []byte) {
		sections := splitSections(file)
		sections[int(sectionIndex)%len(sections)] = section{kind: kind, body: body}
		forged := joinSections(sections, nil)
		if _, err := v.Verify(bytes.NewReader(forged)); (err == nil) != bytes.Equal(forged, file) {
			t.Fatalf("got %v, want an error exactly if the file was modified", err)
		}
	})
}

func TestSavedCheckpointsDetectRewrittenLog(t *testing.T) {
	w := newSmallFixture(t)
	earlierExport := w.fetchExport(operator, auditapi.Query{})
	w.callRefund(newAgent("acme", "dana"), "later", 5)
	saved := w.fetchCheckpoints()
	w.callRefund(newAgent("acme", "dana"), "latest", 5)
	testutil.Must(w.newVerifier(saved...).Verify(bytes.NewReader(w.fetchExport(operator, auditapi.Query{}))))

	rewritten := newFixtureWithKeys(t, w.keys)
	rewritten.commitRefunds(10, 2)
	onePartitionExport := rewritten.fetchExport(operator, auditapi.Query{})
	rewritten.openPartition(1).commitRefunds(10, 2)
	for want, file := range map[string][]byte{
		"was truncated": earlierExport, "partition 1 is missing": onePartitionExport, "history was rewritten": rewritten.fetchExport(operator, auditapi.Query{}),
	} {
		testutil.Must(w.newVerifier().Verify(bytes.NewReader(file)))
		if _, err := w.newVerifier(saved...).Verify(bytes.NewReader(file)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want an error that contains %q, got %v", want, err)
		}
	}
	if _, err := auditapi.Fetch[auditapi.Proof](t.Context(), rewritten.client(), operator, &auditapi.Request{Topic: auditapi.TopicProve, OlderCheckpoint: saved[0]}); getRefusalReason(err) != auditapi.ReasonCorrupt {
		t.Errorf("consistency proof from the rewritten log: got %v, want a corruption error", err)
	}
}

func TestVerifyRequiresTrustedKey(t *testing.T) {
	file := newSmallFixture(t).fetchExport(operator, auditapi.Query{})
	if _, err := new(Verifier).Verify(bytes.NewReader(file)); !errors.Is(err, ErrNoKey) {
		t.Errorf("no key: got %v, want ErrNoKey", err)
	}
	other := Verifier{TrustedKeys: testutil.Must(NewTrustedKeys(testutil.Must(ListPublicKeys(keyring.New()))))}
	if _, err := other.Verify(bytes.NewReader(file)); getRefusalReason(err) != auditapi.ReasonCorrupt {
		t.Errorf("wrong key: got %v, want a corruption error", err)
	}
}

func TestOpenExportReturnsCancellationError(t *testing.T) {
	w, path := newSmallFixture(t), filepath.Join(t.TempDir(), "export")
	testutil.Must(0, os.WriteFile(path, w.fetchExport(operator, auditapi.Query{}), 0o600))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := OpenExport(ctx, path, *w.newVerifier()); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want context.Canceled", err)
	}
}

func TestTenantExportIsCompleteAndIsolated(t *testing.T) {
	w := newSmallFixture(t)
	file, v := w.fetchExport(newUser("acme", "ada", events.RoleAuditor), auditapi.Query{}), w.newVerifier(w.fetchCheckpoints()...)
	if result := testutil.Must(v.Verify(bytes.NewReader(file))); result.WithheldCount != 3 || result.RecordCount != 7 || result.Tenant != "acme" {
		t.Errorf("got %+v, want tenant acme with 7 records and 3 withheld", result)
	}
	if bytes.Contains(file, []byte("zeta")) || bytes.Contains(file, []byte("otto")) {
		t.Error("the export contains the name of another tenant or its subject")
	}
	// Replace one of the tenant's records with its digest, which leaves the Merkle tree unchanged.
	sections := splitSections(file)
	partition, seq, items, _ := parseEntry(sections[3].body, nil)
	withheld := exportItem{tag: items[0].tag, digest: sha256.Sum256(items[0].data)}
	sections[3].body = withheld.appendTo(appendEntryHeader(nil, partition, seq))
	testutil.Must(v.Verify(bytes.NewReader(joinSections(splitSections(file), w.service.keys.Load().signer))))
	if _, err := v.Verify(bytes.NewReader(joinSections(sections, w.service.keys.Load().signer))); err == nil || !strings.Contains(err.Error(), "record 3.0 belongs in this export") {
		t.Errorf("withheld record of the tenant: got %v, want an error that names record 3.0", err)
	}
}
