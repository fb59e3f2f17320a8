package audit

import (
	"bytes"
	"encoding/json/v2"
	"errors"
	"slices"
	"strings"
	"testing"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"

	"writ/events"
	"writ/events/auditapi"
	"writ/events/codec"
	"writ/events/fileformat"
	"writ/events/keyring"
	"writ/simulation/testutil"
)

// switchToFormat2 switches f's log, and records a configuration in the new format.
func (f *fixture) switchToFormat2() {
	f.executeCommand(&events.Command{System: &events.System{Format: events.Format2}})
	f.bus.DataDir().SetFormat(events.Format2)
	f.executeCommand(&events.Command{System: &events.System{Configure: &events.Configure{Policy: []byte(shopPolicy + "\n"), Author: "olga"}}})
}

func (f *fixture) fetchReceipt(opID string) []byte {
	var file bytes.Buffer
	testutil.Must(0, f.service.ServeRequest(f.Context(), operator, &auditapi.Request{Topic: auditapi.TopicReceipt, Op: opID}, &file))
	return file.Bytes()
}

func decodeReceiptBody(receipt []byte) *receiptBody {
	body := new(receiptBody)
	testutil.Must(0, json.Unmarshal(bytes.Split(receipt, []byte("\n"))[1], body))
	return body
}

// verifyResigned verifies body with a new signature of the log's own key, as a dishonest operator could make it.
func (f *fixture) verifyResigned(body *receiptBody) (*auditapi.ReceiptResult, error) {
	return f.newVerifier().VerifyReceipt(bytes.NewReader(testutil.Must(signReceipt(body, f.service.keys.Load().signer))))
}

// newReceiptFixture returns a log in format 2, and two refunds of one subject in the same entry.
func newReceiptFixture(t testing.TB) (f *fixture, opID, otherOpID string) {
	f = newFixture(t)
	f.switchToFormat2()
	f.batchSize = 2
	otherOpID, opID = f.callRefund(newAgent("acme", "dana"), "other-order", 7), f.callRefund(newAgent("acme", "dana"), "own-order", 5)
	f.reportSuccess(otherOpID, emptyResult)
	f.reportSuccess(opID, emptyResult)
	f.batchSize = 1
	return f, opID, otherOpID
}

func TestReceiptDetectsEveryModifiedByte(t *testing.T) {
	f, opID, _ := newReceiptFixture(t)
	receipt, v := f.fetchReceipt(opID), f.newVerifier()
	if result := testutil.Must(v.VerifyReceipt(bytes.NewReader(receipt))); result.Operation.State != events.Committed || !bytes.Contains(result.Rule.Definition, []byte("args.amount <= 50")) {
		t.Fatalf("got %+v, want a committed operation and its rule", result)
	}
	assertRejected := func(change string, offset int, data []byte) {
		if _, err := v.VerifyReceipt(bytes.NewReader(data)); getRefusalReason(err) != auditapi.ReasonCorrupt && !errors.Is(err, fileformat.ErrNewerFormat) {
			t.Fatalf("%s at byte %d: got %v, want a corruption error", change, offset, err)
		}
	}
	// The signature does not cover its own line, so every value is tried where base64 has spare bits.
	for i, original := range receipt {
		for delta := 1; delta == 1 || i >= len(receipt)-4 && delta < 256; delta++ {
			receipt[i] = original + byte(delta)
			assertRejected("modification", i, receipt)
		}
		receipt[i] = original
		assertRejected("truncation", i, receipt[:i])
	}
	assertRejected("extension", len(receipt), append(receipt, "— other AAAAAAAA\n"...))
}

func TestReceiptRejectsForgeryByOperator(t *testing.T) {
	f, opID, otherOpID := newReceiptFixture(t)
	receipt, other := f.fetchReceipt(opID), decodeReceiptBody(f.fetchReceipt(otherOpID))
	for expected, forge := range map[string]func(*receiptBody){
		"digest mismatch": func(b *receiptBody) {
			b.Records[0].Data = bytes.Replace(b.Records[0].Data, []byte("dana"), []byte("dora"), 1)
		},
		"does not produce the checkpoint's root": func(b *receiptBody) { b.Records[1].Index-- },
		"expected ascending indexes":             func(b *receiptBody) { slices.Reverse(b.Records) },
		"in the operation's first record":        func(b *receiptBody) { b.Records = b.Records[1:] },
		"no record that accepts":                 func(b *receiptBody) { b.Records = other.Records },
		"payload authentication failed":          func(b *receiptBody) { b.Keys = other.Keys },
		"the path from the rule": func(b *receiptBody) {
			b.Rule.Leaf = bytes.Replace(b.Rule.Leaf, []byte("<= 50"), []byte("<= 99"), 1)
		},
		`proves the rule "huge"`: func(b *receiptBody) {
			configuration := testutil.Must(testutil.Must(f.service.takeSnapshot(t.Context())).views[0].readRecord(b.Rule.Configuration.Index))
			rules := buildRuleTree(configuration.data)
			b.Rule.inclusionProof = inclusionProof{2, rules.leaves[2], testutil.Must(tlog.ProveRecord(b.Rule.TreeSize, 2, rules))}
		},
	} {
		body := decodeReceiptBody(receipt)
		forge(body)
		if _, err := f.verifyResigned(body); getRefusalReason(err) != auditapi.ReasonCorrupt || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, want a corruption error with %q", err, expected)
		}
	}
	withoutOutcome := decodeReceiptBody(receipt)
	withoutOutcome.Records = withoutOutcome.Records[:1]
	if result := testutil.Must(f.verifyResigned(withoutOutcome)); result.Operation.State != events.Started {
		t.Errorf("got the state %s without its record, want %s", result.Operation.State, events.Started)
	}
}

