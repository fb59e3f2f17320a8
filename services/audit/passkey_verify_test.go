package audit

import (
	"bytes"
	"crypto/rand"
	"strings"
	"testing"

	"writ/events"
	"writ/events/auditapi"
	"writ/events/codec"
	"writ/events/logentry"
	"writ/events/passkey"
	"writ/simulation/testutil"
	"writ/simulation/testutil/authenticator"
)

// forgeryFixture is an installation whose operator appends records that no decision produced. dana has a passkey, and a waiting refund.
type forgeryFixture struct {
	*fixture
	dana       *events.Principal
	credential *authenticator.Authenticator
	key        events.Passkey
	opID       string
}

const shownArgs = `{"order":"shown","amount":200}`

func newForgeryFixture(t *testing.T) *forgeryFixture {
	f := &forgeryFixture{fixture: newFixture(t), dana: newUser("acme", "dana"), credential: authenticator.New("https://writ.example.com")}
	f.executeCommand(&events.Command{System: &events.System{Format: events.Format2}})
	credential := &events.Passkey{Origin: f.credential.Origin, CredentialID: f.credential.CredentialID, PublicKey: f.credential.PublicKey()}
	f.key = f.sendAction(f.dana, events.Action{Verb: events.EnrollPasskey, Passkey: credential}).Response.QueryResult.Passkeys[0]
	f.opID = f.callRefund(newAgent("acme", "dana"), "shown", 200)
	return f
}

// signAction returns action as dana's signed command. If the action concerns a call, her page showed shownArgs.
func (f *forgeryFixture) signAction(action events.Action) *events.Command {
	salt := rand.Text()
	action.Assertion = &events.Assertion{
		PasskeyID: f.key.ID, Nonce: rand.Text(), Tool: "refund", Caller: "dana", Salt: testutil.Must(f.vault.Seal("acme", "dana", action.Target, []byte(salt))),
		ArgsDigest: passkey.ComputeDigest(salt, passkey.FieldArguments, []byte(shownArgs)), FactsDigest: passkey.ComputeDigest(salt, passkey.FieldFacts, nil),
	}
	cmd := &events.Command{ID: events.NewID(), Principal: f.dana, Action: &action}
	challenge := passkey.BuildStatement("acme", cmd).ComputeChallenge(action.Assertion.Nonce)
	signature := f.credential.SignChallenge(challenge[:])
	action.Assertion.AuthenticatorData, action.Assertion.ClientDataJSON, action.Assertion.Signature = signature.AuthenticatorData, signature.ClientDataJSON, signature.Signature
	return cmd
}

func (f *forgeryFixture) signApproval(opID string) *events.Command {
	return f.signAction(events.Action{Verb: events.Approve, Target: opID})
}

// appendForgery appends a record with a valid MAC, which bypasses the decision core and the projections.
func (f *forgeryFixture) appendForgery(cmd *events.Command, forgedEvents ...events.Event) {
	f.pendingFrames = append(f.pendingFrames, logentry.Frame{Data: codec.Encode(&events.Record{Tenant: "acme", Time: events.Now(), Command: *cmd, Events: forgedEvents})})
	f.flushFrames()
}

func (f *forgeryFixture) verifyWithKeptKey() *auditapi.PasskeyReport {
	export, verifier := bytes.NewReader(f.fetchExport(operator, auditapi.Query{Disclose: true})), f.newVerifier()
	testutil.RequireNoError(f, verifier.Passkeys.AddKeptKeys(testutil.Must(FormatKeptKey(&f.key))))
	verifier.ExportFile = export
	return testutil.Must(verifier.Verify(export)).Passkeys
}

