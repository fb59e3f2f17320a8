package audit

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	cosignature "github.com/transparency-dev/formats/note"
	"golang.org/x/mod/sumdb/note"

	"writ/bus"
	"writ/bus/bustest"
	"writ/events"
	"writ/events/auditapi"
	"writ/events/codec"
	"writ/events/keyring"
	"writ/events/logentry"
	"writ/services/config"
	"writ/simulation/testutil"
)

// testCosigner cosigns any checkpoint. The test with a real witness is in simulation/tests/slow.
type testCosigner struct {
	note.Signer
	verifierKey string
}

func newTestCosigner(name string) testCosigner {
	privateKey, verifierKey, _ := note.GenerateKey(rand.Reader, name)
	return testCosigner{testutil.Must(cosignature.NewSignerForCosignatureV1(privateKey)), testutil.Must(cosignature.VKeyToCosignatureV1(verifierKey))}
}

// cosign returns the signature line for the text of the note signed.
func (c testCosigner) cosign(signed string) string {
	text, _, _ := strings.Cut(signed, "\n\n")
	_, line, _ := strings.Cut(string(testutil.Must(note.Sign(&note.Note{Text: text + "\n"}, c))), "\n\n")
	return line
}

func (c testCosigner) formatPolicyLine() string {
	return fmt.Sprintf("witness %s %s https://witness.example\n", c.Name(), c.verifierKey)
}

func TestWitnessPolicyCountsDistinctFreshCosignatures(t *testing.T) {
	a, b, c := newTestCosigner("a"), newTestCosigner("b"), newTestCosigner("c")
	policy := testutil.Must(ParseWitnessPolicy([]byte(a.formatPolicyLine() + b.formatPolicyLine() + c.formatPolicyLine() + "group two 2 a b c\nquorum two\n")))
	checkpoints := signTestCheckpoints(2)
	signed := checkpoints[0]
	for name, tc := range map[string]struct {
		lines    string
		since    events.Time
		expected events.Reason
	}{
		"two":                {a.cosign(signed) + c.cosign(signed), 0, ""},
		"none":               {"", 0, auditapi.ReasonNotWitnessed},
		"one twice":          {a.cosign(signed) + a.cosign(signed), 0, auditapi.ReasonNotWitnessed},
		"a namesake":         {a.cosign(signed) + newTestCosigner("b").cosign(signed), 0, auditapi.ReasonNotWitnessed},
		"stale":              {a.cosign(signed) + b.cosign(signed), events.Now().Add(time.Hour), auditapi.ReasonNotWitnessed},
		"another checkpoint": {a.cosign(signed) + b.cosign(checkpoints[1]), 0, auditapi.ReasonCorrupt},
	} {
		if _, err := policy.checkCosignatures(signed+tc.lines, tc.since); (err == nil) != (tc.expected == "") || err != nil && getRefusalReason(err) != tc.expected {
			t.Errorf("%s: got %v, want the reason %q", name, err, tc.expected)
		}
	}
}

// FuzzParseWitnessPolicy checks that no policy accepts a checkpoint without cosignatures.
func FuzzParseWitnessPolicy(f *testing.F) {
	line := newTestCosigner("a").formatPolicyLine()
	for _, text := range []string{line + "quorum a", "quorum none", line + "group g 0 a\nquorum g", "group e all\ngroup g any e\nquorum g", line + "group g 2 a a\nquorum g"} {
		f.Add(text)
	}
	signed := signTestCheckpoints(1)[0]
	f.Fuzz(func(t *testing.T, text string) {
		if policy, err := ParseWitnessPolicy([]byte(text)); err == nil {
			if _, err := policy.checkCosignatures(signed, 0); getRefusalReason(err) != auditapi.ReasonNotWitnessed {
				t.Fatalf("got %v, want %s", err, auditapi.ReasonNotWitnessed)
			}
		}
	})
}

// FuzzWitnessResponse checks that a witness without the configured key never yields a cosignature.
func FuzzWitnessResponse(f *testing.F) {
	w := newSmallFixture(f)
	for _, body := range []string{"", "3\n", "99\n", "-1\n", newTestCosigner("a").cosign(w.fetchCheckpoints()[0])} {
		f.Add(true, body)
		f.Add(false, body)
	}
	partition, key := testutil.Must(w.service.listPartitions(f.Context()))[0], newTestCosigner("a").verifierKey
	f.Fuzz(func(t *testing.T, isConflict bool, body string) {
		server := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, _ *http.Request) {
			if isConflict {
				response.WriteHeader(http.StatusConflict)
			}
			_, _ = io.WriteString(response, body)
		}))
		defer server.Close()
		if round := testutil.Must(w.service.runWitnessRound(t.Context(), partition, []config.Witness{{URL: server.URL, Key: key}}, nil)); round.isComplete() || round.cosignatures != "" {
			t.Fatalf("got %+v, want a failed round", round)
		}
	})
}