func TestReceiptDisclosesNoFormat1Key(t *testing.T) {
	f := newFixture(t)
	receipt := f.fetchReceipt(f.reportSuccess(f.callRefund(newAgent("acme", "dana"), "order", 5), emptyResult))
	result := testutil.Must(f.newVerifier().VerifyReceipt(bytes.NewReader(receipt)))
	if keys := decodeReceiptBody(receipt).Keys; len(keys) > 0 || result.Operation.Rule != "small" || !strings.Contains(result.String(), "sealed in format 1") {
		t.Errorf("got %d keys and the account\n%s\nwant no key, the rule's name and sealed payloads", len(keys), result)
	}
}

// FuzzVerifyReceipt signs its input with a trusted key, so that it reaches the code behind the signature and the proofs.
func FuzzVerifyReceipt(f *testing.F) {
	w, opID, _ := newReceiptFixture(f)
	receipt, signer, verifier := w.fetchReceipt(opID), w.service.keys.Load().signer, w.newVerifier()
	original := decodeReceiptBody(receipt)
	f.Add(bytes.Split(receipt, []byte("\n"))[1], original.Records[0].Data, original.Records[1].Data)
	f.Fuzz(func(t *testing.T, bodyJSON, first, second []byte) {
		var tree ruleTree
		body := receiptBody{OpID: opID, Keys: original.Keys}
		for i, data := range [][]byte{first, second} {
			leaf := newLeaf(events.NewRef(1, i), tenantTag{}, computeRecordDigest(data))
			tree.addLeaf(leaf[:])
			body.Records = append(body.Records, receiptRecord{inclusionProof{Index: int64(i), Leaf: leaf[:]}, data})
		}
		for i := range body.Records {
			body.Records[i].Path = testutil.Must(tlog.ProveRecord(2, int64(i), &tree))
		}
		body.Checkpoint = string(testutil.Must(signer.signCheckpoint(treeHead{Tree: tlog.Tree{N: 2, Hash: testutil.Must(tlog.TreeHash(2, &tree))}})))
		signedBody := testutil.Must(note.Sign(&note.Note{Text: receiptFormat.FormatHeader() + string(bodyJSON) + "\n"}, signer))
		for _, file := range [][]byte{signedBody, testutil.Must(signReceipt(&body, signer))} {
			if result, err := verifier.VerifyReceipt(bytes.NewReader(file)); err == nil && strings.ContainsAny(result.String(), "\x1b\r") {
				t.Fatalf("the account has a control character: %q", result)
			} else if err != nil && getRefusalReason(err) != auditapi.ReasonCorrupt {
				t.Fatalf("got %v, want a corruption error", err)
			}
		}
	})
}

// FuzzReadSharedRecord checks that the readers of untrusted shared records agree with the full decoder.
func FuzzReadSharedRecord(f *testing.F) {
	for kind, system := range map[events.Kind]*events.System{
		events.Configured: {Configure: &events.Configure{Policy: []byte(shopPolicy)}}, events.LogRestored: {Restore: &events.Restore{GapStart: 1, Author: "olga"}},
		events.SharedConfigCopied: {SharedConfig: &events.SharedConfig{CatalogSource: events.CatalogSource{Policy: []byte(`{"quotas":[{"name":"daily"}]}`)}}},
	} {
		data := codec.Encode(&events.Record{Time: 2, Command: events.Command{System: system}, Events: []events.Event{{Kind: kind}}, Rules: events.Rules2})
		if findRestore(data) == nil && buildRuleTree(data) == nil {
			f.Fatalf("a record of kind %s is not recognized", kind)
		}
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		restore, tree := findRestore(data), buildRuleTree(data)
		r, err := decodeUntrustedRecord(data)
		if err != nil || !bytes.Equal(codec.Encode(r), data) {
			return
		}
		if restore != nil && (restore.Time != r.Time || restore.Restore != *r.Command.System.Restore) {
			t.Fatalf("got the restore %+v, want that of %+v", restore, r)
		}
		for i := 1; tree != nil && i < len(tree.leaves); i++ {
			if rule, err := parseRuleLeaf(int64(i), tree.leaves[i]); err == nil && rule.time != r.Time {
				t.Fatalf("got the time %d in leaf %d, want %d", rule.time, i, r.Time)
			}
		}
	})
}

func TestEndorsementsStopAtRevocation(t *testing.T) {
	f := newSmallFixture(t)
	oldest, saved := f.newVerifier(), f.fetchCheckpoints()
	verifyAfter := func(keys *keyring.Keyring, v *Verifier) error {
		f.keys = keys
		testutil.Must(0, f.service.SetKeyring(keys))
		_, err := v.Verify(bytes.NewReader(f.fetchExport(operator, auditapi.Query{})))
		return err
	}
	rotated := f.keys.Rotate().PrepareRotation()
	testutil.Must(0, f.service.SetKeyring(rotated.Rotate()))
	oldest.SavedCheckpoints = f.fetchCheckpoints() // Another node already signs with the prepared key.
	if err := verifyAfter(rotated, oldest); err != nil {
		t.Errorf("the oldest key after two rotations: %v", err)
	}
	revoked := rotated.Revoke("olga")
	if oldest.SavedCheckpoints = nil; getRefusalReason(verifyAfter(revoked, oldest)) != auditapi.ReasonCorrupt {
		t.Error("a revoked key vouches for its replacement")
	}
	replacement := f.newVerifier(saved...)
	if err := verifyAfter(revoked, replacement); err != nil {
		t.Errorf("the new key, with checkpoints saved before the revocation: %v", err)
	}
	if getRefusalReason(verifyAfter(rotated, replacement)) != auditapi.ReasonCorrupt {
		t.Error("the new key accepts an export that a revoked key signed")
	}
}