func TestVerifyNamesForgedPasskeyRecords(t *testing.T) {
	approved := func(opID string) events.Event { return events.Event{Kind: events.OpApproved, OpID: opID} }
	standing := func() *events.StandingApproval {
		return &events.StandingApproval{Tenant: "acme", Subject: "dana", Tools: []string{"refund"}, MaxUses: 1, Expires: 1 << 52}
	}
	f := newForgeryFixture(t)
	honest := f.signApproval(f.opID)
	if d := f.executeCommand(honest); d.Refused {
		t.Fatal(d.Response.Refusal)
	}
	if report := f.verifyWithKeptKey(); report.KeptCount != 1 || report.ComparedCount != 1 || len(report.Failures)+len(report.Notices) != 0 {
		t.Fatalf("for an honest log, got %s", report)
	}
	swapped := f.callRefund(newAgent("acme", "dana"), "swapped", 900)
	if d := f.executeCommand(f.signApproval(swapped)); !d.Refused || !strings.Contains(d.Response.Refusal.Detail, "arguments differ") {
		t.Errorf("for swapped arguments, got refusal %v", d.Response.Refusal)
	}

	failureCount := 0
	for _, test := range []struct {
		name, want string
		forge      func()
	}{
		{"swapped arguments", "arguments differ from those that the approver signed", func() { f.appendForgery(f.signApproval(swapped), approved(swapped)) }},
		{"a replayed record", "reused signature in the name of dana", func() { f.appendForgery(honest, approved(f.opID)) }},
		{"another operation in the command", "the signature is for another call", func() {
			cmd := f.signApproval(f.opID)
			cmd.Action.Target = swapped
			f.appendForgery(cmd, approved(swapped))
		}},
		{"another operation in the event", `event "approved" differs from the signed decision`, func() { f.appendForgery(f.signApproval(f.opID), approved(swapped)) }},
		{"an approval as a standing approval", `event "standing" differs from the signed decision approve`, func() {
			f.appendForgery(f.signApproval(f.opID), events.Event{Kind: events.StandingApprovalIssued, StandingApproval: standing()})
		}},
		{"a widened standing approval", `event "standing" differs from the signed decision standing`, func() {
			cmd, widened := f.signAction(events.Action{Verb: events.CreateStandingApproval, StandingApproval: standing()}), standing()
			widened.ID, widened.MaxUses, widened.Approver = cmd.ID, 1000, cmd.BuildVote(1)
			f.appendForgery(cmd, events.Event{Kind: events.StandingApprovalIssued, StandingApproval: widened})
		}},
		{"another approver", "invalid signature in the name of mallory", func() {
			cmd := f.signApproval(f.opID)
			cmd.Principal = newUser("acme", "mallory")
			f.appendForgery(cmd, approved(f.opID))
		}},
		{"a vote that only names a key", "the record has no signature", func() {
			unsigned := standing()
			unsigned.Approver = events.Vote{Subject: "dana", PasskeyID: f.key.ID}
			f.appendForgery(&events.Command{Principal: f.dana}, events.Event{Kind: events.StandingApprovalIssued, StandingApproval: unsigned})
		}},
		{"an invented confirmation", "claims a confirmation", func() {
			key := &events.Passkey{ID: "other", Tenant: "acme", Subject: "dana", Voucher: events.VoucherPasskey, VoucherKeyID: f.key.ID, VoucherSubject: "dana"}
			f.appendForgery(&events.Command{Principal: f.dana}, events.Event{Kind: events.PasskeyEnrolled, Passkey: key})
		}},
		{"an approval as a confirmation", "has a passkey, expected none", func() {
			e := approved(f.opID)
			e.Passkey = &f.key
			f.appendForgery(f.signApproval(f.opID), e)
		}},
		{"another public key under the kept ID", "has the wrong ID", func() {
			f.credential = authenticator.New(f.credential.Origin)
			key := f.key
			key.PublicKey = f.credential.PublicKey()
			f.appendForgery(&events.Command{Principal: f.dana}, events.Event{Kind: events.PasskeyEnrolled, Passkey: &key})
			f.appendForgery(f.signApproval(f.opID), approved(f.opID))
		}},
	} {
		test.forge()
		failureCount++
		if report := f.verifyWithKeptKey(); len(report.Failures) != failureCount || !strings.Contains(report.String(), test.want) {
			t.Fatalf("after %s, got:\n%swant %d failures, one with %q", test.name, report, failureCount, test.want)
		}
	}
}

func FuzzKeptKeys(f *testing.F) {
	f.Add([]byte(`{"id":"00","tenant":"acme","subject":"dana"}` + "\n\n"))
	f.Add([]byte(`{"keys":[{"kty":"OKP","crv":"Ed25519","x":"` + strings.Repeat("B", 42) + `A"}]}`))
	f.Add([]byte("eyJhbGciOiJFZERTQSJ9.e30.AA"))
	f.Fuzz(func(t *testing.T, text []byte) {
		var trust PasskeyTrust
		if trust.AddKeptKeys(text) == nil {
			for _, name := range trust.keptKeys {
				var reparsed PasskeyTrust
				key := &events.Passkey{ID: name.ID, Tenant: name.Tenant, Subject: name.Subject}
				if err := reparsed.AddKeptKeys(testutil.Must(FormatKeptKey(key))); err != nil || !reparsed.IsKept(key) {
					t.Errorf("%+v does not survive formatting: %v", name, err)
				}
			}
		}
		testutil.RequireNoError(t, trust.AddIssuerKeys("issuer", []byte(`{"keys":[{"kty":"OKP","crv":"Ed25519","x":"`+strings.Repeat("B", 42)+`A"}]}`)))
		_ = trust.AddIssuerKeys("issuer", text)
		if trust.verifyIDToken(&events.Passkey{Issuer: "issuer"}, string(text)) == nil {
			t.Errorf("%q is accepted as an ID token", text)
		}
	})
}