func TestExportRejectsCosignaturesFromBeforeItsCreation(t *testing.T) {
	f, cosigner := newSmallFixture(t), newTestCosigner("a")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, signed, _ := strings.Cut(string(testutil.Must(io.ReadAll(r.Body))), "\n\n")
		_, _ = io.WriteString(w, cosigner.cosign(signed))
	}))
	defer server.Close()
	f.service.Reload(config.Audit{Checkpoints: config.Checkpoints{Witnesses: []config.Witness{{URL: server.URL, Key: cosigner.verifierKey}}}})
	v := f.newVerifier()
	v.Witnesses = testutil.Must(ParseWitnessPolicy([]byte(cosigner.formatPolicyLine() + "quorum a")))
	export := f.fetchExport(operator, auditapi.Query{})
	if result := testutil.Must(v.Verify(bytes.NewReader(export))); len(result.Cosignatures) != 2 {
		t.Fatalf("got %+v, want a cosignature for each of 2 partitions", result.Cosignatures)
	}
	sections := splitSections(export)
	sections[0].body = bytes.Replace(sections[0].body, []byte(`"created":"20`), []byte(`"created":"21`), 1)
	if _, err := v.Verify(bytes.NewReader(joinSections(sections, f.service.keys.Load().signer))); getRefusalReason(err) != auditapi.ReasonNotWitnessed {
		t.Errorf("got %v, want %s", err, auditapi.ReasonNotWitnessed)
	}
}

func TestRestoreExplainsOnlyTheRecordsThatItDropped(t *testing.T) {
	original := newSmallFixture(t)
	var backup []*events.Record
	for seq := uint64(1); seq <= 3; seq++ {
		backup = append(backup, original.recordsByRef[events.NewRef(seq, 0)])
	}
	restore := &events.Record{Time: events.Now(), Command: events.Command{System: &events.System{Restore: &events.Restore{Author: "olga"}}}, Events: []events.Event{{Kind: events.LogRestored}}}
	// replayLog returns a log of the same installation that has records, and its checkpoint after each.
	replayLog := func(records ...*events.Record) (export []byte, checkpoints []string) {
		f := newEmptyFixture(t, original.keys)
		for _, r := range records {
			f.pendingFrames = []logentry.Frame{{Data: codec.Encode(r)}}
			f.flushFrames()
			checkpoints = append(checkpoints, testutil.Must(f.service.signCheckpoints(testutil.Must(f.service.takeSnapshot(t.Context()))))...)
		}
		offlineOperator := *operator
		offlineOperator.GrantID = "" // A restore voids every earlier token.
		return f.fetchExport(&offlineOperator, auditapi.Query{}), checkpoints
	}
	withTime := func(r *events.Record, offset events.Time) *events.Record {
		changed := *r
		changed.Time += offset
		return &changed
	}
	worker := backup[1]
	_, beforeRestore := replayLog(append(backup, worker, worker, worker, worker)...)
	restored, afterRestore := replayLog(append(backup, restore, worker, worker)...)
	saved := slices.Concat(beforeRestore, afterRestore, original.fetchCheckpoints()[1:])
	if result := testutil.Must(original.newVerifier(saved...).Verify(bytes.NewReader(restored))); len(result.Restores) != 1 || result.Restores[0].RetainedCount != 3 || result.LostCheckpointCount != 5 {
		t.Errorf("got %+v, want 1 restore that retained 3 records, and 5 lost checkpoints", result)
	}
	for name, records := range map[string][]*events.Record{
		"a retained record is rewritten": {backup[0], withTime(worker, 1), backup[2], withTime(restore, 1)},
		"a later record is rewritten":    append(backup[:3:3], restore, withTime(worker, 1), worker),
		"a later record is removed":      append(backup[:3:3], restore, worker),
	} {
		export, _ := replayLog(records...)
		if _, err := original.newVerifier(saved...).Verify(bytes.NewReader(export)); getRefusalReason(err) != auditapi.ReasonCorrupt {
			t.Errorf("%s: got %v, want a corruption error", name, err)
		}
	}
}

// newEmptyFixture returns a fixture whose log has no records, and whose writer can only append existing records.
func newEmptyFixture(t *testing.T, keys *keyring.Keyring) *fixture {
	f := &fixture{TB: t, dir: t.TempDir(), keys: keys}
	f.bus = bustest.StartStorage(t, bus.Options{Dir: f.dir, Keyring: keys})
	f.testWriter = &testWriter{TB: t, log: testutil.Must(f.bus.Logs.Open(t.Context(), 0))}
	f.service = f.openService("audit")
	return f
}
